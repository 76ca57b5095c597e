import numpy as np

from warmrank_core.features.catalogue import Catalogue
from warmrank_core.keys import keys_of


def test_an_item_keeps_its_row_and_its_bag_as_the_catalogue_grows():
    catalogue, rows, rng = Catalogue(), {}, np.random.default_rng(0)
    every = [str(number) for number in range(3000)]
    for size in (0, 1, 1, 2, 7, 300, 2000):
        ids = rng.choice(every, size).tolist()
        for item_id, row in zip(ids, catalogue.enrol(ids).tolist(), strict=True):
            assert rows.setdefault(item_id, row) == row and catalogue.ids[row] == item_id
        assert catalogue.find(keys_of(every)).tolist() == [rows.get(item_id, -1) for item_id in every]
        assert (catalogue.bags(catalogue.enrol(ids)).entries["value"] == keys_of(ids)).all()
