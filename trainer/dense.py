"""A batch's way through the ReLU layers and back. On a CPU, large products skip the zeros.

The way back is written out, because `tf.custom_gradient` would keep each graph and its variables for ever.
"""

import tensorflow as tf

from trainer.in_numpy import in_numpy
from trainer.team import Tensor
from warmrank_core.arrays import Array
from warmrank_core.products import sparse_product
from warmrank_core.threads import Threads

# With fewer multiplications, leaving the graph costs more than the zeros save.
_SPARSE_FROM = 16_000_000


class Products:
    def __init__(self, rows: int) -> None:
        """For batches of about so many rows."""
        self._rows = 0 if tf.config.get_visible_devices("GPU") else rows
        self._threads = Threads(max(1, tf.config.threading.get_intra_op_parallelism_threads()))

    def forward(self, layer: Tensor, weights: Tensor) -> Tensor:
        """`layer` has been through a ReLU."""
        if not self._skips_zeros(weights):
            return tf.matmul(layer, weights)
        return in_numpy(self._forward, [layer, weights], [tf.TensorSpec((None, weights.shape[1]))])[0]

    def back(self, inputs: Tensor, weights: Tensor, of_product: Tensor) -> list[Tensor]:
        """The gradients of both factors, from that of a product that went through a ReLU."""
        if not self._skips_zeros(weights):
            return _back(inputs, weights, of_product)
        return in_numpy(self._back, [inputs, weights, of_product], [inputs, weights])

    def _skips_zeros(self, weights: Tensor) -> bool:
        return bool(self._rows * weights.shape.num_elements() >= _SPARSE_FROM)

    def _forward(self, layer: Array, weights: Array) -> list[Array]:
        return [sparse_product(layer, weights, self._threads)]

    def _back(self, inputs: Array, weights: Array, of_product: Array) -> list[Array]:
        return [
            sparse_product(of_product, weights.T, self._threads),
            sparse_product(of_product.T, inputs, self._threads, order="F").T,
        ]


class Pass:
    def __init__(
        self, dense: dict[str, Tensor], inputs: list[Tensor], request_of_example: Tensor, products: Products
    ) -> None:
        """`inputs` has a line for each request, and then the item's and the pair's for each example."""
        self._dense, self._request_of_example, self._products = dense, request_of_example, products
        self._query, self._others = inputs
        self._first = tf.concat([dense["first.item"], dense["first.pair"]], 0)
        # The query's share of the first layer is computed once for each request.
        of_queries = tf.nn.bias_add(tf.matmul(self._query, dense["first.query"]), dense["first.bias"])
        self._layers = [
            tf.nn.relu(tf.gather(of_queries, request_of_example) + tf.matmul(self._others, self._first))
        ]
        while (name := f"layer{len(self._layers)}") + ".bias" in dense:
            weighted = products.forward(self._layers[-1], dense[f"{name}.weights"])
            self._layers.append(tf.nn.relu(tf.nn.bias_add(weighted, dense[f"{name}.bias"])))
        self.logits = tf.matmul(self._layers[-1], dense["output"])[:, 0]

    def back(self, errors: Tensor) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The gradients of the inputs and of the layers."""
        dense, layers, found = self._dense, self._layers, {}
        of_layer, found["output"] = _back(layers[-1], dense["output"], errors[:, None])
        for number in range(len(layers) - 1, 0, -1):
            of_sum, weights = _before_relu(of_layer, layers[number]), f"layer{number}.weights"
            found[f"layer{number}.bias"] = tf.reduce_sum(of_sum, 0)
            of_layer, found[weights] = self._products.back(layers[number - 1], dense[weights], of_sum)
        of_sum = _before_relu(of_layer, layers[0])
        of_others, of_first = self._products.back(self._others, self._first, of_sum)
        found["first.item"], found["first.pair"] = tf.split(of_first, [dense["first.item"].shape[0], -1])
        of_shares = tf.math.segment_sum(of_sum, self._request_of_example)
        found["first.bias"] = tf.reduce_sum(of_shares, 0)
        of_query, found["first.query"] = _back(self._query, dense["first.query"], of_shares)
        return [of_query, of_others], found


def _back(left: Tensor, right: Tensor, of_product: Tensor) -> list[Tensor]:
    return [tf.matmul(of_product, right, transpose_b=True), tf.matmul(left, of_product, transpose_a=True)]


def _before_relu(gradient: Tensor, layer: Tensor) -> Tensor:
    return tf.raw_ops.ReluGrad(gradients=gradient, features=layer)
