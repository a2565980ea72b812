"""Evidence from the user's own items: like this one, followed by it, or this very one."""

import functools

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import Lookup, values_at
from jaxemf.linalg.top import largest_entries, members
from jaxemf.serving.explain.explanation import (
    InfluenceEvidence,
    RepeatEvidence,
    SequelEvidence,
    SimilarItem,
)
from jaxemf.serving.explain.style import NAMED, SHORT, Findings, as_mask, each, mostly, surprise
from jaxemf.serving.explain.tables import Ratings, tally
from jaxemf.serving.explain.wording import Wording, is_date, number

_SIMILAR, _FOLLOWING = 2.5, 0.1  # the least surprise; a link to a sequel has passed a test already
_NEAREST = 25  # at most one item in so many counts as similar, which matters in a small catalog
_TITLES = SHORT - 50  # characters for two titles


def telling(links: sp.csr_array, shares: sp.csr_array | None, n: int) -> np.ndarray:
    """[pairs, n]: where in `links` each pair's most telling items are; -1 pads.

    Those that added most to the score come first, and then those with the strongest link.
    """
    weights = links.data.astype(float)
    if shares is not None:
        added = values_at(shares, blocks.row_of(links), links.indices)
        weights = np.where(added > 0, added, 1e-30 * weights)
    return largest_entries(links.indptr, weights, n)


