"""Vocabularies: sorted pandas Indexes of raw ids, whose positions are the rows of every table."""

import numbers
import re
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxemf.errors import UnknownIdError

# pandas 3's own type for text, which 2.2 knows by another name.
TEXT = (
    pd.StringDtype("pyarrow_numpy")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=np.nan)
)
# Only these spellings survive int() and str() unchanged: "007", "+7" and "7.0" do not.
_INTEGER = r"(?:0|-?[1-9][0-9]{0,18})"
_MANY = (list, range, set, frozenset, np.ndarray, pd.Index, pd.Series)


def rows_of(
    index: pd.Index, ids: Any, what: str, unknown: Literal["raise", "mark", "any", "new"] = "raise"
) -> np.ndarray:
    """The rows of `ids` in a vocabulary, as a one-dimensional int32 array.

    Args:
        ids: one id or many. A tuple is one id only if the vocabulary holds it.
        what: "user" or "item", for the message.
        unknown: "raise" an `UnknownIdError`, or "mark" an unknown id with -1, or mark "any" but one
            that is known in another type, or only one that by its type could be "new".
    """
    if not isinstance(ids, _MANY):
        if hasattr(ids, "__array__") and not np.isscalar(ids):
            ids = np.asarray(ids).ravel()
        elif not pd.api.types.is_list_like(ids) or (isinstance(ids, tuple) and ids in index):
            ids = [ids]
    if isinstance(ids, np.ndarray | pd.Index | pd.Series) and len(ids) > 8:
        ids = pd.Index(ids)
        rows = _positions(index, ids)
    elif len(ids := list(ids)) > 8:
        rows = _positions(index, as_index(ids))
    else:  # building an Index costs more than a few look-ups
        rows = np.array([_row(index, one) for one in ids], np.int32)
    if unknown == "raise" and -1 in rows:
        raise _unknown(index, ids[int(rows.argmin())], what, int((rows < 0).sum()))
    if unknown in ("new", "any") and -1 in rows:
        kind = {"i": numbers.Integral}.get(index.dtype.kind, str if index.dtype == TEXT else object)
        strangers = (ids if isinstance(ids, pd.Index) else as_index(ids))[rows < 0].unique()
        strangers = as_index(strangers)
        odd = [
            one
            for one in strangers
            if unknown == "new" and len(index) and not isinstance(one, kind)
        ]
        if odd := odd or list(strangers[locate(index, strangers) >= 0]):
            raise _unknown(index, odd[0], what, 0)
    return rows


def parse_ids(index: pd.Index, given: Iterable[Any]) -> pd.Index:
    """Ids as typed or as read from a file, in the type that the vocabulary has.

    "42" becomes 42 among integer ids and stays "42" among text ids; "042" is never 42. An
    unknown id is kept, for `rows_of` to report.
    """
    ids = as_index([given] if isinstance(given, str) else given)
    if ids.dtype == index.dtype != object:
        return ids
    texts = spelled(ids)
    if index.dtype == TEXT:
        return texts
    if index.dtype == np.int64:
        whole = integers_if_exact(texts)
        whole = whole if whole.dtype == np.int64 else without_points(whole)
        return whole if whole.dtype == np.int64 else as_index(map(_integer, texts))
    by_spelling = dict(zip(spelled(index), index, strict=True))
    known = _positions(index, ids) >= 0
    return as_index(
        one if found else by_spelling.get(text, one)
        for one, text, found in zip(ids, texts, known, strict=True)
    )


def locate(index: pd.Index, ids: Iterable[Any]) -> np.ndarray:
    """The rows of another table's ids, whatever type they were read as; -1 for an unknown one."""
    return rows_of(index, parse_ids(index, ids), "id", "mark")


