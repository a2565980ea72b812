"""Ratings and side data under one vocabulary of ids."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxemf.data import changes, side, summary
from jaxemf.data.contents import Contents, Taggings, fields_of
from jaxemf.data.events import Events
from jaxemf.data.frames import frame_of, meaning_of
from jaxemf.data.ids import locate, rows_of
from jaxemf.data.ratings import Log, read_log
from jaxemf.data.reading.columns import chosen_for
from jaxemf.data.reading.options import Columns, Meaning, Options, PerTable
from jaxemf.data.reading.reader import open_changes, open_table, read_pairs, read_table
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError, SettingError, UnknownIdError, check_names

__all__ = ["Dataset", "Taggings"]


class Dataset(Contents):
    """Ratings, tags, features and titles. Build one with `from_frames` or `from_files`.

    Attributes:
        users, items, tags: raw ids, in the order of the rows of every table and graph.
        user_rows, item_rows, ratings, timestamps: one entry per rating; no pair comes twice.
        features, feature_kinds: the name and kind of each column of `item_features`.
        item_features: the 0/1 item × feature matrix F.
        titles, descriptions: one per item, None where there is none.
        feedback: "ratings", or "counts" for plays and clicks.
        noun, verb: what explanations call an item, such as "film", and what people did to it.
        columns: for each table, the columns that were read in each role, and the unused ones.
        dropped: how many rows of the input were left out or merged, by reason.
        is_part: whether some ratings were held out, by `take` or a split.
        horizon: where a split's test rows lie: at "any" time, "next" in each user's history, or
            after all of these, "now". `fit` validates likewise.
    """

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
        not_rated: Any = None,
        event_weights: Mapping[Any, float] | None = None,
        columns: Columns | None = None,
        encoding: PerTable = None,
        separator: PerTable = None,
        list_separator: PerTable = None,
        noun: str = "item",
        verb: str | None = None,
    ) -> Dataset:
        """Build a data set from pandas, Polars or Arrow tables, SciPy sparse matrices or paths.

        Print it to see how it was read. Where the data cannot tell, a `DataError` asks.

        Args:
            ratings: user, item[, rating or count][, timestamp][, event][, title]. With no rating,
                each row is one click.
            tags: item, tag[, user][, count]. Case and outer spaces do not matter.
            features: item, feature[, kind][, value]; or item and a column per kind.
            items: item, title[, description].
            scale: the lowest and highest possible rating; by default, the usual scale that holds
                those seen.
            feedback: by default, told from the values and their column's name. A count of 0 is no
                choice, and a negative one is a return.
            liked: the lowest rating that means liking; by default, 3/4 of the way up the scale.
            duplicates: what a repeated pair means; by default "error", and "sum" for counts.
                "latest" goes by timestamp, then by row.
            not_rated: the value, or values, that stand for no rating, such as 0, -1 or "".
            event_weights: what each type of event counts for, such as `{"view": 1, "buy": 10}`.
            columns: the name or position of each role that has no usual name, such as
                `{"user": "patron"}`, or for one table `{"tags": {"item": 1, "tag": 2}}`.
                None in place of a name says that the table has no such column.
            encoding: of text files; by default UTF-8, or UTF-16. Like the next two, it may be
                given by table: `{"items": "cp1252"}`.
            separator: between the columns of text files; by default it is detected.
            list_separator: between several tags or features in one field; "" keeps fields whole.
            noun: what explanations call an item.
            verb: what they say that people did, such as "bought". By default it is "liked" for
                ratings, and for counts it follows the names of the columns and the noun.
        """
        options = Options(columns, encoding, separator, list_separator)
        said = Meaning(feedback, scale, liked, duplicates, not_rated, event_weights)
        table = read_table(ratings, "ratings", options)
        noted: dict[str, Any] = {} if feedback or scale else meaning_of(table)
        noted = noted and noted | {"liked": noted["liked"] if liked is None else liked}
        said = dataclasses.replace(said, **noted)
        data = cls._of_log(
            read_log(table, said, chosen_for("ratings", columns), trusted=bool(noted)), said
        )
        if not len(data):
            raise DataError(f"{table.source} has no count above 0, so nobody chose anything.")
        data = dataclasses.replace(data, noun=noun, verb=verb)
        return data._with_side(tags, features, items, options)

    @classmethod
    def from_files(cls, ratings: str | os.PathLike[str], *tables: Any, **options: Any) -> Dataset:
        """Build a data set from text, JSON lines, Parquet, xlsx or Matrix Market files.

        See `from_frames` for the arguments.
        """
        return cls.from_frames(ratings, *tables, **options)

    def read(
        self,
        ratings: Any,
        *,
        duplicates: Literal["error", "latest", "mean", "sum"] | None = None,
        not_rated: Any = None,
        event_weights: Mapping[Any, float] | None = None,
        columns: Columns | None = None,
        encoding: PerTable = None,
        separator: PerTable = None,
    ) -> Dataset:
        """Further rows, such as a test set, read as these were: the same feedback and scale.

        The options are those of `from_frames`; column names, `not_rated` and `event_weights`
        carry over. Bare pairs come back as clicks.
        """
        options = Options(columns, encoding, separator)
        data = self._of_log(
            *self._further_log(ratings, options, duplicates, not_rated, event_weights)
        )
        rated = data.feedback == "ratings"
        return dataclasses.replace(data, declared_scale=self.declared_scale if rated else None)

    def _further_log(
        self, ratings: Any, options: Options, duplicates: Any, not_rated: Any, event_weights: Any
    ) -> tuple[Log, Meaning]:
        table, columns = open_table(ratings, "ratings", options), options.columns
        chosen = self.known_columns(table) | chosen_for("ratings", columns)
        table = read_table(table, "ratings", Options(chosen))
        rated = self.feedback == "ratings" and "rating" in table
        if not event_weights and "event" in table:
            event_weights = self.event_weights
        unrated = self.not_rated if not_rated is None else not_rated
        said = Meaning(
            "ratings" if rated else "counts", None, None, duplicates, unrated, event_weights
        )
        if rated and np.ptp(self.scale):
            said = dataclasses.replace(said, scale=self.bounds)
        return read_log(table, said, chosen, trusted=True), said

    def extended(
        self,
        ratings: Any = None,
        tags: Any = None,
        features: Any = None,
        items: Any = None,
        *,
        duplicates: Literal["error", "latest", "mean", "sum"] | None = None,
        not_rated: Any = None,
        event_weights: Mapping[Any, float] | None = None,
        columns: Columns | None = None,
        encoding: PerTable = None,
        separator: PerTable = None,
        list_separator: PerTable = None,
    ) -> Dataset:
        """A copy with further rows, which are read as by `read`. New users and items join.

        Counts add up, and a new rating of a pair replaces the old one. A timed row that is here
        already is left out, so logs may overlap. Tags join those that are there. An item's
        new features replace those of the same kind, and its new title the old one.
        """
        options, data = Options(columns, encoding, separator, list_separator), self
        if isinstance(ratings, Dataset):
            data = changes.with_events(data, ratings, ratings.events, duplicates)
            data = changes.with_side_of(data, ratings)
        elif table := open_changes(ratings, "ratings", options):
            policy = duplicates or ("latest" if self.feedback == "ratings" else None)
            log, said = self._further_log(table, options, policy, not_rated, event_weights)
            more = self._of_log(log, said)
            data = changes.with_events(data, more, log.events, duplicates)
            data = changes.with_side_of(data, more, replace=False)
        return changes.with_side(
            data, {"tags": tags, "features": features, "items": items}, options
        )

    def without_users(self, users: Any, unknown: Literal["raise", "skip"] = "raise") -> Dataset:
        """A copy without these people's ids, rows and tags. An `unknown` id may be skipped."""
        check_names("choice for unknown ids", [unknown], ("raise", "skip"))
        try:
            rows = rows_of(self.users, users, "user", "new" if unknown == "skip" else "raise")
        except UnknownIdError as error:
            raise error.or_else("Or pass over those: unknown='skip'.") from None
        return changes.without_users(self, rows[rows >= 0])

    def further(self, ratings: Any) -> Dataset:
        """`read`, for calls that take a data set or a table, and have no options for a table."""
        try:
            return ratings if isinstance(ratings, Dataset) else self.read(ratings)
        except DataError as error:
            if not re.search(r"\w=", str(error)):
                raise
            hint = "Give such options to model.data.read(table, ...), and pass its result here."
            raise DataError(f"{error} {hint}") from None

    def known_columns(self, table: Table) -> dict[str, str]:
        """The roles of another table's columns that are named as these ratings' were."""
        roles = self.columns.get("ratings", {}).items()
        named = {role: names[0] for role, names in roles if role != summary.UNUSED}
        return {r: name for r, name in named.items() if table.has_header and name in table.names}

    @classmethod
    def _of_log(cls, log: Log, said: Meaning) -> Dataset:
        data = cls(
            log.users, log.items, **fields_of(log.rated, log.timed),
            **side.no_side_fields(len(log.items)), titles=log.titles,
            feedback=log.feedback, declared_scale=said.scale, declared_liked=said.liked,
            not_rated=said.not_rated, event_weights=said.event_weights,
        )  # fmt: skip
        return summary.having_read(data, "ratings", log.table)

    def with_side(
        self,
        tags: Any = None,
        features: Any = None,
        items: Any = None,
        *,
        columns: Columns | None = None,
        encoding: PerTable = None,
        separator: PerTable = None,
        list_separator: PerTable = None,
    ) -> Dataset:
        """A copy with the given side tables in place of its own, read as in `from_frames`.

        Items and taggers that are new join the vocabularies, so call this before splitting.
        """
        options = Options(columns, encoding, separator, list_separator)
        return self._with_side(tags, features, items, options)

    def _with_side(self, tags: Any, features: Any, items: Any, options: Options) -> Dataset:
        data = self if tags is None else side.with_tags(self, tags, options)
        data = data if features is None else side.with_features(data, features, options)
        return data if items is None else side.with_titles(data, items, options)

    def __repr__(self) -> str:
        return summary.describe(self)

    def take(self, rows: np.ndarray) -> Dataset:
        """The ratings at these positions (or under this mask), with the same vocabularies.

        Each comes with all its events. A user's tags on a pair that is left behind stay behind too,
        as do all the tags of a user who is left with no rating.
        """
        rated, log = self.rated.where(_checked_rows(rows, len(self))), self.log
        if log is not None:
            # A purchase that was returned is no rating, but a split by time can make it one.
            returned = ~log.among(self.rated)
            present = np.isin(log.users, rated.users) & np.isin(log.items, rated.items)
            log = log.where(log.among(rated) | (returned & present))
        return self._part(rated, log, is_whole=len(rated.values) == len(self))

    def take_events(self, rows: np.ndarray) -> Dataset:
        """`take`, for positions in `events`: they are cut first, and then merged."""
        events = self.events.where(_checked_rows(rows, len(self.events.values)))
        is_whole = len(events.values) == len(self.events.values)
        return self._part(*events.settle(self.feedback == "counts"), is_whole)

    def without_tags_on(self, test: Any) -> Dataset:
        """A copy without the tags that users gave to their items in `test`, a data set or table."""
        users, items, _ = self.align(self.further(test))
        held = Events(users, items, users, None).where((users >= 0) & (items >= 0))
        tagged = self.taggings.events
        leaked = tagged.among(held) & ~tagged.among(self.rated)
        data = dataclasses.replace(self, taggings=self.taggings.where(~leaked), is_part=True)
        return data.noting("tags on held-out pairs", leaked)

    def _part(self, rated: Events, log: Events | None, is_whole: bool) -> Dataset:
        taggings = self.taggings
        if (taggings.users >= 0).any():
            tagged = taggings.events
            gone = (self.user_counts > 0) & (
                np.bincount(rated.users, minlength=len(self.users)) == 0
            )
            unrated = ~tagged.among(self.events) & ~np.append(gone, False)[taggings.users]
            taggings = taggings.where(tagged.among(rated) | unrated)
        is_part = self.is_part or not is_whole
        return dataclasses.replace(
            self, **fields_of(rated, log), taggings=taggings, is_part=is_part
        )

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
        pairs = read_pairs(other, self.users, self.items, Options(columns))
        return (
            rows_of(self.users, pairs["user"], "user", "mark"),
            rows_of(self.items, pairs["item"], "item", "mark"),
            pairs["rating"].to_numpy() if "rating" in pairs else None,
        )

    def to_frame(self) -> pd.DataFrame:
        """The ratings in their order, with raw ids: user, item, rating or count[, timestamp].

        While its values are unchanged, the frame reads back with this `scale` and `liked`.
        """
        return self._frame(self.rated)

    def events_frame(self) -> pd.DataFrame:
        """`to_frame` before merging: a row for each timed repeat and return."""
        return self._frame(self.events)

    def _frame(self, events: Events) -> pd.DataFrame:
        declared = {"scale": self.declared_scale, "liked": self.declared_liked}
        return frame_of(events, self.users, self.items, feedback=self.feedback, **declared)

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
        """The items that have any text: item, title[, description]."""
        frame = pd.DataFrame({"item": self.items, "title": self.titles})
        if self.descriptions is not None:
            frame["description"] = self.descriptions
        return frame.dropna(thresh=2).reset_index(drop=True)


def _checked_rows(rows: Any, size: int) -> np.ndarray:
    """A mask, or distinct positions. NumPy would read a mask of 0 and 1 as positions."""
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (size,):
        return rows
    if not rows.size:
        return np.zeros(0, int)
    if rows.dtype.kind in "iu" and rows.ndim == 1 and -size <= rows.min() <= rows.max() < size:
        if np.bincount(rows.astype(int) % size).max() == 1:
            return rows
        raise SettingError(
            "take got the same position more than once, and no pair may come twice. If this is a "
            "mask of 0 and 1, pass mask.astype(bool)."
        )
    raise SettingError(
        f"take needs a boolean mask of length {size:,}, or positions below that, not {rows.dtype} "
        f"values of shape {rows.shape}."
    )


def _translate(rows: np.ndarray, theirs: pd.Index, ours: pd.Index) -> np.ndarray:
    return rows if theirs is ours else locate(ours, theirs)[rows]
