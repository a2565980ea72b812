"""A scorer as one request sees it: for its own people, and under its boosts."""

from __future__ import annotations

import dataclasses

import numpy as np

from jaxemf.serving.scorers.scorer import Scorer


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Viewed(Scorer):
    """Row n is `users[n]` of `base`. A boost multiplies a score, or divides a negative one."""

    base: Scorer
    users: np.ndarray
    boosts: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    @classmethod
    def of(cls, base: Scorer, users: np.ndarray, boosts: np.ndarray | None) -> Viewed:
        boosts = np.ones(len(base.known_items), np.float32) if boosts is None else boosts
        known = base.known_users[users], base.known_items
        return cls(base.for_many(len(users)), users, boosts, *known)

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return _lifted(self.base.at(self.users[users], items), self.boosts[items])

    def rows(self, users: np.ndarray) -> np.ndarray:
        scores, moved = np.array(self.base.rows(self.users[users])), self.boosts != 1
        scores[:, moved] = _lifted(scores[:, moved], self.boosts[moved])
        return scores

    def unboosted(self, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The scores of `base`, from these of the same items."""
        return _lifted(scores, 1 / self.boosts[items])


def _lifted(scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return np.where(scores > 0, scores * factors, scores / factors)