def picked(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`, and -1 where the place is."""
    return np.append(values, values.dtype.type(-1))[places]


def fitting(named: np.ndarray, words: Wording) -> np.ndarray:
    """The first two of each row of items, or one if their titles are long."""
    distinct, inverse = np.unique(named[:, :2], return_inverse=True)
    lengths = np.array([len(words.title(row)) if row >= 0 else 0 for row in distinct.tolist()])
    is_long = lengths[inverse].reshape(-1, 2).sum(1) > _TITLES
    first, second = named[:, 0], np.where(is_long, -1, named[:, 1])
    return np.column_stack([first, second])


class InfluenceStyle:
    """The user liked more of the item's nearest items than of the usual item's."""

    def __init__(self, neighbors: np.ndarray, similarities: np.ndarray, words: Wording) -> None:
        width = max(len(neighbors) // _NEAREST, 5)
        neighbors, self.similarities = neighbors[:, :width], similarities[:, :width]
        self.neighbors, self.words = neighbors, words
        listed = np.bincount(neighbors[neighbors >= 0], minlength=len(neighbors))
        self.rates = listed / np.count_nonzero(words.data.item_counts)

    def _strengths(
        self, own: Ratings, users: np.ndarray, at: np.ndarray, liked: np.ndarray, rated: np.ndarray
    ) -> np.ndarray:
        found = surprise(liked, (own.likes[users] @ self.rates)[at])
        return found * ((found >= _SIMILAR) & mostly(liked, rated, own.usual[users][at]))

    def find(
        self, own: Ratings, users: np.ndarray, items: np.ndarray, shares: sp.csr_array | None
    ) -> Findings:
        near, words = self.neighbors[items], self.words
        ratings = own.along(users, near)
        likes, rated = ratings >= own.threshold, (~np.isnan(ratings)).sum(1)
        liked = likes.sum(1)
        entries = self.similarities[items][likes], near[likes], blocks.starts(liked)
        links = sp.csr_array(entries, (len(items), len(self.neighbors)))
        named = fitting(picked(links.indices, telling(links, shares, 2)), words)

        def detail(pair: int) -> InfluenceEvidence:
            rows = near[pair], ratings[pair], self.similarities[items[pair]]
            found = zip(*(row[likes[pair]].tolist() for row in rows), strict=True)
            alike = [
                SimilarItem(words.item(item), words.title(item), number(rating), number(cosine))
                for item, rating, cosine in found
            ]
            return InfluenceEvidence(self._full(alike, int(rated[pair])), int(rated[pair]), alike)

        distinct, at = np.unique(users, return_inverse=True)
        strengths = self._strengths(own, distinct, at, liked, rated)
        briefs = each(lambda rows: words.say("influence", titles=words.titles(rows)), named)
        return Findings(strengths, briefs, detail, named)

    def _full(self, alike: list[SimilarItem], rated: int) -> str:
        words, more = self.words, max(len(alike) - NAMED, 0)
        if words.counts:
            titles = words.listing([one.title for one in alike[:NAMED]], more)
            return words.say("influence_chosen", some=words.some(len(alike)), titles=titles)
        parts = [
            words.say("rated_title", title=one.title, rating=words.rating(one.rating))
            for one in alike[:NAMED]
        ]
        titles = words.listing(parts, more)
        return words.say("influence_rated", some=words.some(rated), liked=len(alike), titles=titles)

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        votes = own.votes(users) @ self._neighbor_of
        strengths = self._strengths(own, users, blocks.row_of(votes), *tally(votes.data))
        return as_mask(votes, strengths > 0)

    @functools.cached_property
    def _neighbor_of(self) -> sp.csr_array:
        return members(self.neighbors, len(self.neighbors), np.int64).T.tocsr()


class SequelStyle:
    """More of the items that the user liked lead on to this one than to the usual item."""

    def __init__(self, sequels: sp.csr_array, words: Wording) -> None:
        self.sequels, self.people, self.words = blocks.pattern(sequels), Lookup(sequels), words
        self.rates = blocks.lengths(sequels) / np.count_nonzero(words.data.item_counts)
        self.follows = np.bincount(sequels.indices, minlength=sequels.shape[1]) > 0

    def _strengths(
        self, own: Ratings, users: np.ndarray, at: np.ndarray, leading: np.ndarray
    ) -> np.ndarray:
        found = surprise(leading, (own.likes[users] @ self.rates)[at])
        return found * (found >= _FOLLOWING)

    def find(
        self, own: Ratings, users: np.ndarray, items: np.ndarray, shares: sp.csr_array | None
    ) -> Findings:
        words, asked = self.words, np.flatnonzero(self.follows[items])
        likes, sizes = own.likes[users[asked]], np.zeros(len(users), int)
        sizes[asked] = blocks.lengths(likes)
        counts = self.people.at(likes.indices, items.repeat(sizes))
        shape = len(users), len(self.follows)
        links = blocks.nonzero(sp.csr_array((counts, likes.indices, blocks.starts(sizes)), shape))
        best = telling(links, shares, 1)[:, 0]
        before, people = picked(links.indices, best), picked(links.data, best).astype(int)

        def briefs(pairs: np.ndarray) -> list[str]:
            whens = map(
                words.when, own.visits(users[pairs], before[pairs], words.counts)[1].tolist()
            )
            return [
                words.say("sequel", count=count, title=words.title(row), when=when)
                for count, row, when in zip(
                    people[pairs], before[pairs].tolist(), whens, strict=True
                )
            ]

        def detail(pair: int) -> SequelEvidence:
            row, (text,) = int(before[pair]), briefs(np.array([pair]))
            return SequelEvidence(text, words.item(row), words.title(row), int(people[pair]))

        distinct, at = np.unique(users, return_inverse=True)
        strengths = self._strengths(own, distinct, at, blocks.lengths(links))
        return Findings(strengths, briefs, detail, np.column_stack([before, 0 * before - 1]))

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        leading = own.likes[users] @ self.sequels
        strengths = self._strengths(own, users, blocks.row_of(leading), leading.data.astype(int))
        return as_mask(leading, strengths > 0)


class RepeatStyle:
    """The user chose this very item before."""

    def __init__(self, words: Wording) -> None:
        self.words = words

    def find(
        self, own: Ratings, users: np.ndarray, items: np.ndarray, shares: sp.csr_array | None
    ) -> Findings:
        again = own.at(users, items) >= own.threshold

        def briefs(pairs: np.ndarray) -> list[str]:
            return list(map(self._sentence, *own.visits(users[pairs], items[pairs], True)))

        def detail(pair: int) -> RepeatEvidence:
            (count,), (last,) = own.visits(users[[pair]], items[[pair]], True)
            return RepeatEvidence(self._sentence(count, last), int(count))

        named = np.column_stack([items, 0 * items - 1])
        return Findings(np.where(again, np.inf, 0), briefs, detail, named)

    def _sentence(self, count: int, last: float) -> str:
        name = "repeat" if count < 2 else "repeats" if is_date(last) else "repeats_undated"
        return self.words.say(name, count=count, when=self.words.when(last))

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        return own.likes[users].toarray() > 0
