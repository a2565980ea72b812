"""The one table reader: a path or a frame in, columns by role out."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.ids import parse_ids
from jaxemf.data.reading import columns, layouts, values
from jaxemf.data.reading.files import from_arrow, from_sparse, read_file
from jaxemf.data.reading.options import Columns, Options, spelled
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError, NoRowsError


def read_table(source: Any, kind: str, options: Options) -> Table:
    """Read ratings, tags, features or items, and find the role of each column."""
    table = open_table(source, kind, options)
    if table.frame.empty:
        raise DataError(f"{table.source} has no rows. Give a table with at least one.")
    return with_roles(table, kind, columns.chosen_for(kind, options.columns))


def read_pairs(source: Any, users: pd.Index, items: pd.Index, options: Options) -> pd.DataFrame:
    """A path or frame as columns user, item and, if it has one, rating: every row, in order.

    Ids take the types of the vocabularies `users` and `items`.
    """
    chosen = columns.chosen_for("ratings", options.columns)
    table, frame = with_roles(open_table(source, "ratings", options), "ratings", chosen), {}
    for role, index in (("user", users), ("item", items)):
        codes, ids = table.ids(role)
        if (codes < 0).any():
            table.refuse(codes < 0, role, ". Fill it in or remove the row.")
        frame[role] = parse_ids(index, ids)[codes]
    if "rating" in table and not (len(table) and table.is_blank("rating")):
        frame["rating"] = values.numbers(table, "rating").astype(np.float32)
    return pd.DataFrame(frame)


def open_table(source: Any, kind: str, options: Options) -> Table:
    """The rows of a path, a frame or a matrix, with no roles yet."""
    name = f"the {kind} table"
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return read_file(source, kind, options)
    if isinstance(source, pd.DataFrame):
        keyed = any(level is not None and level not in source for level in source.index.names)
        return Table(name, source.reset_index() if keyed else source)
    if sp.issparse(source):
        return from_sparse(source, name, kind)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return Table(name, from_arrow(source))
    if hasattr(source, "__array__") and not columns.chosen_for(kind, options.columns):
        _refuse_matrix(source := np.asarray(source), name, kind)
    try:
        return Table(name, pd.DataFrame(source))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} is a {type(source).__name__} that cannot be read as rows ({error}). Give a "
            "path, a pandas, Polars or Arrow table, or a SciPy sparse matrix."
        ) from None


def open_changes(source: Any, kind: str, options: Options) -> Table | None:
    """`open_table`, for a table that may be missing or have no rows."""
    try:
        table = None if source is None else open_table(source, kind, options)
    except NoRowsError:
        return None
    return table if table is not None and len(table) else None


def with_roles(table: Table, kind: str, chosen: Columns) -> Table:
    """The table with a column for each role that it has. It must have those that `kind` needs."""
    if table.positions:
        return table
    if table.has_header:
        positions = columns.by_name(table.names, kind, chosen, table.source)
    else:
        positions = layouts.by_position(table, kind, chosen)
    table, needed = dataclasses.replace(table, positions=positions), columns.ROLES[kind][0]
    for role in needed:
        # Features may have a column per kind, and a description may stand in for a title.
        excused = role == "feature" or (role == "title" and "description" in table)
        if role not in table and not excused:
            layouts.refuse_wide(table, kind)
            marked = f" If it has several, say what parts them: {spelled('separator', kind, ';')}."
            raise DataError(
                f"{table.source} has no {role} column among {columns.listed(table.names)}. Name it "
                f"{role!r}, or say which it is: {columns.spelled(kind, **{role: ...})}."
                + marked
                * (len(table.names) == 1 and table.untyped)
            )
    # An optional column with nothing in it is as good as none, but ratings never become clicks.
    blank = [role for role in positions if len(table) and role != "rating" and table.is_blank(role)]
    if lacking := [role for role in blank if role in needed]:
        raise DataError(f"{table.source} has an empty {lacking[0]} column. Fill it in.")
    return table.with_roles(**dict.fromkeys(blank))


def _refuse_matrix(array: np.ndarray, name: str, kind: str) -> None:
    """An array of ratings or of flags would otherwise be read as rows of ids."""
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
        return
    ids = array[:, :2].astype(float)
    if array.shape[1] > 4 or (ids % 1 != 0).any() or (ids.min() >= 0 and np.nanmax(array) <= 10):
        first, second = columns.ROLES[kind][0]
        raise DataError(
            f"{name} is a dense array, and seems to be a matrix of {first}s × {second}s. If so, "
            "pass scipy.sparse.csr_array(np.nan_to_num(array)), in which 0 means none. If each row "
            "holds ids instead, pass a data frame with named columns."
        )


def read_list(path: Any, role: str, options: Options) -> Table | None:
    """A file of the ids of users or of items: alone on their lines, or in a column named so.

    The table has any "user" and "item" that its header names. None if it is empty.
    """
    if not os.path.getsize(path) or (table := open_changes(path, "ratings", options)) is None:
        return None
    chosen = columns.chosen_for("ratings", options.columns)
    if table.has_header:
        named = columns.by_name(table.names, "ratings", chosen, table.source)
        positions = {name: named[name] for name in named.keys() & {"user", "item"}}
    else:
        positions = {name: at for name, at in chosen.items() if isinstance(at, int)}
    if role not in positions and not (table.has_header and (positions or len(table.names) > 1)):
        positions[role] = 0
    if role not in positions:
        raise DataError(
            f"{table.source} has no {role} column among {columns.listed(table.names)}. Name it "
            f"{role!r}, or say which it is: {columns.spelled('ratings', **{role: ...})}."
        )
    table = dataclasses.replace(table, positions=positions)
    return table.without(table.ids(role)[0] < 0, f"rows with no {role}")
