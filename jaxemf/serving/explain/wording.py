"""The words for one data set: its noun, its scale, its titles."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data.dataset import Dataset
from jaxemf.text import plain

FEWEST_PEOPLE = 5  # in any group that is described: a smaller one gives away its members
REMEMBERED = 2**16  # phrases of one kind, kept because lists repeat them
_MOST_LEVELS = 12  # bars in a histogram; a finer scale is binned


def listings(
    opening: Any, parts: Iterable[str], counts: np.ndarray, closing: Any, last: str = " and "
) -> list[str]:
    """A sentence for each count, around that many of the `parts`: "a", "a and b", "a, b and c".

    `opening` and `closing` are a text, or one per sentence. A count of 0 gives "".
    """
    places = np.arange(counts.max(initial=1))
    named, table = places < counts[:, None], np.full((len(counts), 2 * len(places) + 1), "", object)
    table[:, 1::2][named] = np.fromiter(parts, object)
    table[:, :-1:2][named] = ", "
    table[np.arange(len(counts)), 2 * counts - 2] = last
    table[:, 0], table[:, -1] = opening, closing
    table[counts == 0] = ""
    return list(map("".join, zip(*table.T.tolist(), strict=True)))


def plural(noun: str) -> str:
    """The regular English plural."""
    if noun.endswith(("series", "news")):
        return noun
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("s", "x", "z", "ch", "sh")) else f"{noun}s"


@functools.lru_cache(4096)
def number(value: float) -> float:
    """A float32 rating as it was written: 3.7, not 3.700000047."""
    return float(str(np.float32(value)))


def raw_id(ids: pd.Index, row: int) -> Any:
    """The id at a row, as a Python value."""
    value = ids[row]
    return value.item() if isinstance(value, np.generic) else value


class Wording:
    """Phrases that suit a data set. Those asked for once per explanation are remembered."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.counts = data, data.feedback == "counts"
        self.noun = plain(data.noun)
        self.nouns = plural(self.noun)
        self.item, self.title = functools.cache(self._item), functools.cache(self._title)
        self.rating, self.crowd = functools.cache(self._rating), functools.cache(self._crowd)
        self.rated = functools.lru_cache(REMEMBERED)(self._rated)

    def _rated(self, row: int, value: float) -> str:
        """A title with the user's rating of it."""
        return self.title(row) if self.counts else f"{self.title(row)} ({self.rating(value)})"

    def _item(self, row: int) -> Any:
        return raw_id(self.data.items, row)

    def _title(self, row: int) -> str:
        title = None if self.data.titles is None else self.data.titles[row]
        return plain(f"{self.noun} {self.item(row)}" if title is None else title)

    def _rating(self, value: float) -> str:
        figure = f"{number(value):,.10g}"
        if self.counts:
            return "once" if value == 1 else f"{figure} times"
        low, high = self.data.scale
        if low >= 0 and high == 5:
            return "1 star" if value == 1 else f"{figure} stars"
        # Only a declared or customary top is a top: 9.5 may merely be the highest seen.
        out_of = low >= 0 and high > 1 and (self.data.declared_scale or high in (10, 100))
        return f"{figure}/{high:g}" if out_of else figure

    def _crowd(self, who: str, rated: int, liked: int) -> str:
        """What `rated` people, named by `who`, made of an item."""
        did = "chose" if self.counts else "rated"
        if self.counts and rated == liked:
            return f"{who} {did} this."
        share = {0: "none", rated: "all"}.get(liked, f"{liked:,}")
        return f"{who} {did} this; {share} {'chose' if self.counts else 'gave'} it {self.praise}."

    def both(self, rated: int, liked: int) -> str:
        """What the people who know two items made of them."""
        said = f"{rated:,} people {'chose' if self.counts else 'rated'} both"
        if liked and not (self.counts and liked == rated):
            said += f", and {liked:,} liked both"
        return f"{said}." if rated >= FEWEST_PEOPLE else ""

    def some(self, count: int, adjective: str = "") -> str:
        """As in "1 film" or "3 similar films"."""
        return f"{count:,} {adjective}{self.noun if count == 1 else self.nouns}"

    @functools.cached_property
    def _seen(self) -> np.ndarray:
        return np.sort(pd.unique(self.data.ratings))

    @functools.cached_property
    def praise(self) -> str:
        """The liked ratings, as in "4 stars or more": half stars round 3.875 up to 4."""
        least = np.float32(self.data.liked)
        liked = self._seen[self._seen >= least]
        if len(liked) and len(self._seen) <= _MOST_LEVELS and not self.counts:
            least = liked[0]
        top = not self.counts and least >= np.float32(self.data.scale[1])
        return self.rating(float(least)) + ("" if top else " or more")

    @functools.cached_property
    def levels(self) -> dict[float, str]:
        """The least rating of each bar of a histogram, and its label."""
        if len(self._seen) <= _MOST_LEVELS:
            return {number(level): f"{number(level):,.10g}" for level in self._seen}
        low, high = float(self._seen[0]), float(self._seen[-1])
        if self.counts:
            edges = 10.0 ** np.arange(np.ceil(np.log10(max(high, 1))))
        else:
            edges = np.linspace(*self.data.scale, 9)[:-1]
        inner = {number(edge) for edge in (*edges, self.data.liked) if low < edge <= high}
        return {edge: f"{edge:,.10g}+" for edge in sorted({number(low), *inner})}
