"""Every way through an items × items matrix, against the matrix written out."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from jaxemf.linalg import product, pruned, route
from jaxemf.linalg.route import Route

ITEMS, PEOPLE = 70, 130
RANDOM = np.random.default_rng(0)
FIRST, SECOND, LEFT = (
    sp.random_array(shape, density=0.1, format="csr", dtype=np.float32, rng=seed)
    for seed, shape in enumerate([(ITEMS, 90), (90, ITEMS), (PEOPLE, ITEMS)])
)
MATRIX = (FIRST @ SECOND).toarray()


@pytest.mark.parametrize(
    "way",
    ["links", "links, then panels", "panels", "compiled panels", "table", "compiled table", "one"],
)
@pytest.mark.parametrize("people", [1, 5, PEOPLE])
def test_rows_and_entries(way, people, monkeypatch):
    monkeypatch.setattr(route, "_PANEL_STEPS", {"links": 0, "links, then panels": 8}.get(way, 1e9))
    monkeypatch.setattr(route, "_COMPACT", 64 * ("table" in way))
    if "compiled" in way:
        monkeypatch.setattr(product, "_COMPILED_ENTRIES", 0)
    matrix = Route(FIRST @ SECOND) if way == "one" else Route(FIRST, SECOND).for_many(PEOPLE)
    assert isinstance(matrix.first, np.ndarray) == ("table" in way)

    left = LEFT[:people]
    np.testing.assert_allclose(matrix.rows(left), left @ MATRIX, atol=2e-5)
    for few in 0, 2**15:
        monkeypatch.setattr(route, "_FEW_ENTRIES", few)
        one = matrix.row(LEFT[[0]].indices, LEFT[[0]].data[:, None])
        np.testing.assert_allclose(one, (left @ MATRIX)[0], atol=2e-5)
    for count in 0, 1, 3000:
        rows, cols = RANDOM.integers(people, size=count), RANDOM.integers(ITEMS, size=count)
        np.testing.assert_allclose(
            matrix.at(left, rows, cols), (left @ MATRIX)[rows, cols], atol=2e-5
        )
        np.testing.assert_allclose(matrix.entries(cols[::-1], cols), MATRIX[cols[::-1], cols], 1e-5)


def test_a_table_that_would_crowd_the_memory_is_not_made(monkeypatch):
    monkeypatch.setattr("jaxemf.limits.available_memory", lambda: 8 * ITEMS**2)
    matrix = Route(FIRST, SECOND)
    assert matrix.for_many(PEOPLE) is matrix


@pytest.mark.parametrize("way", ["whole rows", "stored entries", "devices"])
def test_the_strongest_links_are_those_of_the_whole_product(way, monkeypatch):
    monkeypatch.setattr(pruned, "LINKS", 5)
    monkeypatch.setattr(pruned, "_DENSE", 0 if way == "stored entries" else 99)
    random = np.random.default_rng(0)
    right = sp.random_array((70, 40), density=0.2, format="csr", dtype="f", rng=random)
    less = tuple(random.normal(0, 0.3, (2, 40, 3)).astype("f"))
    mesh = jax.sharding.Mesh(jax.devices(), "x") if way == "devices" else None
    found = pruned.strongest_links(sp.csr_array(right.T), right, less, mesh).toarray()
    product = (right.T @ right).toarray()
    rest = product - less[0] @ less[1].T
    sizes = abs(product if way == "stored entries" else rest) * (1 - np.eye(40))
    kept = sizes >= np.sort(sizes)[:, [-5]]
    np.testing.assert_allclose(found, rest * kept, atol=1e-5)
