"""Links give what the dense matrix would, without holding a row of a table for every cell."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from jaxemf import graphs, runtime

RANK = 32


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    for name in ("_FEW_SUMS", "_FEW_DOTS"):
        monkeypatch.setattr(f"jaxemf.linalg.links.{name}", 0)
    short = runtime.ACCELERATOR._replace(link_run=runtime.CPU.link_run)
    monkeypatch.setattr(runtime, "ACCELERATOR", short)


def random_links(cells):
    random = np.random.default_rng(0)
    matrix = sp.random_array((300, 200), density=cells / 60_000, dtype=np.float32, rng=random)
    left, right = (random.normal(size=(rows, RANK)).astype(np.float32) for rows in matrix.shape)
    return graphs.Links.of(matrix), matrix.toarray(), left, right


@pytest.mark.parametrize("cells", [0, 100, 1024, 1500])
def test_values_and_gradients_are_those_of_the_dense_matrix(cells):
    links, dense, left, right = random_links(cells)
    np.testing.assert_allclose(links @ right, dense @ right, atol=1e-4)
    np.testing.assert_allclose(links @ right[:, 0], dense @ right[:, 0], atol=1e-4)
    np.testing.assert_allclose(links.dots(left, right), (left @ right.T)[dense != 0], atol=1e-4)
    for total in (
        lambda left, right: (left * (links @ right)).sum(),
        lambda left, right: (links.values * links.dots(left, right)).sum(),
    ):
        by_left, by_right = jax.grad(total, (0, 1))(left, right)
        np.testing.assert_allclose(by_left, dense @ right, atol=1e-4)
        np.testing.assert_allclose(by_right, dense.T @ left, atol=1e-4)


def test_a_gradient_holds_no_row_per_cell():
    links, _, left, right = random_links(40_000)

    def total(left, right, links):
        return (links.dots(left, right) ** 2).sum() + ((links @ right) ** 2).sum()

    program = jax.jit(jax.grad(total, (0, 1))).lower(left, right, links).compile()
    assert program.memory_analysis().temp_size_in_bytes < 40_000 * RANK * 4 / 2


ROWS, COLS, COLUMN = (
    np.array([7, 0, 299, 7]),
    np.array([3, 199, 0, -1]),
    np.arange(1.0, 301)[:, None],
)


@pytest.mark.parametrize("cells", [0, 1500, 20_000])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_indexing_transposing_and_scaling_are_those_of_the_dense_matrix(cells, is_sorted):
    links, dense, left, _ = random_links(cells)
    if not is_sorted:
        links = graphs.Links(links.rows[::-1], links.cols[::-1], links.values[::-1], links.shape)

    def uses(s):
        return (
            s[5], s[ROWS], s[10:20, :5], s[:, COLS], s[ROWS, COLS], s[ROWS[:, None], COLS],
            s.T[np.indices((200, 300))[0], np.arange(300)], left.T @ s, s.sum(), s.sum(-1),
            (2 * s / COLUMN).sum(0), (COLUMN * -s * s).sum(1, keepdims=True), (s**2 * dense[0])[7],
        )  # fmt: skip

    for found, expected in zip(jax.jit(uses)(links), uses(dense), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=False)
        assert found.shape == expected.shape