def as_index(ids: Iterable[Any]) -> pd.Index:
    """Ids as an Index of int64, of text or of objects; whole floats become integers."""
    if isinstance(ids, np.ndarray | pd.Index | pd.Series):
        index = pd.Index(ids, dtype=object if ids.dtype == object else None, tupleize_cols=False)
    else:
        index = pd.Index(np.fromiter(ids, object), dtype=object, tupleize_cols=False)
    if isinstance(index.dtype, pd.CategoricalDtype):
        index = index.astype(object)
    index, kind = index.rename(None), pd.api.types.infer_dtype(index)
    if kind in ("string", "empty"):
        return index.astype(TEXT)
    if kind in ("integer", "floating") and len(index) and not index.hasnans:
        bound = 2**63 if kind == "integer" else 2**53
        whole = kind == "integer" or (index.to_numpy(float) == index.to_numpy(float).round()).all()
        if whole and -bound <= index.min() and index.max() < bound:
            return index.astype(np.int64)
    return index.astype(object)


def integers_if_exact(texts: pd.Index) -> pd.Index:
    """Text ids as integers if every one of them would be written back the same."""
    if not texts.str.fullmatch(_INTEGER).all():
        return texts
    try:
        return texts.astype("int64[pyarrow]").astype(np.int64)
    except ValueError:  # 19 digits can overflow
        return texts


def without_points(ids: pd.Index) -> pd.Index:
    """Text ids as integers if every one ends in ".0", as when a column was saved from floats."""
    if ids.dtype != TEXT or not ids.str.fullmatch(r"(0|-?[1-9][0-9]{0,14})[.,]0").all():
        return ids
    # One writer has one decimal mark: "1.0" beside "1,0" is two ids.
    return integers_if_exact(ids.str[:-2]) if ids.str[-2:].nunique() == 1 else ids


def vocabulary(ids: pd.Index) -> pd.Index:
    """The distinct ids, sorted, so that the order of a table's rows does not matter."""
    ids = ids.unique()
    if ids.dtype != object:
        return ids.sort_values()
    return as_index(sorted(ids, key=lambda one: (type(one).__name__, str(one))))


def extend(index: pd.Index, ids: pd.Index) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """A vocabulary with these ids too, and the rows in it of the old and of the new ids."""
    ids = parse_ids(index, ids)
    if index.dtype == np.int64 and ids.dtype != np.int64 and len(ids):
        index, ids = spelled(index), spelled(ids)
    both = vocabulary(index.append(ids)) if len(ids) else index
    return both, _positions(both, index), _positions(both, ids)


def of_one_spelling(ids: pd.Index) -> pd.Index:
    """Distinct ids of mixed types. If two are written alike, as 1 and "1", all are read as text."""
    if ids.dtype != object:
        return ids
    texts = as_index(
        str(int(one) if isinstance(one, float) and one % 1 == 0 else one) for one in ids
    )
    return ids if texts.is_unique else integers_if_exact(texts)


def spelled(ids: pd.Index) -> pd.Index:
    """Ids as text."""
    return as_index(map(str, ids)) if ids.dtype == object else ids.astype(TEXT)


def _integer(text: str) -> int | str:
    return int(text) if re.fullmatch(_INTEGER, str(text)) else text


def _positions(index: pd.Index, ids: pd.Index) -> np.ndarray:
    return index.get_indexer(ids).astype(np.int32)


def _row(index: pd.Index, one: Any) -> int:
    try:
        return index.get_loc(one)
    except (KeyError, pd.errors.InvalidIndexError):
        return -1


def _unknown(index: pd.Index, one: Any, what: str, count: int) -> UnknownIdError:
    one = one.item() if isinstance(one, np.generic) else one
    message = f"{what} {one!r} is not in the model"
    twin = parse_ids(index, [one]).tolist()[0]
    if _row(index, twin) >= 0:
        kind = {int: "an integer", str: "text"}.get(type(twin), f"a {type(twin).__name__}")
        return UnknownIdError(
            f"{message}, but {twin!r} ({kind}) is. Pass ids of the type that you trained with."
        )
    if not count:
        return UnknownIdError(
            f"{what} {one!r} is of type {type(one).__name__}, unlike {index[:1].tolist()[0]!r} and "
            "the other ids. Pass ids of the type that you trained with."
        )
    if index.empty:
        return UnknownIdError(f"{message}, which was saved without people. Use recommend_for.")
    others = f", nor are {count - 1:,} more" if count > 1 else ""
    examples = ", ".join(map(repr, index[:3].tolist()))
    return UnknownIdError(
        f"{message}{others}. Pass one of its {len(index):,} {what}s, such as {examples}."
    )
