"""The layers' own way back, against TensorFlow's."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tests.trainer.worlds import settings_of
from trainer.dense import Pass, Products
from trainer.learn import Course
from trainer.lesson import from_rows
from trainer.model import Model

REQUEST_OF_EXAMPLE = np.repeat(np.arange(20), 7)


@pytest.mark.parametrize("rows", [0, 10**9], ids=["every product whole", "zeros skipped"])
@pytest.mark.parametrize(("hidden", "item_inputs"), [((150, 70, 9), 80), ((5,), 0)])
def test_the_gradients_are_those_that_tensorflow_derives(hidden, item_inputs, rows):
    rng = np.random.default_rng(0)

    def drawn(*shape):
        return tf.constant(rng.standard_normal(shape, np.float32) / 4)

    widths = {"query": 6, "item": item_inputs, "pair": 3}
    dense = {f"first.{side}": drawn(width, hidden[0]) for side, width in widths.items()}
    dense |= {"first.bias": drawn(hidden[0]), "output": drawn(hidden[-1], 1)}
    for number in range(1, len(hidden)):
        dense[f"layer{number}.weights"] = drawn(*hidden[number - 1 : number + 1])
        dense[f"layer{number}.bias"] = drawn(hidden[number])
    inputs, errors = [drawn(20, 6), drawn(140, item_inputs + 3)], drawn(140)

    with tf.GradientTape() as tape:
        tape.watch([inputs, dense])
        logits = Pass(dense, inputs, REQUEST_OF_EXAMPLE, Products(0)).logits
    expected = logits, *tape.gradient(logits, [inputs, dense], errors)
    ours = Pass(dense, inputs, REQUEST_OF_EXAMPLE, Products(rows))
    for found, derived in zip(
        *map(tf.nest.flatten, [(ours.logits, *ours.back(errors)), expected]), strict=True
    ):
        np.testing.assert_allclose(found, derived, atol=1e-4)


def test_a_finished_course_leaves_no_graph_behind():
    """A backtest takes hundreds in one process, and each graph holds its weights."""
    lesson = from_rows([{"city": f"c{number % 7}"} for number in range(200)], np.arange(200) % 7 < 2)
    course = Course(Model(), lesson, settings_of(model={"hidden": (512, 256), "batch_size": 200}))
    course.study()
    graph = weakref.ref(course.network._compiled.graph)
    del course
    gc.collect()
    assert graph() is None
