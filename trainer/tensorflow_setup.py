"""Loading TensorFlow for this process."""

import os
from contextlib import suppress
from itertools import pairwise

from warmrank_core.collector import collect_rarely

# oneDNN's kernels plan anew for every batch shape, which pays only with layers of this many weights.
_ONEDNN_FROM_WEIGHTS = 200_000


def load_tensorflow(threads: int, hidden: tuple[int, ...] = ()) -> None:
    """Call it before any other use of TensorFlow, which fixes its threads when it first runs.

    Give the layers' sizes only where no user sees stderr: oneDNN announces itself whatever the log level.
    """
    weights = sum(inputs * units for inputs, units in pairwise(hidden))
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(weights >= _ONEDNN_FROM_WEIGHTS)))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        # Listing GPUs takes none of their memory. A run takes what it needs of the first, when it needs it.
        if gpus := tf.config.list_physical_devices("GPU"):
            tf.config.set_visible_devices(gpus[0], "GPU")
            tf.config.experimental.set_memory_growth(gpus[0], True)
            # Its rounding would set the network's scores apart from those that are served.
            tf.config.experimental.enable_tensor_float_32_execution(False)
    collect_rarely()
