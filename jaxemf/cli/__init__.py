"""The `jaxemf` command. A user's mistake ends it with one line on stderr."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import platformdirs
import typer

from jaxemf.cli import console
from jaxemf.cli.commands import app
from jaxemf.cli.remedies import as_options
from jaxemf.errors import JaxemfError

_UsageError: Any = typer.BadParameter.__base__  # typer does not export it


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit: 0 for success, 1 for bad input, 2 for bad usage, 130 for Ctrl-C."""
    if "jax" not in sys.modules:  # the process is ours, rather than a program's that calls main
        _keep_compilations()
        # Imports make many lasting objects. Scanning them on the way in and out is wasted.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: console.note(f"jaxemf: warning: {message}")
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


def _keep_compilations() -> None:
    """Have JAX keep compiled code between commands. It reads these variables on import."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = (
        Path(os.environ.get("JAXEMF_CACHE") or platformdirs.user_cache_path("jaxemf")) / "compiled"
    )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # what lies here gets run
    except OSError:
        return
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
