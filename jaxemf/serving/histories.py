"""The ratings of people who come after training, as rows over a model's items."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.data.events import Events
from jaxemf.data.histories import NEWCOMER, as_table, history_table
from jaxemf.data.ids import as_index, parse_ids, rows_of
from jaxemf.data.reading.options import Options
from jaxemf.errors import DataError, UnknownIdError


def read_histories(
    data: Dataset, ratings: Any, skip_unknown: bool
) -> tuple[pd.Index, sp.csr_array, Events]:
    """The people in `ratings` (see `Model.recommend_for`), their ratings, and their events."""
    if not isinstance(ratings, Dataset):
        ratings = history_table(data, as_table(ratings), Options())
    if not len(ratings):
        empty = sp.csr_array((1, len(data.items)), dtype=np.float32)
        return as_index([NEWCOMER]), empty, Events(empty.indices, empty.indices, empty.data, None)
    ratings = data.further(ratings)
    _check_values(data, ratings)
    items = parse_ids(data.items, ratings.items)[ratings.item_rows]
    try:
        item_rows = rows_of(data.items, items, "item", "mark" if skip_unknown else "raise")
    except UnknownIdError as error:
        raise UnknownIdError(f"{error} Or leave such items out: unknown='skip'.") from None
    # Someone whose counts are all 0 has chosen nothing, and is served all the same.
    served = ratings.user_counts > 0 if ratings.is_part else np.ones(len(ratings.users), bool)
    known, shape = item_rows >= 0, (served.sum(), len(data.items))
    person_rows = (np.cumsum(served) - 1)[ratings.user_rows]
    entries = ratings.ratings[known], (person_rows[known], item_rows[known])
    rows, events = np.full(len(ratings.items), -1), ratings.events
    rows[ratings.item_rows] = item_rows
    events = events.where((rows[events.items] >= 0) & served[events.users])
    events = events._replace(users=(np.cumsum(served) - 1)[events.users], items=rows[events.items])
    return ratings.users[served], sp.csr_array(entries, shape=shape), events


def _check_values(data: Dataset, history: Dataset) -> None:
    if data.feedback == "counts":
        return
    if history.feedback == "counts" and "rating" not in history.columns.get("ratings", ["rating"]):
        raise DataError(
            "the history has no ratings, and this model learned from ratings. Give each item one, "
            f"such as {data.scale[1]:g} for an item that was liked."
        )
    low, high = np.array(data.bounds, np.float32).tolist()
    if (outside := (history.ratings < low) | (history.ratings > high)).any():
        raise DataError(
            f"the history has a rating of {history.ratings[outside][0]:g}, and the model's ratings "
            f"run from {data.scale[0]:g} to {data.scale[1]:g}. Put the history on that scale."
        )
