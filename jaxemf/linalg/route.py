"""A square matrix that is kept as one or two factors, and never formed unless it is small."""

from __future__ import annotations

import dataclasses
from functools import cached_property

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
        if self.second is None and not sp.issparse(self.first):
            return self._through_table(left)
        if self.second is None or self.is_low_rank:
            inner = left @ self.first
            return inner.toarray() if self.second is None else inner @ self.second
        parts = (self._through_links(left[span]) for span in blocks.slices(left.shape[0], PANEL))
        return np.concatenate(list(parts))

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

    def _through_links(self, left: Block) -> np.ndarray:
        """Follow only the links that are met while those are few, and else pass over them all."""
        count = left.shape[0]
        for factor, backward in zip((self.first, self.second), self._backward, strict=True):
            assert factor is not None
            steps = np.diff(factor.indptr)[left.indices].sum() if sp.issparse(left) else np.inf
            if steps * _PANEL_STEPS < factor.nnz * (count + 4):
                left = left @ factor
            else:
                panel = left.T.toarray(order="C") if sp.issparse(left) else left.T
                left = (backward @ panel).T
        return blocks.densify(left)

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


def _panels(rows: np.ndarray) -> list[slice]:
    return blocks.slices(len(rows), PANEL)
