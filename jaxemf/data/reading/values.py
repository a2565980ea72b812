"""Numbers and times from a table's fields, however they are spelled."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxemf.data.reading import columns as roles
from jaxemf.data.reading.table import Table

_SPREADSHEET_1970 = 25_569  # spreadsheets store a date as a number of days
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_DATE_ADVICE = "Write it as 2024-01-31, or leave times out with columns={'timestamp': None}."


def numbers(table: Table, role: str) -> np.ndarray:
    """A column as finite float64 numbers. A comma may be the decimal mark."""
    values = numbers_or_nan(table, role)
    if (bad := ~(np.abs(values) < np.finfo(np.float32).max)).any():
        table.refuse(bad, role, ", not a number. Correct it or remove the row.")
    return values


def numbers_or_nan(table: Table, role: str) -> np.ndarray:
    """`numbers`, with NaN for a field that is none."""
    values = _plain_numbers(table[role])
    counted = role == "count" or roles.plain(table[role].name) in roles.COUNTS
    if values is None or (counted and table.untyped and (values % 1 > 0).any()):
        codes, words = table.words(role)
        for mark in ",." if counted else ",":
            marked = words.str.contains(mark, regex=False)
            if marked.any() and words[marked].str.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}").all():
                problem = f", where {mark!r} could mark decimals or thousands. "
                advice = "Write no thousands marks, or another number of decimals."
                table.refuse(np.append(marked, False)[codes], role, problem + advice)
        words = words.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        words = words.str.normalize("NFKC").str.lower().map(lambda word: _FLAGS.get(word, word))
        values = np.append(pd.to_numeric(words, errors="coerce").to_numpy(float), np.nan)[codes]
    return values


def seconds(table: Table) -> np.ndarray:
    """The timestamp column as seconds since 1970. A time without a zone is taken as UTC."""
    column = table["timestamp"]
    if column.dtype.kind == "M":
        times = _since_1970(pd.to_datetime(pd.Index(column), utc=True))
    elif (plain := _plain_numbers(column)) is not None:
        counts_days = "date" in roles.plain(column.name) and ((plain > 1e4) & (plain < 1e5)).all()
        times = (plain - _SPREADSHEET_1970) * 86_400 if counts_days else _from_numbers(plain)
    else:
        times = _from_words(table)
    if (bad := ~np.isfinite(times)).any():
        table.refuse(bad, "timestamp", f", not a time like the others. {_DATE_ADVICE}")
    return times


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan, copy=True)  # the frame may change
    try:
        fields = pa.array(column)
        fields[:100].cast(pa.float64())  # fail early: Arrow goes on to the end of a bad column
        return fields.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except (pa.ArrowException, OverflowError):
        return None


def _from_numbers(values: np.ndarray) -> np.ndarray:
    if values.min() >= 1900_01_01 and values.max() <= 2100_12_31:
        days = _dates(pd.Index(values.astype(int)).astype(str), "%Y%m%d")
        if np.isfinite(days).all():
            return days
    # 1e11 seconds is the year 5138, so anything above is in a finer unit.
    for unit in (1e9, 1e6, 1e3):
        if (fine := np.abs(values) > 1e8 * unit).any():
            values = np.where(fine, values / unit, values)
    return values


def _from_words(table: Table) -> np.ndarray:
    codes, words = table.words("timestamp")
    first = words[0] if len(words) else ""
    if re.fullmatch(r"-?\d+([.,]\d*)?", first):
        parsed = pd.to_numeric(words.str.replace(",", "."), errors="coerce")
        return np.append(_from_numbers(parsed.to_numpy(float)), np.nan)[codes]
    if re.match(r"\d{4}-\d\d-\d\d", first):
        times = _dates(words.str.removesuffix(" UTC"), "ISO8601")
    elif re.match(r"\d\d?[-/.]\d\d?[-/.]", first):
        times = _day_and_month(table, codes, words)
    else:
        times = _dates(words, "mixed")
    return np.append(times, np.nan)[codes]


def _day_and_month(table: Table, codes: np.ndarray, words: pd.Index) -> np.ndarray:
    """Dates such as 03/04/2020, if the column as a whole shows which number is the day."""
    parts = words.str.extract(r"^(\d\d?)[-/.](\d\d?)").astype(float).to_numpy()
    day_first, day_second = (parts > 12).any(axis=0)
    dotted = words[0][:3].count(".") > 0  # nobody puts the month first with dots
    doubtful = parts[:, 0] != parts[:, 1]
    if day_first == day_second and (day_first or not dotted) and doubtful.any():
        problem = f", and the file does not show whether the day comes first. {_DATE_ADVICE}"
        table.refuse(np.append(doubtful, False)[codes], "timestamp", problem)
    return _dates(words, "mixed", day_first=not day_second)


def _dates(words: pd.Index, form: str, day_first: bool = False) -> np.ndarray:
    options = {"format": form, "dayfirst": day_first, "utc": True, "errors": "coerce"}
    return _since_1970(pd.to_datetime(words, **options))


def _since_1970(moments: pd.Index) -> np.ndarray:
    return ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy(float)
