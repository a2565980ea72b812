"""Evidence from an item's tags, features and title, which the user's own ratings must bear out."""

import functools
import string
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.data.ids import TEXT
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import values_at
from jaxemf.linalg.top import largest_entries
from jaxemf.serving.explain.explanation import Label, LabelEvidence
from jaxemf.serving.explain.style import NAMED, Findings, each, mostly, surprise
from jaxemf.serving.explain.tables import Ratings, tally, vote
from jaxemf.serving.explain.wording import Wording
from jaxemf.text import plain

_LIFT, _LEAST = 2, 2.5  # a label's share of the user's likes over that of everyone's; its surprise
_BROADEST = 0.5  # of the catalog; a label on more says nothing
_COMMON = 0.1  # of the titles; a word in more is like "the"
_FEW = 32


class Labels(NamedTuple):
    """Items × labels, how often each was applied; their names and kinds; and their template."""

    weights: sp.csr_array
    names: pd.Index
    kinds: pd.Index | None
    template: str


def labels_of(data: Dataset) -> dict[str, Labels]:
    """Those that the data have, by their style's name in an `Explanation`."""
    found = {
        "tags": Labels(data.tag_counts, data.tags, None, "tag"),
        "semantic": Labels(data.item_features, data.features, data.feature_kinds, "feature"),
    } | ({} if data.titles is None else {"phrases": _phrases(data.titles)})
    return {name: labels for name, labels in found.items() if labels.weights.nnz}


def _phrases(titles: np.ndarray) -> Labels:
    """Pairs of words in a row, such as "water bottle". Small and common words make none."""
    words = pd.Series(titles, dtype=TEXT).str.lower().str.split().explode().dropna().astype(TEXT)
    codes, distinct = pd.factorize(words.str.strip(string.punctuation))
    is_rare = np.bincount(codes) <= max(_COMMON * len(titles), 2)
    lengths = np.where(is_rare & distinct.str.isalpha(), distinct.str.len(), 0)[codes]
    items, shorter = words.index.to_numpy(), np.minimum(lengths[:-1], lengths[1:])
    at = np.flatnonzero((np.diff(items) == 0) & (shorter > 2) & (lengths[:-1] + lengths[1:] > 6))
    columns, names = pd.factorize(distinct[codes[at]] + " " + distinct[codes[at + 1]], sort=True)
    entries = np.ones(len(at), np.float32), (items[at], columns)
    return Labels(sp.csr_array(entries, (len(titles), len(names))), names, None, "phrase")


class LabelStyle:
    """The user liked items with one of its labels far more often than people do."""

    def __init__(self, labels: Labels, words: Wording) -> None:
        self.labels, self.words = labels, words
        # One liked item does not make a taste for a tag, though it does for an author.
        self.are_tags, weights, likes = (
            labels.template == "tag",
            labels.weights,
            words.data.census.likes,
        )
        self.brief = functools.lru_cache(2**16)(self._brief)
        weights = blocks.nonzero(weights.maximum(0))
        carriers = np.bincount(weights.indices, minlength=weights.shape[1])[weights.indices]
        # A label tells more if it is rare, and if it was applied often. On one item it links none.
        links = (carriers > 1) & (carriers <= max(_BROADEST * weights.shape[0], 2))
        rarity = np.log1p(weights.shape[0] / carriers) * links
        self.weights = blocks.nonzero(blocks.refill(weights, rarity * np.log1p(weights.data)))
        self.carries = blocks.pattern(self.weights).astype(np.int64)
        self.rates = (likes + 1) @ self.carries / (likes + 1).sum()

    def _strengths(
        self, own: Ratings, users: np.ndarray, labels: np.ndarray, votes: np.ndarray
    ) -> np.ndarray:
        liked, rated = tally(votes)
        expected = (own.likes.indptr[users + 1] - own.likes.indptr[users]) * self.rates[labels]
        found, enough = surprise(liked, expected), np.maximum(_LIFT * expected, 1 + self.are_tags)
        return found * (
            (found >= _LEAST) & (liked >= enough) & mostly(liked, rated, own.usual[users])
        )

    def find(
        self, own: Ratings, users: np.ndarray, items: np.ndarray, shares: sp.csr_array | None
    ) -> Findings:
        people, person = np.unique(users, return_inverse=True)
        offered, carries = self.weights[items], self.carries
        pairs, columns = blocks.row_of(offered), offered.indices
        if len(people) > _FEW:  # it then pays to drop the labels that no pair asks about
            asked = np.bincount(columns, minlength=carries.shape[1]) > 0
            carries, columns = carries[:, asked], (asked.cumsum() - 1)[columns]
        votes = values_at((own.votes(people) @ carries).tocsc(), person[pairs], columns)
        votes -= vote(own.at(users, items), own.threshold)[pairs]  # no evidence for itself
        strengths = self._strengths(own, users[pairs], offered.indices, votes)
        best = largest_entries(offered.indptr, strengths * offered.data, NAMED - 1 + self.are_tags)
        (liked, rated), labels = tally(np.pad(votes, (0, 1))), np.pad(offered.indices, (0, 1))

        def detail(pair: int) -> LabelEvidence:
            places = best[pair][best[pair] >= 0]
            text = self.words.sentences(map(self.brief, labels[places], liked[places]))
            found = [
                Label(*self._label(labels[at]), int(rated[at]), int(liked[at])) for at in places
            ]
            return LabelEvidence(text, found)

        briefs = each(self.brief, labels[best[:, 0]], liked[best[:, 0]])
        return Findings(np.pad(strengths, (0, 1))[best[:, 0]], briefs, detail)

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        seen = own.votes(users)
        votes, rows = seen @ self.carries, blocks.row_of(seen)
        strengths = self._strengths(own, users[blocks.row_of(votes)], votes.indices, votes.data)
        found = (blocks.nonzero(blocks.refill(votes, strengths)) @ self._carriers).toarray() > 0
        if seen.nnz:  # a rated item is judged without its own rating
            found[rows, seen.indices] = (
                self.find(own, users[rows], seen.indices, None).strengths > 0
            )
        return found

    def in_common(self, item: int, others: np.ndarray) -> list[str]:
        """For each other item, a sentence on the most telling labels that it shares with `item`."""
        words, what = self.words, self.labels.template
        both = self.weights[others].multiply(self.weights[np.full(len(others), item)])

        def sentence(places: np.ndarray) -> str:
            labels = map(self._label, both.indices[places[places >= 0]])
            names = [words.say(f"shared_{what}", name=name, kind=kind) for name, kind in labels]
            return words.say(f"shared_{what}s", names=words.listing(names)) if names else ""

        return list(map(sentence, largest_entries(both.indptr, both.data, NAMED)))

    def _label(self, column: int) -> tuple[str, str]:
        """Its name and kind."""
        _, names, kinds, template = self.labels
        return plain(names[column]), template if kinds is None else plain(kinds[column])

    def _brief(self, column: int, liked: int) -> str:
        name, kind = self._label(column)
        own = f"{self.labels.template}_{kind.lower()}"
        template = own if own in self.words.templates else self.labels.template
        return self.words.say(template, name=name, kind=kind, some=self.words.some(liked))

    @functools.cached_property
    def _carriers(self) -> sp.csr_array:
        return blocks.pattern(self.weights).T.tocsr()
