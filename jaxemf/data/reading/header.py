"""Where the rows of a text begin, and whether a header stands above them."""

import re

from jaxemf.data.reading import columns
from jaxemf.data.reading.options import Columns
from jaxemf.data.reading.table import NULL_IDS
from jaxemf.errors import DataError

Row = list[str]
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")


def find(rows: dict[int, Row], chosen: Columns, name: str) -> tuple[int, Row]:
    """The line on which the data starts, and the header above it, which may be empty.

    Args:
        rows: the first rows that are not blank, by line.
    """
    lines = list(rows)
    one_column = all(len(row) == 1 for row in rows.values())
    first = next((line for line in lines if one_column or not _is_title(rows[line])), None)
    if first is None:
        return lines[0] if lines else 1, []
    wordy = [line for line in lines[:20] if not any(map(_NUMBER.fullmatch, rows[line]))]
    best = max(wordy, key=lambda line: columns.names_known(rows[line], chosen), default=first)
    if not wordy or columns.names_known(rows[best], chosen) < 2:
        # A wide table may have numbers for names. Only the first counts: "book" could be a tag.
        named = columns.names_ids(rows[first][0], chosen)
        if not (named or (first in wordy and _heads([rows[n] for n in lines if n >= first]))):
            _refuse_other_shapes(list(rows.values()), name)
            return first, []
        best = first
    return next((line for line in lines if line > best), best + 1), rows[best]


def _is_title(row: Row) -> bool:
    alone = row[0].startswith("#") or sum(map(bool, row)) == 1
    return alone and not any(map(_NUMBER.fullmatch, row))


def _heads(rows: list[Row]) -> bool:
    """Whether names that we do not know are still a header: they stand above numbers or codes."""
    top, *below = rows
    if _is_numbered(top):
        return True
    for name, fields in zip(top, zip(*below, strict=False), strict=False):
        fields = tuple(field for field in fields if field not in NULL_IDS)
        numbers = all(map(_NUMBER.fullmatch, fields))
        codes = len(fields) > 1 and all(re.fullmatch(r"\S*\d\S*", field) for field in fields)
        if fields and name not in NULL_IDS and (numbers or (codes and not re.search(r"\d", name))):
            return True
    return False


def _is_numbered(row: Row) -> bool:
    """As in "0,1,2" or "col1,col2", after any empty name over row numbers."""
    names = row[row[0] == "" :]
    stem = "".join(names[:1]).removesuffix("0").removesuffix("1")
    counted = (
        [f"{stem}{first + at}" for at in range(len(names))] for first in range(1 + bool(stem))
    )
    return len(names) > 1 and names in counted


def _refuse_other_shapes(rows: list[Row], name: str) -> None:
    """Refuse what has no header and is not a row for each rating."""
    if len(rows) > 1 and re.fullmatch(r"\d+:", "".join(rows[0])):
        raise DataError(
            f"{name} lists ratings in blocks, each under a line such as {rows[0][0]!r} that names "
            "the item, as in the Netflix Prize. Put that id on every row, under a header such as "
            "item,user,rating,date."
        )
    widths = [len(row) for row in rows]
    uneven = len(set(widths)) > 2 or (len(set(widths)) > 1 and max(widths) > 4)
    if uneven and all(field.isdecimal() for row in rows for field in row if field):
        raise DataError(
            f"{name} is an adjacency list: each line holds a user and then all their items. Write "
            "a line for each pair of user and item."
        )
    clicks_of_0 = len(rows[0]) == 2 and any(row[0] == "0" for row in rows[1:])
    if len(rows) > 1 and _is_numbered(rows[0]) and not clicks_of_0:
        raise DataError(
            f"{name} starts with {','.join(rows[0])[:40]}, which may be the numbers of its columns "
            "or a row of data. Put a header such as user,item,rating in its place, or above it if "
            "it is data."
        )
