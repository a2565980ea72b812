"""The three standard streams: results to stdout, all else to stderr, and text that stays text."""

import contextlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from jaxemf import stderr
from jaxemf.errors import JaxemfError
from jaxemf.text import visible


def write(pieces: Iterable[str], for_people: bool = True) -> None:
    """Write a result: in the terminal's encoding for people, and in UTF-8 for programs."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if for_people else "utf-8", errors="backslashreplace")
    try:
        sys.stdout.writelines(pieces)
        sys.stdout.flush()
    except OSError as error:
        # Python flushes once more at exit, and would report the same failure again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader has all that it wants
            sys.exit(0)
        raise


def drop_broken_stderr() -> None:
    """Python flushes stderr at exit, and would turn a failure there into the exit status."""
    try:
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)  # libraries assume one


def note(text: str, quiet: bool = False) -> None:
    """Write to stderr."""
    if not quiet:
        stderr.stream.write("".join(f"{visible(line)}\n" for line in text.split("\n")))


def has_progress(quiet: bool) -> bool:
    """Whether to draw a progress bar: only where someone is watching."""
    return not quiet and stderr.stream.isatty()


@contextlib.contextmanager
def table(path: str | Path) -> Iterator[Path]:
    """A path that can be read twice: `-` (stdin) and pipes are first copied to a file."""
    path = Path(path)
    if str(path) != "-" and not path.is_fifo():
        yield path
        return
    with contextlib.ExitStack() as stack:
        stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "stdin"
        with copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        try:
            yield copy
        except JaxemfError as error:
            name = "stdin" if str(path) == "-" else str(path)
            raise type(error)(str(error).replace(str(copy), name)) from error
