"""The ratings of people who come after training, as rows over a model's items."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.data.ids import as_index, parse_ids, rows_of
from jaxemf.data.reading import columns
from jaxemf.data.reading.cells import Cells
from jaxemf.data.reading.files import read_file
from jaxemf.errors import DataError

NEWCOMER = "new"  # the user id of a history that names none


def read_histories(
    data: Dataset, ratings: Any, skip_unknown: bool
) -> tuple[pd.Index, sp.csr_array]:
    """The people in `ratings` (see `Model.recommend_for`), and their ratings of `data`'s items."""
    ratings = _as_table(ratings)
    if isinstance(ratings, pd.DataFrame | Cells | Dataset) and not len(ratings):
        return as_index([NEWCOMER]), sp.csr_array((1, len(data.items)), dtype=np.float32)
    if not isinstance(ratings, Dataset):
        ratings = Dataset.from_frames(ratings, feedback=data.feedback)
    items = parse_ids(data.items, ratings.items)[ratings.item_rows]
    item_rows = rows_of(data.items, items, "item", "mark" if skip_unknown else "raise")
    _check_scale(data, ratings.ratings)
    people, person_rows = np.unique(ratings.user_rows, return_inverse=True)
    known = item_rows >= 0
    cells = ratings.ratings[known], (person_rows[known], item_rows[known])
    return ratings.users[people], sp.csr_array(cells, shape=(len(people), len(data.items)))


def _as_table(ratings: Any) -> Any:
    if isinstance(ratings, Mapping) and any(map(pd.api.types.is_list_like, ratings.values())):
        ratings = pd.DataFrame(ratings)
    elif isinstance(ratings, Mapping | pd.Series):
        ratings = dict(ratings.items())
        ratings = pd.DataFrame({"item": as_index(ratings), "rating": list(ratings.values())})
    elif isinstance(ratings, list | tuple | set):
        ratings = pd.DataFrame({"item": as_index(ratings)})
    elif not isinstance(ratings, pd.DataFrame) and hasattr(ratings, "__arrow_c_stream__"):
        ratings = pd.DataFrame.from_arrow(ratings)
    if isinstance(ratings, str | os.PathLike):
        cells = read_file(ratings, "ratings", {})
        return dataclasses.replace(cells, frame=_with_user(cells.frame))
    return _with_user(ratings) if isinstance(ratings, pd.DataFrame) else ratings


def _with_user(frame: pd.DataFrame) -> pd.DataFrame:
    names = [*frame.columns, *frame.index.names]
    found = columns.by_name(names, "ratings", {}, "the history")
    if "user" in found or "item" not in found:
        return frame
    _require_one_person(frame, [names[at] for at in found.values()])
    return frame.assign(user=NEWCOMER)


def _require_one_person(frame: pd.DataFrame, used: list[Any]) -> None:
    """Several people under an unusual column name must not be served as one."""
    for name in frame.columns:
        if name not in used and 1 < frame[name].astype(str).nunique() < len(frame):
            raise DataError(
                f"the history has no user column, and its column {name!r} might tell people "
                "apart. Rename it 'user' or 'rating' if it is that, or else drop it."
            )


def _check_scale(data: Dataset, ratings: np.ndarray) -> None:
    if data.feedback == "counts":
        return
    low, high = np.float32(data.scale).tolist()
    # Training may not have seen the very ends of a scale that nobody declared.
    margin = 0 if data.declared_scale else (high - low) / 4
    if (outside := (ratings < low - margin) | (ratings > high + margin)).any():
        raise DataError(
            f"the history has a rating of {ratings[outside][0]:g}, and the model's ratings run "
            f"from {low:g} to {high:g}. Put the history on that scale."
        )
