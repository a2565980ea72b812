"""The words for one data set: its noun, its verb, its scale, its titles."""

import datetime
import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data.dataset import Dataset
from jaxemf.data.reading import columns
from jaxemf.serving.explain.templates import EVERYWHERE, Templates, english
from jaxemf.text import plain

_MOST_LEVELS = 12  # bars in a histogram; a finer scale is binned
_DATES = 1e8, 2**33  # seconds since 1970; times outside are positions or the like
# By what the columns, the events or the items are called. The first that matches decides.
_VERBS = {
    "bought": "quantity|qty|units|purchase|order|invoice|buy|transaction|sale",
    "played": "(?<!dis)play|listen|song|track|artist|album|game",
    "clicked": "click",
    "viewed": "(?<!re)view",
    "visited": "visit(?!or)|checkin",
    "read": "(?<!face)book(?!ing)|isbn|article|story",
    "watched": "watch|film|movie|video|series",
}


def verb_of(data: Dataset) -> str:
    """What people did to the items that count as liked, in the past tense."""
    if data.verb or data.feedback == "ratings":
        return data.verb or "liked"
    roles = data.columns.get("ratings", {})
    events = [name for name, weight in (data.event_weights or {}).items() if weight > 0]
    if len(events) > 1:  # no one of them is true of every item
        return "chose"
    names = [name for role in ("rating", "timestamp", "item") for name in roles.get(role, ())]
    for name in map(columns.plain, [*events, *names[:2], data.noun, *names[2:]]):
        for verb, pattern in _VERBS.items():
            if re.search(pattern, name):
                return verb
    return "chose"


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
    """Fills in the templates for one data set."""

    def __init__(self, data: Dataset, templates: Templates | None = None) -> None:
        self.data, self.counts = data, data.feedback == "counts"
        self.templates = {name: plain(t) for name, t in {**english(), **(templates or {})}.items()}
        own = {"noun": data.noun, "nouns": plural(data.noun), "verb": verb_of(data)}
        self.common = {name: plain(self.templates[name].format(**own)) for name in EVERYWHERE}
        self.card = {
            name: text for name, text in self.templates.items() if name.startswith("card_")
        } | self.common
        self.item, self.title = functools.cache(self._item), functools.cache(self._title)
        self.rating = functools.cache(self._rating)

    def say(self, template: str, /, **fields: Any) -> str:
        """A template, filled in."""
        return self.templates[template].format(**self.common, **fields)

    def listing(self, parts: list[str], more: int = 0) -> str:
        """As in "a", "a and b", or "a, b and 3 more"."""
        *first, last = [*parts, self.say("more", count=more)] if more else parts
        return self.templates["comma"].join(first) + self.templates["and"] + last if first else last

    def titles(self, rows: Iterable[int], more: int = 0) -> str:
        """The `listing` of these items; -1 is none."""
        return self.listing([self.title(row) for row in rows if row >= 0], more)

    def sentences(self, texts: Iterable[str]) -> str:
        """Those that are not empty, as one text."""
        return self.templates["space"].join(filter(None, texts))

    def some(self, count: int) -> str:
        """As in "1 film" or "3 films"."""
        return self.say("one") if count == 1 else self.say("many", count=count)

    def when(self, seconds: float) -> str:
        """A time as it is told today, in UTC."""
        if not is_date(seconds):
            return self.say("undated")
        day = datetime.datetime.fromtimestamp(seconds, datetime.UTC).date()
        days = (datetime.datetime.now(datetime.UTC).date() - day).days
        if 0 <= days < 14:
            names = "today", "yesterday", *["days_ago"] * 5, *["last_week"] * 7
            return self.say(names[days], count=days)
        month = self.templates["months"].split()[day.month - 1]
        return self.say("date", day=day.day, month=month, year=day.year)

    def _item(self, row: int) -> Any:
        return raw_id(self.data.items, row)

    def _title(self, row: int) -> str:
        title = None if self.data.titles is None else self.data.titles[row]
        return plain(self.say("untitled", id=self.item(row)) if title is None else title)

    def _rating(self, value: float) -> str:
        figure, (low, high) = f"{number(value):,.10g}", self.data.scale
        if low >= 0 and high == 5:
            return self.say("star" if value == 1 else "stars", rating=figure)
        # Only a declared or customary top is a top: 9.5 may merely be the highest seen.
        out_of = low >= 0 and high > 1 and (self.data.declared_scale or high in (10, 100))
        return f"{figure}/{high:g}" if out_of else figure

    @functools.cached_property
    def _seen(self) -> np.ndarray:
        return np.sort(pd.unique(self.data.ratings))

    @functools.cached_property
    def praise(self) -> str:
        """The liked ratings, as in "4 stars or more": half stars round 3.875 up to 4."""
        least = np.float32(self.data.liked)
        liked = self._seen[self._seen >= least]
        least = liked[0] if len(liked) and len(self._seen) <= _MOST_LEVELS else least
        rating = self.rating(float(least))
        return (
            rating
            if least >= np.float32(self.data.scale[1])
            else self.say("or_more", rating=rating)
        )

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


def is_date(seconds: float) -> bool:
    """False for a position, and for NaN."""
    return bool(_DATES[0] < seconds < _DATES[1])
