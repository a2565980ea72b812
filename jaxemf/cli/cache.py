"""The folder in which JAX keeps compiled code between commands. What lies there gets run."""

import os
import re
import stat
from pathlib import Path

import platformdirs

from jaxemf.cli import console

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


def keep_compilations() -> None:
    """Name the folder to JAX, which reads it on import, if only this user can write there."""
    home = Path(os.environ.get("JAXEMF_CACHE") or platformdirs.user_cache_path("jaxemf"))
    chosen = os.environ.pop(_FOLDER, str(home / "compiled"))
    if "://" in chosen or not chosen:  # a bucket has its own rules of access
        os.environ[_FOLDER] = chosen
        return
    try:
        folder = Path(chosen).resolve()
        for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            missing.mkdir(mode=0o700, exist_ok=True)
        shared = _shared_part(folder)
    except OSError:
        return
    if shared:
        console.note(f"jaxemf: not keeping compiled code, since others can change {shared}.")
    elif os.access(folder, os.W_OK):
        os.environ[_FOLDER] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def heal(warning: str) -> bool:
    """Delete the entries that a warning calls unreadable: JAX would never write them again."""
    found = _UNREADABLE.match(warning)
    if not found or not (folder := Path(os.environ.get(_FOLDER) or "://")).is_dir():
        return False
    for entry in folder.iterdir():
        if entry.name.startswith(f"{found[1]}-"):
            entry.unlink(missing_ok=True)
    return True


def _shared_part(folder: Path) -> Path | None:
    """An entry, the folder, or a folder above it that another user owns or can write to."""
    if not hasattr(os, "geteuid"):
        return None
    is_open = bool(folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH))
    for path in (*reversed(folder.parents), folder, *folder.iterdir()):
        about, is_above = path.lstat(), path in folder.parents
        # Under a sticky folder such as /tmp, nobody can replace what is another's.
        guarded = about.st_mode & stat.S_ISVTX if is_above else path != folder and not is_open
        others = stat.S_IWOTH | stat.S_IWGRP * (not is_above or about.st_gid != os.geteuid())
        owners = (os.geteuid(), 0) if is_above else (os.geteuid(),)
        if about.st_uid not in owners or (about.st_mode & others and not guarded):
            return path
    return None
