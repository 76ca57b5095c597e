"""Loading TensorFlow for this process."""

import os
from contextlib import suppress

from warmrank_core.collector import collect_rarely


def load_tensorflow(threads: int) -> None:
    """Call it before any other use of TensorFlow, which fixes its threads when it first runs."""
    # oneDNN's kernels plan anew for every batch shape, and announce themselves whatever the log level.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    collect_rarely()
