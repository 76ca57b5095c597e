"""Wide & Deep in TensorFlow: P(action) = sigmoid(wide sum + deep output + bias), trained jointly.

The wide weights learn by FTRL with L1, all else by AdaGrad. A step touches only the table rows in its batch.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from trainer.batches import Batch, Lookup
from trainer.model import Model
from trainer.team import Gradients, RowGradients, Team, Tensor
from warmrank_core.arrays import Array
from warmrank_core.features.spec import SIDES, Side
from warmrank_core.settings import ModelSettings

_EPSILON = 1e-7
_BIAS_LEARNING_RATE = 0.05


class Network:
    """Takes the model's weights on creation, and gives them back in `store`."""

    def __init__(self, model: Model, settings: ModelSettings, team: Team) -> None:
        self._model, self._settings, self._team = model, settings, team
        self._width = model.embedding.columns["values"].shape[1]
        self._embedding = _variables(model.embedding.columns, "values", "accumulator")
        self._wide = _variables(model.wide.columns, "values", "accumulator", "linear")
        self._is_cross = tf.Variable(model.cross_rows())  # a GPU can hold no variable of int32
        self._dense = {name: tf.Variable(array) for name, array in model.dense.items()}
        self._accumulators = {name: tf.Variable(array) for name, array in model.dense_accumulators.items()}
        self._compiled: Any = None

    def step(self, batch: Batch) -> Array:
        """Learn from a batch, and from those of the other workers. Returns its logits from before that."""
        arrays = [*batch.embedding, *batch.wide, *batch[2:]]
        if self._compiled is None:

            def step(*tensors: Tensor) -> Tensor:
                return self._step(Batch(Lookup(*tensors[:3]), Lookup(*tensors[3:6]), *tensors[6:]))

            shapes = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in arrays]
            self._compiled = tf.function(step, autograph=False).get_concrete_function(*shapes)
        logits: Array = self._compiled(*map(tf.constant, arrays)).numpy()
        return logits

    def store(self) -> None:
        for table, variables in ((self._model.embedding, self._embedding), (self._model.wide, self._wide)):
            table.columns.update({name: _to_numpy(variable) for name, variable in variables.items()})
        self._model.dense = {name: _to_numpy(variable) for name, variable in self._dense.items()}
        self._model.dense_accumulators = {
            name: _to_numpy(variable) for name, variable in self._accumulators.items()
        }

    def _step(self, batch: Batch) -> Tensor:
        requests, examples = tf.shape(batch.query_numbers)[0], tf.shape(batch.labels)[0]
        counts = [len(self._dims(side)) for side in SIDES]
        sizes = tf.stack([requests * counts[0], examples * counts[1], examples * counts[2]])
        embeddings = tf.gather(self._embedding["values"], batch.embedding.rows)
        pooled = tf.sparse.segment_mean(embeddings, *batch.embedding[1:], num_segments=tf.reduce_sum(sizes))
        weights = tf.gather(tf.gather(self._wide["values"], batch.wide.rows), batch.wide.places)
        sums = tf.math.unsorted_segment_sum(weights, batch.wide.segments, requests + examples)
        with tf.GradientTape() as tape:
            tape.watch([pooled, sums])
            logits = (
                self._dense["bias"]
                + tf.gather(tf.identity(self._dense["position"]), batch.positions)
                + tf.gather(sums[:requests], batch.request_of_example)
                + sums[requests:]
                + self._deep(batch, tf.split(pooled, sizes, num=3))
            )
        predictions = tf.sigmoid(logits) if self._model.memory.loss == "logistic" else logits
        errors = (predictions - batch.labels) * batch.weights
        of_pooled, of_sums, of_dense = tape.gradient(logits, [pooled, sums, self._dense], errors)
        sparse = {"wide": _of_wide_rows(batch.wide, tf.convert_to_tensor(of_sums))}
        if of_pooled is not None:
            sparse["embedding"] = _of_embedding_rows(batch.embedding, of_pooled)
        of_dense, sparse = self._team.add_up(
            Gradients({name: tf.convert_to_tensor(gradient) for name, gradient in of_dense.items()}, sparse)
        )
        self._update_wide(*sparse["wide"])
        if of_pooled is not None:
            rows, gradients = sparse["embedding"]
            if rows is not batch.embedding.rows:
                embeddings = tf.gather(self._embedding["values"], rows)
            self._update_embeddings(rows, gradients, embeddings)
        self._update_dense(of_dense)
        return logits

    def _deep(self, batch: Batch, pooled: list[Tensor]) -> Tensor:
        header, dense = self._model.header, self._dense
        if not header.hidden:
            return 0.0
        shares, factors = [], []
        for side, embeddings, numbers in zip(SIDES, pooled, batch[2:5], strict=True):
            dims = self._dims(side)
            used = np.arange(self._width) < np.array(dims, int)[:, None]
            inputs = tf.reshape(embeddings, (tf.shape(numbers)[0], used.size))
            if header.factorisation_machine:
                masked = tf.reshape(inputs, (tf.shape(numbers)[0], *used.shape)) * used.astype(np.float32)
                factors.append(
                    tf.concat([tf.reduce_sum(masked**2, [1, 2])[:, None], tf.reduce_sum(masked, 1)], 1)
                )
            if not used.all():
                inputs = tf.gather(inputs, np.flatnonzero(used), axis=1)
            shares.append(tf.concat([inputs, numbers], 1))
        # The query's share of the first layer is computed once for each request.
        of_queries = tf.nn.bias_add(tf.matmul(shares[0], dense["first.query"]), dense["first.bias"])
        of_examples = tf.matmul(
            tf.concat(shares[1:], 1), tf.concat([dense["first.item"], dense["first.pair"]], 0)
        )
        hidden = tf.nn.relu(_spread(of_queries, batch.request_of_example) + of_examples)
        for number in range(1, len(header.hidden)):
            weighted = tf.matmul(hidden, dense[f"layer{number}.weights"])
            hidden = tf.nn.relu(tf.nn.bias_add(weighted, dense[f"layer{number}.bias"]))
        logits = tf.squeeze(tf.matmul(hidden, dense["output"]), 1)
        if not factors:
            return logits
        # The sum of all pairs' dot products is half of (the square of the sum, less the sum of the squares).
        total = _spread(factors[0], batch.request_of_example) + factors[1] + factors[2]
        return logits + (tf.reduce_sum(total[:, 1:] ** 2, 1) - total[:, 0]) / 2

    def _update_wide(self, rows: Tensor, gradients: Tensor) -> None:
        settings, kinds = self._settings, tf.cast(tf.gather(self._is_cross, rows), tf.int32)
        rates = (settings.wide_learning_rate, settings.cross_learning_rate)
        for rate, chosen, of_chosen in zip(
            rates,
            tf.dynamic_partition(rows, kinds, 2),
            tf.dynamic_partition(gradients, kinds, 2),
            strict=True,
        ):
            tf.raw_ops.ResourceSparseApplyFtrl(
                var=self._wide["values"].handle,
                accum=self._wide["accumulator"].handle,
                linear=self._wide["linear"].handle,
                grad=of_chosen,
                indices=chosen,
                lr=rate,
                l1=settings.wide_l1,
                l2=settings.wide_l2,
                lr_power=-0.5,
            )

    def _update_embeddings(self, rows: Tensor, gradients: Tensor, embeddings: Tensor) -> None:
        """AdaGrad on the gathered rows. TensorFlow's own sparse op does the same, several times slower."""
        accumulators = tf.gather(self._embedding["accumulator"], rows) + tf.square(gradients)
        steps = gradients * tf.math.rsqrt(accumulators) * self._settings.embedding_learning_rate
        for name, updated in (("accumulator", accumulators), ("values", embeddings - steps)):
            tf.raw_ops.ResourceScatterUpdate(
                resource=self._embedding[name].handle, indices=rows, updates=updated
            )

    def _update_dense(self, gradients: dict[str, Tensor]) -> None:
        for name, gradient in gradients.items():
            tf.raw_ops.ResourceApplyAdagradV2(
                var=self._dense[name].handle,
                accum=self._accumulators[name].handle,
                lr=_BIAS_LEARNING_RATE
                if name in ("bias", "position")
                else self._settings.layer_learning_rate,
                epsilon=_EPSILON,
                grad=gradient,
            )

    def _dims(self, side: Side) -> list[int]:
        return [feature.embedding_dim for feature in self._model.spec.on(side) if feature.embedding_dim]


