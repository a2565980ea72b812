"""A square matrix that is kept as one or two factors, and never formed unless it is small."""

from __future__ import annotations

import dataclasses
from functools import cached_property, reduce

import jax
import numpy as np
import scipy.sparse as sp

from jaxemf import limits, threads
from jaxemf.linalg import blocks
from jaxemf.linalg.blocks import Block
from jaxemf.linalg.lookup import Lookup, by_row, pair_dots
from jaxemf.linalg.product import PANEL, Repeated, as_entries, compiles, multiply

_TILE = 256  # rows at a time through a dense table
_COMPACT = 64  # entries of the matrix for each stored one, up to which it may be held whole
_LITTLE = 2**24  # multiplications that SciPy finishes before a kernel would gain
_FEW_ENTRIES = 2**15  # that NumPy adds up before SciPy has picked their rows
_LOOKUP_COST = 64  # of one entry, in those of a whole row
_PANEL_STEPS = 16  # entries that a panel passes in the time of one step of a sparse product


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Route:
    """The matrix `first`, or `first @ second`: two sparse factors, or two dense ones."""

    first: Block
    second: Block | None = None

    @classmethod
    def through(cls, links: sp.csr_array) -> Route:
        """linksᵀ links: from a column to the rows that hold it, and on to their columns."""
        return cls(sp.csr_array(links.T), links)

    @property
    def is_low_rank(self) -> bool:
        return self.second is not None and not sp.issparse(self.first)

    def for_many(self, rows: int) -> Route:
        """The same matrix, held whole if it is small and so many rows pay for that."""
        size = self.first.shape[0]
        pays = (
            sp.issparse(self.second) and 2 * rows >= size and size**2 <= _COMPACT * self.first.nnz
        )
        return self._whole if pays else self

    def rows(self, left: sp.csr_array) -> np.ndarray:
        """left @ the matrix."""
        return blocks.densify(self._product(left))

    def row(self, entries: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`rows` for one row, without the overhead of a sparse matrix.

        The `weights` of its `entries` are [entries, 1] or, at low rank, [entries, rank].
        """
        if not sp.issparse(self.first):
            inner = np.einsum("ek,ek->k", self.first[entries], weights)
            return inner if self.second is None else inner @ self.second
        inner = _combined(self.first, entries, weights[:, 0])
        if self.second is None:
            return inner
        reached = np.flatnonzero(inner != 0)
        return _combined(self.second, reached, inner[reached])

    def to(self, cols: np.ndarray) -> Route:
        """These columns of the matrix."""
        if self.second is None:
            return Route(self.first[:, cols])
        return Route(self.first, self.second[:, cols])

    def reach(self, gains: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """[gains, rows]: no entry of a row is larger in size, with the columns times `scales`.

        `gains` are weights as `row` takes them.
        """
        last = self.first if self.second is None else self.second
        if self.is_low_rank:  # by p·q ≤ ‖p‖‖q‖
            longest = (np.einsum("ki,ki->i", last, last) ** 0.5 * scales).max()
            runs = blocks.slices(len(self.first), 16 * _TILE)
            return longest * np.sqrt(np.hstack([gains**2 @ self.first[r].T ** 2 for r in runs]))
        if sp.issparse(last):
            largest = blocks.refill(last, abs(last.data) * scales[last.indices]).max(1).toarray()
        else:
            largest = (abs(last) * scales).max(1)
        return abs(gains) * (largest if self.second is None else abs(self.first) @ largest)

    def add(self, left: sp.csr_array, table: np.ndarray) -> None:
        """table += left @ the matrix, in time that follows the entries if those are few."""
        found = self._product(left)
        if not sp.issparse(found) or 4 * found.nnz > table.size:
            table += blocks.densify(found)
        else:
            places = blocks.row_of(found) * table.shape[1] + found.indices
            np.add.at(table.reshape(-1), places, found.data)

    def _product(self, left: sp.csr_array) -> Block:
        """left @ the matrix. Each sparse factor's entries are followed, if that beats a pass."""
        if self.is_low_rank:
            return left @ self.first @ self.second
        if not sp.issparse(self.first):
            return self._through_table(left)
        if self.second is None:
            return _gathered(left, self.first)
        whole, passes = self.first.nnz * (left.shape[0] + 4), [0, 1]
        if _PANEL_STEPS * _steps(left, self.first) < whole:
            left, passes = left @ self.first, [1]
            if _PANEL_STEPS * _steps(left, self.second) <= 3 * whole:
                return _gathered(left, self.second)

        def passed(span: slice) -> np.ndarray:
            panel = left[span].T.toarray(order="C")
            return reduce(lambda panel, n: self._backward[n] @ panel, passes, panel).T

        parts = list(map(passed, blocks.slices(left.shape[0], PANEL)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def at(self, left: sp.csr_array, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """These entries of left @ the matrix, which is not of low rank."""
        route, size = self.for_many(len(np.unique(rows))), self.first.shape[0]
        if blocks.lengths(left)[rows].sum() * _LOOKUP_COST < len(np.unique(rows)) * size:
            part = left[rows]
            values = part.data * route.entries(part.indices, cols[blocks.row_of(part)])
            return blocks.row_sums(part, values).astype(np.float32)
        return by_row(lambda run, at, col: route.rows(left[run])[at, col], rows, cols, _panels)

    def entries(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """The values at these places, of a matrix that is not of low rank."""
        if self.second is None:
            return self._lookups[0].at(rows, cols)
        # Whole columns are cheaper where many of their entries are wanted.
        if len(rows) * self.first.nnz < 4 * len(np.unique(cols)) * self.first.shape[0] ** 2:
            return pair_dots(self._lookups[0], self._lookups[1], rows, cols)

        def pick(run: np.ndarray, places: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            return self._transposed.rows(self._identity[run])[places, wanted]

        return by_row(pick, cols, rows, _panels)

    def fits(self, size: int) -> bool:
        """Whether it is a finite matrix of so many rows and columns."""
        first, last = self.first, self.first if self.second is None else self.second
        return (
            (first.shape[0], last.shape[1], first.ndim, last.ndim) == (size, size, 2, 2)
            and (last is first or first.shape[1] == last.shape[0])
            and sp.issparse(first) == sp.issparse(last)
            and all(np.isfinite(f.data if sp.issparse(f) else f).all() for f in (first, last))
        )

    def _through_table(self, left: sp.csr_array) -> np.ndarray:
        is_little = left.shape[0] <= blocks.FEW_ROWS or left.nnz * self.first.shape[1] < _LITTLE
        if is_little or not compiles(self.first):
            return left @ self.first
        tiles = (left[span] for span in blocks.slices(left.shape[0], _TILE))
        return np.concatenate([
            np.asarray(multiply(as_entries(tile, _TILE), self._placed))[: tile.shape[0]]
            for tile in tiles
        ])  # fmt: skip

    @cached_property
    def _placed(self) -> jax.Array:
        return jax.device_put(self.first)

    @cached_property
    def _transposed(self) -> Route:
        assert self.second is not None
        return Route(sp.csr_array(self.second.T), sp.csr_array(self.first.T))

    @cached_property
    def _backward(self) -> tuple[Repeated, Repeated]:
        assert self.second is not None
        turned = self._transposed
        return Repeated(turned.second, self.first.T), Repeated(turned.first, self.second.T)

    @cached_property
    def _lookups(self) -> list[Lookup]:
        return [
            Lookup(self.first),
            *([] if self.second is None else [Lookup(self._transposed.first)]),
        ]

    @cached_property
    def _identity(self) -> sp.csr_array:
        return sp.eye_array(self.first.shape[0], dtype=np.float32, format="csr")

    @cached_property
    def _whole(self) -> Route:
        size = self.first.shape[0]
        if 16 * size**2 > limits.available_memory():
            return self
        table = np.empty((size, size), np.float32)

        def fill(span: slice) -> None:
            table[span] = self.rows(self._identity[span])

        threads.parallel(fill, blocks.slices(size, PANEL))
        return Route(table)


def _gathered(left: sp.csr_array, right: sp.csr_array) -> sp.csr_array:
    """left @ right, with its terms left as duplicates. Summing those is faster than a product."""
    rows = right[left.indices]
    rows.data *= left.data.repeat(np.diff(rows.indptr))
    entries = rows.data, rows.indices, rows.indptr[left.indptr]
    return sp.csr_array(entries, (left.shape[0], right.shape[1]))


def _combined(matrix: sp.csr_array, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """weights @ matrix[rows]."""
    if (matrix.indptr[rows + 1] - matrix.indptr[rows]).sum() > _FEW_ENTRIES:
        return matrix[rows].T @ weights
    (at, sizes), total = blocks.positions(matrix, rows), np.zeros(matrix.shape[1], np.float32)
    np.add.at(total, matrix.indices.take(at), matrix.data.take(at) * weights.repeat(sizes))
    return total


def _steps(left: sp.csr_array, right: sp.csr_array) -> int:
    return (right.indptr[left.indices + 1] - right.indptr[left.indices]).sum(dtype=int)


def _panels(rows: np.ndarray) -> list[slice]:
    return blocks.slices(len(rows), PANEL)
