"""The errors that jaxemf raises. Each message says what came, the cause and the remedy."""

import difflib
import importlib.util
import numbers
from collections.abc import Iterable


class JaxemfError(Exception):
    """Base class of every error that a caller can mend."""


class DataError(JaxemfError, ValueError):
    """A table is unreadable or ambiguous, or lacks something that the job needs."""


class NoRowsError(DataError):
    """A file has a header and no rows, which for a day's changes is no fault."""


class SettingError(JaxemfError, ValueError):
    """An argument or hyperparameter is unknown or out of range."""


class UnknownIdError(JaxemfError, KeyError):
    """A user or item is not in the model."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes

    def or_else(self, remedy: str) -> "UnknownIdError":
        """This error with a further remedy, unless the id's type is at fault."""
        return UnknownIdError(f"{self} {remedy}") if "Pass one of" in str(self) else self


class DivergenceError(JaxemfError, FloatingPointError):
    """Training left the range of sensible numbers."""


class LimitError(JaxemfError, MemoryError):
    """A job is past a stated limit, or would not fit in memory."""


class ForkError(JaxemfError, RuntimeError):
    """A call needs JAX in a process that was forked after JAX had started."""


class ModelFileError(JaxemfError, ValueError):
    """A saved file is cut off, foreign, or from a newer release."""


class ExtraError(JaxemfError, ImportError):
    """A call needs a library that is installed only on request."""


def require_extra(module: str, extra: str, job: str) -> None:
    """Refuse a job for which `module` is not installed."""
    if importlib.util.find_spec(module) is None:
        raise ExtraError(
            f'{job} needs {module}, which the extra "jaxemf[{extra}]" installs. Run: pip install '
            f"{module}"
        )


def check_names(what: str, given: Iterable[object], known: Iterable[str]) -> None:
    """Refuse the first name in `given` that is not `known`, and suggest the nearest."""
    known = sorted(known)
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, n=1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            choices = f"Choose from: {', '.join(known)}." if known else "There are none to set."
            raise SettingError(f"unknown {what} {name!r}.{hint} {choices}")


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, refusing anything but a whole number from `least` up."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
