"""How a data set was read, in words."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jaxemf.data.contents import Contents, Data
from jaxemf.data.reading.table import Table
from jaxemf.text import visible

UNUSED = "unused"


def having_read(data: Data, kind: str, table: Table) -> Data:
    """A copy that records a table's columns, and the rows that it left out."""
    data = dataclasses.replace(data, columns={**data.columns, kind: _columns_of(table)})
    for reason, count in table.dropped.items():
        data = data.noting(reason if kind == "ratings" else f"{reason} ({kind})", count)
    return data


def _columns_of(table: Table) -> dict[str, list[Any]]:
    """The names of the columns in each role, and of the `UNUSED` ones."""
    names = [name if isinstance(name, int) else str(name) for name in table.names]
    roles: dict[str, list[Any]] = {}
    for role, at in sorted(table.positions.items(), key=lambda entry: entry[1]):
        roles.setdefault(role.removesuffix(f" {at}"), []).append(names[at])
    return roles | ({UNUSED: [names[at] for at in table.unused]} if table.unused else {})


def describe(data: Contents) -> str:
    """Its sizes; what its values mean; which column became what; and what was left out."""
    sizes = {
        data.feedback: len(data),
        "users": len(data.users),
        "items": len(data.items),
        "tags": len(data.tags),
        "features": len(data.features),
    }
    held = ", ".join(f"{size:,} {name}" for name, size in sizes.items() if size)
    return "\n  ".join([f"Dataset({held or 'empty'})", *map(visible, _details(data))])


def _details(data: Contents) -> Iterator[str]:
    if len(data):
        liked = f"{data.liked:g} or more" if data.liked or data.feedback == "ratings" else "any"
        low, high = data.scale
        yield f"feedback: {data.feedback}; scale: {low:g} to {high:g}; liked: {liked}"
    for table, roles in data.columns.items():
        yield f"{table} table: {_roles(roles, data.feedback if table == 'ratings' else '')}"
    if data.dropped:
        yield "left out or merged: " + "; ".join(f"{n:,} {why}" for why, n in data.dropped.items())


def _roles(roles: Mapping[str, list[Any]], feedback: str) -> str:
    def spelled(names: list[Any]) -> str:
        shown = (f"column {name}" if isinstance(name, int) else repr(name) for name in names[:30])
        return ", ".join(shown) + f" and {len(names) - 30:,} more" * (len(names) > 30)

    renamed = {"rating": "count"} if feedback == "counts" else {}
    return "; ".join(f"{renamed.get(role, role)} = {spelled(roles[role])}" for role in roles)
