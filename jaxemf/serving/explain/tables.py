"""Bulk look-ups in people's ratings, so that explaining needs no users × items array."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from jaxemf.data.events import Events
from jaxemf.data.timeline import Visits
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import values_at

_FEW, _DENSE = (
    2**17,
    32,
)  # entries of a dense block: at least so many, and at most so many a look-up
_ONE_LIKED = 1 << 32  # one product counts rated and liked items, in the two halves of an integer


class Ratings:
    """People × items ratings, where the index -1 (the padding of a neighbor list) is unrated."""

    def __init__(self, matrix: sp.csr_array, liked: float, events: Events | None = None) -> None:
        self.matrix, self.threshold, self.events = matrix, np.float32(liked), events
        # Positions count from 1, since a rating of 0 is data; -1 wraps to an empty margin.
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

    def visits(
        self, people: np.ndarray, items: np.ndarray, counts: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """How often each pair was chosen, and when last. Without times, 1 and NaN."""
        last = np.full(len(people), np.nan)
        if self.events is None or self.events.timestamps is None:
            return np.ones(len(people), int), last
        events = self.events_of(people)
        events = events.where(events.items == items[events.users])
        chosen = Visits.of(events, self.matrix.shape[1], counts)
        np.fmax.at(last, chosen.users, chosen.times)
        return np.bincount(chosen.users, minlength=len(people)), last

    def events_of(self, people: np.ndarray) -> Events:
        """The events of these people, each numbered by their place among them."""
        assert self.events is not None
        rows = self._events_by_person[people]
        return self.events.where(rows.indices)._replace(users=blocks.row_of(rows))

    def votes(self, people: np.ndarray | None = None) -> sp.csr_array:
        """These people's ratings, or everyone's, in the form that `tally` reads sums of."""
        rows = self.matrix if people is None else self.matrix[people]
        return blocks.refill(rows, vote(rows.data, self.threshold))

    @cached_property
    def usual(self) -> np.ndarray:
        """The share of each person's ratings that are liking ones."""
        return blocks.lengths(self.likes) / np.maximum(blocks.lengths(self.matrix), 1)

    @cached_property
    def by_item(self) -> "Ratings":
        """The same ratings as items × people."""
        return Ratings(self.matrix.T.tocsr(), float(self.threshold))

    @cached_property
    def likes(self) -> sp.csr_array:
        """1 where the person liked the item."""
        return blocks.nonzero(blocks.refill(self.matrix, self.matrix.data >= self.threshold))

    @cached_property
    def _events_by_person(self) -> sp.csr_array:
        assert self.events is not None
        users = self.events.users
        entries = np.ones(len(users), bool), (users, np.arange(len(users)))
        return sp.csr_array(entries, (self.matrix.shape[0], len(users)))


def vote(ratings: np.ndarray, liked: np.float32) -> np.ndarray:
    """An integer for each rating, and 0 for NaN."""
    return ~np.isnan(ratings) + _ONE_LIKED * (ratings >= liked)


def tally(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many liking ratings, and how many ratings, each sum of votes holds."""
    return np.divmod(votes, _ONE_LIKED)