def _of_wide_rows(lookup: Lookup, of_sums: Tensor) -> RowGradients:
    rows, places, segments = lookup
    return RowGradients(
        rows, tf.math.unsorted_segment_sum(tf.gather(of_sums, segments), places, tf.size(rows))
    )


def _of_embedding_rows(lookup: Lookup, of_pooled: Tensor) -> RowGradients:
    rows, places, segments = lookup
    gradients = tf.raw_ops.SparseSegmentMeanGrad(
        grad=of_pooled, indices=places, segment_ids=segments, output_dim0=tf.size(rows)
    )
    return RowGradients(rows, gradients)


def _spread(of_requests: Tensor, request_of_example: Tensor) -> Tensor:
    """Each example's row of its request. Unlike a plain gather, its gradient is dense."""

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def spread(values: Tensor) -> tuple[Tensor, Any]:
        return tf.gather(values, request_of_example), lambda upstream: tf.math.segment_sum(
            upstream, request_of_example
        )

    return spread(of_requests)


def _variables(columns: dict[str, Array], *names: str) -> dict[str, Tensor]:
    # Taking each array out lets it be freed as soon as TensorFlow has its copy.
    return {name: tf.Variable(columns.pop(name)) for name in names}


def _to_numpy(variable: Tensor) -> Array:
    return np.asarray(memoryview(variable.read_value()))
