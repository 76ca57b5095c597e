"""Wide & Deep in TensorFlow: P(action) = sigmoid(wide sum + deep output + bias), trained jointly.

The wide weights learn by FTRL with L1, all else by AdaGrad. A step touches only the table rows in its batch.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainer.batches import Batch, Batcher, Lookup
from trainer.model import Loss, Model
from trainer.sparse import Embeddings, WideWeights, of_rows, pooled
from trainer.team import Gradients, Team, Tensor
from warmrank_core.arrays import Array
from warmrank_core.features.spec import SIDES
from warmrank_core.settings import ModelSettings

_EPSILON = 1e-7
_BIAS_LEARNING_RATE = 0.05


class Architecture(NamedTuple):
    """All of a model that the graph of a step depends on."""

    # For each side: the sizes of its embeddings, and how many features it has.
    dims: tuple[tuple[int, ...], ...]
    features: tuple[int, ...]
    table_width: int
    hidden: tuple[int, ...]
    factorisation_machine: bool
    loss: Loss


def architecture_of(model: Model) -> Architecture:
    sides = [model.spec.on(side) for side in SIDES]
    return Architecture(
        tuple(tuple(f.embedding_dim for f in features if f.embedding_dim) for features in sides),
        tuple(map(len, sides)),
        model.embedding.columns["values"].shape[1],
        model.header.hidden,
        model.header.factorisation_machine,
        model.memory.loss,
    )


class Network:
    """Takes the weights that a lesson uses in `load`, and gives them back in `store`."""

    def __init__(self, model: Model, settings: ModelSettings, team: Team) -> None:
        self.architecture, self._settings, self._team = architecture_of(model), settings, team
        self._embedding = Embeddings(self.architecture.table_width, settings)
        self._wide = WideWeights(settings)
        self._dense = {name: tf.Variable(array) for name, array in model.dense.items()}
        self._accumulators = {name: tf.Variable(array) for name, array in model.dense.items()}
        self._compiled: Any = None

    def load(self, model: Model, batcher: Batcher) -> None:
        self._embedding.load(model, batcher.embedding.in_use)
        self._wide.load(model, batcher.wide.in_use)
        for name, variable in self._dense.items():
            variable.assign(model.dense[name])
            self._accumulators[name].assign(model.dense_accumulators[name])

    def store(self, model: Model, batcher: Batcher) -> None:
        self._embedding.store(model, batcher.embedding.in_use)
        self._wide.store(model, batcher.wide.in_use)
        model.dense = {name: np.asarray(it.numpy()) for name, it in self._dense.items()}
        model.dense_accumulators = {name: np.asarray(it.numpy()) for name, it in self._accumulators.items()}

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

    def _step(self, batch: Batch) -> Tensor:
        requests, examples = tf.shape(batch.query_numbers)[0], tf.shape(batch.labels)[0]
        counts = list(map(len, self.architecture.dims))
        sizes = tf.stack([requests * counts[0], examples * counts[1], examples * counts[2]])
        embeddings, wide = self._embedding.read(batch.embedding.rows), self._wide.read(batch.wide.rows)
        means = pooled(batch.embedding, embeddings, tf.reduce_sum(sizes))
        sums = pooled(batch.wide, wide[0, :, None], requests + examples)
        with tf.GradientTape() as tape:
            tape.watch([means, sums])
            logits = (
                self._dense["bias"]
                + tf.gather(tf.identity(self._dense["position"]), batch.positions)
                + tf.gather(sums[:requests, 0], batch.request_of_example)
                + sums[requests:, 0]
                + self._deep(batch, tf.split(means, sizes, num=3))
            )
        predictions = tf.sigmoid(logits) if self.architecture.loss == "logistic" else logits
        errors = (predictions - batch.labels) * batch.weights
        of_means, of_sums, of_dense = tape.gradient(logits, [means, sums, self._dense], errors)
        sparse = {"wide": of_rows(batch.wide, of_sums)}
        if of_means is not None:
            sparse["embedding"] = of_rows(batch.embedding, of_means)
        of_dense, sparse = self._team.add_up(
            Gradients({name: tf.convert_to_tensor(gradient) for name, gradient in of_dense.items()}, sparse)
        )
        if self._team.size > 1:  # the others' rows have come too
            wide = self._wide.read(sparse["wide"].rows)
            embeddings = self._embedding.read(sparse.get("embedding", batch.embedding).rows)
        self._wide.update(*sparse["wide"], wide)
        if of_means is not None:
            self._embedding.update(*sparse["embedding"], embeddings)
        self._update_dense(of_dense)
        return logits

    def _deep(self, batch: Batch, means: list[Tensor]) -> Tensor:
        shape, dense = self.architecture, self._dense
        if not shape.hidden:
            return 0.0
        shares, factors = [], []
        for dims, embeddings, numbers in zip(shape.dims, means, batch[2:5], strict=True):
            used = np.arange(shape.table_width) < np.array(dims, int)[:, None]
            inputs = tf.reshape(embeddings, (tf.shape(numbers)[0], used.size))
            if shape.factorisation_machine:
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
        for number in range(1, len(shape.hidden)):
            weighted = tf.matmul(hidden, dense[f"layer{number}.weights"])
            hidden = tf.nn.relu(tf.nn.bias_add(weighted, dense[f"layer{number}.bias"]))
        logits = tf.squeeze(tf.matmul(hidden, dense["output"]), 1)
        if not factors:
            return logits
        # The sum of all pairs' dot products is half of (the square of the sum, less the sum of the squares).
        total = _spread(factors[0], batch.request_of_example) + factors[1] + factors[2]
        return logits + (tf.reduce_sum(total[:, 1:] ** 2, 1) - total[:, 0]) / 2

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


def _spread(of_requests: Tensor, request_of_example: Tensor) -> Tensor:
    """Each example's row of its request. Unlike a plain gather, its gradient is dense."""

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def spread(values: Tensor) -> tuple[Tensor, Any]:
        return tf.gather(values, request_of_example), lambda upstream: tf.math.segment_sum(
            upstream, request_of_example
        )

    return spread(of_requests)
