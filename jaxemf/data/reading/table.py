"""The one table reader: a path or a frame in, columns by role out."""

import dataclasses
import os
from typing import Any

import pandas as pd
import scipy.sparse as sp

from jaxemf.data.reading import columns as roles
from jaxemf.data.reading.cells import Cells
from jaxemf.data.reading.files import from_arrow, read_file
from jaxemf.errors import DataError


def read_table(source: Any, kind: str, columns: roles.Columns | None = None) -> Cells:
    """Read ratings, pairs, tags, features or items, and find the role of each column."""
    chosen = roles.chosen_for(kind, columns)
    table = source if isinstance(source, Cells) else _open(source, kind, chosen)
    if table.frame.empty and kind != "pairs":
        raise DataError(f"{table.source} has no rows. Give a table with at least one.")
    names = list(table.frame.columns)
    if names == list(range(len(names))):
        positions = roles.by_position(table.frame, kind, chosen, table.source)
    else:
        positions = roles.by_name(names, kind, chosen, table.source)
    for role in roles.ROLES[kind][0]:
        if role not in positions and role != "feature":  # those may have a column per kind
            raise DataError(
                f"{table.source} has no {role} column among {roles.listed(names)}. Name it "
                f"{role!r}, or say which it is: columns={{{role!r}: NAME}}."
            )
    table = dataclasses.replace(table, positions=positions)
    # An optional column with nothing in it is as good as none, but ratings never become clicks.
    for role in [role for role in positions if table.is_blank(role)]:
        if role in roles.ROLES[kind][0] or (kind, role) == ("ratings", "rating"):
            raise DataError(f"{table.source} has an empty {role} column. Fill it in.")
        del positions[role]
    return table


def _open(source: Any, kind: str, chosen: roles.Columns) -> Cells:
    name = f"the {kind} table"
    if isinstance(source, str | os.PathLike):
        return read_file(source, kind, chosen)
    if isinstance(source, pd.DataFrame):
        keyed = any(level is not None and level not in source for level in source.index.names)
        return Cells(name, source.reset_index() if keyed else source)
    if sp.issparse(source):
        cells = sp.coo_array(source, copy=True)
        cells.sum_duplicates()  # repeated cells mean their sum in SciPy
        value = {"tags": "count", "features": "present"}.get(kind, "rating")
        names = (*roles.ROLES[kind][0], value)
        frame = pd.DataFrame(dict(zip(names, (*cells.coords, cells.data), strict=True)))
        return Cells(name, frame[cells.data != 0] if kind == "features" else frame)
    if hasattr(source, "__arrow_c_stream__"):
        return Cells(name, from_arrow(source))
    try:
        return Cells(name, pd.DataFrame(source))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} is a {type(source).__name__} that cannot be read as rows ({error}). Give a "
            "path, a pandas, Polars or Arrow table, or a SciPy sparse matrix."
        ) from None
