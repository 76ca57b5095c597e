"""From a trained model to the artefact that is served, with its dense layers as ONNX graphs."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from trainer.model import Model
from warmrank_core.arrays import Array
from warmrank_core.model.artefact import Artefact
from warmrank_core.model.key_index import index_keys

# Seven bits, because processors without VNNI saturate on sums of eight-bit products.
_LARGEST_WEIGHT = 63
_LARGEST_ACTIVATION = 255
_HEADROOM = 1.25
# Below this many multiplications an item, int8 saves too little to be worth its rounding.
INT8_FROM_WEIGHTS = 200_000


class _Graph:
    def __init__(self, **input_widths: int) -> None:
        self._inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])
            for name, width in input_widths.items()
            if width
        ]
        self._nodes: list[object] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | Array, domain: str = "") -> str:
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._name, inputs)), [output], domain=domain))
        return output

    def finish(self, output: str) -> Array:
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "warmrank", self._inputs, [result], self._constants)  # type: ignore[arg-type]
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return np.frombuffer(model.SerializeToString(), np.uint8)

    def _name(self, value: str | Array) -> str:
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(value, f"constant{len(self._constants)}"))
        return self._constants[-1].name


def export(model: Model) -> Artefact:
    weights = model.wide.columns["values"]
    arrays = {name: model.dense[name] for name in ("bias", "position")}
    tables = {
        "embedding": (model.embedding.keys, model.embedding.columns["values"]),
        "wide": (model.wide.keys[weights != 0], weights[weights != 0]),
    }
    for name, (keys, values) in tables.items():
        arrays |= {
            f"{name}.keys": keys,
            f"{name}.directory": index_keys(keys).directory,
            f"{name}.values": values,
        }
    if model.header.hidden:
        arrays |= {name: model.dense[name] for name in ("first.query", "first.bias")}
        of_item = model.dense["first.item"]
        if len(of_item):
            graph = _Graph(inputs=len(of_item))
            arrays["graph.item"] = graph.finish(graph.add("MatMul", "inputs", of_item))
        graph, hidden = _first_layer(model)
        for weights, bias in _layers(model):
            hidden = graph.add("Gemm", graph.add("Relu", hidden), weights, bias)
        arrays["graph.float"] = _output_layer(model, graph, hidden)
    return Artefact(model.header, arrays)


def worth_quantising(model: Model) -> bool:
    return sum(weights.size for weights, _ in _layers(model)) >= INT8_FROM_WEIGHTS


def int8_graph(model: Model, first_layer: Array) -> Array:
    """`first_layer` is a sample of that layer's values. Fixed scales keep a score apart from its batch.

    Rounding to unsigned bytes does the work of each ReLU. The output stays in float, or scores would tie.
    """
    sample, zero = np.maximum(first_layer, 0), np.array(0, np.uint8)
    scale = _scale(sample)
    graph, hidden = _first_layer(model)
    hidden = graph.add("QuantizeLinear", hidden, scale, zero)
    layers = _layers(model)
    for number, (weights, bias) in enumerate(layers, 1):
        weight_scales = np.maximum(abs(weights).max(axis=0), 1e-8) / np.float32(_LARGEST_WEIGHT)
        rounded = np.round(weights / weight_scales).astype(np.int8)
        rounded_bias = np.clip(np.round(bias / (scale * weight_scales)), -(2**30), 2**30).astype(np.int32)
        inputs = [scale, zero, rounded, weight_scales, np.zeros(len(bias), np.int8), rounded_bias]
        sample = np.maximum(sample @ weights + bias, 0)
        scale = _scale(sample)
        rescaling = [scale, zero] if number < len(layers) else []
        hidden = graph.add("QGemm", hidden, *inputs, *rescaling, domain="com.microsoft")
    return _output_layer(model, graph, hidden)


def _scale(activations: Array) -> Array:
    return np.array(max(activations.max(), 1e-6) * _HEADROOM / _LARGEST_ACTIVATION, np.float32)


def _layers(model: Model) -> list[tuple[Array, Array]]:
    numbers = range(1, len(model.header.hidden))
    return [(model.dense[f"layer{number}.weights"], model.dense[f"layer{number}.bias"]) for number in numbers]


def _first_layer(model: Model) -> tuple[_Graph, str]:
    of_pair = model.dense["first.pair"]
    graph = _Graph(shares=model.header.hidden[0], pair=len(of_pair))
    return graph, graph.add("Gemm", "pair", of_pair, "shares") if len(of_pair) else "shares"


def _output_layer(model: Model, graph: _Graph, hidden: str) -> Array:
    return graph.finish(graph.add("MatMul", graph.add("Relu", hidden), model.dense["output"]))
