"""Evidence from other people: those most like the user, or everyone."""

import functools

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg import blocks
from jaxemf.linalg.top import members
from jaxemf.serving.explain.explanation import Bar, CrowdEvidence
from jaxemf.serving.explain.style import FEWEST_PEOPLE, Findings, as_mask, each, mostly, surprise
from jaxemf.serving.explain.tables import Ratings, tally
from jaxemf.serving.explain.wording import Wording

_LEAST = 0.25  # surprise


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
    """More of the people most like the user liked the item than so many of anyone would."""

    def __init__(self, neighbors: np.ndarray, everyone: Ratings, words: Wording) -> None:
        self.neighbors, self.everyone, self.words = neighbors, everyone, words
        census = words.data.census
        self.rates, self.usual = census.likes / census.people, census.usual
        self.brief = functools.cache(lambda n, of: words.say("neighbors", liked=n, people=of))

    def _strengths(
        self, liked: np.ndarray, rated: np.ndarray, people: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        found = surprise(liked, people * self.rates[items])
        return found * (
            (found >= _LEAST) & (liked >= FEWEST_PEOPLE) & mostly(liked, rated, self.usual)
        )

    def find(
        self, own: Ratings, users: np.ndarray, items: np.ndarray, shares: sp.csr_array | None
    ) -> Findings:
        near, words = self.neighbors[users], self.words
        ratings, people = self.everyone.by_item.along(items, near), (near >= 0).sum(1)
        rated, liked = ~np.isnan(ratings), (ratings >= self.everyone.threshold).sum(1)

        def detail(pair: int) -> CrowdEvidence:
            given, text = ratings[pair, rated[pair]], self.brief(liked[pair], people[pair])
            if not words.counts:
                counts = {"rated": len(given), "people": people[pair], "liked": liked[pair]}
                text = words.say("neighbors_rated", **counts, praise=words.praise)
            return crowd_evidence(text, int(people[pair]), given, words)

        strengths = self._strengths(liked, rated.sum(1), people, items)
        return Findings(strengths, each(self.brief, liked, people), detail)

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        near = members(self.neighbors[users], self._votes.shape[0], np.int64)
        votes = near @ self._votes
        people = blocks.lengths(near)[blocks.row_of(votes)]
        return as_mask(votes, self._strengths(*tally(votes.data), people, votes.indices) > 0)

    @functools.cached_property
    def _votes(self) -> sp.csr_array:
        return self.everyone.votes()
