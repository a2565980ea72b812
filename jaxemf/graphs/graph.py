"""What every graph can do, and the graph that wraps a plain matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from jaxemf import limits, machine, threads
from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.blocks import Block
from jaxemf.graphs.links import Links

T = TypeVar("T")

_TRAINING_BYTES = 48  # for each stored cell, at a solver's peak
_SMALLER = "Keep fewer cells: set top_k, or raise theta, where the graph has one."


def above(values: Any, theta: Any) -> Any:
    """Whether each value is strictly above `theta`; the two broadcast.

    Both are rounded to float32, in which graphs are computed, so 3 of 10 is not above 0.3.
    """
    values = values if isinstance(values, jax.Array) else np.asarray(values)
    return values.astype(np.float32, copy=False) > np.asarray(theta, np.float32)


class Graph:
    """A matrix that answers for given pairs or rows without existing whole.

    Rows and columns are positions in `data.users`, `data.items`, `data.tags` or `data.features`.
    A subclass sets `shape` and `axes` and defines `block`.

    Attributes:
        shape: the numbers of rows and columns.
        axes: what they stand for, such as ("users", "items").
        is_sparse: whether a table term gets `Links` rather than a dense array.
        source, recipe: the data that the graph was built from and, for a built-in graph, its
            builder's name and settings. None where unknown.
        states: the arrays that were costly to find, by label, for a saved model.
    """

    shape: tuple[int, int]
    axes: tuple[str, str]
    is_sparse = False
    source: Dataset | None = None
    recipe: dict[str, Any] | None = None
    states: Mapping[str, Mapping[str, np.ndarray]] = MappingProxyType({})

    def block(self, rows: np.ndarray) -> Block:
        """The given rows, as a dense or a CSR array."""
        raise NotImplementedError(f"{type(self).__name__} must define block(rows).")

    def at(self, rows: ArrayLike, cols: ArrayLike) -> np.ndarray:
        """The float32 value of each pair; `rows` and `cols` broadcast."""
        rows, cols = self._positions(rows, 0), self._positions(cols, 1)
        try:
            rows, cols = np.broadcast_arrays(rows, cols)
        except ValueError:
            raise SettingError(
                f"at takes one column per row, but got the shapes {rows.shape} and {cols.shape}. "
                "For every combination, pass rows[:, None]."
            ) from None
        if rows.size == 0:
            return np.zeros(rows.shape, np.float32)
        return self._at(rows.ravel(), cols.ravel()).astype(np.float32).reshape(rows.shape)

    def rows(self, rows: ArrayLike) -> np.ndarray:
        """The given rows as a float32 array of shape [len(rows), columns]."""
        wanted = self._positions(rows, 0).ravel()
        shape = len(wanted), self.shape[1]
        if shape[0] > blocks.FEW_ROWS:
            self._require_dense(shape[0], copies=1)
        values = np.empty(shape, np.float32)

        def fill(span: slice) -> None:
            values[span] = blocks.densify(self.block(wanted[span]))

        threads.parallel(fill, self.spans(wanted))
        return values

    def dense(self) -> np.ndarray:
        """The whole graph as a float32 array. Raises `LimitError` if it would not fit."""
        return self.rows(np.arange(self.shape[0]))

    def sparse(self) -> sp.csr_array:
        """The non-zero cells, with sorted indices. Raises `LimitError` if they would not fit."""
        parts, stored, done = [sp.csr_array((0, self.shape[1]), dtype=np.float32)], 0, 0
        for part in self.map_blocks(lambda _, block: blocks.tidy(block)):
            parts.append(part)
            stored, done = stored + part.nnz, done + part.shape[0]
            if stored > 16 * blocks.BLOCK_CELLS:  # enough seen to foretell the rest
                needed = 8 * stored * (2 * self.shape[0] / done - 1)
                limits.require_memory(needed, f"{self} as a sparse matrix", _SMALLER)
        return sp.vstack(parts, format="csr")

    def operand(self) -> Links | jax.Array:
        """What a table term gets: `Links` for a sparse graph, a dense JAX array otherwise."""
        if self.is_sparse:
            return Links.of(sparse_for_training(self))
        self._require_dense(self.shape[0], copies=2)
        return jnp.asarray(self.dense(), float)

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> Graph:
        """The same graph with new people as its rows, measured against the training users.

        Args:
            histories: new users × items, raw ratings. A stored 0 is a rating.
            exclude: per new user, a training row that may not be their neighbor, or -1.
        """
        if self.axes[0] != "users":
            raise SettingError(f"{self} has no row per user, so new users do not change it.")
        raise SettingError(
            f"{self} holds rows for the training users only. To serve new users, have its builder "
            "return a Graph that defines for_users."
        )

    def spans(self, rows: np.ndarray) -> list[slice]:
        """Cut `rows` into blocks of bounded memory."""
        if len(rows) <= blocks.FEW_ROWS:
            return [slice(0, len(rows))] if len(rows) else []
        widths, height = self._widths(rows), blocks.tile_height()
        if widths.mean() >= 1024 and widths.max() <= blocks.BLOCK_CELLS // 32:
            return blocks.slices(len(rows), height)  # wide rows go as whole tiles: no padding
        return blocks.spans(widths)

    def map_blocks(self, work: Callable[[np.ndarray, Block], T]) -> Iterator[T]:
        """`work(rows, block)` for each block of the graph, in order, a few at a time."""
        rows = np.arange(self.shape[0])
        runs = [rows[span] for span in self.spans(rows)]
        for batch in blocks.slices(len(runs), 8 * machine.core_count()):
            yield from threads.parallel(lambda run: work(run, self.block(run)), runs[batch])

    def __repr__(self) -> str:
        name = self.recipe["builder"] if self.recipe else "graph"
        return f"<{name} of {self.shape[0]:,} {self.axes[0]} × {self.shape[1]:,} {self.axes[1]}>"

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        """A bound on the cells that computing each row holds."""
        return np.minimum(self._reach(rows, np.ones(self.shape[1])), self.shape[1])

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Per row, a bound on the sum of `weights` over the columns of its non-zero cells."""
        return np.full(len(rows), weights.sum())

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        def pick(run: np.ndarray, local: np.ndarray, cols: np.ndarray) -> np.ndarray:
            return blocks.Cells(self.block(run)).at(local, cols)

        return by_row(pick, rows, cols, self.spans)

    def _positions(self, given: ArrayLike, axis: int) -> np.ndarray:
        positions, size, name = np.asarray(given), self.shape[axis], self.axes[axis]
        if positions.size == 0:
            return positions.astype(np.int64)
        if positions.dtype.kind not in "iu":
            came = f"values of type {positions.dtype}"
        elif positions.min() < 0 or positions.max() >= size:
            came = f"positions from {positions.min()} to {positions.max()}"
        else:
            return positions
        raise SettingError(
            f"{self} takes positions in data.{name}, from 0 to {size - 1}, but got {came}. "
            f"Map raw ids with data.{name}.get_indexer(ids)."
        )

    def _require_dense(self, n_rows: int, copies: int) -> None:
        what = f"A dense array of {n_rows:,} rows of {self}"
        limits.require_memory(4 * copies * n_rows * self.shape[1], what, _SMALLER)


