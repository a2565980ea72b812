"""Tags and features from a table: several in a field, a column per kind, or beside a value."""

import ast
import contextlib
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data.ids import TEXT
from jaxemf.data.reading import columns, layouts, values
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError

_LISTED = re.compile(r".*(genre|category|cast|[^s]s)")  # names of columns that list several
_LONGEST_LABEL = 60  # characters; a column of longer values is prose


def tags(table: Table, mark: str | None) -> tuple[Table, pd.DataFrame]:
    """The rows that hold tags, and a frame of "row", "name" and "count"."""
    if "count" not in table:
        _require_no_value(table, "tags", "tag", "count")
        counts = np.ones(len(table))
    else:
        counts = values.numbers(table, "count")
        if (counts < 0).any():
            table.refuse(counts < 0, "count", ", below zero. Correct it or remove the row.")
        applies = _applies(table, "tag", counts)
        table, counts = table.without(~applies, "tags that do not apply"), counts[applies]
    names = _split(table, table.positions["tag"], mark)
    found = pd.DataFrame({"row": names.index, "name": names.array, "count": counts[names.index]})
    return _without_empty_rows(table, found, "rows with no tag")


def features(table: Table, chosen: Any, mark: str | None) -> tuple[Table, pd.DataFrame]:
    """The rows that hold features, and a frame of "row", "kind" and "name".

    Each column that is read as a kind gets the role of that name.
    """
    if "feature" not in table and "kind" in table and "value" in table and not _per_item(table):
        table = table.with_roles(feature=table.positions["value"], value=None)
    if "feature" in table and ("kind" in table or "value" in table or not _per_item(table)):
        table, found = _long(table, mark)
    else:
        table, found = _wide(table, chosen, mark)
    return _without_empty_rows(table, found, "rows with no feature")


def _per_item(table: Table) -> bool:
    """Whether the table has a row for each item, rather than one for each of its labels."""
    codes, ids = table.ids("item")
    return len(ids) > 0.95 * len(codes)


def _without_empty_rows(table: Table, found: pd.DataFrame, why: str) -> tuple[Table, pd.DataFrame]:
    filled = np.bincount(found["row"], minlength=len(table)) > 0
    rows = (np.cumsum(filled) - 1)[found["row"]]
    return table.without(~filled, why), found.assign(row=rows).reset_index(drop=True)


def _long(table: Table, mark: str | None) -> tuple[Table, pd.DataFrame]:
    """A row for each item and feature, perhaps with its kind or its value."""
    if "value" in table:
        amounts = values.numbers_or_nan(table, "value")
        # "Comedy, 0" says how far an item has a feature. "Color, red" and "year, 1999" name one.
        graded = pd.Series((amounts <= 1) | table.text("value").isna())
        weighs = (
            columns.plain(table["value"].name) != "value" or table.shape or (amounts == 0).any()
        )
        if weighs and np.isfinite(amounts).all():
            graded[:] = True
        graded = graded.groupby(table.words("feature")[0]).transform("all").to_numpy()
        applies = ~graded | _applies(table, "feature", np.where(graded, amounts, 0))
        table, graded = table.without(~applies, "features that do not apply"), graded[applies]
    else:
        _require_no_value(table, "features", "feature", "value")
        graded = np.ones(len(table), bool)
    kinds = table.text("kind").fillna("feature") if "kind" in table else "feature"
    kinds = pd.Series(kinds, range(len(table)), TEXT)
    names = _split(table, table.positions["feature"], mark)
    if not graded.all():
        kinds, stated = kinds.where(graded, table.text("feature")), table.positions["value"]
        stated_names = _split(table, stated, mark)
        names = pd.concat([names[graded[names.index]], stated_names[~graded[stated_names.index]]])
    found = {"row": names.index, "kind": kinds[names.index].array, "name": names.array}
    return table, pd.DataFrame(found).dropna()


def _wide(table: Table, chosen: Any, mark: str | None) -> tuple[Table, pd.DataFrame]:
    """A row for each item, and a column for each kind of feature or for each flag."""
    own = table.positions.get("feature")
    table, parts = table.with_roles(feature=None, kind=None, value=None), []
    if isinstance(chosen, list):
        places: list[Any] = [columns.position(table.names, name) for name in chosen]
        if None in places:
            raise DataError(
                f"{table.source} has no column {chosen[places.index(None)]!r} to use as features. "
                f"Choose from: {columns.listed(table.names)}."
            )
    elif own is not None and (chosen is not None or not table.has_header):
        places = [own]
    else:
        places = [at for at in table.unused if at == own or _holds_features(table, at)]
    for at in places:
        kind = "feature" if at == own else _kind(table.names[at])
        if at != own and (flags := _flags(table, at)) is not None:
            label = str(table.names[at]).strip()
            names, kind = pd.Series(label, np.flatnonzero(flags), TEXT), "feature"
        else:
            names = _split(table, at, mark)
        parts.append(pd.DataFrame({"row": names.index, "kind": kind, "name": names.array}))
        table = table.with_roles(**{f"{kind} {at}": at})
    if not parts:
        raise DataError(
            f"{table.source} has no feature column among {columns.listed(table.names)}. Name it "
            f"'feature', or say which it is: {columns.spelled('features', feature=...)}."
        )
    return table, pd.concat(parts)


