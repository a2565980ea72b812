"""Delimited text: CleverCSV finds the separator and Arrow parses. Every field stays text."""

import contextlib
import csv
import io
import re
import statistics
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxemf import limits
from jaxemf.data.ids import TEXT
from jaxemf.data.reading import header
from jaxemf.data.reading.options import Columns
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError, LimitError, NoRowsError

_LONG = "\x1f"  # stands for a longer separator, such as "::", since parsers take one character
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_SAMPLE_LINES = 200
_BYTES_PER_FIELD = 48  # its offset, its code, and what is made of them


def parse(text: str, name: str, chosen: Columns, separator: str | None = None) -> Table:
    """The rows of a text under its header, if it has one, indexed by line number."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = separator or _separator(text)
    mark = separator if len(separator.encode()) == 1 else _LONG
    text, quoted = _regular(text.replace(separator, mark), mark, name)
    rows = _first_rows(text, mark, quoted, name)
    start, names = header.find(rows, chosen, name)
    body = [row for line, row in rows.items() if line >= start]
    if not body:
        raise (NoRowsError if names else DataError)(
            f"{name} has no rows. Give a table with at least one."
        )
    width = len(names)
    if not names or not any(any(row[width:]) for row in body):  # rows may end in a separator
        usual = statistics.mode(map(len, body))
        width = usual if not any(names[usual:]) else width
    needed = _BYTES_PER_FIELD * width * text.count("\n")
    limits.require_memory(needed, f"Reading {name}", "Use fewer rows.")
    frame = _fields(text, mark, quoted, start, width, name, separator)
    if names:
        frame.columns = pd.Index((names + [""] * width)[:width])
    above = sum(line < start for line in rows) - bool(names)
    dropped = {"lines above the table": above} if above else {}
    return Table(name, frame, "line", untyped=True, dropped=dropped)


def _separator(text: str) -> str:
    import clevercsv

    lines = [line[:1000] for line in text[: 2**18].split("\n") if line.strip()][:_SAMPLE_LINES]
    sample = "\n".join(lines).replace("::", _LONG)
    marks = [*"\t;, ", _LONG if _LONG in sample else "|"]  # MovieLens has "|" inside its fields
    dialect = clevercsv.Detector().detect(sample, delimiters=marks)
    return (getattr(dialect, "delimiter", "") or ",").replace(_LONG, "::")


def _regular(text: str, mark: str, name: str) -> tuple[str, bool]:
    """The text in the form that Arrow takes, and whether its quotes enclose values."""
    edge = rf"\x{ord(mark):02x}\n"
    if mark == " " and (any(gap in text for gap in ("  ", " \n", "\n ")) or text[0] == " "):
        text = re.sub(rf"({_QUOTED})|^ +| +$| (?= )", r"\1", text, flags=re.MULTILINE)
    if '"' not in text:
        return text, False
    if mark != " " and any(f'{before} "' in text for before in (mark, "\n", " ")):
        text = re.sub(rf"(?<![^{edge}]) *({_QUOTED})", r"\1", text)
    # Such files are often written with no quoting. Two stray quotes must not join their rows.
    often_bare = mark in ("\t", "|", _LONG)
    inside = (rf"\x{ord(mark):02x}", r"\n") if often_bare else ("",)
    quoted = "|".join(_QUOTED.replace('[^"', f'[^"{banned}') for banned in inside)
    field = rf'(?:(?:{quoted}) *|[^"{edge}][^{edge}]*|)'
    sound = rf"^(?:{field}[{edge}])*"
    for candidate in (text, text.replace('\\"', '""')):
        whole = pa.scalar(candidate, pa.large_string())
        if pc.match_substring_regex(whole, f"{sound}{field}$").as_py():
            return candidate, True
    if often_bare:
        return text, False
    before = pc.extract_regex(pa.scalar(text, pa.large_string()), f"(?P<text>{sound})")
    line = before["text"].as_py().count("\n") + 1
    raise DataError(
        f"{name}, line {line}: a quote opens a value and does not close it. If the file is not cut "
        'off, put the whole value in quotes and double those inside it ("").'
    )


def _first_rows(text: str, mark: str, quoted: bool, name: str) -> dict[int, list[str]]:
    """The first rows that are not blank, by the line on which they start."""
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text[: 2**20]), delimiter=mark, quoting=quoting)
    rows, line = {}, 1
    try:
        for row in reader:
            if any(fields := [field.strip() for field in row]):
                rows[line] = fields
            if len(rows) == _SAMPLE_LINES:
                break
            line = reader.line_num + 1
    except csv.Error:
        raise _too_long(f"{name}, line {line}") from None
    return rows


def _fields(
    text: str, mark: str, quoted: bool, start: int, width: int, name: str, separator: str
) -> pd.DataFrame:
    """The rows from line `start` on that are not blank, indexed by the line where each starts."""
    content, offset = (text if text.endswith("\n") else text + "\n").encode(), 0
    for _ in range(start - 1):
        offset = content.index(b"\n", offset) + 1
    table, uneven = _arrow_table(pa.py_buffer(content)[offset:], mark, quoted, width)
    for row in uneven:
        if row.text.replace(mark, "").strip():
            line = f"\n{text}\n".partition(f"\n{row.text}\n")[0].count("\n") + 1
            cause = (
                "It may be cut off: complete it or remove it."
                if row.actual_columns < width
                else f"Put quotes around any value that holds {separator!r}."
            )
            raise DataError(
                f"{name}, line {line}: {row.text.replace(mark, separator)[:60]!r} has "
                f"{row.actual_columns} value(s) where the table has {width}. {cause} If values are "
                "separated by another mark, name it: separator=MARK."
            )
    if table is None:
        raise _too_long(name)

    frame = table.to_pandas(types_mapper=lambda _: TEXT).set_axis(range(width), axis=1)
    frame.index = pd.RangeIndex(start, start + len(frame))
    if uneven or (quoted and content.count(b"\n", offset) > len(table)):
        heights = np.ones(len(table) + len(uneven), int)  # lines per row
        parsed = np.delete(np.arange(len(heights)), [row.number - 1 for row in uneven])
        heights[parsed] += sum(pc.count_substring(column, "\n").to_numpy() for column in table)
        frame.index = pd.Index((np.cumsum(heights) - heights + start)[parsed])
    blank = np.ones(len(frame), bool)
    for column in table:
        blank &= pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
        if not blank.any():
            return frame
    return frame[~blank]


def _arrow_table(
    content: pa.Buffer, mark: str, quoted: bool, width: int
) -> tuple[pa.Table | None, list[pyarrow.csv.InvalidRow]]:
    """The table, if it parses, and the rows of another width up to the first that is not blank."""
    names, uneven = [str(at) for at in range(width)], []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "error" if row.text.replace(mark, "").strip() else "skip"

    for threads in (True, False):  # Arrow can number uneven rows only on one thread
        reading = pyarrow.csv.ReadOptions(use_threads=threads, block_size=2**22, column_names=names)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=mark,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=None if threads else note,
        )
        types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
        with contextlib.suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(content, reading, parsing, types), uneven
    return None, uneven


def _too_long(place: str) -> LimitError:
    return LimitError(
        f"{place}: a value is longer than the limit of {limits.MAX_FIELD_LENGTH:,} characters. "
        "Shorten it."
    )
