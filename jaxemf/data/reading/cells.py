"""A table's cells as they came, with errors that point at a file and a line."""

from __future__ import annotations

import dataclasses
from typing import NoReturn

import numpy as np
import pandas as pd

from jaxemf.data.ids import as_index, integers_if_exact
from jaxemf.errors import DataError, LimitError
from jaxemf.limits import MAX_FIELD_LENGTH


@dataclasses.dataclass(frozen=True)
class Cells:
    """Rows as they came. The frame's index holds a file's line numbers, or a frame's labels."""

    source: str
    frame: pd.DataFrame
    unit: str = "row"
    untyped: bool = False  # every cell is text, whatever it stands for
    lines_above: int = 0  # of titles and comments
    positions: dict[str, int] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return role in self.positions

    def __getitem__(self, role: str) -> pd.Series:
        return self.frame.iloc[:, self.positions[role]]

    @property
    def unused(self) -> list[int]:
        """Positions of the columns that have no role."""
        return [at for at in range(self.frame.shape[1]) if at not in self.positions.values()]

    def is_blank(self, role: str) -> bool:
        """Whether a column has no value at all."""
        first = self[role].head(1).astype("str").fillna("").str.strip()
        return first.tolist() == [""] and self.words(role)[1].empty

    def where(self, keep: np.ndarray) -> Cells:
        """The rows under a mask."""
        return dataclasses.replace(self, frame=self.frame[keep])

    def place(self, row: int) -> str:
        """Where a row is, in the user's terms."""
        return f"{self.unit} {self.frame.index[row]}"

    def refuse(self, bad: np.ndarray, role: str, problem: str) -> NoReturn:
        """Raise for the first row under the mask, quoting its cell."""
        row, count = int(bad.argmax()), int(bad.sum())
        cell = self[role].iloc[row : row + 1].tolist()[0]
        shown = "empty" if pd.isna(cell) is True or cell == "" else repr(cell)[:60]
        more = f" ({count - 1:,} more like it)" if count > 1 else ""
        raise DataError(f"{self.source}, {self.place(row)}{more}: the {role} is {shown}{problem}")

    def ids(self, role: str, optional: bool = False) -> tuple[np.ndarray, pd.Index]:
        """A code per row, and the id of each code. Empty `optional` cells get -1."""
        codes, ids = self._distinct(role)
        if ids.dtype == "str":
            ids = ids.str.strip() if self.untyped else ids
            codes, ids = _without_blanks(codes, ids)
            if self.untyped and (ids == str(self[role].name)).any():
                named = (self.frame == self.frame.columns).all(axis=1).to_numpy()
                if named.any():
                    self.refuse(named, role, ": the header comes again. Remove that row.")
            ids = integers_if_exact(ids) if self.untyped else ids
        if not optional and (codes < 0).any():
            self.refuse(codes < 0, role, ". Fill it in or remove the row.")
        if self[role].dtype.kind == "f":
            rounded = self[role].abs() >= 2.0 ** (24 if self[role].dtype.itemsize == 4 else 53)
            if rounded.any():
                advice = ", a float too large to be an exact id. Read the column as text."
                self.refuse(rounded.to_numpy(bool, na_value=False), role, advice)
        return codes, ids

    def words(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """A code per row (-1 if blank), and the text of each code without its outer spaces."""
        codes, words = self._distinct(role)
        words = words.astype("str").str.replace("\N{NO-BREAK SPACE}", " ").str.strip()
        return _without_blanks(codes, words.str.normalize("NFC"))

    def _distinct(self, role: str) -> tuple[np.ndarray, pd.Index]:
        try:
            codes, values = pd.factorize(self[role])
        except (TypeError, NotImplementedError):
            self.refuse(np.ones(1, bool), role, ", not a single value. Give each its own row.")
        values = as_index(values)
        if values.dtype == "str" and (long := values.str.len() > MAX_FIELD_LENGTH).any():
            raise LimitError(
                f"{self.source}, {self.place(int(long[codes].argmax()))}: the {role} is longer "
                f"than the limit of {MAX_FIELD_LENGTH:,} characters. Shorten it."
            )
        return codes, values


def _without_blanks(codes: np.ndarray, texts: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Merge codes whose text is the same, and give -1 to those with none."""
    merged, texts = pd.factorize(texts.where(texts != ""))
    return np.append(merged, -1)[codes], texts
