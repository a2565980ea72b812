"""The `jaxemf` command. A user's mistake ends it with one line on stderr."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from jaxemf.cli import cache, console
from jaxemf.cli.commands import app
from jaxemf.cli.remedies import as_options
from jaxemf.errors import JaxemfError

_UsageError: Any = typer.BadParameter.__base__  # typer does not export it


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit: 0 for success, 1 for bad input, 2 for bad usage, 130 for Ctrl-C."""
    if "jax" not in sys.modules:  # the process is ours, rather than a program's that calls main
        console.drop_broken_stderr()
        atexit.register(console.drop_broken_stderr)
        cache.keep_compilations()
        # Imports make many lasting objects. Scanning them on the way in and out is wasted.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn  # type: ignore[assignment]
            sys.exit(app(arguments, prog_name="jaxemf", standalone_mode=False) or 0)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "jaxemf"
        _fail(f"{error.format_message().rstrip('.')}. See `{command} --help`.", 2)
    except JaxemfError as error:
        _fail(as_options(str(error)))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)


def _fail(message: str, status: int = 1) -> NoReturn:
    console.note(f"jaxemf: error: {' '.join(message.splitlines())}")
    sys.exit(status)


def _warn(message: Warning | str, *_: Any) -> None:
    if not cache.heal(str(message)):
        console.note(f"jaxemf: warning: {message}")
