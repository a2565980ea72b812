"""The ratings of people who come after training, from whatever form they are in."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data.dataset import Dataset
from jaxemf.data.ids import TEXT, as_index, locate, spelled
from jaxemf.data.reading import columns, values
from jaxemf.data.reading.options import Options
from jaxemf.data.reading.reader import open_table
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError

NEWCOMER = "new"  # the user id of a history that names none


def as_table(ratings: Any) -> Any:
    """One person's `{item: rating}`, or their items in order, as a frame; all else as it is."""
    if isinstance(ratings, Mapping) and any(map(pd.api.types.is_list_like, ratings.values())):
        return pd.DataFrame(ratings)
    if isinstance(ratings, Mapping | pd.Series):
        ratings = dict(ratings.items())
        return pd.DataFrame({"item": as_index(ratings), "rating": list(ratings.values())})
    if isinstance(ratings, list | tuple | set):
        frame = pd.DataFrame({"item": as_index(ratings)})
        return frame if isinstance(ratings, set) else frame.assign(timestamp=frame.index)
    return ratings


def history_table(data: Dataset, source: Any, options: Options) -> Table:
    """Histories with a user column, and with `data`'s ids where they name items by title.

    This takes what sites export: one person's rows, among them items that they did not rate.
    """
    table = open_table(source, "ratings", options)
    if len(table.names) == 1 and not table.has_header:
        table = dataclasses.replace(table, frame=table.frame.set_axis(["item"], axis=1))
    if not table.has_header or table.positions or table.frame.empty:
        return table
    chosen = data.known_columns(table) | columns.chosen_for("ratings", options.columns)
    table = table.with_roles(**columns.by_name(table.names, "ratings", chosen, table.source))
    if "item" not in table and "title" in table:
        table = table.with_roles(item=table.positions["title"])
    if "item" not in table:
        return dataclasses.replace(table, positions={})
    is_export = columns.plain(table["item"].name) in columns.names_of("title") or "title" in table
    if "user" not in table:
        if "user" not in chosen:
            _require_one_person(table, is_export)
        frame = table.frame.assign(**{"(one person)": NEWCOMER})
        table = dataclasses.replace(table, frame=frame).with_roles(user=len(table.names))
    if is_export and "rating" in table and data.feedback == "ratings":
        blank = table.words("rating")[0] < 0
        zero = (values.numbers_or_nan(table, "rating") == 0) & (data.scale[0] > 0)
        table = table.without(blank | zero, 'rows that say "not rated"')
    return _by_title(data, table).with_roles(title=None, description=None)


def _require_one_person(table: Table, is_export: bool) -> None:
    """Several people under an unusual column name must not be served as one."""
    if is_export and table["item"].is_unique:  # its other columns are about the items
        return
    for at in table.unused:
        name, about_item = table.names[at], columns.plain(table.names[at]) in columns.KINDS
        if not about_item and 1 < table.frame.iloc[:, at].map(str).nunique() < len(table):
            raise DataError(
                f"{table.source} has no user column, and its column {name!r} might tell people "
                f"apart. If it does, say {columns.spelled('ratings', user=name)}; if these rows "
                f"are one person's, say {columns.spelled('ratings', user=None)}."
            )


def _by_title(data: Dataset, table: Table) -> Table:
    """Put ids in place of titles, if the items are no ids. "Heat" of 1995 is "Heat (1995)"."""
    if data.titles is None or (locate(data.items, table.ids("item")[1]) >= 0).any():
        return table
    titles = pd.Series(spelled(data.items), pd.Index(data.titles, TEXT).str.lower())
    titles = titles[titles.index.notna() & ~titles.index.duplicated(keep=False)]
    names = table.text("title" if "title" in table else "item")
    found = names.str.lower().map(titles)
    if (year := columns.position(table.names, "year")) is not None:
        dated = names + " (" + table.with_roles(year=year).text("year") + ")"
        found = dated.str.lower().map(titles).astype(TEXT).fillna(found)
    if found.isna().all():
        return table
    frame = table.frame.copy()
    frame.isetitem(table.positions["item"], np.asarray(found.fillna(names), object))
    return dataclasses.replace(table, frame=frame, untyped=False)
