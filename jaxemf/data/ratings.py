"""From a table of ratings to rows of two vocabularies, with each pair once."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.ids import parse_ids, vocabulary, without_points
from jaxemf.data.reading import columns as roles
from jaxemf.data.reading import values
from jaxemf.data.reading.cells import Cells
from jaxemf.data.reading.table import read_table
from jaxemf.errors import DataError, SettingError, check_names

POLICIES = ("error", "latest", "mean", "sum")


def rating_fields(
    source: Any,
    scale: Any,
    feedback: str | None,
    liked: float | None,
    duplicates: str | None,
    columns: roles.Columns | None,
) -> dict[str, Any]:
    """The fields of a `Dataset` that come from its ratings."""
    check_names("feedback", [feedback or "ratings"], ("ratings", "counts"))
    check_names("policy for duplicates", [duplicates or "error"], POLICIES)
    scale = _checked_scale(scale, liked)
    table = read_table(source, "ratings", columns)
    if "rating" in table:
        counted = roles.plain(table["rating"].name) in roles.COUNTS
        if counted and not feedback and "rating" not in roles.chosen_for("ratings", columns):
            _require_no_rival(table)
        feedback = feedback or ("counts" if counted and not scale else "ratings")
        ratings = _ratings(table, scale, feedback)
    else:
        _require_clicks(table, "ratings" if scale else feedback, columns)
        feedback, ratings = "counts", np.ones(len(table))
    times = values.seconds(table) if "timestamp" in table else None
    (user_rows, users), (item_rows, items) = _rows(table, "user"), _rows(table, "item")
    if sp.issparse(source):  # empty rows and columns keep their places
        user_rows, item_rows = (table[role].to_numpy(np.int32) for role in ("user", "item"))
        users, items = (pd.Index(np.arange(size)) for size in source.shape)

    pairs = pair_keys(user_rows, item_rows)
    dropped = {"lines above the ratings": table.lines_above} if table.lines_above else {}
    if (np.diff(np.sort(pairs)) == 0).any():
        policy = duplicates or ("sum" if feedback == "counts" else "error")
        keep, ratings, times = _merge(table, pairs, ratings, times, policy)
        user_rows, item_rows = user_rows[keep], item_rows[keep]
        dropped[f"repeated pairs merged ({policy})"] = len(table) - len(keep)
        if scale and not scale[0] <= ratings.min() <= ratings.max() <= scale[1]:
            raise SettingError(
                f"summing repeated pairs gives ratings outside the scale {scale}. Use "
                "duplicates='latest' or 'mean', or declare no scale."
            )
    return {
        "users": users,
        "items": items,
        "user_rows": user_rows,
        "item_rows": item_rows,
        "ratings": ratings.astype(np.float32),
        "timestamps": times,
        "feedback": feedback,
        "declared_scale": scale,
        "declared_liked": None if liked is None else float(liked),
        "dropped": dropped,
    }


def read_pairs(
    source: Any,
    users: pd.Index | None = None,
    items: pd.Index | None = None,
    columns: roles.Columns | None = None,
) -> pd.DataFrame:
    """A path or frame as columns user, item and, if it has one, rating: raw ids, rows in order.

    Ids take the types of the vocabularies `users` and `items`, where those are given.
    """
    table = read_table(source, "pairs", columns)
    frame = {}
    for role, index in (("user", users), ("item", items)):
        codes, ids = table.ids(role)
        frame[role] = (ids if index is None else parse_ids(index, ids))[codes]
    if "rating" in table:
        frame["rating"] = values.numbers(table, "rating").astype(np.float32)
    return pd.DataFrame(frame)


def pair_keys(user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
    """One int64 per pair, which sorts by user and then by item."""
    return user_rows.astype(np.int64) << 32 | item_rows


def _rows(table: Cells, role: str) -> tuple[np.ndarray, pd.Index]:
    codes, ids = table.ids(role)
    ids = without_points(ids) if table.untyped else ids
    index = vocabulary(ids)
    return index.get_indexer(ids).astype(np.int32)[codes], index


def _checked_scale(scale: Any, liked: Any) -> tuple[float, float] | None:
    def finite(value: Any) -> bool:
        return isinstance(value, numbers.Real) and bool(np.isfinite(float(value)))

    if liked is not None and not finite(liked):
        raise SettingError(f"liked must be a rating, such as 4, not {liked!r}.")
    if scale is None:
        return None
    if np.shape(scale) != (2,) or not all(map(finite, scale)) or scale[0] >= scale[1]:
        raise SettingError(f"scale must be (lowest, highest), such as (1, 5), not {scale!r}.")
    if liked is not None and not scale[0] <= liked <= scale[1]:
        raise SettingError(f"liked={liked} is outside the scale {scale}. Give a rating on it.")
    return float(scale[0]), float(scale[1])


def _ratings(table: Cells, scale: tuple[float, float] | None, feedback: str) -> np.ndarray:
    ratings = values.numbers(table, "rating")
    if scale:
        single, (low, high) = ratings.astype(np.float32), np.float32(scale).tolist()
        if (bad := (single < low) | (single > high)).any():
            bounds = f"{low:g} to {high:g}"
            table.refuse(bad, "rating", f", outside the scale {bounds}. Correct it or the scale.")
    if feedback == "counts" and (ratings < 0).any():
        advice = ", and a count cannot be negative. Correct it, or pass feedback='ratings'."
        table.refuse(ratings < 0, "rating", advice)
    return ratings


def _require_clicks(table: Cells, feedback: str | None, columns: roles.Columns | None) -> None:
    """Refuse to read rows as clicks while another column might hold their ratings."""
    others = _spare_columns(table, numeric=feedback == "counts")
    declined = roles.chosen_for("ratings", columns).get("rating", "") is None
    if feedback == "ratings" or (others and not declined):
        guess = repr(others[0]) if others else "NAME"
        raise DataError(
            f"{table.source} has no rating column among {roles.listed(table.frame.columns)}. Say "
            f"which it is, columns={{'rating': {guess}}}, or count each row as one click with "
            "columns={'rating': None}."
        )


def _require_no_rival(table: Cells) -> None:
    """Refuse to take a column such as "views" while another might hold the ratings."""
    if others := _spare_columns(table, numeric=True):
        raise DataError(
            f"{table.source} could have its ratings in {table['rating'].name!r} or in "
            f"{others[0]!r}. Say which: columns={{'rating': NAME}}."
        )


def _spare_columns(table: Cells, numeric: bool) -> list[Any]:
    """Names of the columns with no role, other than row numbers and a last separator's."""
    names = []
    for at in table.unused:
        column = table.frame.iloc[:1000, at]
        filler = column.name == "" and (at == 0 or (column == "").all())
        if not filler and (not numeric or pd.to_numeric(column, errors="coerce").notna().any()):
            names.append(column.name)
    return names


def _merge(
    table: Cells, pairs: np.ndarray, ratings: np.ndarray, times: np.ndarray | None, policy: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The row that stands for each pair (its latest), with the pair's rating and time."""
    codes, distinct = pd.factorize(pairs)
    if policy == "error":
        again = int(pd.Index(codes).duplicated().argmax())
        # No pair came twice before that row, so a pair's code is the row where it first came.
        user, item = (table[role].iloc[again] for role in ("user", "item"))
        raise DataError(
            f"{table.source}, {table.place(again)}: user {user} rated item {item} already on "
            f"{table.place(codes[again])} ({len(pairs) - len(distinct):,} repeated in all). Say "
            "what a repeat means: duplicates='latest', 'mean' or 'sum'."
        )
    order = np.arange(len(pairs)) if times is None else np.argsort(times, kind="stable")
    keep = np.sort(order[~pd.Index(codes[order]).duplicated(keep="last")])
    if policy != "latest":
        totals = np.bincount(codes, ratings)
        ratings = (totals / np.bincount(codes) if policy == "mean" else totals)[codes]
    return keep, ratings[keep], None if times is None else times[keep]
