import numpy as np

from ingest.row_index import RowIndex


def test_every_kept_row_of_a_key_is_found_across_runs_and_spans():
    rng, index = np.random.default_rng(0), RowIndex()
    pool = np.append(rng.integers(0, 2**64, 300, np.uint64), np.array([0, 2**64 - 1], np.uint64))
    keys, rows = rng.choice(pool, 5000), 2**24 - 2500 + np.arange(5000)
    for chunk in np.split(np.arange(5000), np.sort(rng.integers(0, 5000, 40))):
        index.add(keys[chunk], rows[chunk])
    for first_row in (0, rows[1000], rows[4000]):
        index.forget_before(first_row)
        wanted = pool[-40:]
        assert index.find(wanted, 0).tolist() == rows[np.isin(keys, wanted) & (rows >= first_row)].tolist()
