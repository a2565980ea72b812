"""What a data set holds, and what follows from that alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.events import Events
from jaxemf.data.feedback import usual_scale


class Taggings(NamedTuple):
    """Tag applications as rows of the vocabularies; `users` is -1 where the tagger is unknown."""

    items: np.ndarray
    tags: np.ndarray
    users: np.ndarray
    counts: np.ndarray

    @property
    def events(self) -> Events:
        """Each application as an event of its user and item."""
        return Events(self.users, self.items, self.counts, None)

    def where(self, keep: np.ndarray) -> Taggings:
        """The applications under a mask."""
        return Taggings(*(column[keep] for column in self))


class Census(NamedTuple):
    """How many `people` have ratings, and for each item how many rated it and liked it."""

    people: int
    counts: np.ndarray
    likes: np.ndarray

    @property
    def usual(self) -> float:
        """The share of all ratings that are liking ones."""
        return float(self.likes.sum() / self.counts.sum())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """The fields of a `Dataset`, which describes them."""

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
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    is_part: bool = False
    descriptions: np.ndarray | None = None
    log: Events | None = None  # the timed events, where they are not simply the ratings
    columns: Mapping[str, Mapping[str, list[Any]]] = dataclasses.field(default_factory=dict)
    not_rated: tuple[Any, ...] | None = None
    event_weights: Mapping[str, float] | None = None
    horizon: Literal["any", "next", "now"] | None = None
    verb: str | None = None
    kept_census: Census | None = None  # all that is left of people who were not saved

    def __len__(self) -> int:
        return len(self.ratings)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return len(self.users), len(self.items)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest rating: as declared, or else the usual scale of these rows."""
        if self.declared_scale:
            return self.declared_scale
        seen = float(self.ratings.min()), float(self.ratings.max())
        return usual_scale(*seen) if self.feedback == "ratings" else seen

    @property
    def bounds(self) -> tuple[float, float]:
        """Where further ratings must lie. These may have missed the ends of an undeclared scale."""
        low, high = self.scale
        if self.declared_scale:
            return low, high
        margin = (high - low) / 4
        return max(low - margin, low / 2 if low > 0 else -np.inf), high + margin * (high % 5 > 0)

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
        if self.kept_census:
            return self.kept_census.counts
        return np.bincount(self.item_rows, minlength=len(self.items))

    @cached_property
    def census(self) -> Census:
        """The totals, which name nobody."""
        if self.kept_census:
            return self.kept_census
        likes = np.bincount(self.item_rows[self.ratings >= self.liked], minlength=len(self.items))
        return Census(int(np.count_nonzero(self.user_counts)), self.item_counts, likes)

    @property
    def events(self) -> Events:
        """What the ratings were merged from: every timed repeat and return."""
        return self.log or self.rated

    @property
    def rated(self) -> Events:
        """The ratings, as one event each."""
        return Events(self.user_rows, self.item_rows, self.ratings, self.timestamps)

    def noting(self, reason: str, rows: np.ndarray | int) -> Self:
        """A copy whose `dropped` counts this many rows, or those under this mask."""
        count = self.dropped.get(reason, 0) + int(np.sum(rows))
        return dataclasses.replace(self, dropped={**self.dropped, reason: count}) if count else self


Data = TypeVar("Data", bound=Contents)


def fields_of(rated: Events, log: Events | None) -> dict[str, Any]:
    """The fields of `Contents` that hold what `Events.settle` gave."""
    names = "user_rows", "item_rows", "ratings", "timestamps"
    return dict(zip(names, rated, strict=False), log=log)
