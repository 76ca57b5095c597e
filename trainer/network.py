"""Wide & Deep in TensorFlow: P(action) = sigmoid(wide sum + deep output + bias), trained jointly.

The wide weights learn by FTRL with L1, all else by AdaGrad. A step touches only the table rows in its batch.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainer.batches import Batch, Batcher, Lookup
from trainer.dense import Pass, Products
from trainer.in_numpy import in_numpy
from trainer.model import BIASES, Loss, Model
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
        self._arrays: list[Array] = []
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

    def step(self, batch: Batch, pace: float) -> Array:
        """Learn from a batch, and from those of the other workers. Returns its logits from before that.

        `pace` multiplies the learning rates of the layers and biases.
        """
        self._arrays[:] = *batch.embedding, *batch.wide, *batch[2:], np.array([pace], np.float32)
        self._compiled = self._compiled or self._compile(Products(len(batch.labels)))
        logits: Array = self._compiled().numpy()
        return logits

    def _compile(self, products: Products) -> Any:
        """The graph fetches its batch. As arguments, the arrays would cost more than a small step does."""
        arrays = self._arrays

        def step() -> Tensor:
            kinds = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in arrays]
            *tensors, pace = in_numpy(lambda: arrays, [], kinds)
            batch = Batch(Lookup(*tensors[:3]), Lookup(*tensors[3:6]), *tensors[6:])
            return self._step(batch, pace[0], products)

        return tf.function(step, autograph=False).get_concrete_function()

    def _step(self, batch: Batch, pace: Tensor, products: Products) -> Tensor:
        requests, examples = tf.shape(batch.query_numbers)[0], tf.shape(batch.labels)[0]
        counts = list(map(len, self.architecture.dims))
        sizes = tf.stack([requests * counts[0], examples * counts[1], examples * counts[2]])
        embeddings, wide = self._embedding.read(batch.embedding.rows), self._wide.read(batch.wide.rows)
        means = pooled(batch.embedding, embeddings, tf.reduce_sum(sizes))
        sums = pooled(batch.wide, wide[0, :, None], requests + examples)
        biases = {name: tf.identity(self._dense[name]) for name in BIASES}
        with tf.GradientTape() as tape:
            tape.watch([means, sums, biases])
            inputs, pairwise = self._embedded(batch, tf.split(means, sizes, num=3))
            shallow = (
                biases["bias"]
                + tf.gather(biases["position"], batch.positions)
                + tf.gather(sums[:requests, 0], batch.request_of_example)
                + sums[requests:, 0]
                + pairwise
            )
        deep = Pass(self._dense, inputs, batch.request_of_example, products) if inputs else None
        logits = shallow + deep.logits if deep else shallow
        predictions = tf.sigmoid(logits) if self.architecture.loss == "logistic" else logits
        errors = (predictions - batch.labels) * batch.weights
        of_inputs, of_layers = deep.back(errors) if deep else ([], {})
        of_means, of_sums, of_biases = tape.gradient(
            [shallow, *inputs], [means, sums, biases], [errors, *of_inputs]
        )
        of_dense = of_layers | {name: tf.convert_to_tensor(it) for name, it in of_biases.items()}
        sparse = {"wide": of_rows(batch.wide, of_sums)}
        if of_means is not None:
            sparse["embedding"] = of_rows(batch.embedding, of_means)
        of_dense, sparse = self._team.add_up(Gradients(of_dense, sparse))
        if self._team.size > 1:  # the others' rows have come too
            wide = self._wide.read(sparse["wide"].rows)
            embeddings = self._embedding.read(sparse.get("embedding", batch.embedding).rows)
        self._wide.update(*sparse["wide"], wide)
        if of_means is not None:
            self._embedding.update(*sparse["embedding"], embeddings)
        self._update_dense(of_dense, pace)
        return logits

    def _embedded(self, batch: Batch, means: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The layers' inputs, and a factorisation machine's logits."""
        shape = self.architecture
        if not shape.hidden:
            return [], 0.0
        sides, factors = [], []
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
            sides.append(tf.concat([inputs, numbers], 1))
        pairwise = 0.0
        if factors:
            # All pairs' dot products add up to half of (the square of the sum, less the sum of the squares).
            total = tf.gather(factors[0], batch.request_of_example) + factors[1] + factors[2]
            pairwise = (tf.reduce_sum(total[:, 1:] ** 2, 1) - total[:, 0]) / 2
        return [sides[0], tf.concat(sides[1:], 1)], pairwise

    def _update_dense(self, gradients: dict[str, Tensor], pace: Tensor) -> None:
        for name, gradient in gradients.items():
            rate = _BIAS_LEARNING_RATE if name in BIASES else self._settings.layer_learning_rate
            tf.raw_ops.ResourceApplyAdagradV2(
                var=self._dense[name].handle,
                accum=self._accumulators[name].handle,
                lr=rate * pace,
                epsilon=_EPSILON,
                grad=gradient,
            )
