"""Delimited text: CleverCSV sniffs the separator and Arrow parses. Every cell stays text."""

import contextlib
import csv
import io
import re
import statistics

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxemf.data.reading import columns as roles
from jaxemf.data.reading.cells import Cells
from jaxemf.errors import DataError, LimitError
from jaxemf.limits import MAX_FIELD_LENGTH

_COLONS = "\x1f"  # stands for "::", since parsers take one character
_QUOTED = r'"(?:[^"]++|"")*+"'
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_SAMPLE_LINES = 200


def parse(text: str, name: str, chosen: roles.Columns) -> Cells:
    """The rows of a text under its header, if it has one, indexed by line number."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = _separator(text, name)
    text, quoted = _regular(text, separator, name)
    rows = _first_rows(text, separator, quoted, name)
    start, header = _top(rows, chosen)
    body = [row for line, row in rows.items() if line >= start]
    if not body:
        raise DataError(f"{name} has no rows. Give a table with at least one.")
    width = len(header or [])
    if not header or not any(any(row[width:]) for row in body):  # rows may end in a separator
        usual = statistics.mode(map(len, body))
        width = usual if usual >= len(_trimmed(header or [])) else width
    frame = _cells(text, separator, quoted, start, width, name)
    if header:
        frame.columns = pd.Index((header + [""] * width)[:width])
    above = sum(line < start for line in rows) - bool(header)
    return Cells(name, frame, "line", untyped=True, lines_above=above)


def _separator(text: str, name: str) -> str:
    lines = [line for line in text[: 2**18].split("\n")[:_SAMPLE_LINES] if line.strip()]
    if not lines:
        raise DataError(f"{name} has no rows. Give a table with at least one.")
    lines = [line[:1000].replace("::", _COLONS) for line in lines]
    bare = [re.sub(_QUOTED, "", line) for line in lines]
    seen = {mark: sum(mark in line for line in bare) for mark in ("\t", _COLONS, ";", ",", "|")}
    most = max(seen.values())
    # Spaces are inside so many values that they separate only when nothing else does, or when
    # the only commas are decimal marks, as in "7 12 3,5".
    decimal = all(
        re.fullmatch(r"( *[^ ,]+ +){2}\d+(,\d+)?( [^,]*)?", line) for line in bare[-20:][1:]
    )
    if most < len(lines) / 3 or (decimal and len(lines) > 1 and sum(seen.values()) == seen[","]):
        return " "
    marks = [mark for mark, count in seen.items() if count >= 0.9 * most]
    if len(marks) == 1 or marks[0] in ("\t", _COLONS):  # those two are never part of a value
        return marks[0]
    import clevercsv

    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=marks)
    return dialect.delimiter if dialect and dialect.delimiter in marks else marks[0]


def _regular(text: str, separator: str, name: str) -> tuple[str, bool]:
    """The text in the form that Arrow takes, and whether its quotes enclose values."""
    mark = re.escape(separator)
    if separator == _COLONS:
        text = text.replace("::", _COLONS)
    elif separator == " " and (any(gap in text for gap in ("  ", " \n", "\n ")) or text[0] == " "):
        text = re.sub(rf"({_QUOTED})|^ +| +$| (?= )", r"\1", text, flags=re.MULTILINE)
    if '"' not in text:
        return text, False
    if separator != " " and any(f'{edge} "' in text for edge in (separator, "\n", " ")):
        text = re.sub(rf"(?<![^{mark}\n]) *({_QUOTED})", r"\1", text)
    sound = re.compile(
        rf'(?:[^"]++|(?<![^{mark}\n]){_QUOTED}(?= *(?:{mark}|\n|\Z))|(?<=[^{mark}\n])")*+'
    )
    for candidate in (text, text.replace('\\"', '""')):
        if sound.fullmatch(candidate):
            return candidate, True
    if separator in ("\t", _COLONS, "|"):  # such files are often written with no quoting at all
        return text, False
    line = text.count("\n", 0, next(sound.finditer(text)).end()) + 1
    raise DataError(
        f"{name}, line {line}: a quote opens a value and does not close it. If the file is not cut "
        'off, put the whole value in quotes and double those inside it ("").'
    )


def _first_rows(text: str, separator: str, quoted: bool, name: str) -> dict[int, list[str]]:
    """The first rows that are not blank, by the line on which they start."""
    head = io.StringIO(text[: 2**20])
    reader = csv.reader(
        head, delimiter=separator, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    )
    rows, line = {}, 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[line] = cells
            if len(rows) == _SAMPLE_LINES:
                break
            line = reader.line_num + 1
    except csv.Error:
        raise _too_long(f"{name}, line {line}") from None
    return rows


def _top(rows: dict[int, list[str]], chosen: roles.Columns) -> tuple[int, list[str]]:
    """The line on which the data starts, and the header above it, which may be empty."""
    lines = list(rows)

    def numeric(cell: str) -> bool:
        return bool(_NUMBER.fullmatch(cell))

    def titled(row: list[str]) -> bool:
        return (row[0].startswith("#") or sum(map(bool, row)) == 1) and not any(map(numeric, row))

    first = next((line for line in lines if not titled(rows[line])), None)
    if first is None:
        return lines[0] if lines else 1, []
    wordy = [line for line in lines[:20] if not any(map(numeric, rows[line]))]
    best = max(wordy, key=lambda line: roles.names_known(rows[line], chosen), default=first)
    if not wordy or roles.names_known(rows[best], chosen) < 2:
        # Names that we do not know are still a header if they stand above numbers.
        below = zip(*(rows[line] for line in lines if line > first), strict=False)
        above_numbers = any(all(map(numeric, column)) for column in below)
        if first not in wordy or not (above_numbers or roles.names_ids(rows[first], chosen)):
            return first, []
        best = first
    return next((line for line in lines if line > best), best + 1), rows[best]


def _cells(
    text: str, separator: str, quoted: bool, start: int, width: int, name: str
) -> pd.DataFrame:
    """The rows from line `start` on that are not blank, indexed by the line where each starts."""
    content, offset = (text if text.endswith("\n") else text + "\n").encode(), 0
    for _ in range(start - 1):
        offset = content.index(b"\n", offset) + 1
    table, uneven = _arrow_table(pa.py_buffer(content)[offset:], separator, quoted, width)
    for row in uneven:
        if row.text.replace(separator, "").strip():
            raise _uneven_error(row, text, name)
    if table is None:
        raise _too_long(name)

    frame = table.to_pandas().set_axis(range(width), axis=1)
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
    content: pa.Buffer, separator: str, quoted: bool, width: int
) -> tuple[pa.Table | None, list[pyarrow.csv.InvalidRow]]:
    """The table, if it parses, and the rows of another width up to the first that is not blank."""
    names, uneven = [str(at) for at in range(width)], []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "error" if row.text.replace(separator, "").strip() else "skip"

    for threads in (True, False):  # Arrow can number uneven rows only on one thread
        reading = pyarrow.csv.ReadOptions(use_threads=threads, block_size=2**22, column_names=names)
        parsing = pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=None if threads else note,
        )
        types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
        with contextlib.suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(content, reading, parsing, types), uneven
    return None, uneven


def _uneven_error(row: pyarrow.csv.InvalidRow, text: str, name: str) -> DataError:
    line = f"\n{text}\n".partition(f"\n{row.text}\n")[0].count("\n") + 1
    cause = (
        "It may be cut off: complete it or remove it."
        if row.actual_columns < row.expected_columns
        else "Put quotes around any value that holds the separator."
    )
    return DataError(
        f"{name}, line {line}: {row.text.replace(_COLONS, '::')[:60]!r} has {row.actual_columns} "
        f"value(s) where the table has {row.expected_columns}. {cause}"
    )


def _too_long(place: str) -> LimitError:
    return LimitError(
        f"{place}: a value is longer than the limit of {MAX_FIELD_LENGTH:,} characters. Shorten it."
    )


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]
