"""What a trained model computes: a score for a user row and an item row."""

from __future__ import annotations

import abc
import dataclasses
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

_GATHERED = 2**17  # numbers gathered at a time, so that they stay in cache


class Scorer(abc.ABC):
    """Scores over integer rows, on the raw scale and unclipped.

    A subclass is a dataclass whose fields are NumPy arrays, CSR matrices, records or
    JSON-able values. It is saved field by field, under its `kind`, once it is listed in
    `storage.RECORDS`.

    Attributes:
        known_users, known_items: False for a cold row, whose scores mean nothing.
    """

    kind: ClassVar[str]
    known_users: np.ndarray
    known_items: np.ndarray

    @abc.abstractmethod
    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of each (user, item) pair."""

    @abc.abstractmethod
    def rows(self, users: np.ndarray) -> np.ndarray:
        """These users' scores for every item: [users, items], float32."""

    @property
    def table(self) -> np.ndarray | None:
        """[items, width], such that `rows(users)` is `vectors(users) @ table.T`.

        Top-N for many users does that product on the device. None means that there is no such
        dense table, and `vectors` are the scores themselves.
        """
        return None

    def vectors(self, users: np.ndarray) -> np.ndarray:
        """What multiplies `table` for these users: [users, width]."""
        return self.rows(users)

    def contributions(
        self, users: np.ndarray, items: np.ndarray
    ) -> tuple[sp.csr_array, np.ndarray] | None:
        """What each of the user's own ratings added to each pair's score, and the rest.

        A [pairs, items] matrix and a baseline per pair, which sum to `at(users, items)`. None
        unless the score is linear in the user's history.
        """
        return None

    def for_histories(self, histories: sp.csr_array) -> Scorer | None:
        """A scorer whose users are the rows of `histories`, or None if that takes a fold-in."""
        return None

    def fits(self, users: int, items: int) -> bool:
        """Whether the arrays suit a data set of this shape. Loading asks."""
        masks = self.known_users, self.known_items
        return [(mask.shape, mask.dtype) for mask in masks] == [((users,), bool), ((items,), bool)]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factors(Scorer):
    """score = users[u] · items[i] + user_offsets[u] + item_offsets[i]."""

    kind: ClassVar[str] = "factors"
    users: np.ndarray
    items: np.ndarray
    user_offsets: np.ndarray
    item_offsets: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = (self.user_offsets[users] + self.item_offsets[items]).astype(np.float32)
        step = _GATHERED // max(1, self.users.shape[1])
        for start in range(0, len(scores), step):
            part = slice(start, start + step)
            left, right = self.users.take(users[part], 0), self.items.take(items[part], 0)
            scores[part] += np.einsum("nk,nk->n", left, right)
        return scores

    def rows(self, users: np.ndarray) -> np.ndarray:
        scores = (self.users[users] @ self.items.T).astype(np.float32, copy=False)
        scores += self.item_offsets
        scores += self.user_offsets[users, None]
        return scores

    @cached_property
    def table(self) -> np.ndarray:
        columns = self.items, self.item_offsets[:, None], np.ones((len(self.items), 1))
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def vectors(self, users: np.ndarray) -> np.ndarray:
        columns = self.users[users], np.ones((len(users), 1)), self.user_offsets[users, None]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def fits(self, users: int, items: int) -> bool:
        tables = self.users, self.items, self.user_offsets, self.item_offsets
        rank = self.users.shape[-1]
        return (
            super().fits(users, items)
            and [table.shape for table in tables]
            == [(users, rank), (items, rank), (users,), (items,)]
            and all(np.isfinite(table).all() for table in tables)
        )