def sparse_for_training(graph: Graph) -> sp.csr_array:
    """`graph.sparse()`, if there is also room for a solver's copies of its cells."""

    def require(cells: float) -> None:
        what = f"Training on about {cells:,.0f} cells of {graph}"
        limits.require_memory(_TRAINING_BYTES * cells, what, _SMALLER)

    # A typical row mostly settles it before the graph is built.
    some = np.linspace(0, graph.shape[0] - 1, blocks.FEW_ROWS).astype(int)
    require(np.median(np.count_nonzero(graph.rows(some), axis=1)) * graph.shape[0])
    cells = graph.sparse()
    require(cells.nnz)
    return cells


def by_row(
    answer: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    rows: np.ndarray,
    cols: np.ndarray,
    cut: Callable[[np.ndarray], list[slice]],
) -> np.ndarray:
    """One value per pair, from `answer(distinct rows, each pair's place among them, cols)`."""
    order = np.argsort(rows, kind="stable")
    rows, values = rows[order], np.empty(len(rows), np.float32)
    starts = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1], [len(rows) > 0]]))
    distinct = rows[starts[:-1]]

    def fill(span: slice) -> None:
        pairs = order[starts[span.start] : starts[span.stop]]
        local = np.repeat(
            np.arange(span.stop - span.start), np.diff(starts[span.start : span.stop + 1])
        )
        values[pairs] = answer(distinct[span], local, cols[pairs])

    threads.parallel(fill, cut(distinct))
    return values


class Stored(Graph):
    """A graph held as a NumPy or CSR array."""

    def __init__(self, matrix: Block, axes: tuple[str, str]) -> None:
        self.matrix, self.shape, self.axes = matrix, matrix.shape, axes
        self.is_sparse = sp.issparse(matrix)

    def block(self, rows: np.ndarray) -> Block:
        return self.matrix[rows]

    def sparse(self) -> sp.csr_array:
        return blocks.tidy(self.matrix)

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if isinstance(self.matrix, np.ndarray):
            return super()._reach(rows, weights)
        return blocks.reach(self.matrix, rows, weights)

    @cached_property
    def _cells(self) -> blocks.Cells:
        return blocks.Cells(self.matrix)

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._cells.at(rows, cols)


def axis_sizes(data: Dataset) -> dict[str, int]:
    """The length of each axis that a graph can have."""
    return {name: len(getattr(data, name)) for name in ("users", "items", "tags", "features")}


def as_graph(matrix: Any, data: Dataset, name: str) -> Graph:
    """Wrap a NumPy, SciPy or JAX matrix. Its shape gives its axes; users × items wins a tie."""
    if isinstance(matrix, Graph):
        return matrix
    if not (sp.issparse(matrix) or isinstance(matrix, np.ndarray | jax.Array)):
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
    stored: Any = blocks.nonzero(matrix) if sp.issparse(matrix) else np.array(matrix, np.float32)
    if sp.issparse(stored):
        stored.sum_duplicates()
    if not np.isfinite(stored.data if sp.issparse(stored) else stored).all():
        raise DataError(f"graph {name!r} holds NaN or infinity. Put 0 where there is no link.")
    return Stored(stored, axes)


def read_histories(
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
