"""An items × items matrix that is kept as sparse links and low-rank factors."""

from __future__ import annotations

import dataclasses
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from jaxemf import limits, threads
from jaxemf.graphs.graph import Matrix
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import by_row
from jaxemf.linalg.product import PANEL, Repeated, as_entries, compiles, multiply

_BLOCK = 256  # rows at a time through the whole table
_COMPACT = 64  # entries of the matrix for each link, up to which it may be held whole
_THIN = 16  # links for each row and column, below which a person reaches few of them
_MOST_CANCELLATION = 4  # float32 then keeps attributions within about 3e-5 of the score


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """The matrix (Q inverse Qᵀ + (links − PQᵀ)ᵀ(links − PQᵀ)) ∘ boost.

    Attributes:
        links: a row for each person or label, over the items that it ties together.
        users, items: P and Q. P covers the first rows of `links`, and is zero for the rest.
    """

    links: sp.csr_array
    users: np.ndarray
    items: np.ndarray
    inverse: np.ndarray
    boost: np.ndarray

    @classmethod
    def of_links(cls, links: sp.csr_array) -> Weights:
        """linksᵀ links."""
        none, items = np.zeros((0, 0), np.float32), links.shape[1]
        return cls(links, none, none.reshape(items, 0), none, np.ones(items, np.float32))

    def for_many(self, people: int) -> Weights:
        """The same matrix, as a dense table if it is small and so many people pay for it."""
        pays = self._is_compact and 3 * people >= 2 * len(self.items)
        return self._tabled if pays else self

    def rows(self, left: sp.csr_array) -> np.ndarray:
        """left @ the matrix."""
        scores = np.empty(left.shape, np.float32)

        def fill(span: slice) -> None:
            part = left if span.stop - span.start == len(scores) else left[span]
            np.multiply(self._symmetric_rows(part), self.boost, out=scores[span])

        threads.parallel(fill, self._spans(scores))
        return scores

    def at(self, left: sp.csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """These entries of left @ the matrix."""
        weights = self.for_many(int(np.count_nonzero(np.bincount(rows))))
        return weights._symmetric_at(left, rows, items) * self.boost[items]

    def shares(self, left: sp.csr_array, items: np.ndarray) -> sp.csr_array:
        """What each entry of `left` adds to the score of its row's item."""
        counts = blocks.lengths(left)
        entries = self._symmetric_entries(np.repeat(items, counts), left.indices)
        return blocks.refill(left, left.data * entries * np.repeat(self.boost[items], counts))

    # Before the boost the matrix is symmetric, so a column can be read as a row.

    def _symmetric_rows(self, left: sp.csr_array) -> np.ndarray:
        if not self._is_thin:
            overlaps, factors = self._inner(left)
            scores = self._back @ overlaps
            scores += self.items @ factors
            return scores.T
        ours, theirs = self._low_rank
        scores, overlaps = (left @ ours) @ theirs.T, left @ self._back.matrix
        for row, span in enumerate(map(slice, overlaps.indptr[:-1], overlaps.indptr[1:])):
            scores[row] += self.links[overlaps.indices[span]].T @ overlaps.data[span]
        return scores

    def _inner(self, left: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """What then multiplies linksᵀ and Q, with a column for each row of `left`."""
        count, back = left.shape[0], self._back.matrix
        by_panel = back.nnz * (10 + count) / (80 if count == PANEL else 40)  # in sparse steps
        if count == 1:
            overlaps = (back[left.indices].T @ left.data)[:, None]
        elif np.diff(back.indptr)[left.indices].sum() < by_panel:
            overlaps = (left @ back).T.toarray(order="C")
        else:
            overlaps = self._forth @ left.T.toarray(order="C")
        # Taking the factors off here keeps float32 from cancelling twice over.
        factors, people = (left @ self.items).T, overlaps[: len(self.users)]
        people -= self.users @ factors
        return overlaps, self.inverse @ factors - self.users.T @ people

    def _symmetric_at(self, left: sp.csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        def pick(run: np.ndarray, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
            if len(run) > blocks.FEW_ROWS:
                return self._symmetric_rows(left[run])[places, columns]
            wanted, columns = np.unique(columns, return_inverse=True)
            overlaps, factors = self._inner(left[run])
            return (self._back.matrix[wanted] @ overlaps + self.items[wanted] @ factors)[
                columns, places
            ]

        if not self._is_thin:
            return by_row(pick, rows, items, self._spans)
        (inward, outward), (ours, theirs) = self._matrices, self._low_rank
        distinct, rows = np.unique(rows, return_inverse=True)
        scores = Matrix(left[distinct], ("users", "items")) @ inward @ outward
        values, factors = scores.at(rows, items), left[distinct] @ ours
        for part in blocks.slices(len(values), 2**10):  # the gathered rows stay in cache
            gathered = factors.take(rows[part], 0), theirs.take(items[part], 0)
            values[part] += np.einsum("nk,nk->n", *gathered)
        return values

    def _symmetric_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._symmetric_at(self._identity, rows, columns)

    def _spans(self, rows: np.ndarray) -> list[slice]:
        return blocks.slices(len(rows), PANEL)

    @cached_property
    def _is_compact(self) -> bool:
        return len(self.items) ** 2 <= _COMPACT * self.links.nnz

    @cached_property
    def _is_thin(self) -> bool:
        """Whether to follow only the links that are met, and add the low-rank part at the end."""
        # ‖PQᵀ‖²: how many times larger than an entry are the two parts that it is then the sum of.
        cancellation = ((self.users.T @ self.users) * (self.items.T @ self.items)).sum()
        few = self.links.nnz < _THIN * sum(self.links.shape) and not self._is_compact
        return few and bool(cancellation <= _MOST_CANCELLATION)

    @cached_property
    def _forth(self) -> Repeated:
        return Repeated(self.links, self._back.matrix.T)

    @cached_property
    def _back(self) -> Repeated:
        return Repeated(self.links.T.tocsr(), self.links.T)

    @cached_property
    def _matrices(self) -> tuple[Matrix, Matrix]:
        return Matrix(self._back.matrix, ("items", "links")), Matrix(self.links, ("links", "items"))

    @cached_property
    def _identity(self) -> sp.csr_array:
        return sp.eye_array(len(self.items), dtype=np.float32, format="csr")

    @cached_property
    def _low_rank(self) -> tuple[np.ndarray, np.ndarray]:
        """All but linksᵀ links, as left @ rightᵀ."""
        p, q = self.users, self.items
        m = self.links[: len(p)].T @ p
        return np.hstack([q @ (self.inverse + p.T @ p) - m, -q]), np.hstack([q, m])

    @cached_property
    def _tabled(self) -> Weights:
        size, width = len(self.items), blocks.round_up(len(self.items), 16)
        if 16 * size * width > limits.available_memory():
            return self
        # XLA reads an array where it lies only if it starts on a multiple of 64 bytes.
        room = np.zeros(size * width + 16, np.float32)
        table = room[-room.ctypes.data % 64 // 4 :][: size * width].reshape(size, width)

        def fill(span: slice) -> None:
            table[span, :size] = self._symmetric_rows(self._identity[span])

        threads.parallel(fill, self._spans(table))
        return _Tabled(self.links, self.users, self.items, self.inverse, self.boost, table)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Tabled(Weights):
    """The matrix before the boost, held whole: a person then costs one row of it per rating."""

    table: np.ndarray

    def for_many(self, people: int) -> Weights:
        return self

    def _symmetric_rows(self, left: sp.csr_array) -> np.ndarray:
        count, size = left.shape
        if not compiles(self.links):
            return (left @ self.table)[:, :size]
        return np.asarray(multiply(as_entries(left, _BLOCK), self.table))[:count, :size]

    def _symmetric_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.table.ravel().take(rows * np.int64(self.table.shape[1]) + columns)

    def _spans(self, rows: np.ndarray) -> list[slice]:
        return blocks.slices(len(rows), _BLOCK)
