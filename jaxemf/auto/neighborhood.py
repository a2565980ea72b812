"""The scores of the ranking objective: factors, plus neighbors for what the factors miss.

With X the users × items interest, R = X − PQᵀ what the factors leave of it, and F the items'
tags and features, a person whose interest is the row x, with dislikes below zero, has the scores

    (p Qᵀ + a · x RᵀR + b · x FFᵀ) ∘ boost,    p = x Q (QᵀQ + τI)⁻¹.

That is x times one items × items matrix: a product of sparse matrices plus one of low rank. So
memory follows the number of ratings, a score splits exactly over the person's ratings, and a new
person needs no training.
"""

from __future__ import annotations

import dataclasses
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.interest import Weighting, noise_level, relative_popularity
from jaxemf.auto.profiles import descriptions
from jaxemf.auto.weights import Weights
from jaxemf.data.dataset import Dataset
from jaxemf.graphs import Graph, GraphSet
from jaxemf.linalg import blocks
from jaxemf.linalg.product import chain
from jaxemf.objectives.arrays import Hyper, Params
from jaxemf.serving.scorers.scorer import FoldIn, Scorer

_SAMPLE, _BEST = 16, 50  # content is weighed on the best scores of a few users
_FLOOR = 1e-5
_LIKE = 3  # votes for an item from someone who liked it; any other rating is one
_PASSES = 8  # of the power iteration for ‖R‖


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Neighborhood(Scorer):
    """score = interest[u] @ weights + a baseline, made of `offsets` and `floor`.

    Attributes:
        weights: its `links` are √a·X above √b·Fᵀ, and its `users` are √a·P.
        weighting: the rule of the built-in interest; None for a graph of the user's own.
        offsets: users × K, the trained factors less those that the history alone gives. Only
            added terms make them differ.
        floor: each item's popularity, which orders what a history says little about.
    """

    kind: ClassVar[str] = "neighborhood"
    records: ClassVar[dict[str, type]] = {"weights": Weights, "weighting": Weighting}
    weights: Weights
    weighting: Weighting | None
    interest: sp.csr_array
    offsets: np.ndarray
    floor: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.weights.at(self.interest, users, items) + self._baselines(users, items)

    def rows(self, users: np.ndarray) -> np.ndarray:
        scores, offsets = self.weights.rows(self.interest[users]), self.offsets[users]
        if offsets.any():
            scores += offsets @ self.weights.items.T * self.weights.boost
        scores += self.floor
        return scores

    def for_many(self, people: int) -> Neighborhood:
        return dataclasses.replace(self, weights=self.weights.for_many(people))

    def contributions(
        self, users: np.ndarray, items: np.ndarray
    ) -> tuple[sp.csr_array, np.ndarray]:
        return self.weights.shares(self.interest[users], items), self._baselines(users, items)

    def _baselines(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        moved = np.einsum("nk,nk->n", self.offsets[users], self.weights.items[items])
        return moved * self.weights.boost[items] + self.floor[items]

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        known = blocks.lengths(histories) > 0
        offsets = np.zeros((len(known), self.offsets.shape[1]), np.float32)
        if self.weighting:
            interest = self.weighting.signed(histories)
        else:
            interest = _at_ratings(graphs.get("interest").for_users(histories), histories)
        return dataclasses.replace(self, interest=interest, offsets=offsets, known_users=known)

    def of_users(self, rows: np.ndarray) -> Neighborhood:
        weights = self.weights
        links = weights.links[np.r_[rows, len(weights.users) : weights.links.shape[0]]]
        weights = dataclasses.replace(weights, links=links, users=weights.users[rows])
        own = {name: getattr(self, name)[rows] for name in ("interest", "offsets", "known_users")}
        return dataclasses.replace(self, weights=weights, **own)

    def fits(self, users: int, items: int) -> bool:
        weights, rule, rank = self.weights, self.weighting, len(self.weights.inverse)
        tables = [
            *((table, (users, rank)) for table in (weights.users, self.offsets)),
            *((table, (items,)) for table in (weights.boost, self.floor)),
            *([(rule.item_weights, (items,))] if rule else []),
            (weights.items, (items, rank)),
            (weights.inverse, (rank, rank)),
        ]
        constants = np.array([*rule[:5], rule.disliked or 0] if rule else [], float)
        numbers = weights.links.data, self.interest.data, constants
        return (
            super().fits(users, items)
            and all(table.shape == shape and np.isfinite(table).all() for table, shape in tables)
            and (self.interest.shape, weights.links.shape[1]) == ((users, items), items)
            and weights.links.shape[0] >= users
            and all(np.isfinite(values).all() for values in numbers)
        )


def neighborhood(data: Dataset, interest: Graph, params: Params, hyper: Hyper) -> Neighborhood:
    """The scorer of host `params`, which were fitted to `interest`.

    In `hyper`, "neighbors" is a in units of 1/‖R‖², "content" is the size of the best content
    scores beside the best others, and "popularity" is a power of the item's count. Times that,
    the boost undoes the damping of popular items. "baseline" is what the most popular item gets
    for its popularity alone.
    """
    x, rule = _at_ratings(interest, data.matrix), getattr(interest, "weighting", None)
    p, q = (np.asarray(table, np.float32) for table in (params.users, params.items))
    ridge = float(hyper["threshold"] * noise_level(data.user_counts, data.item_counts))
    inverse = np.linalg.pinv(q.T @ q + ridge * np.eye(q.shape[1])).astype(np.float32)
    offsets = p - chain(x, q) @ inverse
    if np.abs(offsets).max() <= 1e-4 * np.abs(p).max():  # rounding: the history says it all
        offsets[:] = 0

    root = np.float32(max(hyper["neighbors"], 0) ** 0.5 / max(_residual_norm(x, p, q), ridge, 1e-3))
    boost = relative_popularity(data) ** np.float32(hyper["popularity"])
    weights = Weights(root * x, root * p, q, inverse, boost / rule.item_weights if rule else boost)

    known = (data.item_counts > 0) | q.any(axis=1)
    if hyper["content"] > 0 and (content := _content(data, x, weights)).nnz:
        links = sp.vstack([weights.links, content * np.sqrt(np.float32(hyper["content"]))], "csr")
        weights = dataclasses.replace(weights, links=links)
        known[content.indices] = True
    votes = np.bincount(data.item_rows, np.where(data.ratings >= data.liked, _LIKE, 1), len(q))
    floor = ((_FLOOR + hyper["baseline"]) * votes / votes.max()).astype(np.float32)
    own = rule.signed(data.matrix) if rule else x
    return Neighborhood(weights, rule, own, offsets, floor, data.user_counts > 0, known)


def _at_ratings(interest: Graph, ratings: sp.csr_array) -> sp.csr_array:
    """The loss reads the interest at the rated pairs alone."""
    if hasattr(interest, "weighting"):
        return interest.weighting(ratings)
    return blocks.refill(ratings, interest.at(blocks.row_of(ratings), ratings.indices))


def _residual_norm(x: sp.csr_array, p: np.ndarray, q: np.ndarray) -> float:
    """The largest singular value of X − PQᵀ."""
    vector, square = np.random.default_rng(0).standard_normal(len(q), np.float32), 0.0
    for _ in range(_PASSES):
        vector /= max(float(np.linalg.norm(vector)), 1e-30)
        image = x @ vector - p @ (vector @ q)
        vector = x.T @ image - q @ (image @ p)
        square = float(np.linalg.norm(vector))
    return square**0.5


def _content(data: Dataset, x: sp.csr_array, weights: Weights) -> sp.csr_array:
    """Fᵀ, scaled so that the best scores from content are as large as the best from `weights`."""
    labels = sp.csr_array(descriptions(data).T)
    if not labels.nnz:
        return labels
    # A label that many items share says less about each of them.
    rarity = (1 + blocks.row_sums(labels, labels.data**2)).astype(np.float32) ** -0.25
    labels = blocks.refill(labels, labels.data * rarity[blocks.row_of(labels)])
    by_length = np.argsort(data.user_counts, kind="stable")[-np.count_nonzero(data.user_counts) :]
    sample = x[by_length[(np.arange(_SAMPLE) * 2 + 1) * len(by_length) // (2 * _SAMPLE)]]

    def best(scores: np.ndarray) -> float:
        return float(np.sort(np.maximum(scores, 0), axis=1)[:, -_BEST:].mean())

    own = best((labels.T @ (labels @ sample.T).toarray()).T * weights.boost)
    others = best(weights.rows(sample))
    return labels * np.float32(np.sqrt(others / own) if own and others else 1)
