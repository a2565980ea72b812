"""A table's fields as they came, with errors that point at a file and a line."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from jaxemf.data import ids
from jaxemf.data.ids import TEXT
from jaxemf.errors import DataError, LimitError
from jaxemf.limits import MAX_FIELD_LENGTH

# How databases and spreadsheets write "no value". "NA" is Namibia, and stays.
_NULL_WORDS = ("", "NULL", "\\N", "#N/A")
NULL_IDS = (*_NULL_WORDS, "null", "(null)", "None", "NaN", "nan", "<NA>", "N/A", "undefined")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows as they came. The frame's index holds a file's line numbers, or a frame's labels.

    Attributes:
        source: its name in messages.
        untyped: whether every field is text, whatever it stands for.
        positions: the column of each role.
        dropped: how many rows were left out, by reason.
        shape: a sparse matrix's, whose empty rows and columns keep their places.
    """

    source: str
    frame: pd.DataFrame
    unit: str = "row"
    untyped: bool = False
    positions: dict[str, int] = dataclasses.field(default_factory=dict)
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    shape: tuple[int, int] | None = None
    _ids: dict[int, Any] = dataclasses.field(default_factory=dict, init=False)  # by column

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.positions

    def __getitem__(self, role: str) -> pd.Series:
        return self.frame.iloc[:, self.positions[role]]

    @property
    def names(self) -> list[Any]:
        """The names of the columns: their positions, if there is no header."""
        return self.frame.columns.tolist()

    @property
    def has_header(self) -> bool:
        return self.names != list(range(len(self.names)))

    @property
    def unused(self) -> list[int]:
        """Positions of the columns with no role, other than row numbers and empty ones."""
        free = (at for at in range(len(self.names)) if at not in self.positions.values())
        numbered = str(self.names[0]) in ("", "Unnamed: 0")
        return [at for at in free if (at or not numbered) and not self._is_blank(at)]

    def sample(self, at: int) -> pd.Series:
        """Up to a thousand of a column's fields from all over it, as text; none is blank."""
        fields = self.frame.iloc[:: len(self) // 1000 + 1, at].dropna().map(str).astype(TEXT)
        return fields[~fields.str.strip().isin(_NULL_WORDS)].str.strip()

    def is_blank(self, role: str) -> bool:
        """Whether a column has no value at all."""
        return self._is_blank(self.positions[role])

    def with_roles(self, **positions: int | None) -> Table:
        """A copy in which these roles have these columns, or none."""
        merged = {role: at for role, at in (self.positions | positions).items() if at is not None}
        table = dataclasses.replace(self, positions=merged)
        table._ids.update(self._ids)
        return table

    def without(self, rows: np.ndarray, reason: str) -> Table:
        """A copy that lacks the rows under a mask, and has counted them."""
        if not rows.any():
            return self
        if rows.all():
            raise DataError(f"{self.source} has only {reason}. Give it at least one other row.")
        dropped = {**self.dropped, reason: int(rows.sum())}
        return dataclasses.replace(self, frame=self.frame[~rows], dropped=dropped)

    def place(self, row: int) -> str:
        """Where a row is, in the user's terms."""
        return f"{self.unit} {self.frame.index[row]}"

    def refuse(self, bad: np.ndarray, role: str, problem: str) -> NoReturn:
        """Raise for the first row under the mask, quoting its field."""
        row, count = int(bad.argmax()), int(bad.sum())
        field = self[role].iloc[row : row + 1].tolist()[0]
        shown = "empty" if pd.isna(field) is True or str(field) == "" else repr(field)[:60]
        more = f" ({count - 1:,} more like it)" if count > 1 else ""
        raise DataError(f"{self.source}, {self.place(row)}{more}: the {role} is {shown}{problem}")

    def ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """A code per row (-1 if it names nobody), and the id of each code."""
        if (at := self.positions[role]) not in self._ids:
            self._ids[at] = self._read_ids(role)
        return self._ids[at]

    def _read_ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        codes, found = self._distinct(role)
        if found.dtype == object:
            found = found.where(~found.isin(NULL_IDS))
            codes, found = _merged(codes, found)
            codes, found = _merged(codes, ids.of_one_spelling(ids.as_index(found)))
        elif found.dtype == TEXT:
            found = found.str.strip().str.normalize("NFC") if self.untyped else found
            codes, found = _merged(codes, found.where(~found.isin(NULL_IDS)))
            if self.untyped and (found == str(self[role].name)).any():
                named = (self.frame == self.frame.columns).all(axis=1).to_numpy()
                if named.any():
                    self.refuse(named, role, ": the header comes again. Remove that row.")
            found = ids.integers_if_exact(found) if self.untyped else found
        if self[role].dtype.kind == "f":
            rounded = self[role].abs() >= 2.0 ** (24 if self[role].dtype.itemsize == 4 else 53)
            if rounded.any():
                advice = ", a float too large to be an exact id. Read the column as text."
                self.refuse(rounded.to_numpy(bool, na_value=False), role, advice)
        return codes, found

    def words(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """A code per row (-1 if blank), and the text of each code without its outer spaces."""
        codes, words = self._distinct(role)
        words = ids.spelled(words).str.replace("\N{NO-BREAK SPACE}", " ").str.strip()
        return _merged(codes, words.where(~words.isin(_NULL_WORDS)).str.normalize("NFC"))

    def text(self, role: str) -> pd.Series:
        """Each row's `words`, by the row's position; missing where it is blank."""
        codes, words = self.words(role)
        return pd.Series(words.array.take(codes, allow_fill=True))

    def _is_blank(self, at: int) -> bool:
        column = self.frame.iloc[:, at]
        return all(pd.isna(field) is True or str(field).strip() in _NULL_WORDS for field in column)

    def _distinct(self, role: str) -> tuple[np.ndarray, pd.Index]:
        try:
            codes, values = pd.factorize(self[role])
        except (TypeError, NotImplementedError):
            self.refuse(np.ones(1, bool), role, ", not a single value. Give each its own row.")
        values = ids.as_index(values)
        if values.dtype == TEXT and (long := values.str.len() > MAX_FIELD_LENGTH).any():
            raise LimitError(
                f"{self.source}, {self.place(int(long[codes].argmax()))}: the {role} is longer "
                f"than the limit of {MAX_FIELD_LENGTH:,} characters. Shorten it."
            )
        return codes, values


def _merged(codes: np.ndarray, values: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Merge the codes of equal values, and give -1 to those of missing ones."""
    merged, distinct = pd.factorize(values)
    if len(distinct) == len(values):
        return codes, values
    return np.append(merged, -1)[codes], distinct
