"""Whether a version is served in int8."""

from copy import deepcopy

import numpy as np
import pytest

from tests.trainer.worlds import joined, settings_of, traffic
from trainer import evidence
from trainer.evidence import Holdout, prepare_to_serve
from trainer.model import Model
from trainer.train import train


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    visits = [({}, {f"i{n}": n / 40 for n in range(number % 10, 30, 3)}) for number in range(1500)]
    world, model = joined(tmp_path_factory.mktemp("world"), traffic(visits)), Model()
    settings = settings_of(model={"kind": "deep", "hidden": (512, 512)})
    trained = train(model, world.tapes, world.labels[:1000], settings)

    def serve(allow_int8=True, change=lambda dense: None):
        change((changed := deepcopy(model)).dense)
        return prepare_to_serve(changed, trained, Holdout(world.tapes, world.labels[1000:]), None, allow_int8)

    return serve


def test_a_large_network_is_served_in_int8_where_that_is_harmless_and_allowed(serve):
    rounded, exact = serve(), serve(allow_int8=False)
    assert rounded.scorer.int8 and "graph.int8" not in exact.artefact.arrays
    assert 0 < abs(rounded.logits - exact.logits).max() < 0.1


def test_the_first_chunk_of_a_long_holdout_decides_for_all(serve, monkeypatch):
    whole = serve().logits
    monkeypatch.setattr(evidence, "SCORED_AT_ONCE", len(whole) // 2 + 10)
    np.testing.assert_allclose(serve().logits, whole, atol=1e-4)


def test_it_stays_in_float_where_rounding_would_cost_auc(serve):
    def one_huge_unit(dense):
        """It adds nothing to any score, but makes all the others round to zero."""
        dense["first.bias"][0], dense["layer1.weights"][0] = 1e4, 0

    served = serve(change=one_huge_unit)
    assert "graph.int8" not in served.artefact.arrays and np.std(served.logits) > 0.3
