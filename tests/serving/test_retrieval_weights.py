"""Fitting the weights of the signals, and keeping the held-out actions out of them."""

import numpy as np
import pytest

from tests.pipeline import DAY, HOUR, Pipeline, action, at, checkout, impression
from trainer.retrieval.build import read_catalogue
from trainer.retrieval.held_out import latest_unlearned, take_back_counts
from trainer.retrieval.together import together_arrays
from trainer.retrieval.weights import Choice, fit_weights
from warmrank_core.examples.reader import open_tapes
from warmrank_core.features.counters import faded, fading_rates
from warmrank_core.model.popularity import Weights


@pytest.mark.parametrize("truth", [Weights(), Weights(0.2, 0.8, 0.5, 3, -1)])
def test_the_weights_that_made_the_actions_are_found(truth):
    rng, choices = np.random.default_rng(0), []
    for length in rng.integers(20, 60, size=2000):
        signals = rng.normal(size=(len(truth), length))
        acted = np.argmax(np.dot(truth, signals) + rng.gumbel(size=length))
        choices.append(Choice(signals, np.arange(length) == acted))
    assert fit_weights(choices) == pytest.approx(truth, abs=0.15)


def test_with_few_actions_the_weights_stay_near_popularity_alone():
    assert fit_weights([]) == Weights()
    signals = np.array([[0, 0], [0, 0], [0, 0], [1, 0], [0, 0]], float)
    assert fit_weights([Choice(signals, np.array([True, False]))]) == pytest.approx(
        (1, 0, 0, 0.118, 0), abs=1e-3
    )


def test_counts_and_pairs_are_as_they_stood_before_the_held_out_queries(tmp_path):
    def visits(times, items):
        for time in times:
            yield impression(f"r{time}", time, "abc", user_id=f"u{time}")
            yield from (action(f"r{time}", time, it, user_id=f"u{time}") for it in items)

    learned = [*visits([0, HOUR], "ab"), checkout("ana", 1, "c")]
    before, after = (
        Pipeline(tmp_path / name).land(events, 4 * HOUR).drain(DAY)
        for name, events in (("before", learned), ("after", [*learned, *visits([2 * HOUR, 3 * HOUR], "bc")]))
    )
    profiles, tapes = after.settings.profiles, open_tapes(after.files)
    assert latest_unlearned(tapes, at(3 * HOUR)) is None
    expected, catalogue = read_catalogue(open_tapes(before.files)), read_catalogue(tapes)
    take_back_counts(latest_unlearned(tapes, at(HOUR)), catalogue, profiles)
    counts = [
        faded(it.counts, it.counted_us, at(4 * HOUR), fading_rates(profiles)) for it in (expected, catalogue)
    ]
    assert counts[1] == pytest.approx(counts[0])
    assert [len(together_arrays(tapes, at(time))["together.keys"]) for time in (2 * HOUR, DAY)] == [2, 3]
