"""Bulk look-ups in sparse tables, so that explaining needs no users × items array."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg.lookup import values_at

_FEW, _DENSE = (
    2**17,
    32,
)  # entries of a dense block: at least so many, and at most so many a look-up


class Ratings:
    """People × items ratings, where the index -1 (the padding of a neighbor list) is unrated."""

    def __init__(self, matrix: sp.csr_array, liked: float) -> None:
        self.matrix, self.threshold = matrix, np.float32(liked)
        # Lookup hold positions from 1, since a rating of 0 is data; -1 wraps to an empty margin.
        people, items = matrix.shape
        positions = np.arange(1, matrix.nnz + 1, dtype=matrix.indptr.dtype)
        starts = np.concatenate([matrix.indptr, matrix.indptr[-1:]])
        self._positions = sp.csr_array((positions, matrix.indices, starts), (people + 1, items + 1))
        self._values = np.concatenate([[np.nan], matrix.data], dtype=np.float32)

    def at(self, people: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The ratings at these broadcast indices; NaN where there is none."""
        return self._values[values_at(self._positions, people, items)]

    def along(self, people: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`at(people[:, None], items)`. Where people repeat, dense rows beat a search per entry."""
        distinct, rows = np.unique(people, return_inverse=True)
        if not _FEW <= len(distinct) * self._positions.shape[1] <= _DENSE * items.size:
            return self.at(people[:, None], items)
        return self._values[self._positions[distinct].toarray()[rows[:, None], items]]

    @cached_property
    def by_item(self) -> "Ratings":
        """The same ratings as items × people."""
        return Ratings(self.matrix.T.tocsr(), float(self.threshold))

    @cached_property
    def likes(self) -> sp.csr_array:
        """True where the person liked the item."""
        likes = self.matrix.copy()
        likes.data = likes.data >= self.threshold
        likes.eliminate_zeros()
        return likes
