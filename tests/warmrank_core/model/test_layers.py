"""The server's first layer against the stored graph, run whole."""

from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest

from trainer.export import export, int8_graph
from warmrank_core.model.layers import Layers, Shares
from warmrank_core.threads import ONE_THREAD, Threads

ROWS = 700


def made_up_model(hidden, pair_inputs, rng):
    shapes = {
        "first.query": (3, hidden[0]),
        "first.item": (4, hidden[0]),
        "first.pair": (pair_inputs, hidden[0]),
    }
    shapes |= {"first.bias": hidden[0], "output": (hidden[-1], 1), "bias": (), "position": 64}
    for number in range(1, len(hidden)):
        shapes |= {
            f"layer{number}.weights": hidden[number - 1 : number + 1],
            f"layer{number}.bias": hidden[number],
        }
    dense = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    table = SimpleNamespace(keys=np.zeros(0, np.uint64), columns={"values": np.zeros(0, np.float32)})
    return SimpleNamespace(header=SimpleNamespace(hidden=hidden), dense=dense, wide=table, embedding=table)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(("hidden", "pair_inputs"), [((300, 16), 38), ((5, 4, 3), 1), ((128, 8), 0)])
def test_any_width_gives_the_stored_graphs_outputs_in_any_batches(hidden, pair_inputs, int8):
    rng = np.random.default_rng(0)
    model = made_up_model(hidden, pair_inputs, rng)
    query, item = (
        Shares(rng.standard_normal((lines, hidden[0]), np.float32), rng.integers(lines, size=ROWS))
        for lines in (3, 50)
    )
    pair = rng.random((ROWS, pair_inputs), np.float32) * (rng.random((ROWS, pair_inputs)) < 0.4)
    shares = query.lines[query.picks] + item.lines[item.picks]
    arrays = export(model).arrays | {"graph.int8": int8_graph(model, shares / 2)}
    whole = ort.InferenceSession(arrays["graph.int8" if int8 else "graph.float"].tobytes())
    expected = whole.run(None, {"shares": shares} | ({"pair": pair} if pair_inputs else {}))[0][:, 0]

    layers = Layers(arrays, hidden[0], int8)
    outputs = layers.outputs(query, item, pair, ONE_THREAD)
    # Where a processor rounds a sum otherwise, a byte may now and then be one off.
    assert np.isclose(outputs, expected, atol=1e-4).mean() > 0.99 and expected.std() > 0.01
    assert (layers.outputs(query, item, pair, Threads(3)) == outputs).all()
    last = [side._replace(picks=side.picks[-1:]) for side in (query, item)]
    assert layers.outputs(*last, pair[-1:], ONE_THREAD) == outputs[-1:]
