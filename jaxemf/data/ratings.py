"""From a table of ratings, or a log, to events over two vocabularies."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxemf import limits
from jaxemf.data import feedback as meaning
from jaxemf.data.events import Events
from jaxemf.data.feedback import Feedback
from jaxemf.data.ids import vocabulary, without_points
from jaxemf.data.reading import columns, layouts, values
from jaxemf.data.reading.options import Columns, Meaning
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError, SettingError

# Columns of a log that nobody would mean as a verdict on the item.
_NO_VERDICT = re.compile(
    rf".*(id|no|number|price|date|time|url|uri|name)|({'|'.join(columns.KINDS)})s?|position|session|year"
)
_BYTES_PER_ID = 64


@dataclasses.dataclass(frozen=True)
class Log:
    """A table of ratings, read.

    Attributes:
        table: with the roles that were used, and the counts of all that was left out or merged.
        rated, timed: what `events.settle` gave.
    """

    table: Table
    users: pd.Index
    items: pd.Index
    events: Events
    rated: Events
    timed: Events | None
    feedback: Feedback
    titles: np.ndarray | None


def read_log(table: Table, said: Meaning, chosen: Columns, trusted: bool = False) -> Log:
    """The events of a table with roles. If it is `trusted`, no rating is doubted."""
    for role in ("user", "item"):
        table = table.without(table.ids(role)[0] < 0, f"rows with no {role}")
    if said.not_rated and "rating" in table:
        table = table.without(_is_unrated(table, said.not_rated), 'rows that say "not rated"')
    if said.event_weights and "event" not in table:
        table = _with_event_column(table, said.event_weights)
    feedback, amounts = _values(table, said, chosen, trusted)
    if feedback == "ratings":
        table = table.with_roles(event=None)
    times = values.seconds(table) if "timestamp" in table else None
    (user_rows, users), (item_rows, items) = _rows(table, "user", 0), _rows(table, "item", 1)
    policy = said.duplicates or ("sum" if feedback == "counts" else "error")
    events = Events(user_rows, item_rows, amounts.astype(np.float32), times, policy)
    rated, timed = events.settle(feedback == "counts")
    if policy == "error" and len(rated.values) < len(table) and events.has_repeats():
        _refuse_repeat(table, events, may_be_counts=not said.feedback)
    low, high = np.array(said.scale or (-np.inf, np.inf), np.float32).tolist()
    if feedback == "ratings" and not low <= rated.values.min() <= rated.values.max() <= high:
        raise SettingError(
            f"summing repeated pairs gives ratings outside the scale {low:g} to {high:g}. Use "
            "duplicates='latest' or duplicates='mean'."
        )
    named = table.positions.get("title", table.positions.get("description"))
    table = table.with_roles(title=named, description=None)
    titles = None if named is None else _titles(table, item_rows, len(items))
    table = table.with_roles(title=None) if titles is None else table
    dropped = {**table.dropped, **events.tally(len(rated.values), feedback == "counts")}
    table = dataclasses.replace(table, dropped=dropped)
    return Log(table, users, items, events, rated, timed, feedback, titles)


def _titles(table: Table, item_rows: np.ndarray, size: int) -> np.ndarray | None:
    """Each item's commonest title, if the column names items rather than reviews or people."""
    codes, words = table.words("title")
    named = pd.DataFrame({"item": item_rows, "title": codes})[codes >= 0]
    tallies = named.value_counts().reset_index()
    tallies["title"] = words[tallies["title"]]
    best = tallies.sort_values(["count", "title"], ascending=[False, True]).drop_duplicates("item")
    # Of the rows after an item's first, most must repeat its title.
    agree, could = best["count"].sum() - len(best), len(named) - len(best)
    if agree < 0.7 * could or (not could and columns.plain(table["title"].name) == "name"):
        return None
    titles = np.full(size, None, object)
    titles[best["item"]] = best["title"].to_numpy(object)
    return titles


def _rows(table: Table, role: str, axis: int) -> tuple[np.ndarray, pd.Index]:
    if table.shape:
        remedy = "Pass its entries as a table of user, item and rating, which has no empty rows."
        what = f"A matrix of shape {table.shape}"
        limits.require_memory(_BYTES_PER_ID * sum(table.shape), what, remedy)
        return table[role].to_numpy(np.int32), pd.Index(np.arange(table.shape[axis]))
    codes, ids = table.ids(role)
    ids = without_points(ids) if table.untyped else ids
    index = vocabulary(ids)
    return index.get_indexer(ids).astype(np.int32)[codes], index


def _is_unrated(table: Table, marks: tuple[Any, ...]) -> np.ndarray:
    codes, words = table.words("rating")
    texts = {"" if pd.isna(mark) else str(mark).strip().lower() for mark in marks}
    figures = pd.to_numeric(pd.Series(list(texts)), errors="coerce").dropna()
    by_text = np.append(words.str.lower().isin(texts), bool(texts & {"", "nan"}))[codes]
    return by_text | np.isin(values.numbers_or_nan(table, "rating"), figures)


