"""Predicted ratings, moved by how the same user surprised the model at about the same time."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.graphs import GraphSet
from jaxemf.serving.scorers.scorer import FoldIn, Scorer

_GAPS = 0.5, 0.9, 0.98, 0.995  # quantiles of the time between a user's ratings, which set windows
_DAMPING = 8  # a window's mean error counts as if it had this many more of 0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Moody(Scorer):
    """score = base + Σ_w weights[w] · the user's mean error within ± windows[w] of the time.

    Attributes:
        users, times, errors: of the training ratings, in the order of users and then of times.
    """

    kind: ClassVar[str] = "moody"
    base: Scorer
    users: np.ndarray
    times: np.ndarray
    errors: np.ndarray
    windows: np.ndarray
    weights: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    @classmethod
    def of(cls, data: Dataset, base: Scorer, weights: np.ndarray | None = None) -> Moody:
        """From timed ratings. Without `weights` it scores as `base` does."""
        assert data.timestamps is not None
        order = np.lexsort((data.item_rows, data.timestamps, data.user_rows))
        users, times = data.user_rows[order], data.timestamps[order]
        errors = data.ratings[order] - base.at(users, data.item_rows[order]).clip(*data.scale)
        gaps = np.diff(times)[(np.diff(users) == 0) & (np.diff(times) > 0)]
        windows = np.append(0, np.quantile(gaps if len(gaps) else [0], _GAPS))
        weights = np.zeros(len(windows)) if weights is None else weights
        return cls(base, users, times, errors, windows, weights, base.known_users, base.known_items)

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.at_times(users, items, np.full(len(users), self.times.max()))

    def at_times(self, users: np.ndarray, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.base.at(users, items) + (self.moods(users, times) @ self.weights).astype("f")

    def rows(self, users: np.ndarray) -> np.ndarray:
        moods = self.moods(users, np.full(len(users), self.times.max()))
        return self.base.rows(users) + (moods @ self.weights).astype("f")[:, None]

    def moods(self, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """[pairs, windows]: the damped mean errors."""
        keys, sums = self._index
        # Complex numbers sort by their real part first.
        low = keys.searchsorted(users[:, None] + 1j * (times[:, None] - self.windows), "left")
        high = keys.searchsorted(users[:, None] + 1j * (times[:, None] + self.windows), "right")
        return (sums[high] - sums[low]) / (high - low + _DAMPING)

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        return self.base.for_histories(histories, graphs, fold_in)

    def of_users(self, rows: np.ndarray) -> Moody:
        base, users = self.base.of_users(rows), np.searchsorted(rows, self.users)
        return dataclasses.replace(self, base=base, users=users, known_users=base.known_users)

    def fits(self, users: int, items: int) -> bool:
        tables = self.times, self.errors, self.windows, self.weights
        return (
            super().fits(users, items)
            and self.base.fits(users, items)
            and [t.shape for t in tables] == [self.users.shape] * 2 + [(len(self.windows),)] * 2
            and all(np.isfinite(table).all() for table in tables)
        )

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        return self.users + 1j * self.times, np.append(0, self.errors.cumsum(dtype=float))
