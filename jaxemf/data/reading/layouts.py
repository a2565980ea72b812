"""What the values of a table show of its layout, where its names do not."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data.reading import columns
from jaxemf.data.reading.options import Columns, spelled
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError

_NUMBER = r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|True|False"
_MOMENT = r"\d{9,}(\.\d*)?|(19|20)\d\d[01]\d[0-3]\d|\d+[-/.]\d+[-/.]\d+.*|.*[A-Za-z]{3}.* \d{4}.*"
# Amazon's, ISBNs and IMDb's; and ids that say what they are.
_ITEM_ID = r"B0[0-9A-Z]{8}|\d{9}X|tt\d{7,}|(?i:item|product|sku|movie|book|i)[-_]?\d+"
_USER_ID = r"(?i:user|customer|u)[-_]?\d+"
_LARGEST_RATING = 100
_ADD_HEADER = "put a header such as user,item,rating above it"


def by_position(table: Table, kind: str, chosen: Columns) -> dict[str, int]:
    """The position of each role among columns without names.

    Columns in the usual order are read by it. In any other, only what was mapped is read.
    """
    given = {role: at for role, at in chosen.items() if isinstance(at, int)}
    for role, at in given.items():
        if not 0 <= at < len(table.names):
            raise DataError(
                f"{table.source} has no column {at} to use as the {role}. Count its "
                f"{len(table.names)} columns from 0."
            )
    order, needed = _usual_order(table, kind), columns.ROLES[kind][0]
    if kind == "ratings" and table.untyped:
        _require_no_header(table)
    if set(needed) <= set(given):
        in_place = kind == "ratings" and all(given[role] < 2 for role in needed)
        if not (order and in_place):
            return given
    elif not order:
        refuse_wide(table, kind)
        if kind == "features" and all(
            _share(table, at, r"[01](\.0)?") == 1 for at in table.names[1:]
        ):
            raise DataError(
                f"{table.source} is a matrix of flags with no names. Name each column for its "
                "feature, beside a column 'item' of ids."
            )
        roles = dict.fromkeys([*needed, "rating"] if kind == "ratings" else needed, ...)
        raise DataError(
            f"{table.source} has no header, and its {len(table.names)} columns can be read in "
            f"several ways ({first_row(table)}). Add a header, or give each role's position, from "
            f"0: {columns.spelled(kind, **roles).replace('NAME', 'N')}."
        )
    elif kind == "ratings":
        _require_plausible_ids(table, order)
    usual = {role: at for at, role in enumerate(order[: len(table.names)])}
    if kind != "ratings" and given:  # what was mapped moves the rest along
        free = [at for at in range(len(table.names)) if at not in given.values()]
        usual = dict(zip([role for role in order if role not in given], free, strict=False))
    elif given.keys() & {"user", "item"}:
        usual |= dict.fromkeys(("user", "item"), int(0 in given.values()))
    rest = {r: at for r, at in usual.items() if r not in chosen and at not in given.values()}
    return rest | given


def first_row(table: Table) -> str:
    """The first row's values with their positions, for a message."""
    row = table.frame.iloc[0, :12].tolist()
    return ", ".join(f"{at}: {str(field)[:30]!r}" for at, field in enumerate(row))


def numbers_in(table: Table, at: int) -> pd.Series | None:
    """A sample of a column as numbers, or None if it holds anything else."""
    found = pd.to_numeric(table.sample(at).str.replace(",", "."), errors="coerce").astype(float)
    return found if len(found) and found.notna().all() else None


def refuse_wide(table: Table, kind: str) -> None:
    """Refuse a table with a row for each user and a column for each item."""
    samples = (numbers_in(table, at) for at in range(len(table.names) - 1, 0, -1))
    rated: list[Any] = list(
        itertools.takewhile(lambda s: s is not None, itertools.islice(samples, 50))
    )
    tops = np.array([column.iloc[int(len(column) > 9) :].abs().max() for column in rated])
    rest = len(table.names) - len(rated)
    if kind == "ratings" and len(rated) >= 3 and (rest <= 3 or len(rated) == 50):
        # Ids outgrow ratings, unless the table is tiny.
        alike = tops.max() <= min(_LARGEST_RATING, 5 * np.median(tops))
        if alike and (table.has_header or len(rated) > 3 or tops.max() <= 5):
            raise wide_error(table.source)


