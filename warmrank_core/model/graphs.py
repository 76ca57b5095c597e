"""Running a version's ONNX graphs."""

import os

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from warmrank_core.arrays import Array, frozen, kernel
from warmrank_core.products import sparse_product

# Left alone, importing ONNX Runtime starts a thread that reports its use to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort


class Graph:
    """One input and one output, each a line for each example."""

    def __init__(self, model: bytes) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every batch size
        options.enable_cpu_mem_arena = False  # it would keep the most that it ever needed
        self._session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        (self._input,), (self._output,) = (
            [end.name for end in ends] for ends in (self._session.get_inputs(), self._session.get_outputs())
        )

    def run(self, inputs: Array) -> Array:
        # A single row takes another matrix routine, which rounds differently.
        rows = np.repeat(inputs, 2, axis=0) if len(inputs) == 1 else inputs
        outputs: Array = self._session.run([self._output], {self._input: rows})[0][: len(inputs)]
        return outputs


class FloatGraph:
    """It is not left to ONNX Runtime, which would multiply every zero too."""

    def __init__(self, graph: GraphProto) -> None:
        constants = {it.name: numpy_helper.to_array(it) for it in graph.initializer}
        *self._layers, (self._output,) = (
            [constants[name] for name in node.input[1:]] for node in graph.node if node.op_type != "Relu"
        )

    def run(self, hidden: Array) -> Array:
        """From the first layer's values, which have been through its ReLU."""
        for weights, bias in self._layers:
            hidden = sparse_product(hidden, weights)
            _add_and_rectify(hidden, bias)
        return sparse_product(hidden, self._output)


def cut_after_first_layer(stored: Array, units: int) -> tuple[Array, np.float32 | None, Graph | FloatGraph]:
    """The first layer's weights for the pair, the step to which an int8 graph rounds it, and the rest."""
    model = ModelProto.FromString(stored.tobytes())
    graph, of_pair = model.graph, np.zeros((0, units), np.float32)
    start = graph.input[0]

    def cut_node() -> Array:
        """Returns its one array of floats."""
        node = graph.node.pop(0)
        start.name, floats = node.output[0], next(it for it in graph.initializer if it.name == node.input[1])
        for constant in [it for it in graph.initializer if it.name in node.input]:
            graph.initializer.remove(constant)
        return np.frombuffer(floats.raw_data, "<f4")

    if graph.input[-1].name == "pair":
        graph.input.pop()
        of_pair = cut_node().reshape(-1, units)
    if graph.node[0].op_type != "QuantizeLinear":
        return frozen(of_pair), None, FloatGraph(graph)
    start.type.tensor_type.elem_type = TensorProto.UINT8
    (step,) = cut_node()
    return frozen(of_pair), step, Graph(model.SerializeToString())


@kernel
def _add_and_rectify(layer: Array, bias: Array) -> None:
    for row in range(len(layer)):
        for unit in range(len(bias)):
            layer[row, unit] = np.maximum(layer[row, unit] + bias[unit], np.float32(0))