def _kind(name: Any) -> str:
    """The kind that a column's name stands for: "genre" for "Genres", "color" for "color"."""
    simple = columns.plain(name).removeprefix("book")
    for kind in columns.KINDS:
        if simple in (f"{kind}s", f"{kind}name", f"{kind}id", f"{kind[:-1]}ies", kind):
            return kind
    words = re.sub(r":\w+$|(?<=\w)(_id|Id|ID)$", "", str(name))
    return re.sub(r"[\W_]+", " ", words).strip().lower() or "feature"


def _holds_features(table: Table, at: int) -> bool:
    """Whether a spare column holds labels that items share, not titles, ids, amounts or prose."""
    name, others = columns.plain(table.names[at]), [o for o in table.unused if o != at]
    if not others:
        return name != "title"
    if name in columns.names_of("title") + columns.names_of("description"):
        return False
    kind = _kind(table.names[at])
    if name.endswith("id"):
        return kind in columns.KINDS and kind not in (_kind(table.names[o]) for o in others)
    if kind in columns.KINDS or _flags(table, at) is not None:
        return True
    sample = table.sample(at)
    if layouts.numbers_in(table, at) is not None or sample.str.match(r"https?:|\d+[-/]\d").any():
        return False
    names = _split(table, at, None)
    is_shared = len(table) < 20 or names.nunique() < 0.8 * len(names)
    return bool(len(names) and is_shared and names.str.len().median() <= _LONGEST_LABEL)


def _flags(table: Table, at: int) -> np.ndarray | None:
    """Where a column of ones and zeros, or of yes and no, is set; None for any other column."""
    if not table.sample(at).str.fullmatch(r"(?i:[01](\.0)?|true|false|yes|no)").all():
        return None
    return values.numbers_or_nan(table.with_roles(value=at), "value") > 0


def _is_grid(table: Table, role: str) -> bool:
    """Whether nearly every item is listed with every label, so that only a value can tell."""
    if not table.sample(table.positions[role]).size or _per_item(table) or "user" in table:
        return False
    items, labels = len(table.ids("item")[1]), table[role].map(str).nunique()
    return min(items, labels) > 1 and len(table) >= 0.9 * items * labels


def _applies(table: Table, role: str, amounts: np.ndarray) -> np.ndarray:
    """Above 0; or, where every label has a score for every item, above half the top score."""
    scored = (amounts <= 1).mean() > 0.9 and _is_grid(table, role)
    return amounts > (amounts[amounts <= 1].max() / 2 if scored else 0)


def _require_no_value(table: Table, kind: str, role: str, value: str) -> None:
    amounts = [at for at in table.unused if layouts.numbers_in(table, at) is not None]
    if amounts and len(table) > 4 and _is_grid(table, role):
        raise DataError(
            f"{table.source} gives every item every {role}, so a column must say which apply. "
            f"Name it: {columns.spelled(kind, **{value: ...})}."
        )


def _split(table: Table, at: int, mark: str | None) -> pd.Series:
    """The labels in a column, each under the position of its row."""
    column = table.frame.iloc[:, at]
    if column.dtype == object and column.map(pd.api.types.is_list_like).any():
        return _flattened(column.reset_index(drop=True))
    codes, words = table.with_roles(label=at).words("label")
    fields = pd.Series(words.array)
    if mark is None and len(fields) and fields.str.fullmatch(r"(?s)\[.*\]").mean() > 0.9:
        labels = _flattened(fields.astype(object).map(_parsed))
    elif mark := _mark(table, at, fields) if mark is None else mark:
        labels = _flattened(fields.str.split(mark, regex=False))
    else:
        labels = fields
    rows = pd.DataFrame({"code": codes}).join(labels.rename("label"), on="code", how="inner")
    return rows["label"].sort_index(kind="stable")


def _parsed(text: str) -> Any:
    """A list that JSON or Python wrote; else what stands between the commas."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return parse(text)
    return text[1:-1].split(",")


def _flattened(lists: pd.Series) -> pd.Series:
    """The members of lists, as text. Of a record, as TMDB writes them, the name."""

    def named(one: Any) -> Any:
        return one.get("name", one.get("title")) if isinstance(one, dict) else one

    members = lists.map(named).explode().map(named)
    while members.map(pd.api.types.is_list_like).any():
        members = members.explode().map(named)
    table = Table("a list", members.to_frame(), positions={"label": 0})
    return table.text("label").set_axis(members.index).dropna()


def _mark(table: Table, at: int, fields: pd.Series) -> str:
    """What stands between the several values of a column's `fields`, if anything does."""
    name = table.names[at]
    if str(name).endswith(":token_seq"):
        return " "
    is_list = bool(_LISTED.fullmatch(columns.plain(name)))
    for mark in "|;,":
        several = fields[fields.str.contains(mark, regex=False)]
        if several.empty:
            continue
        # In a row for each label, a rare mark is part of one: people type tags freely.
        if not (is_list or _per_item(table) or len(several) > len(fields) / 4):
            continue
        if mark != "," or (is_list and _kind(name) not in ("author", "publisher")):
            return mark
        # "Lee, Ann" is one name. The members of a list turn up in other places too.
        pieces = fields.str.split(",").explode().str.strip()
        places = pieces.groupby(level=0).cumcount() + ~pieces.index.isin(several.index) * -1
        roams = places.groupby(pieces.to_numpy()).transform("nunique") > 1
        long = several.str.count(",").gt(1).mean() > 0.3 and pieces.duplicated().mean() > 0.3
        if long or roams[several.index].groupby(level=0).any().mean() > 0.5:
            return mark
    return ""
