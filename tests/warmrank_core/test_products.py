"""The sparse product against NumPy's."""

import numpy as np
import pytest

from warmrank_core.products import sparse_product
from warmrank_core.threads import Threads

SHAPES = [(70, 200, 300), (129, 64, 128), (1, 65, 1), (5, 1, 7), (0, 3, 4), (3, 0, 4), (3, 4, 0)]


def made_up(rows, inner, units, share=0.3):
    rng = np.random.default_rng(0)
    left = rng.standard_normal((rows, inner), np.float32) * (rng.random((rows, inner)) < share)
    return left, rng.standard_normal((inner, units), np.float32)


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_the_product_in_any_layout_and_on_any_threads(shape, share):
    left, right = made_up(*shape, share)
    product = sparse_product(left, right)
    np.testing.assert_allclose(product, left.astype(float) @ right, atol=1e-4)
    for other in (
        sparse_product(left, np.asfortranarray(right)),
        sparse_product(np.asfortranarray(left), right, order="F"),
        sparse_product(left, right, Threads(3)),
    ):
        np.testing.assert_array_equal(other, product, strict=True)


def test_a_row_does_not_depend_on_the_others_and_keeps_its_nan_to_itself():
    left, right = made_up(*SHAPES[0])
    left[3, 100] = np.nan
    product = sparse_product(left, right)
    np.testing.assert_array_equal(product, np.vstack([sparse_product(row[None], right) for row in left]))
    assert np.isnan(product[3]).all() and np.isnan(product).sum() == len(product[3])
