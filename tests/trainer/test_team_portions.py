from types import SimpleNamespace

import numpy as np
import pytest

from tests.trainer.worlds import NO_PROFILES, joined, traffic
from trainer.portion import Chunk, read_portion
from warmrank_core.columns import to_numpy


@pytest.mark.parametrize(
    ("size", "sample_examples", "stride"), [(3, 1000, 1), (3, 90, 2), (3, 10, 3), (50, 11, 20)]
)
def test_portions_make_up_the_batches_of_one_worker_and_find_their_rows_in_the_sample(
    tmp_path, monkeypatch, size, sample_examples, stride
):
    visits = [({}, {f"i{n}": 0.5 for n in range(1 + number % 10)}) for number in range(40)]
    world = joined(tmp_path, traffic(visits), **NO_PROFILES)
    chunk = Chunk(*(to_numpy(world.labels[name]).astype(np.int64) for name in ("position", "examples")))
    whole = world.examples()
    monkeypatch.setattr("trainer.portion._SAMPLE_EXAMPLES", sample_examples)
    teams = [
        SimpleNamespace(size=size, rank=rank, leads=rank == 0, joined=lambda _: np.arange(len(whole)))
        for rank in range(size)
    ]
    lessons, portions = zip(*(read_portion(world.tapes, chunk, team, {}) for team in teams), strict=True)

    parts = [
        [portion.chunk_rows[batch] for batch in portion.batches(np.arange(len(lesson.labels)), 7)]
        for lesson, portion in zip(lessons, portions, strict=True)
    ]
    batches = [sorted(np.concatenate(batch)) for batch in zip(*parts, strict=True)]
    assert batches == list(map(list, np.array_split(np.arange(len(whole)), 7)))

    in_sample = np.flatnonzero(whole.owners % stride == 0)
    np.testing.assert_array_equal(portions[0].sample.labels, whole.labels[in_sample])
    for lesson, portion in zip(lessons, portions, strict=True):
        np.testing.assert_array_equal(lesson.labels, whole.labels[portion.chunk_rows])
        is_sampled = np.isin(portion.chunk_rows, in_sample)
        np.testing.assert_array_equal(
            in_sample[portion.sample_rows[is_sampled]], portion.chunk_rows[is_sampled]
        )
        assert (portion.sample_rows[~is_sampled] == -1).all()
