from types import SimpleNamespace

import numpy as np
import pytest

from tests.trainer.worlds import NO_PROFILES, joined, traffic
from trainer.share import Chunk, read_share
from warmrank_core.columns import to_numpy


@pytest.mark.parametrize(
    ("size", "sample_examples", "stride"), [(3, 1000, 1), (3, 90, 2), (3, 10, 3), (50, 11, 20)]
)
def test_shares_make_up_the_batches_of_one_worker_and_find_their_rows_in_the_sample(
    tmp_path, monkeypatch, size, sample_examples, stride
):
    visits = [({}, {f"i{n}": 0.5 for n in range(1 + number % 10)}) for number in range(40)]
    world = joined(tmp_path, traffic(visits), **NO_PROFILES)
    chunk = Chunk(*(to_numpy(world.labels[name]).astype(np.int64) for name in ("position", "examples")))
    whole = world.examples()
    monkeypatch.setattr("trainer.share._SAMPLE_EXAMPLES", sample_examples)
    teams = [
        SimpleNamespace(size=size, rank=rank, leads=rank == 0, joined=lambda _: np.arange(len(whole)))
        for rank in range(size)
    ]
    lessons, shares = zip(*(read_share(world.tapes, chunk, team, {}) for team in teams), strict=True)

    parts = [
        [share.chunk_rows[batch] for batch in share.batches(np.arange(len(lesson.labels)), 7)]
        for lesson, share in zip(lessons, shares, strict=True)
    ]
    batches = [sorted(np.concatenate(batch)) for batch in zip(*parts, strict=True)]
    assert batches == list(map(list, np.array_split(np.arange(len(whole)), 7)))

    in_sample = np.flatnonzero(whole.owners % stride == 0)
    np.testing.assert_array_equal(shares[0].sample.labels, whole.labels[in_sample])
    for lesson, share in zip(lessons, shares, strict=True):
        np.testing.assert_array_equal(lesson.labels, whole.labels[share.chunk_rows])
        is_sampled = np.isin(share.chunk_rows, in_sample)
        np.testing.assert_array_equal(in_sample[share.sample_rows[is_sampled]], share.chunk_rows[is_sampled])
        assert (share.sample_rows[~is_sampled] == -1).all()
