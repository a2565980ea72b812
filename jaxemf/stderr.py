"""Notes and progress on stderr. A stream that is closed or broken must not end the work."""

import contextlib
import sys
from typing import Any


class _Stderr:
    """Whatever `sys.stderr` is at the moment, with its failures ignored."""

    def write(self, text: str) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def flush(self) -> None:
        self.write("")

    def isatty(self) -> bool:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            return sys.stderr.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


stream = _Stderr()


def progress_bar(progress: bool | None, total: int, label: str, unit: str) -> Any:
    """A bar. By default it shows in a terminal or notebook, after a second."""
    from tqdm import tqdm

    shown = (stream.isatty() or "ipykernel" in sys.modules) if progress is None else progress
    style = {"disable": not shown, "delay": int(progress is None), "dynamic_ncols": stream.isatty()}
    return tqdm(total=total, desc=label, unit=unit, file=stream, **style)
