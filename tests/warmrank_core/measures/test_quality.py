import itertools
import math

import msgspec
import numpy as np
import pytest

from warmrank_core.measures.estimates import Difference, Quality
from warmrank_core.measures.quality import auc, calibration, compare, log_loss, measure, ndcg


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def clustered(rng, users):
    """Labels, two models' scores, requests and users. Users differ in ways that the models miss."""
    user = np.repeat(np.arange(users), 8 * rng.integers(1, 8, users))
    signal = rng.normal(size=len(user))
    keenness, whim = rng.normal(0, 0.8, (2, users))[:, user]
    labels = rng.random(len(user)) < sigmoid(-2 + signal * (1 + whim) + keenness)
    worse = sigmoid(-2 + 0.5 * signal + rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.4, len(user)))
    return labels, sigmoid(-2 + signal), worse, np.arange(len(user)) // 8, user


def test_measures_match_sums_done_on_paper():
    labels, scores = [1, 0, 1, 0], [0.8, 0.5, 0.5, 0.1]
    assert log_loss(labels, scores) == pytest.approx(-math.log(0.8 * 0.5 * 0.5 * 0.9) / 4)
    assert auc(labels, scores) == 3.5 / 4
    assert calibration(labels, scores) == pytest.approx(1.9 / 2)
    assert ndcg([0, 1, 0, 0], [4, 3, 2, 1], [7, 7, 9, 9]) == pytest.approx(1 / math.log2(3))


@pytest.mark.parametrize("seed", range(20))
def test_tied_scores_get_the_mean_over_every_order(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.permutation([1, 0, *rng.integers(0, 2, 4)]), rng.integers(0, 3, 6)

    def gain(order):
        return sum(labels[row] / math.log2(place + 2) for place, row in enumerate(order[:3]))

    orders = [sorted(rows, key=lambda row: -scores[row]) for rows in itertools.permutations(range(6))]
    expected = np.mean([gain(order) for order in orders]) / gain(np.argsort(-labels))
    assert ndcg(labels, scores, np.zeros(6, int), k=3) == pytest.approx(expected)
    pairs = np.sign(scores[labels == 1][:, None] - scores[labels == 0])
    assert auc(labels, scores) == pytest.approx((pairs.mean() + 1) / 2)


def test_row_order_and_the_size_of_keys_change_nothing():
    rng = np.random.default_rng(0)
    labels, scores, _, requests, users = clustered(rng, 100)
    scores = scores.round(1)
    order = rng.permutation(len(labels))
    top = np.uint64(2**64 - 1)
    plain = measure(labels, scores, requests, users)
    keys = [top - key.astype(np.uint64)[order] for key in (requests, users)]
    mixed = measure(labels[order], scores[order], *keys)
    assert (mixed.requests, mixed.users) == (requests.max() + 1, 100)
    for name in ("log_loss", "auc", "ndcg", "calibration"):
        bounds = [msgspec.structs.astuple(getattr(quality, name)) for quality in (plain, mixed)]
        assert bounds[0] == pytest.approx(bounds[1])


def test_undefined_measures_are_none():
    assert measure([], [], [], []) == Quality(examples=0, positives=0, requests=0, users=0)
    assert compare([], [], [], [], []) == Difference()
    negatives = measure([0, 0], [0.0, 1.0], [1, 2], [1, 2])
    assert (negatives.auc, negatives.ndcg, negatives.calibration) == (None, None, None)
    assert msgspec.json.decode(msgspec.json.encode(negatives), type=Quality) == negatives


def test_scores_that_only_order_get_auc_and_ndcg():
    quality = measure([1, 0, 0, 1], [-1, -2, -1, -2], [1, 1, 2, 2], [1, 1, 2, 2], probabilities=False)
    assert (quality.log_loss, quality.calibration, quality.auc.value) == (None, None, 0.5)
    assert quality.ndcg.value == pytest.approx((1 + 1 / math.log2(3)) / 2)


def test_a_nan_score_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        auc([1, 0], [np.nan, 0.5])


def test_one_id_shared_by_everyone_is_clustered_by_request():
    labels, scores, _, requests, users = clustered(np.random.default_rng(0), 100)
    shared = measure(labels, scores, requests, np.zeros_like(users))
    assert shared.auc.high == pytest.approx(measure(labels, scores, requests, requests).auc.high)


def test_intervals_cover_the_truth_95_times_in_100():
    def estimates(rng, users):
        labels, scores, worse, requests, user = clustered(rng, users)
        quality = measure(labels, scores, requests, user)
        difference = compare(labels, scores, worse, requests, user)
        ignoring_users = measure(labels, scores, requests, np.arange(len(user))).calibration
        alone = [quality.log_loss, quality.auc, quality.ndcg, quality.calibration]
        return [*alone, difference.loss_rise, difference.auc, difference.ndcg, ignoring_users]

    rng = np.random.default_rng(1)
    bounds = np.array([[msgspec.structs.astuple(each) for each in estimates(rng, 120)] for _ in range(400)])
    truth = bounds[:, :, 0].mean(axis=0)
    *covered, ignoring_users = ((bounds[:, :, 1] <= truth) & (truth <= bounds[:, :, 2])).mean(axis=0)
    assert min(covered) >= 0.92
    assert max(covered) <= 0.98
    assert ignoring_users < 0.85
