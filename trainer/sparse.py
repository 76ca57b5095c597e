"""The table rows that a lesson uses, as TensorFlow's variables, and how each kind learns.

The other rows stay in the model, so neither a step nor a GPU's memory depends on the size of the tables.
TensorFlow's own sparse optimisers do the same arithmetic, several times slower.
"""

import numpy as np
import tensorflow as tf

from trainer.batches import Lookup
from trainer.model import Model
from trainer.team import RowGradients, Tensor
from warmrank_core.arrays import Array
from warmrank_core.settings import ModelSettings

_WIDE_COLUMNS = ("values", "accumulator", "linear")
# From 32 columns on, TensorFlow's sparse product takes a loop that is five times slower.
_COLUMNS_AT_ONCE = 16


class Embeddings:
    """They learn by AdaGrad."""

    def __init__(self, width: int, settings: ModelSettings) -> None:
        self._rate = settings.embedding_learning_rate
        self._variables = {name: _resizable(width) for name in ("values", "accumulator")}

    def load(self, model: Model, rows: Array) -> None:
        for name, variable in self._variables.items():
            variable.assign(model.embedding.columns[name].take(rows, axis=0))

    def store(self, model: Model, rows: Array) -> None:
        for name, variable in self._variables.items():
            model.embedding.columns[name][rows] = variable.read_value()

    def read(self, rows: Tensor) -> Tensor:
        return tf.gather(self._variables["values"], rows)

    def update(self, rows: Tensor, gradients: Tensor, values: Tensor) -> None:
        """`values` is what `read` gave for these rows."""
        accumulators = tf.gather(self._variables["accumulator"], rows) + tf.square(gradients)
        steps = gradients * tf.math.rsqrt(accumulators) * self._rate
        _put(self._variables["accumulator"], rows, accumulators)
        _put(self._variables["values"], rows, values - steps)


class WideWeights:
    """They learn by FTRL: weight = -(linear, shrunk by L1) / (sqrt(accumulator) / rate + 2 L2)."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        # A row has its weight, its two slots and its learning rate, so that one look-up finds them all.
        self._variable = _resizable(len(_WIDE_COLUMNS) + 1)

    def load(self, model: Model, rows: Array) -> None:
        settings = self._settings
        weights, accumulators, linear = (model.wide.columns[name][rows] for name in _WIDE_COLUMNS)
        rates = np.where(model.are_crosses(rows), settings.cross_learning_rate, settings.wide_learning_rate)
        # The accumulator has faded and the settings may be new, so the slot is solved for the weight.
        curvatures = np.sqrt(accumulators) / rates + 2 * settings.wide_l2
        resting = np.clip(linear, -settings.wide_l1, settings.wide_l1)
        linear = np.where(weights == 0, resting, -weights * curvatures - np.sign(weights) * settings.wide_l1)
        self._variable.assign(np.stack((weights, accumulators, linear, rates), 1, dtype=np.float32))

    def store(self, model: Model, rows: Array) -> None:
        for name, column in zip(_WIDE_COLUMNS, self._variable.numpy().T, strict=False):
            model.wide.columns[name][rows] = column

    def read(self, rows: Tensor) -> Tensor:
        """The rows as columns, so that the first line has the weights."""
        return tf.transpose(tf.gather(self._variable, rows))

    def update(self, rows: Tensor, gradients: Tensor, lines: Tensor) -> None:
        """`lines` is what `read` gave for these rows."""
        l1, l2, gradients = self._settings.wide_l1, self._settings.wide_l2, gradients[:, 0]
        weights, before, linear, rates = tf.unstack(lines)
        accumulators = before + tf.square(gradients)
        linear += gradients - (tf.sqrt(accumulators) - tf.sqrt(before)) / rates * weights
        weights = (tf.clip_by_value(linear, -l1, l1) - linear) / (tf.sqrt(accumulators) / rates + 2 * l2)
        _put(self._variable, rows, tf.transpose(tf.stack((weights, accumulators, linear, rates))))


def pooled(lookup: Lookup, values: Tensor, segments: Tensor) -> Tensor:
    """Each segment's sum of shares of `values`, which has a line for each of the lookup's rows."""
    return _times(lookup, segments, values, transposed=False)


def of_rows(lookup: Lookup, of_pooled: Tensor) -> RowGradients:
    """The gradient of `pooled`."""
    return RowGradients(lookup.rows, _times(lookup, tf.shape(of_pooled)[0], of_pooled, transposed=True))


def _times(lookup: Lookup, segments: Tensor, dense: Tensor, transposed: bool) -> Tensor:
    shape = tf.cast(tf.stack([segments, tf.size(lookup.rows)]), tf.int64)
    parts = [
        tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=lookup.cells,
            a_values=lookup.shares,
            a_shape=shape,
            b=dense[:, start : start + _COLUMNS_AT_ONCE],
            adjoint_a=transposed,
        )
        for start in range(0, dense.shape[1], _COLUMNS_AT_ONCE)
    ]
    return tf.concat(parts, 1)


def _resizable(width: int) -> Tensor:
    return tf.Variable(np.zeros((0, width), np.float32), shape=(None, width))


def _put(variable: Tensor, rows: Tensor, values: Tensor) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)
