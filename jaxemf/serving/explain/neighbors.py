"""Evidence from the two neighbor graphs: people like the user, and items like the item."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg.blocks import pattern
from jaxemf.linalg.top import members
from jaxemf.serving.explain.explanation import Bar, CrowdEvidence, InfluenceEvidence, SimilarItem
from jaxemf.serving.explain.tables import Ratings
from jaxemf.serving.explain.wording import FEWEST_PEOPLE, Wording, listings, number

NAMED = 3  # titles or tags in one sentence


class Findings(NamedTuple):
    """What one style found for a block of pairs."""

    texts: list[str]  # "" where there is nothing to say
    speaks_for: np.ndarray
    detail: Callable[[int], Any]  # the structured form, built only on demand


def crowd_evidence(text: str, people: int, ratings: np.ndarray, words: Wording) -> CrowdEvidence:
    """Count and bin the `ratings` that some of so many `people` gave."""
    edges, liked = np.array(list(words.levels), np.float32), np.float32(words.data.liked)
    counts = np.bincount(np.searchsorted(edges[1:], ratings, "right"), minlength=len(edges))
    bars = [
        Bar(level, label, int(count), bool(edge >= liked))
        for (level, label), edge, count in zip(words.levels.items(), edges, counts, strict=True)
    ]
    return CrowdEvidence(text, people, len(ratings), int((ratings >= liked).sum()), bars)


class NeighborStyle:
    """What the people most like the user made of the item."""

    def __init__(self, neighbors: np.ndarray, everyone: Ratings, words: Wording) -> None:
        self.neighbors, self.everyone, self.words = neighbors, everyone, words
        self.sentence = functools.cache(self._sentence)

    def _sentence(self, people: int, rated: int, liked: int) -> str:
        who = f"{rated} of the {people} people most like you"
        return self.words.crowd(who, rated, liked) if rated >= FEWEST_PEOPLE else ""

    def find(self, own: Ratings, users: np.ndarray, items: np.ndarray) -> Findings:
        near = self.neighbors[users]
        ratings = self.everyone.by_item.along(items, near)
        rated, liked = ~np.isnan(ratings), (ratings >= self.everyone.threshold).sum(1)
        people = (near >= 0).sum(1).tolist()
        texts = list(map(self.sentence, people, rated.sum(1).tolist(), liked.tolist()))

        def detail(pair: int) -> CrowdEvidence:
            return crowd_evidence(texts[pair], people[pair], ratings[pair, rated[pair]], self.words)

        return Findings(texts, (liked > 0) & (rated.sum(1) >= FEWEST_PEOPLE), detail)

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        near = members(self.neighbors[users], self._rated.shape[0])
        rated, liked = ((near @ table).toarray() for table in (self._rated, self.everyone.likes))
        return (rated >= FEWEST_PEOPLE) & (liked > 0)

    @functools.cached_property
    def _rated(self) -> sp.csr_array:
        return pattern(self.everyone.matrix)


class InfluenceStyle:
    """What the user made of the items most like this one. Only liked ones are named."""

    def __init__(self, neighbors: np.ndarray, similarities: np.ndarray, words: Wording) -> None:
        self.neighbors, self.similarities, self.words = neighbors, similarities, words
        self.opening = functools.cache(self._opening)

    def _opening(self, rated: int, liked: int) -> str:
        did = "chose" if self.words.counts else "rated"
        verdict = "" if liked == rated else f" and liked {liked}"
        lead = ", such as" if liked > NAMED else ":"
        return f"You {did} {self.words.some(rated, 'similar ')}{verdict}{lead} "

    def find(self, own: Ratings, users: np.ndarray, items: np.ndarray) -> Findings:
        near, words = self.neighbors[items], self.words
        ratings = own.along(users, near)
        likes = ratings >= own.threshold
        rated, liked = (~np.isnan(ratings)).sum(1).tolist(), likes.sum(1)
        named = np.flatnonzero(likes & (likes.cumsum(1, np.int32) <= NAMED))  # nearest first
        titles = map(words.rated, near.take(named).tolist(), ratings.take(named).tolist())
        openings = np.fromiter(map(self.opening, rated, liked.tolist()), object)
        texts = listings(openings, titles, np.minimum(liked, NAMED), ".")

        def detail(pair: int) -> InfluenceEvidence:
            rows = near[pair], ratings[pair], self.similarities[items[pair]]
            found = zip(*(row[likes[pair]].tolist() for row in rows), strict=True)
            alike = [
                SimilarItem(words.item(item), words.title(item), number(rating), number(cosine))
                for item, rating, cosine in found
            ]
            return InfluenceEvidence(texts[pair], rated[pair], alike)

        return Findings(texts, liked > 0, detail)

    @functools.cached_property
    def _neighbor_of(self) -> sp.csr_array:
        return members(self.neighbors, len(self.neighbors), bool).T.tocsr()

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        return (own.likes[users] @ self._neighbor_of).toarray()
