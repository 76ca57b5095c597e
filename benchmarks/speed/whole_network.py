"""The peer for ranking: the whole network for every candidate, as a model exported in one piece would run.

It gets Warmrank's feature code and server. `python -m benchmarks.speed.whole_network ENGINE` serves it.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper, save
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from registry.registry import Registry
from serving.ranker import Ranker
from trainer.model import load_model
from warmrank_core.features.spec import SIDES
from warmrank_core.load_settings import load_settings
from warmrank_core.model.scorer import Logits, Scorer
from warmrank_core.storage.backends import open_files

ENGINES = ("ONNX Runtime, float", "ONNX Runtime, int8", "tf.function")


class WholeNetwork:
    def __init__(self, dense: dict[str, np.ndarray], engine: str, threads: int) -> None:
        first = np.vstack([dense[f"first.{side}"] for side in SIDES]), dense["first.bias"]
        later = [
            (dense[f"layer{n}.weights"], dense[f"layer{n}.bias"])
            for n in range(1, 10)
            if f"layer{n}.bias" in dense
        ]
        self._layers, self._output, self._engine = [first, *later], dense["output"], engine
        self._threads = threads
        self._run: Callable[[np.ndarray], np.ndarray] | None = None

    def logits(self, scorer: Scorer, situation) -> Logits:
        inputs = scorer.inputs.make(situation)
        sides = [scorer.read(side, encoded) for side, encoded in zip(SIDES, inputs[:3], strict=True)]
        count = len(situation.item_of_row)
        joined = np.hstack([np.broadcast_to(values, (count, values.shape[1])) for values, _ in sides])
        self._run = self._run or self._build(joined)
        wide = sum(rest[:, 0] for _, rest in sides) + scorer.wide_sums(inputs.crossed)
        return Logits(scorer.bias, wide, self._run(joined)[:, 0])

    def _build(self, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if self._engine == "tf.function":
            return self._in_tensorflow(sample.shape[1])
        nodes, constants, value = [], [numpy_helper.from_array(self._output, "output")], "inputs"
        for n, (weights, bias) in enumerate(self._layers):
            constants += [numpy_helper.from_array(weights, f"w{n}"), numpy_helper.from_array(bias, f"b{n}")]
            nodes += [
                helper.make_node("Gemm", [value, f"w{n}", f"b{n}"], [f"z{n}"]),
                helper.make_node("Relu", [f"z{n}"], [value := f"h{n}"]),
            ]
        nodes.append(helper.make_node("MatMul", [value, "output"], ["logits"]))
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]
            for name, width in (("inputs", sample.shape[1]), ("logits", 1))
        ]
        model = helper.make_model(
            helper.make_graph(nodes, "whole", *ends, constants),
            opset_imports=[helper.make_opsetid("", 17)],
            ir_version=8,
        )
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        with tempfile.TemporaryDirectory() as folder:
            save(model, path := Path(folder, "model.onnx"))
            if "int8" in self._engine:
                quantize_static(
                    path,
                    path,
                    _Once(sample),
                    QuantFormat.QOperator,
                    ["Gemm", "Relu"],
                    True,
                    activation_type=QuantType.QUInt8,
                )
            session = ort.InferenceSession(path, options)
        return lambda inputs: session.run(None, {"inputs": inputs})[0]

    def _in_tensorflow(self, width: int) -> Callable[[np.ndarray], np.ndarray]:
        from trainer.tensorflow_setup import load_tensorflow

        load_tensorflow(self._threads)
        import tensorflow as tf

        def network(values):
            for weights, bias in self._layers:
                values = tf.nn.relu(tf.nn.bias_add(values @ weights, bias))
            return values @ self._output

        compiled = tf.function(network).get_concrete_function(tf.TensorSpec((None, width)))
        return lambda inputs: compiled(tf.constant(inputs)).numpy()


class _Once(CalibrationDataReader):
    def __init__(self, sample: np.ndarray) -> None:
        self._samples = iter([{"inputs": sample}])

    def get_next(self):
        return next(self._samples, None)


def whole_network_of(settings, engine: str) -> WholeNetwork:
    files = open_files(settings)
    state = Registry(files).state()
    return WholeNetwork(load_model(files, state.folders[state.live]).dense, engine, settings.serving.threads)


if __name__ == "__main__":
    from serving.role import serve

    network = whole_network_of(load_settings(), sys.argv[1])
    Ranker.score = lambda _, loaded, situation, rows: network.logits(loaded.scorer, situation)
    serve(load_settings())
