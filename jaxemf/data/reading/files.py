"""From a path to cells: archives, Parquet, workbooks and text."""

import contextlib
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from jaxemf import limits
from jaxemf.data.reading.cells import Cells
from jaxemf.data.reading.columns import Columns
from jaxemf.data.reading.delimited import parse
from jaxemf.errors import DataError, LimitError

_MEMORY_PER_BYTE = 6  # the bytes, their text, the parsed columns and their codes


def read_file(path: str | os.PathLike[str], kind: str, chosen: Columns) -> Cells:
    """The cells of a file. Its first bytes give its format, whatever its name says."""
    name = os.fspath(path)
    with reading(name):
        with Path(path).expanduser().open("rb") as file:
            content = unpack(file, name)
        if content.startswith(b"PAR1"):
            import pyarrow.parquet

            frame = from_arrow(pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read())
            return Cells(name, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))
        text = _sheet(content, name, kind) if content.startswith(b"PK\3\4") else decode(content)
    del content
    if "\0" in text:
        raise DataError(
            f"{name} is not a table that jaxemf can read: it holds binary data. Save it as UTF-8 "
            "CSV, xlsx or Parquet."
        )
    return parse(text, name, chosen)


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a missing, cut-off or damaged file as a `DataError`."""
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(
            f"cannot read {name}: {cause}. Check the path, and that the file is whole."
        ) from None


def unpack(file: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    """A file's bytes, out of any gzip or single-file zip, if they fit in memory."""
    room, pieces = limits.available_memory() // _MEMORY_PER_BYTE, []
    while piece := file.read(2**24):
        pieces.append(piece)
        if (room := room - len(piece)) < 0:
            raise LimitError(f"{name} is too large to read into free memory. Use fewer rows.")
    content = b"".join(pieces)
    if content.startswith(b"\x1f\x8b"):
        return unpack(gzip.GzipFile(fileobj=io.BytesIO(content)), name)
    if content.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = visible_members(archive)
        if "xl/workbook.xml" in members:
            return content
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
            raise DataError(
                f"{name} holds {', '.join(members[:8]) or 'nothing'}, not one table without a "
                "password. Unpack it and give the path of one."
            )
        return unpack(archive.open(members[0]), name)
    return content


def visible_members(archive: zipfile.ZipFile) -> list[str]:
    """The files of an archive, without folders and the hidden ones that macOS adds."""
    names = archive.namelist()
    return [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]


def decode(content: bytes) -> str:
    """Text from bytes: by its byte-order mark, else as UTF-8, else as Windows writes it."""
    from bs4 import UnicodeDammit

    return (
        UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
    )


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow or Polars table as a frame; a gap does not turn integer ids into floats."""
    frame = pa.table(table).to_pandas(integer_object_nulls=True)
    return frame.reset_index() if any(frame.index.names) else frame


def _sheet(content: bytes, name: str, kind: str) -> str:
    """A workbook's table as text, so that it is read by the same rules as any other."""
    options: dict[str, Any] = {"header": None, "dtype": str, "keep_default_na": False}
    book = pd.read_excel(io.BytesIO(content), sheet_name=None, engine="openpyxl", **options)
    sheets = {title.lower(): sheet for title, sheet in book.items() if sheet.shape[1] > 1}
    if len(sheets) > 1 and kind not in sheets:
        raise DataError(
            f"{name} has several sheets: {', '.join(book)}. Name the one to read {kind!r}, or "
            "save it by itself."
        )
    sheet = sheets.get(kind, next(iter(sheets.values()), pd.DataFrame()))
    return sheet.to_csv(sep="\t", header=False, index=False)
