"""Ratings and side data under one vocabulary of ids."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data import side
from jaxemf.data.ids import locate, rows_of
from jaxemf.data.ratings import pair_keys, rating_fields, read_pairs
from jaxemf.data.reading.columns import Columns
from jaxemf.data.reading.table import read_table
from jaxemf.data.side import Taggings

__all__ = ["Dataset", "Taggings"]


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
        dropped: how many rows of the input were left out or merged, by reason.
        is_part: whether some ratings were held out, by `take` or a split.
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
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    is_part: bool = False

    @classmethod
    def from_frames(
        cls,
        ratings: Any,
        tags: Any = None,
        features: Any = None,
        items: Any = None,
        scale: tuple[float, float] | None = None,
        *,
        feedback: Literal["ratings", "counts"] | None = None,
        liked: float | None = None,
        duplicates: Literal["error", "latest", "mean", "sum"] | None = None,
        columns: Columns | None = None,
        noun: str = "item",
    ) -> Dataset:
        """Build a data set from pandas, Polars or Arrow tables, SciPy sparse matrices or paths.

        Args:
            ratings: user, item[, rating][, timestamp]. With no rating, each row is one click.
            tags: item, tag[, user][, count]. Case and outer spaces do not matter.
            features: item, feature[, kind]; or item and a column per kind, such as "genres".
            items: item, title.
            scale: the lowest and highest possible rating; by default, those seen.
            feedback: by default "counts" if the rating column is missing or has a name such as
                "plays", and otherwise "ratings".
            liked: the lowest rating that means liking; by default, 3/4 of the way up the scale.
            duplicates: what a repeated pair means; by default "error", and "sum" for counts.
                "latest" goes by timestamp, then by row.
            columns: the name or position of each role that has no usual name, such as
                `{"user": "patron"}`, or for one table `{"tags": {"item": 1, "tag": 2}}`.
                None in place of a name says that the table has no such column.
            noun: what explanations call an item.
        """
        fields = rating_fields(ratings, scale, feedback, liked, duplicates, columns)
        data = cls(**fields, **side.no_side_fields(len(fields["items"])), noun=noun)
        return data.with_side(tags, features, items, columns=columns)

    @classmethod
    def from_files(cls, ratings: str | os.PathLike[str], *tables: Any, **options: Any) -> Dataset:
        """Build a data set from delimited text, Parquet or xlsx files; see `from_frames`."""
        return cls.from_frames(ratings, *tables, **options)

    def with_side(
        self,
        tags: Any = None,
        features: Any = None,
        items: Any = None,
        *,
        columns: Columns | None = None,
    ) -> Dataset:
        """A copy with the given side tables in place of its own, read as in `from_frames`.

        Items and taggers that are new join the vocabularies, so call this before splitting.
        """
        data = self
        for kind, source, attach in (
            ("tags", tags, side.with_tags),
            ("features", features, side.with_features),
            ("items", items, side.with_titles),
        ):
            if source is not None:
                table = read_table(source, kind, columns)
                data = attach(data, table).noting(f"lines above the {kind}", table.lines_above)
        return data

    def noting(self, reason: str, rows: np.ndarray | int) -> Dataset:
        """A copy whose `dropped` counts this many rows, or those under this mask."""
        count = self.dropped.get(reason, 0) + int(np.sum(rows))
        return dataclasses.replace(self, dropped={**self.dropped, reason: count}) if count else self

    def __repr__(self) -> str:
        sizes = {
            self.feedback: len(self),
            "users": len(self.users),
            "items": len(self.items),
            "tags": len(self.tags),
            "features": len(self.features),
        }
        held = ", ".join(f"{size:,} {name}" for name, size in sizes.items() if size)
        dropped = "".join(f"; {count:,} {reason}" for reason, count in self.dropped.items())
        return f"Dataset({held}{dropped})"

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
        """The ratings at these positions (or under this mask), with the same vocabularies.

        A user's tags on a pair that is left behind stay behind too.
        """
        rows, taggings = np.asarray(rows), self.taggings
        if not rows.size:
            rows = rows.astype(int)
        if (taggings.users >= 0).any():
            kept = np.append(np.zeros(len(self), bool), True)  # the last stands for -1
            kept[:-1][rows] = True
            taggings = taggings.where(kept[self._rating_of_tagging])
        ratings = self.ratings[rows]
        return dataclasses.replace(
            self,
            user_rows=self.user_rows[rows],
            item_rows=self.item_rows[rows],
            ratings=ratings,
            timestamps=None if self.timestamps is None else self.timestamps[rows],
            taggings=taggings,
            is_part=self.is_part or len(ratings) < len(self),
        )

    @cached_property
    def _rating_of_tagging(self) -> np.ndarray:
        """For each tag application, the position of the tagger's rating of the item, or -1."""
        # The tagged pairs are the fewer, so it is they that are hashed.
        codes, tagged = pd.factorize(pair_keys(self.taggings.users, self.taggings.items))
        found = pd.Index(tagged).get_indexer(pair_keys(self.user_rows, self.item_rows))
        positions, hits = np.full(len(tagged), -1), np.flatnonzero(found >= 0)
        positions[found[hits]] = hits
        return positions[codes]

    def align(
        self, other: Any, columns: Columns | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The user rows, item rows and ratings of other pairs, in this data set's vocabularies.

        `other` is a Dataset, a frame or a path. An unknown id gets row -1, and the ratings are
        None if the table has none.
        """
        if isinstance(other, Dataset):
            user_rows = _translate(other.user_rows, other.users, self.users)
            return user_rows, _translate(other.item_rows, other.items, self.items), other.ratings
        pairs = read_pairs(other, self.users, self.items, columns)
        return (
            rows_of(self.users, pairs["user"], "user", "mark"),
            rows_of(self.items, pairs["item"], "item", "mark"),
            pairs["rating"].to_numpy() if "rating" in pairs else None,
        )

    def to_frame(self) -> pd.DataFrame:
        """The ratings in their order, with raw ids: user, item, rating[, timestamp]."""
        frame = pd.DataFrame(
            {"user": self.users[self.user_rows], "item": self.items[self.item_rows]}
        ).assign(rating=self.ratings)
        return frame if self.timestamps is None else frame.assign(timestamp=self.timestamps)

    def tags_frame(self) -> pd.DataFrame:
        """The tag applications: item, tag[, user], count."""
        items, tags, users, counts = self.taggings
        frame = pd.DataFrame({"item": self.items[items], "tag": self.tags[tags]})
        if (users >= 0).all():
            frame["user"] = self.users[users]
        elif (users >= 0).any():
            frame["user"] = self.users[users].astype(object).where(users >= 0, None)
        return frame.assign(count=counts)

    def features_frame(self) -> pd.DataFrame:
        """The features of each item: item, feature, kind."""
        items, at = self.item_features.tocoo().coords
        names, kinds = self.features[at], self.feature_kinds[at]
        return pd.DataFrame({"item": self.items[items], "feature": names, "kind": kinds})

    def titles_frame(self) -> pd.DataFrame:
        """The items that have a title: item, title."""
        frame = pd.DataFrame({"item": self.items, "title": self.titles})
        return frame.dropna().reset_index(drop=True)


def _translate(rows: np.ndarray, theirs: pd.Index, ours: pd.Index) -> np.ndarray:
    return rows if theirs is ours else locate(ours, theirs)[rows]
