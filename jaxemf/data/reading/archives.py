"""A file's bytes, out of any gzip or zip, within a size that cannot exhaust the machine."""

import contextlib
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from jaxemf import limits
from jaxemf.errors import DataError, LimitError

ZIP = b"PK\3\4"
_MEMORY_PER_BYTE = 4  # the bytes, their text and the parsed columns
_ALWAYS_ALLOWED = 2**28


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a missing, cut-off or damaged file as a `DataError`."""
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(
            f"cannot read {name}: {cause}. Check the path, and that the file is whole."
        ) from None


def require_room(size: float, packed: int, name: str, remedy: str = "") -> None:
    """Refuse a file of `packed` bytes that unpacks to this `size`, if that is too much."""
    if size > max(_ALWAYS_ALLOWED, limits.MAX_EXPANSION * packed):
        raise LimitError(
            f"{name} unpacks to more than {limits.MAX_EXPANSION} times its size, which no real "
            f"table does. {remedy or 'If it is one, save it as plain CSV.'}"
        )
    limits.require_memory(_MEMORY_PER_BYTE * size, f"Reading {name}", remedy or "Use fewer rows.")


def unpack(file: IO[bytes] | gzip.GzipFile, name: str, packed: int) -> bytes:
    """The bytes of an open file of `packed` bytes, or of the one table that it holds."""
    pieces, size = [], 0
    while piece := file.read(2**24):
        pieces.append(piece)
        require_room(size := size + len(piece), packed, name)
    content = b"".join(pieces)
    del pieces
    if content.startswith(b"\x1f\x8b"):
        return unpack(gzip.GzipFile(fileobj=io.BytesIO(content)), name, packed)
    if content.startswith(ZIP):
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = visible_members(archive)
        require_room(sum(member.file_size for member in archive.infolist()), packed, name)
        if "xl/workbook.xml" in members:
            return content
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
            raise DataError(
                f"{name} holds {', '.join(members[:8]) or 'nothing'}, not one table without a "
                "password. Unpack it and give the path of one."
            )
        return unpack(archive.open(members[0]), name, packed)
    return content


def visible_members(archive: zipfile.ZipFile) -> list[str]:
    """The files of an archive, without folders and the hidden ones that macOS adds."""
    names = archive.namelist()
    return [n for n in names if not n.endswith("/") and not PurePosixPath(n).name.startswith(".")]
