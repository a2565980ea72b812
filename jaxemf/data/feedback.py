"""What a column of values means: ratings on some scale, or counts."""

from typing import Literal

import numpy as np

from jaxemf.data.reading import columns
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError

Feedback = Literal["ratings", "counts"]
Scale = tuple[float, float]

_USUAL_TOPS = {5: 4, 10: 9, 100: 90}  # each with the value above which ratings imply it
_MOST_STRAYS = 8  # distinct values at one end
_ENOUGH = 20  # rows, for their spread to say anything


def usual_scale(low: float, high: float) -> Scale:
    """The scale of ratings seen from `low` to `high`: 2 to 5 stars come from a scale of 1 to 5."""
    if low < 0 or low == high:
        return float(low), float(high)
    high = next((top for top, above in _USUAL_TOPS.items() if above < high <= top), high)
    return float(min(low, 1) if high <= 10 else 0 if high == 100 else low), float(high)


def guess(table: Table, values: np.ndarray) -> Feedback:
    """Ratings or counts, by the column's name and its values; refuses where they cannot tell."""
    name = columns.plain(table["rating"].name)
    if (name in columns.COUNTS and name != "weight") or (values == 1).all():
        return "counts"
    some, top, is_large = values[:: len(values) // 2**17 + 1], values.max(), len(values) >= _ENOUGH
    # Counts crowd their low end and trail off. The largest value may be a slip, so it has no say.
    rest, median = some[(some > 0) & (some < top)], np.median(some)
    low, middle, high = np.quantile(rest, [0, 0.5, 0.99]) if len(rest) else (0, 0, 0)
    crowds = middle - low <= (high - low) / 4 and (some < 0).mean() < 0.2
    trails = crowds and top > max(10, 4 * median)
    if name == "weight":  # also the name of a network's rated edges
        if crowds or top > 10 or not is_large:
            return "counts"
    elif name in columns.names_of("rating"):
        if not (trails and high > 10):
            return "ratings"
        if top > 100:
            return "counts"
    elif (trails and high > 1) or (high > 100 and top > 10 * median):
        return "counts"
    elif high <= 100 and not (is_large and median == values.min() == 1 and top > 2):
        return "ratings"
    raise DataError(
        f"{table.source}: the values of column {table['rating'].name!r}, from {values.min():g} to "
        f"{top:g} with a median of {median:g}, could be ratings or counts. Say which: "
        "feedback='ratings' or feedback='counts'."
    )


def require_one_scale(table: Table, values: np.ndarray) -> None:
    """Refuse a value that stands apart from the others: a slip, or a code for "not rated"."""
    levels, times = np.unique(values, return_counts=True)
    for cut in range(1, min(len(levels) - 1, _MOST_STRAYS + 1)):
        for inward in (slice(None, None, -1), slice(None)):
            (apart, body), (few, many) = (np.split(a[inward], [cut]) for a in (levels, times))
            if _stands_apart(apart, few, body, many):
                scale = usual_scale(body.min(), body.max())
                _refuse(table, values, np.isin(values, apart), scale)


def _refuse(table: Table, values: np.ndarray, strays: np.ndarray, scale: Scale) -> None:
    """Refuse the ratings under a mask, which lie outside `scale`, with a remedy for each cause."""
    stray, (low, high) = values[strays][0], scale
    whole = f"scale=({min(low, values.min()):g}, {max(high, values.max()):g})"
    table.refuse(
        strays,
        "rating",
        f', outside the scale {low:g} to {high:g} of the others. If it means "not rated", say '
        f"not_rated={stray:g}; if it is a slip, correct it; if the scale really goes that far, say "
        f"{whole}; and if these are plays or purchases, say feedback='counts'.",
    )


def _stands_apart(
    apart: np.ndarray, times: np.ndarray, body: np.ndarray, body_times: np.ndarray
) -> bool:
    """Whether the outer levels `apart` are strays. Both run inward, with how often each came."""
    low, high = usual_scale(body.min(), body.max())
    value, gap, rows = apart[-1], abs(apart[-1] - body[0]), body_times.sum()
    if low <= value <= high:
        return False
    is_code = len(apart) == 1
    if not is_code and times.sum() > 0.01 * rows:
        return False
    if is_code and value <= 0 <= low and high >= 3:
        # A real 0 is about as common as the rating next to it, and -1 has no place below stars.
        beside = body_times[0] if gap <= 1 else 0
        if value <= -1 or (value == 0 and times[0] > 2 * beside + 2):
            return True
    if gap > high - low:
        return rows >= _ENOUGH or abs(value) > (10 if high <= 10 else 100)
    step = np.abs(np.diff(body)).min()
    completes = value in (0.5, *_USUAL_TOPS) and gap <= step * 1.001
    return body_times[0] >= 10 * times.sum() and times.sum() <= 1 + rows / 1000 and not completes
