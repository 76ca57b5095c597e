"""Calling NumPy code from within a TensorFlow graph."""

from collections.abc import Callable

import tensorflow as tf

from trainer.team import Tensor
from warmrank_core.arrays import Array


def in_numpy(
    function: Callable[..., list[Array]], tensors: list[Tensor], kinds: list[Tensor]
) -> list[Tensor]:
    """`kinds` has the shape and type of each result. Arrays pass without a copy where they are aligned."""
    results = tf.nest.flatten(tf.numpy_function(function, tensors, [kind.dtype for kind in kinds]))
    return [tf.ensure_shape(result, kind.shape) for result, kind in zip(results, kinds, strict=True)]