def _values(
    table: Table, said: Meaning, chosen: Columns, trusted: bool
) -> tuple[Feedback, np.ndarray]:
    """What the rows hold, and each one's rating or count."""
    feedback = said.feedback or ("counts" if said.event_weights else said.scale and "ratings")
    if "rating" not in table:
        _require_clicks(table, feedback, declined=chosen.get("rating", "") is None)
        return "counts", _weights(table, said)
    if table.is_blank("rating"):
        raise DataError(f"{table.source} has an empty rating column. Fill it in.")
    if not said.feedback and "rating" not in chosen:
        _require_no_rival(table)
    amounts = values.numbers_or_nan(table, "rating")
    if (bad := ~(np.abs(amounts) < np.finfo(np.float32).max)).any():
        mark = table.text("rating").fillna("")[int(bad.argmax())][:30]
        advice = f'Correct it or, if it means "not rated", say not_rated={mark!r}.'
        table.refuse(bad, "rating", f", not a number. {advice}")
    feedback = feedback or meaning.guess(table, amounts)
    if feedback == "counts":
        return feedback, amounts * _weights(table, said)
    if said.scale:
        single, (low, high) = amounts.astype(np.float32), np.array(said.scale, np.float32).tolist()
        if (bad := (single < low) | (single > high)).any():
            advice = f'If it means "not rated", say not_rated={amounts[bad][0]:g}.'
            table.refuse(
                bad,
                "rating",
                f", outside the scale {low:g} to {high:g}. Correct it or the scale. {advice}",
            )
    elif not trusted:
        meaning.require_one_scale(table, amounts)
    return feedback, amounts


def _with_event_column(table: Table, weights: Mapping[str, float]) -> Table:
    """The table with the one spare column that names weighted events as its "event"."""
    found = [at for at in table.unused if table.sample(at).str.lower().isin(weights).mean() > 0.5]
    if len(found) != 1:
        raise DataError(
            f"{table.source} has no one column of the events {columns.listed(weights)}. Say which "
            f"it is: {columns.spelled('ratings', event=...)}."
        )
    return table.with_roles(event=found[0])


def _weights(table: Table, said: Meaning) -> np.ndarray:
    """What each row counts for. A log may mix purchases with removals, so none is assumed."""
    if "event" not in table:
        return np.ones(len(table))
    codes, types = table.words("event")
    types = types.str.lower()
    if said.event_weights is None and types.nunique() == 1:
        return np.ones(len(table))
    weights = np.array([(said.event_weights or {}).get(name, np.nan) for name in [*types, ""]])
    if (bad := np.isnan(weights[codes])).any():
        example = ", ".join(f"{name!r}: N" for name in types.unique()[:12])
        table.refuse(
            bad,
            "event",
            f", which has no weight. Say what each type counts for, event_weights={{{example}}}, "
            "where 0 leaves a type out and a negative number takes a choice back. Or count all "
            f"alike: {columns.spelled('ratings', event=None)}.",
        )
    return weights[codes]


def _require_clicks(table: Table, feedback: Any, declined: bool) -> None:
    """Refuse to read rows as clicks while another column might hold their ratings."""
    others = [
        at for at in table.unused if not _NO_VERDICT.fullmatch(columns.plain(table.names[at]))
    ]
    if feedback == "counts":
        others = [at for at in others if layouts.numbers_in(table, at) is not None]
    if feedback == "ratings" or (others and not declined):
        spare = columns.listed(table.names[at] for at in table.unused) or "it has no other"
        raise DataError(
            f"{table.source} has no rating column that jaxemf knows "
            f"({spare if table.has_header else layouts.first_row(table)}). If one holds ratings or "
            f"counts, say which: {columns.spelled('ratings', rating=...)}."
            + f" If each row is one click, say {columns.spelled('ratings', rating=None)}."
            * (feedback != "ratings")
        )


def _require_no_rival(table: Table) -> None:
    """Refuse to take a column such as "views" while another looks like the ratings."""
    if columns.plain(table["rating"].name) not in columns.COUNTS:
        return
    for at in table.unused:
        found, name = layouts.numbers_in(table, at), table.names[at]
        starred = found is not None and found.abs().max() <= 10 and not (found % 0.5).any()
        if starred and not _NO_VERDICT.fullmatch(columns.plain(name)):
            raise DataError(
                f"{table.source} could have its ratings in {table['rating'].name!r} or in "
                f"{name!r}. Say which: {columns.spelled('ratings', rating=...)}."
            )


def _refuse_repeat(table: Table, events: Events, may_be_counts: bool) -> None:
    codes, distinct = pd.factorize(events.pairs)
    again = int(pd.Index(codes).duplicated().argmax())
    # No pair came twice before that row, so a pair's code is the row where it first came.
    user, item = (table[role].iloc[again] for role in ("user", "item"))
    raise DataError(
        f"{table.source}, {table.place(again)}: user {user} rated item {item} already on "
        f"{table.place(codes[again])} ({len(codes) - len(distinct):,} repeated in all). If a later "
        "rating replaces an earlier one, say duplicates='latest'; to average them, "
        "duplicates='mean'."
        + " If these are plays or purchases, say feedback='counts'."
        * may_be_counts
    )
