"""Ratings as a frame that reads back with the same feedback, scale and `liked`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data.events import Events
from jaxemf.data.reading.table import Table

_NOTE = "jaxemf"  # the key in a frame's `attrs`


def frame_of(events: Events, users: pd.Index, items: pd.Index, **meaning: Any) -> pd.DataFrame:
    """A row for each event, with raw ids. The frame remembers what its values mean."""
    frame = pd.DataFrame({"user": users[events.users], "item": items[events.items]})
    frame["count" if meaning["feedback"] == "counts" else "rating"] = events.values
    if events.timestamps is not None:
        frame["timestamp"] = events.timestamps
    frame.attrs[_NOTE] = {"values": _checksum(events.values), "meaning": meaning}
    return frame


def meaning_of(table: Table) -> dict[str, Any]:
    """What `frame_of` was told, if the values are the same: pandas keeps it through any edit."""
    note = table.frame.attrs.get(_NOTE)
    if not note or "rating" not in table or table["rating"].dtype.kind != "f":
        return {}
    return note["meaning"] if note["values"] == _checksum(table["rating"]) else {}


def _checksum(values: Any) -> int:
    """Equal for the same values in any order."""
    return int(np.asarray(values, np.float32).view(np.uint32).sum(dtype=np.uint64))
