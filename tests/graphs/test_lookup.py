"""Look-ups in sparse matrices give what the dense matrix holds, by whichever way they go."""

import numpy as np
import pytest
import scipy.sparse as sp

from jaxemf.linalg.lookup import Lookup, pair_dots, values_at


def uneven(shares, width):
    """A row for each share of stored entries."""
    rng = np.random.default_rng(0)
    is_stored = rng.random((len(shares), width)) < np.array(shares)[:, None]
    return (rng.integers(1, 9, is_stored.shape) * is_stored).astype(np.float32)


@pytest.mark.parametrize("width", [40, 2048])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_every_value_is_found_in_short_long_and_empty_rows(width, is_sorted):
    dense = uneven([0, 1, 0.5, 1 / width, 0, 0.9, 0], width)
    matrix = sp.csr_array(dense)
    if not is_sorted:
        turned = sp.csr_array(dense[:, ::-1])
        matrix = sp.csr_array((turned.data, width - 1 - turned.indices, turned.indptr), dense.shape)
    rows, cols = np.arange(-1, len(dense))[:, None], np.arange(-1, width)
    found = values_at(matrix, rows, cols)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, dense[rows, cols])


@pytest.mark.parametrize("longest", [0.01, 0.9])
def test_dots_of_rows_of_like_and_unlike_length(longest):
    left = uneven([longest, 0, *[0.01, 0.002] * 30], 3000)
    right = left[::-1]
    lookups = [Lookup(sp.csr_array(side)) for side in (left, right)]
    assert not any(lookup.is_full for lookup in lookups)
    rows, cols = np.indices((len(left), len(right))).reshape(2, -1)
    np.testing.assert_array_equal(pair_dots(*lookups, rows, cols), (left @ right.T)[rows, cols])
