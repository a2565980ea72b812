"""What a caller has said about their tables."""

import codecs
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxemf.data.events import POLICIES
from jaxemf.errors import SettingError, check_names

TABLES = ("ratings", "tags", "features", "items")
Columns = Mapping[str, Any]
PerTable = str | Mapping[str, str] | None


@dataclasses.dataclass(frozen=True)
class Options:
    """How to read tables. `Dataset.from_frames` describes each field."""

    columns: Columns | None = None
    encoding: PerTable = None
    separator: PerTable = None
    list_separator: PerTable = None

    def __post_init__(self) -> None:
        for name in ("encoding", "separator", "list_separator"):
            given = getattr(self, name)
            check_names(f"table in {name}", given if isinstance(given, Mapping) else (), TABLES)
            if not all(isinstance(self.of(table, name), str | None) for table in TABLES):
                raise SettingError(f"{name} must be text, or text by table, not {given!r}.")
        for table in TABLES:
            _check(self.of(table, "encoding"), self.of(table, "separator"))

    def of(self, table: str, name: str) -> str | None:
        """One option's value for one table."""
        given = getattr(self, name)
        return given.get(table) if isinstance(given, Mapping) else given


@dataclasses.dataclass(frozen=True)
class Meaning:
    """What a caller has said about the values. `Dataset.from_frames` describes each field."""

    feedback: Literal["ratings", "counts"] | None = None
    scale: tuple[float, float] | None = None
    liked: float | None = None
    duplicates: str | None = None
    not_rated: Any = None
    event_weights: Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        check_names("feedback", [self.feedback or "ratings"], ("ratings", "counts"))
        check_names("policy for duplicates", [self.duplicates or "error"], POLICIES)
        scale, liked, weights = self.scale, self.liked, self.event_weights
        if liked is not None and not _is_finite(liked):
            raise SettingError(f"liked must be a rating, such as 4, not {liked!r}.")
        object.__setattr__(self, "liked", None if liked is None else float(liked))
        if scale is not None:
            if np.shape(scale) != (2,) or not all(map(_is_finite, scale)) or scale[0] >= scale[1]:
                raise SettingError(
                    f"scale must be (lowest, highest), such as (1, 5), not {scale!r}."
                )
            if liked is not None and not scale[0] <= liked <= scale[1]:
                raise SettingError(
                    f"liked={liked} is outside the scale {scale}. Give a rating on it."
                )
            object.__setattr__(self, "scale", (float(scale[0]), float(scale[1])))
        if weights is not None:
            if not isinstance(weights, Mapping) or not all(map(_is_finite, weights.values())):
                raise SettingError(
                    "event_weights maps each type of event to a number, as in "
                    f"event_weights={{'view': 1, 'buy': 10}}, not {weights!r}."
                )
            weights = {str(name).strip().lower(): float(weights[name]) for name in weights}
            object.__setattr__(self, "event_weights", weights)
        if self.not_rated is not None:
            object.__setattr__(self, "not_rated", tuple(np.ravel(np.array(self.not_rated, object))))


def spelled(name: str, table: str, value: str) -> str:
    """The keyword that sets an option for this table alone, for a message."""
    return f"{name}={{{table!r}: {value!r}}}"


def _check(encoding: str | None, separator: str | None) -> None:
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise SettingError(f"unknown encoding {encoding!r}. Try 'cp1252' or 'utf-8'.") from None
    if separator is not None and (not separator or set(separator) & set('"\r\n')):
        raise SettingError(f"{separator!r} cannot separate values. Give a mark such as ';'.")


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and bool(np.isfinite(float(value)))
