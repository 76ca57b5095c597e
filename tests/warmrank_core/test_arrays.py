import numpy as np
import pytest

from warmrank_core import arrays


@pytest.mark.parametrize("size", [0, 1, 7, 300])
@pytest.mark.parametrize("pool", [np.arange(-5, 40), np.array([0, 1, 2**32, 2**63, 2**64 - 1], np.uint64)])
def test_operations_on_keys_agree_with_plain_python(size, pool):
    rng = np.random.default_rng(size)
    keys, other, ranks = rng.choice(pool, size), rng.choice(pool, size // 7), rng.integers(0, 3, size)
    left, right = keys.tolist(), other.tolist()
    places = {key: [place for place, each in enumerate(left) if each == key] for key in left}

    assert arrays.distinct(keys).tolist() == sorted(places)
    assert arrays.position_in(keys, other).tolist() == [
        right.index(key) if key in right else -1 for key in left
    ]
    uniques, codes = arrays.factorise(keys)
    assert (uniques.tolist(), uniques[codes].tolist()) == (list(places), left)
    best = {min(its, key=ranks.__getitem__) for its in places.values()}
    assert set(np.flatnonzero(arrays.first_of_each(keys, ranks))) == best
    assert set(np.flatnonzero(arrays.last_of_each(keys))) == {its[-1] for its in places.values()}
    pairs = [(i, j) for i, one in enumerate(left) for j, another in enumerate(right) if one == another]
    assert sorted(zip(*arrays.equal_pairs(keys, other), strict=True)) == pairs


def test_ranges_list_every_position_with_its_owner():
    positions, offsets = arrays.ranges(np.array([5, 9, 0]), np.array([7, 9, 1]))
    assert (positions.tolist(), arrays.owners_of(offsets).tolist()) == ([5, 6, 0], [0, 0, 2])


def test_growing_keeps_the_rows_and_fills_the_rest():
    array = np.array([1, 2])
    assert arrays.with_room(array, 2) is array
    assert arrays.with_room(array, 4, fill=-1).tolist() == [1, 2, -1, -1]