def wide_error(source: str) -> DataError:
    """The refusal of a users × items table."""
    return DataError(
        f"{source} is a wide table: a row for each user and a column for each item. Melt it into a "
        "row for each rating, as pandas does with frame.melt(user_column, item_columns, "
        "var_name='item', value_name='rating').dropna(), and name the users' column 'user'."
    )


def _share(table: Table, at: int, pattern: str) -> float:
    sample = table.sample(at)
    return float(sample.str.fullmatch(f"(?:{pattern})").mean()) if len(sample) else 0.0


def _usual_order(table: Table, kind: str) -> tuple[str, ...] | None:
    width, order = len(table.names), sum(columns.ROLES[kind], ())

    def holds(at: int, pattern: str) -> bool:
        return at < width and _share(table, at, pattern) > 0.5

    if kind == "ratings":
        if holds(2, _MOMENT):
            return ("user", "item", "timestamp", "rating") if width <= 4 else None
        rated = width < 3 or holds(2, _NUMBER)
        return order[:4] if rated and (width < 4 or holds(3, _MOMENT)) else None
    if kind == "tags" and width > 2:
        if holds(3, _MOMENT) or (holds(1, r"\d+") and not holds(2, _NUMBER)):
            return ("user", "item", "tag")  # as MovieLens writes them
        return order if width == 4 else None  # a third column could be users or counts
    if kind == "features" and width > 2:
        # With a row per item, the second column is likely its title.
        has_kinds = table.sample(2).nunique() <= table.sample(1).nunique() and not holds(2, _NUMBER)
        return order[:3] if has_kinds and width == 3 and not table.sample(0).is_unique else None
    if kind == "items" and width > 2 and holds(1, _NUMBER):
        return None  # years, as likely as not
    return order[:2]


def _require_plausible_ids(table: Table, order: tuple[str, ...]) -> None:
    """Refuse first columns that do not look like users and then items."""
    if len(table.names) < 2:
        return
    users = table.sample(0)
    if _share(table, 0, _ITEM_ID) > _share(table, 1, _ITEM_ID) + 0.2 or (
        _share(table, 1, _USER_ID) > _share(table, 0, _USER_ID) + 0.5
    ):
        swapped = dict(zip(("item", "user", *order[2:]), table.names, strict=False))
        problem = (
            "its items seem to come before its users. If so, say "
            f"{columns.spelled('ratings', **swapped)}; if not, {_ADD_HEADER}"
        )
    elif max(_share(table, at, r"-?\d+\.\d*[1-9]\d*") for at in (0, 1)) > 0.2:
        refuse_wide(table, "ratings")
        problem = "its first two columns hold fractions, not ids. Give a row for each rating"
    elif (
        order[2] == "timestamp"
        and users.is_unique
        and _share(table, 1, "[1-5]") == 1 < len(users) - 2
    ):
        problem = (
            f"its second column holds stars, not items. Add the item to each row, and {_ADD_HEADER}"
        )
    elif table.untyped and max(_share(table, at, r".*\S[,;|\t]\S.*") for at in (0, 1)) > 0.9:
        problem = f"its ids hold a separator. Name it, as in {spelled('separator', 'ratings', ',')}"
    else:
        return
    raise DataError(f"{table.source} has no known header ({first_row(table)}), and {problem}.")


def _require_no_header(table: Table) -> None:
    """Refuse a first row of words that never come again: it may be names that we do not know."""
    first = table.frame.iloc[0].str.strip()
    recurs = ((table.frame[at].iloc[1:].str.strip() == first[at]).any() for at in table.names)
    if len(table) > 1 and not first.str.contains(r"\d").any() and not any(recurs):
        raise DataError(
            f"{table.source} has no known header, and its first row may be one "
            f"({columns.listed(first)}). If it is, name the columns: "
            f"{columns.spelled('ratings', user=..., item=...)}. If not, {_ADD_HEADER}."
        )
