"""Values as JSON plus named arrays, and back. Only the types listed here are ever built."""

import base64
import dataclasses
import datetime
import decimal
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.ids import TEXT
from jaxemf.errors import ModelFileError, SettingError

# Types that are saved as text: tag -> (type, to text, from text).
_SPELLED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, lambda raw: base64.b64encode(raw).decode(), base64.b64decode),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "timestamp": (pd.Timestamp, str, pd.Timestamp),
    "uuid": (uuid.UUID, str, uuid.UUID),
}
_TAGS = {kind: tag for tag, (kind, _, _) in _SPELLED.items()}
_PLAIN = {type(None), bool, int, float, str}


@dataclasses.dataclass
class Codec:
    """Turns values into JSON that points into `arrays`.

    Attributes:
        records: the dataclasses and named tuples that may be saved, by their name in the file.
    """

    records: Mapping[str, Any]
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def encode(self, value: Any, name: str) -> Any:
        """`value` as JSON: plain, or `{tag: content}`. Its arrays are named after `name`."""
        kind = type(value)
        if kind in _PLAIN:
            return value
        if isinstance(value, np.generic):
            return self.encode(value.item(), name)
        if kind in _TAGS:
            return {_TAGS[kind]: _SPELLED[_TAGS[kind]][1](value)}
        if kind is list or kind is tuple:
            parts = value
            if not set(map(type, value)) <= _PLAIN:
                parts = [self.encode(one, f"{name}/{at}") for at, one in enumerate(value)]
            return list(parts) if kind is list else {"tuple": list(parts)}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": self._fields(value, name)}
        for record, saved in self.records.items():
            if kind is saved:
                if record in {*_SPELLED, *_BUILDERS, "array", "dict"}:
                    raise SettingError(f"the kind {record!r} is taken. Give {kind} another.")
                fields = {field: getattr(value, field) for field in _field_names(kind)}
                return {record: self._fields(fields, name)}
        return self._encode_table(value, name)

    def decode(self, saved: Any) -> Any:
        """The value that `encode` turned into `saved`."""
        if isinstance(saved, list):
            return saved if set(map(type, saved)) <= _PLAIN else list(map(self.decode, saved))
        if not isinstance(saved, dict):
            return saved
        ((tag, content),) = saved.items()
        if tag in _SPELLED:
            return _SPELLED[tag][2](content)
        if tag == "array":
            return self.arrays[content]
        if tag == "dict" or (tag in self.records and tag not in _BUILDERS):
            fields = {field: self.decode(one) for field, one in content.items()}
            return fields if tag == "dict" else self.records[tag](**fields)
        if tag not in _BUILDERS:
            raise ModelFileError(
                f"the file holds a {tag!r:.80}, which is not known here. If that is the kind of a "
                "Scorer of your own, import its class before you load the model."
            )
        return _BUILDERS[tag](self.decode(content))

    def _fields(self, fields: Mapping[str, Any], name: str) -> dict[str, Any]:
        return {field: self.encode(one, f"{name}/{field}") for field, one in fields.items()}

    def _encode_table(self, value: Any, name: str) -> Any:
        if sp.issparse(value):
            entries = sp.csr_array(value)
            parts = [entries.data, entries.indices, entries.indptr, entries.shape]
            return {"csr": self.encode(parts, name)}
        if isinstance(value, pd.DataFrame):
            columns = [(column, value[column].to_numpy()) for column in value]
            return {"frame": self.encode([columns, value.index, value.index.name], name)}
        if isinstance(value, pd.Index):
            if value.dtype == TEXT:
                return {"texts": value.tolist()}
            return {"index": self.encode(value.to_numpy(), name)}
        if not hasattr(value, "__array__"):
            raise SettingError(
                f"cannot save {value!r:.80} ({name}): a {type(value).__name__} cannot be stored "
                "without running code. Use numbers, text, bytes, dates, UUIDs or tuples of them. "
                "A Scorer needs a kind."
            )
        array = np.asarray(value)
        if array.dtype == object:
            return {"objects": self.encode(list(array), name)}
        while name in self.arrays:
            name += "_"
        self.arrays[name] = array
        return {"array": name}


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [
            field.name
            for field in dataclasses.fields(kind)
            if field.metadata.get("saved", field.init)
        ]
    return list(kind._fields)


def _csr(parts: list[Any]) -> sp.csr_array:
    matrix = sp.csr_array(tuple(parts[:3]), shape=parts[3])
    matrix.check_format()  # SciPy's compiled code trusts the indices
    return matrix


def _frame(parts: list[Any]) -> pd.DataFrame:
    columns, index, index_name = parts
    return pd.DataFrame(dict(columns), index=index.rename(index_name))


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "csr": _csr,
    "frame": _frame,
    "index": lambda ids: pd.Index(ids, dtype=ids.dtype, tupleize_cols=False),
    "objects": lambda values: np.fromiter(values, object, len(values)),
    "texts": lambda texts: pd.Index(texts, dtype=TEXT),
    "tuple": tuple,
}
