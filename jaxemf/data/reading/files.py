"""From a path to a table: Parquet, workbooks, Matrix Market, JSON lines and delimited text."""

import dataclasses
import io
import json
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxemf.data.reading import archives, columns
from jaxemf.data.reading.delimited import parse
from jaxemf.data.reading.layouts import wide_error
from jaxemf.data.reading.options import Options, spelled
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError, require_extra


def read_file(path: str | os.PathLike[str], kind: str, options: Options) -> Table:
    """The table in a file. Its first bytes give its format, whatever its name says."""
    name, chosen = os.fspath(path), columns.chosen_for(kind, options.columns)
    with archives.reading(name), Path(path).expanduser().open("rb") as file:
        packed = os.fstat(file.fileno()).st_size
        content = archives.unpack(file, name, packed)
    if content.startswith(b"PAR1"):
        return _parquet(content, name, packed)
    if content.startswith(archives.ZIP):
        return parse(_sheet(content, name, kind, packed), name, chosen, "\t")
    if content.startswith(b"%%MatrixMarket"):
        return _matrix_market(content, name, kind)
    text = decode(content, name, kind, options.of(kind, "encoding"))
    del content
    if re.match(r"""\s*(\[\s*)?\{\s*["']|\s*\[\s*\[""", text):
        return _json_lines(text, name)
    if re.match(r"\s*<(\?xml|!doctype|html)", text, re.IGNORECASE):
        raise DataError(f"{name} is a web page or XML, not a table. Export its rows as CSV.")
    return parse(text, name, chosen, options.of(kind, "separator"))


def decode(content: bytes, name: str, kind: str, encoding: str | None) -> str:
    """Text from bytes: in `encoding`, or else in the form of Unicode that they declare."""
    try:
        text = content.decode(encoding or json.detect_encoding(content))
    except UnicodeError as error:
        if b"\0" not in content:
            raise _undecodable(content, getattr(error, "start", 0), name, kind, encoding) from None
        text = "\0"
    if "\0" in text:
        raise DataError(
            f"{name} is not a table that jaxemf can read: it holds binary data. Save it as UTF-8 "
            "CSV, xlsx or Parquet."
        )
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _undecodable(content: bytes, at: int, name: str, kind: str, encoding: str | None) -> DataError:
    line, accents = (
        content.count(b"\n", 0, at) + 1,
        re.sub("[\0-~]", "", content.decode(errors="replace")),
    )
    remedy = (
        "Other lines are, so no one encoding reads the file. Retype the accents on such lines."
        if 2 * accents.count("\N{REPLACEMENT CHARACTER}") <= len(accents) and not encoding
        else f"Name its encoding, such as {spelled('encoding', kind, 'cp1252')} if Windows saved "
        "it in a Western language."
    )
    return DataError(f"{name}, line {line}: the text is not {encoding or 'UTF-8'}. {remedy}")


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow or Polars table as a frame; a gap does not turn integer ids into floats."""
    # Polars hands text over as views, which pandas cannot take from inside a list.
    table = table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    frame = table.to_pandas(integer_object_nulls=True)
    return frame.reset_index() if any(frame.index.names) else frame


def from_sparse(matrix: Any, name: str, kind: str) -> Table:
    """A row for each stored entry of a SciPy matrix."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()  # repeated entries mean their sum in SciPy
    frame = pd.DataFrame({"row": entries.row, "column": entries.col, "value": entries.data})
    value = {"tags": "count", "features": "value"}.get(kind, "rating")
    positions = {role: at for at, role in enumerate((*columns.ROLES[kind][0], value))}
    return Table(name, frame, "entry", positions=positions, shape=matrix.shape)


def _numbered(name: str, table: pa.Table) -> Table:
    frame = from_arrow(table)
    return Table(name, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))


def _parquet(content: bytes, name: str, packed: int) -> Table:
    import pyarrow.parquet as pq

    try:
        about = pq.read_metadata(pa.BufferReader(content))
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        size = sum(8 * chunk.num_values + chunk.total_uncompressed_size for chunk in chunks)
        archives.require_room(size, packed, name)
        # Each distinct text is read once, so its copies can be measured before they are made.
        texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
        table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=texts).read()
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"cannot read {name}: {error}. Check that the file is whole.") from None
    for part in (part for column in table for part in column.chunks):
        if pa.types.is_dictionary(part.type):
            size += pc.sum(pc.binary_length(part.dictionary).take(part.indices)).as_py() or 0
    archives.require_room(size, packed, name)
    return _numbered(name, table)


def _json_lines(text: str, name: str) -> Table:
    import pyarrow.json

    try:
        options = pyarrow.json.ReadOptions(block_size=2**24)
        return _numbered(name, pyarrow.json.read_json(pa.BufferReader(text.encode()), options))
    except pa.ArrowException as error:
        raise DataError(
            f"{name} looks like JSON, but is not JSON lines: one object on each line, with one "
            f"type for each key ({error}). Load it yourself, as with pandas.read_json, and save it "
            "as CSV."
        ) from None


def _matrix_market(content: bytes, name: str, kind: str) -> Table:
    import scipy.io

    try:
        entries, layout = scipy.io.mminfo(io.BytesIO(content))[2:4]
        if layout != "coordinate":
            raise wide_error(name)
        if entries > len(content):
            raise ValueError(f"it promises {entries:,} entries")
        table = from_sparse(scipy.io.mmread(io.BytesIO(content), spmatrix=False), name, kind)
    except DataError:
        raise
    except (ValueError, OverflowError) as error:
        raise DataError(f"cannot read {name}: {error}. Check that the file is whole.") from None
    table.frame[["row", "column"]] += 1  # the ids are the numbers that the file shows
    return dataclasses.replace(table, shape=None)


def _sheet(content: bytes, name: str, kind: str, packed: int) -> str:
    """A workbook's table as text, so that it is read by the same rules as any other."""
    require_extra("openpyxl", "xlsx", f"reading the workbook {name}")
    import openpyxl

    book, sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True), {}
    for sheet in book:
        sheet.reset_dimensions()  # what a sheet says of its own size is often wrong
        rows, width = [], 0
        for row in sheet.iter_rows(values_only=True):
            rows.append(row)
            if len(row) > width or len(rows) % 1024 == 0:
                width = max(width, len(row))
                remedy = f"Delete the stray cells of sheet {sheet.title!r}, or save it as CSV."
                archives.require_room(8 * len(rows) * width, packed, name, remedy)
        if width:
            sheets[sheet.title.lower()] = pd.DataFrame(
                [[*row, *[None] * (width - len(row))] for row in rows], dtype=object
            )
    tables = {title: rows for title, rows in sheets.items() if rows.shape[1] > 1} or sheets
    if len(tables) > 1 and kind not in tables:
        raise DataError(
            f"{name} has several sheets: {', '.join(book.sheetnames)}. Name the one to read "
            f"{kind!r}, or save it by itself."
        )
    table = tables.get(kind, next(iter(tables.values()), pd.DataFrame()))
    return table.dropna(axis=1, how="all").to_csv(sep="\t", header=False, index=False)
