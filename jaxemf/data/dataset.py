"""Ratings and side data under one vocabulary of ids."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp


class Taggings(NamedTuple):
    """Tag applications as rows of the vocabularies; `users` is -1 where the tagger is unknown."""

    items: np.ndarray
    tags: np.ndarray
    users: np.ndarray
    counts: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Ratings, tags, features and titles. Build one with `from_frames` or `from_files`.

    Attributes:
        users, items, tags: raw ids, in the order of the rows of every table and graph.
        user_rows, item_rows, ratings, timestamps: one entry per rating; no pair comes twice.
        features, feature_kinds: the name and kind of each column of `item_features`.
        item_features: the 0/1 item × feature matrix F.
        titles: one per item, None where there is none.
        feedback: "ratings", or "counts" for plays and clicks.
        noun: what explanations call an item, such as "film".
    """

    users: pd.Index
    items: pd.Index
    user_rows: np.ndarray  # int32
    item_rows: np.ndarray  # int32
    ratings: np.ndarray  # float32, on the raw scale
    timestamps: np.ndarray | None  # float64 seconds since 1970
    tags: pd.Index
    taggings: Taggings
    features: pd.Index
    feature_kinds: pd.Index
    item_features: sp.csr_array
    titles: np.ndarray | None  # of objects
    feedback: Literal["ratings", "counts"] = "ratings"
    declared_scale: tuple[float, float] | None = None
    declared_liked: float | None = None
    noun: str = "item"

    @classmethod
    def from_frames(cls, ratings: Any, **options: Any) -> Dataset:
        """Build a data set from a table of user, item and rating."""
        user_rows, users = pd.factorize(ratings["user"], sort=True)
        item_rows, items = pd.factorize(ratings["item"], sort=True)
        none, names = np.zeros(0, np.int32), pd.Index([], dtype=str)
        return cls(
            users, items, user_rows.astype(np.int32), item_rows.astype(np.int32),
            ratings["rating"].to_numpy(np.float32), None, names,
            Taggings(none, none, none, none.astype(np.float32)), names, names,
            sp.csr_array((len(items), 0), dtype=np.float32), None,
            declared_scale=options.get("scale"),
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self.ratings)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return len(self.users), len(self.items)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest rating: as declared, or else as seen in these rows."""
        return self.declared_scale or (float(self.ratings.min()), float(self.ratings.max()))

    @property
    def liked(self) -> float:
        """The lowest rating that counts as liking an item. Any play or click does."""
        if self.declared_liked is not None:
            return self.declared_liked
        low, high = self.scale
        return 0.0 if self.feedback == "counts" else low + 0.75 * (high - low)

    @cached_property
    def matrix(self) -> sp.csr_array:
        """Users × items, raw ratings, sorted indices. A rating of 0 is a stored entry."""
        return sp.csr_array((self.ratings, (self.user_rows, self.item_rows)), shape=self.shape)

    @cached_property
    def tag_counts(self) -> sp.csr_array:
        """N: how often each tag was applied to each item."""
        items, tags, _, counts = self.taggings
        return sp.csr_array((counts, (items, tags)), shape=(len(self.items), len(self.tags)))

    @cached_property
    def user_counts(self) -> np.ndarray:
        """Ratings by each user."""
        return np.bincount(self.user_rows, minlength=len(self.users))

    @cached_property
    def item_counts(self) -> np.ndarray:
        """Ratings of each item."""
        return np.bincount(self.item_rows, minlength=len(self.items))

    def take(self, rows: np.ndarray) -> Dataset:
        """The ratings at these positions (or under this mask), with the same vocabularies."""
        return dataclasses.replace(
            self,
            user_rows=self.user_rows[rows],
            item_rows=self.item_rows[rows],
            ratings=self.ratings[rows],
            timestamps=None if self.timestamps is None else self.timestamps[rows],
        )
