"""A zip of named arrays and a JSON header, written atomically and read without running code."""

import contextlib
import json
import math
import os
import secrets
import shutil
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxemf import __version__, limits
from jaxemf.errors import LimitError, ModelFileError, SettingError

VERSION = 2
_HEADER = "jaxemf.json"
_ZIP_HEAD = 30  # bytes before the name of a zip's first member
# What zipfile, json and NumPy raise on bytes that they cannot make sense of.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, tokenize.TokenError,
    EOFError, KeyError, OSError, RuntimeError, SyntaxError, TypeError, ValueError,
)  # fmt: skip


def check_destination(path: str | os.PathLike[str], kind: str = "model") -> Path:
    """The real file behind `path`. Call it before long work whose result is to go there."""
    target = Path(path).resolve()  # a link stays a link
    if target.exists() and not target.is_file():
        raise SettingError(f"cannot save to {path}: it is a folder or a device. Name a file.")
    if not target.parent.is_dir():
        raise SettingError(f"cannot save to {path}: there is no folder {target.parent}. Create it.")
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise SettingError(f"cannot save to {path}: it is read-only. Choose another place.")
    if target.exists() and target.stat().st_size:
        # The header is the zip's first member, so even a file that is cut off shows its kind.
        mark = f'{_HEADER}{{"kind": "{kind}"'.encode()
        with target.open("rb") as file:
            if file.read(_ZIP_HEAD + len(mark))[_ZIP_HEAD:] != mark:
                raise SettingError(
                    f"cannot save to {path}: that would overwrite a file that is not a jaxemf "
                    f"{kind} file. Name another, or delete it first."
                )
    return target


def write(
    path: str | os.PathLike[str], kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Save a JSON-able header and arrays. Whatever fails, an earlier file at `path` stays whole."""
    target = check_destination(path, kind)
    envelope = {"kind": kind, "version": VERSION, "release": __version__, "header": header}
    text = json.dumps(envelope, default=_plain)
    tables = {name: np.asarray(array) for name, array in arrays.items()}
    _check_size(path, len(text) + sum(table.nbytes for table in tables.values()))
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)  # a private file stays private
            _pack(file, text, tables)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)
    # The new name should reach the disk too. Where a folder cannot be synced, the file is whole.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays that `write` saved as this `kind` of file."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as packed:
                size = sum(member.file_size for member in packed.infolist())
                _check_size(path, size)
                limits.require_memory(size, f"loading {path}", "Load it on a larger machine.")
                header = _open_envelope(path, kind, json.loads(packed.read(_HEADER)))
                members = [name for name in packed.namelist() if name.endswith(".npy")]
                return header, {name[:-4]: _unpack(packed, name) for name in members}
        except ModelFileError:
            raise
        except _DAMAGE as error:
            raise ModelFileError(
                f"{path} is not a jaxemf {kind} file, or it is cut off or damaged ({error}). "
                "Check the path, or copy or save the file again."
            ) from error


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy and JAX numbers
        return value.tolist()
    raise SettingError(f"cannot save the setting {value!r}: use numbers, text, lists and dicts.")


def _check_size(path: object, size: int) -> None:
    if size > limits.MAX_UNPACKED_BYTES:
        raise LimitError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB, past the limit of "
            f"{limits.MAX_UNPACKED_BYTES / 2**30:,.0f} GiB. Train at a lower rank, or raise "
            "jaxemf.limits.MAX_UNPACKED_BYTES."
        )


def _pack(file: IO[bytes], text: str, tables: Mapping[str, np.ndarray]) -> None:
    # A bare ZipInfo carries no clock time, so the same content gives the same bytes.
    with zipfile.ZipFile(file, "w") as packed:
        packed.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, table in tables.items():
            with packed.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, table, version=(1, 0), allow_pickle=False)


def _open_envelope(path: object, kind: str, envelope: dict[str, Any]) -> dict[str, Any]:
    if envelope["version"] > VERSION:
        raise ModelFileError(
            f"{path} has format version {envelope['version']}, and jaxemf {__version__} reads up "
            f"to {VERSION}. Upgrade jaxemf to read it."
        )
    if envelope["kind"] != kind:
        raise ModelFileError(
            f"{path} is a jaxemf {envelope['kind']} file, not a {kind} file. Check the path."
        )
    return dict(envelope["header"])


def _unpack(packed: zipfile.ZipFile, name: str) -> np.ndarray:
    with packed.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        # NumPy allocates what the shape claims before it reads a byte.
        if member.tell() + math.prod(shape) * dtype.itemsize != packed.getinfo(name).file_size:
            raise ValueError(f"{name} does not hold what its shape says")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
