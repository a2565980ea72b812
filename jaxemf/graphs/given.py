"""What callers give: a plain matrix as a graph, and new people's ratings as its rows."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError
from jaxemf.graphs.graph import Graph, Matrix
from jaxemf.linalg import blocks
from jaxemf.linalg.links import Links
from jaxemf.linalg.traced import is_traced

G = TypeVar("G", bound=Graph)


@dataclasses.dataclass(frozen=True, eq=False)
class Built:
    """Stands for a builder, where a term was given a finished graph or matrix."""

    graph: Any

    def __call__(self, data: Dataset) -> Any:
        return self.graph

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Built) and other.graph is self.graph

    def __hash__(self) -> int:
        return id(self.graph)


def personal(data: Dataset, equation: Callable[[sp.csr_array, np.ndarray | None], G]) -> G:
    """The graph that `equation(ratings, own)` gives for the training users, and for new people.

    `ratings` is people × items. `own` is None for the training users; for others it is the training
    row of each, or -1, which must not be their neighbor.
    """

    def for_users(histories: sp.sparray, exclude: ArrayLike | None = None) -> Graph:
        return equation(*_read_histories(histories, exclude, data)).having(for_users=for_users)

    return equation(data.matrix, None).having(for_users=for_users)


def rated(ratings: sp.csr_array) -> Matrix:
    """M: users × items, 1 where there is a rating."""
    return Matrix(blocks.pattern(ratings), ("users", "items"), is_binary=True)


def axis_sizes(data: Dataset) -> dict[str, int]:
    """The length of each axis that a graph can have."""
    return {name: len(getattr(data, name)) for name in ("users", "items", "tags", "features")}


def as_graph(matrix: Any, data: Dataset, name: str) -> Graph:
    """Wrap a NumPy, SciPy or JAX matrix. Its shape gives its axes; users × items wins a tie."""
    if isinstance(matrix, Graph):
        return matrix
    if not (sp.issparse(matrix) or isinstance(matrix, np.ndarray | jax.Array | Links)):
        raise SettingError(
            f"graph {name!r} is a {type(matrix).__name__}. Give a dict of settings, a builder, a "
            "Graph, or a NumPy, SciPy or JAX matrix."
        )
    sizes = axis_sizes(data)
    for axes in [("users", "items"), ("items", "items"), *((a, b) for a in sizes for b in sizes)]:
        if matrix.shape == (sizes[axes[0]], sizes[axes[1]]):
            break
    else:
        known = ", ".join(f"{size:,} {axis}" for axis, size in sizes.items())
        raise SettingError(
            f"graph {name!r} has shape {matrix.shape}, but the data has {known}. Give one row and "
            "column per entry of data.users, data.items, data.tags or data.features."
        )
    if is_traced(matrix):
        return Matrix(matrix, axes)
    stored: Any = blocks.nonzero(matrix) if sp.issparse(matrix) else np.array(matrix, np.float32)
    if sp.issparse(stored):
        stored.sum_duplicates()
    if not np.isfinite(stored.data if sp.issparse(stored) else stored).all():
        raise DataError(f"graph {name!r} holds NaN or infinity. Put 0 where there is no link.")
    return Matrix(stored, axes)


def _read_histories(
    histories: Any, exclude: ArrayLike | None, data: Dataset
) -> tuple[sp.csr_array, np.ndarray]:
    """Check the arguments of `for_users`; returns them as a sorted CSR array and a vector."""
    n_users, n_items = data.shape
    if not sp.issparse(histories) or histories.shape[1:] != (n_items,):
        raise SettingError(
            f"histories must be a SciPy sparse matrix of new users × {n_items:,} items, not a "
            f"{type(histories).__name__} of shape {getattr(histories, 'shape', None)}."
        )
    ratings = sp.csr_array(histories, dtype=np.float32, copy=True)
    ratings.sum_duplicates()
    if not np.isfinite(ratings.data).all():
        raise DataError("histories holds NaN or infinity. Leave out the items that were not rated.")
    own = np.full(ratings.shape[0], -1) if exclude is None else np.asarray(exclude, np.int64)
    if own.shape != ratings.shape[:1] or ((own < -1) | (own >= n_users)).any():
        raise SettingError(
            f"exclude must hold one training row below {n_users:,}, or -1, for each of the "
            f"{ratings.shape[0]:,} new users, not {own!r}."
        )
    return ratings, own
