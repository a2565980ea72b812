"""Every way through the items × items matrix, against the matrix written out."""

import numpy as np
import pytest
import scipy.sparse as sp

from jaxemf.auto import weights
from jaxemf.linalg import product

ITEMS, PEOPLE = 70, 130
RANDOM = np.random.default_rng(0)
LINKS = sp.random_array((90, ITEMS), density=0.1, format="csr", dtype=np.float32, rng=0)
LEFT = sp.random_array((PEOPLE, ITEMS), density=0.2, format="csr", dtype=np.float32, rng=1)
P, Q, ROOT = (RANDOM.normal(0, 0.1, (rows, 3)).astype(np.float32) for rows in (60, ITEMS, 3))
BOOST = RANDOM.uniform(0.5, 2, ITEMS).astype(np.float32)
REST = LINKS.toarray() - np.pad(P, ((0, 30), (0, 0))) @ Q.T
MATRIX = (Q @ ROOT @ ROOT.T @ Q.T + REST.T @ REST) * BOOST


@pytest.mark.parametrize("way", ["thin", "panels", "compiled panels", "table", "compiled table"])
@pytest.mark.parametrize("people", [1, 5, PEOPLE])
def test_rows_cells_and_shares(way, people, monkeypatch):
    if way == "thin":
        monkeypatch.setattr(weights, "_COMPACT", 0)
    if "compiled" in way:
        monkeypatch.setattr(product, "_COMPILED_ENTRIES", 0)
    matrix = weights.Weights(LINKS, P, Q, ROOT @ ROOT.T, BOOST).for_many(PEOPLE * ("table" in way))
    assert (matrix._is_thin, hasattr(matrix, "table")) == (way == "thin", "table" in way)

    left = LEFT[:people]
    np.testing.assert_allclose(matrix.rows(left), left @ MATRIX, atol=2e-5)
    rows, items = RANDOM.integers(people, size=300), RANDOM.integers(ITEMS, size=300)
    expected = left.toarray()[rows] * MATRIX.T[items]
    np.testing.assert_allclose(matrix.at(left, rows, items), expected.sum(1), atol=2e-5)
    np.testing.assert_allclose(matrix.shares(left[rows], items).toarray(), expected, atol=2e-5)
    assert matrix.at(left, rows[:0], items[:0]).shape == (0,)
    assert matrix.shares(0 * left[:0], items[:0]).nnz == 0


def test_a_table_that_would_crowd_the_memory_is_not_made(monkeypatch):
    monkeypatch.setattr("jaxemf.limits.available_memory", lambda: 8 * ITEMS**2)
    matrix = weights.Weights.of_links(LINKS)
    assert matrix.for_many(PEOPLE) is matrix
