"""The neighborhood graphs of explainable matrix factorization (Seton et al., Eqs. 2 and 3)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf import limits, runtime
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_count
from jaxemf.graphs.building import builder, check_amount
from jaxemf.graphs.cache import Cache
from jaxemf.graphs.given import personal, rated
from jaxemf.graphs.graph import Graph, Matrix, Product
from jaxemf.linalg.lookup import count_listed
from jaxemf.linalg.nearest import Cosine
from jaxemf.linalg.shapes import Scalar
from jaxemf.linalg.top import Lists, as_matrix
from jaxemf.linalg.traced import is_traced, namespace


@builder("matrix")
def user_neighbors(
    cache: Cache,
    data: Dataset,
    k: Scalar = 50,
    theta: Scalar = 0.0,
    mesh: Mesh | None = None,
    max_k: int | None = None,
) -> Graph:
    """Users × items: the share of a user's k nearest users who rated the item, N M / k.

    Nearness is the cosine of zero-filled raw ratings. Nobody is their own neighbor, ties go to
    the lower row, and a neighbor has a positive cosine. The divisor is k even where there are
    fewer neighbors. The graph has `k`, and `neighbors` and `similarities` of shape [users, k]:
    nearest first, padded with -1 and 0.

    Args:
        k: the size of a neighborhood.
        theta: shares that are not strictly above it become 0.
        mesh: devices to spread the search over; the result is the same.
        max_k: the largest k. A traced k needs it, since k sets a shape, and gives NaN above it.
    """
    theta, width = check_amount("theta", theta), _width(k, max_k)
    everyone, cosine = rated(data.matrix), functools.cache(lambda: Cosine(data.matrix))

    def equation(ratings: sp.csr_array, own: np.ndarray | None) -> Graph:
        if own is None:
            lists = _search(cache, "users", ratings, width, mesh)
        else:
            lists = cosine().nearest_to(ratings, own, width)
        nearest = _nearest(lists, k, ("users", "users"), len(data.users))
        count = lambda users, items: count_listed(data.matrix.T, lists[0], items, users)  # noqa: E731
        return _shares(_Counts(nearest, everyone, count), lists, k, theta)

    return personal(data, equation)


@builder("matrix")
def item_neighbors(
    cache: Cache,
    data: Dataset,
    k: Scalar = 50,
    theta: Scalar = 0.0,
    mesh: Mesh | None = None,
    max_k: int | None = None,
) -> Graph:
    """Users × items: the share of an item's k nearest items that the user rated, M Nᵀ / k.

    The rules and arguments are those of `user_neighbors`, and `neighbors` has a row per item.
    """
    theta = check_amount("theta", theta)
    lists = _search(cache, "items", data.matrix.T, _width(k, max_k), mesh)
    nearest = _nearest(lists, k, ("items", "items"), len(data.items))

    def equation(ratings: sp.csr_array, _: Any) -> Graph:
        count = functools.partial(count_listed, ratings, lists[0])
        return _shares(_Counts(rated(ratings), nearest.T, count), lists, k, theta)

    return personal(data, equation)


def _shares(counts: Graph, lists: Lists, k: Scalar, theta: Scalar) -> Graph:
    shares = counts.map(lambda count: count / namespace(k).asarray(k, np.float32)).above(theta)
    if is_traced(k):  # it cannot be refused
        shares = shares.map(
            lambda share: jnp.where((k >= 1) & (k <= len(lists[0].T)), share, np.nan)
        )
    return shares.having(is_sparse=True, neighbors=lists[0], similarities=lists[1], k=k)


def _nearest(lists: Lists, k: Scalar, axes: tuple[str, str], size: int) -> Matrix:
    """N: 1 for each of a row's first k neighbors."""
    first = (np.arange(lists[0].shape[1]) < k).astype(np.float32)
    marks = namespace(k).broadcast_to(first, lists[0].shape)
    return Matrix(as_matrix(lists[0], marks, size), axes, is_binary=True)


def _width(k: Scalar, max_k: int | None) -> int:
    """How many neighbors to search for."""
    if is_traced(k):
        if max_k is None:
            raise SettingError("k sets a shape, so tracing it needs max_k, the largest k.")
        return check_count("max_k", max_k)
    if max_k is not None:
        check_count("max_k", max_k, check_count("k", k))
    return check_count("k", k)


def _search(cache: Cache, axis: str, vectors: sp.sparray, k: int, mesh: Mesh | None) -> Lists:
    runtime.check_mesh(mesh)
    limits.require_memory(32 * vectors.shape[0] * k, f"Finding {k:,} nearest {axis}", "Lower k.")
    names = "neighbors", "similarities"
    search = lambda: dict(zip(names, Cosine(vectors).nearest(k, mesh), strict=True))  # noqa: E731
    state = cache.get(["nearest", axis, k], search)
    return state["neighbors"], state["similarities"]


class _Counts(Product):
    """A product with N, whose values at many pairs may come from `count` at less cost."""

    def __init__(self, left: Graph, right: Matrix, count: Callable[..., Any]) -> None:
        super().__init__(left, right)
        self._count = count

    def _on_host(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        counts = self._count(rows, cols)
        return super()._on_host(rows, cols) if counts is None else counts
