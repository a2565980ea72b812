"""The scores of the ranking objective: factors, plus neighbors for what the factors miss.

With X the users × items interest, R = X − PQᵀ what the factors leave of it, and F the items'
tags and features, a person whose interest is the row x has the scores

    (p Qᵀ + a · x RᵀR + b · x FFᵀ) ∘ boost,    p = x Q (QᵀQ + τI)⁻¹.

That is x times one items × items matrix, which never exists whole: it is a product of sparse
matrices plus one of low rank. So memory follows the number of ratings, a score splits exactly over
the person's ratings, and a new person needs no training.
"""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.graphs import blocks
from jaxemf.objectives.arrays import Hyper, Params
from jaxemf.objectives.interest import Interest, Weighting, relative_popularity
from jaxemf.objectives.profiles import descriptions
from jaxemf.objectives.spectrum import multiply
from jaxemf.objectives.tuned import noise_level
from jaxemf.serving.linked import Linked
from jaxemf.serving.scorer import Scorer

_SAMPLE, _BEST = 16, 50  # content is weighed on the best scores of a few users
_FLOOR = 1e-5
_PASSES = 8  # of the power iteration for ‖R‖


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """The items × items matrix (linksᵀ links + sources targetsᵀ) ∘ boost."""

    links: sp.csr_array
    sources: np.ndarray
    targets: np.ndarray
    boost: np.ndarray

    @cached_property
    def linked(self) -> Linked:
        return Linked(self.links)

    def rows(self, interest: sp.csr_array, offsets: Any = 0) -> np.ndarray:
        """interest @ the matrix, with `offsets` added to the low-rank coordinates."""
        scores = (interest @ self.sources + offsets) @ self.targets.T
        scores += self.linked.rows(interest)
        scores *= self.boost
        return scores

    def at(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """These cells of the matrix."""
        low_rank = _dots(self.sources, sources, self.targets, targets)
        return (self.linked.cells.at(targets, sources) + low_rank) * self.boost[targets]


def _dots(left: np.ndarray, rows: np.ndarray, right: np.ndarray, cols: np.ndarray) -> np.ndarray:
    dots = np.empty(len(rows), np.float32)
    for part in blocks.slices(len(rows), 2**10):  # the gathered rows stay in cache
        dots[part] = np.einsum("nk,nk->n", left.take(rows[part], 0), right.take(cols[part], 0))
    return dots


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Neighborhood(Scorer):
    """score = interest[u] @ weights + a baseline, made of `offsets` and `floor`.

    Attributes:
        offsets: users × K, the trained factors less those that the history alone gives. Only
            added terms make them differ.
        floor: a trace of each item's popularity, which orders what a history says nothing about.
    """

    kind: ClassVar[str] = "neighborhood"
    weights: Weights
    weighting: Weighting
    interest: sp.csr_array
    offsets: np.ndarray
    floor: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        people, rows = np.unique(users, return_inverse=True)
        own, weights = self.interest[people], self.weights
        vectors = own @ weights.sources + self._offsets(people)
        sums = weights.linked.at(own, rows, items) + _dots(vectors, rows, weights.targets, items)
        return sums * weights.boost[items] + self.floor[items]

    def rows(self, users: np.ndarray) -> np.ndarray:
        scores = self.weights.rows(self.interest[users], self._offsets(users))
        scores += self.floor
        return scores

    def contributions(
        self, users: np.ndarray, items: np.ndarray
    ) -> tuple[sp.csr_array, np.ndarray]:
        own, weights = self.interest[users], self.weights
        shares = own.data * weights.at(own.indices, items[blocks.row_of(own)])
        baselines = np.einsum("nk,nk->n", self._offsets(users), weights.targets[items])
        return blocks.refill(own, shares), baselines * weights.boost[items] + self.floor[items]

    def for_histories(self, histories: sp.csr_array) -> Neighborhood:
        known = blocks.lengths(histories) > 0
        offsets = np.zeros((len(known), 0), np.float32)
        interest = self.weighting(histories)
        return dataclasses.replace(self, interest=interest, offsets=offsets, known_users=known)

    def fits(self, users: int, items: int) -> bool:
        weights, rule = self.weights, self.weighting
        per_item, width = (weights.boost, rule.item_weights, self.floor), weights.sources.shape[-1]
        tables = weights.sources, weights.targets, *per_item, self.offsets
        shapes = [(items, width)] * 2 + [(items,)] * len(per_item)
        shapes.append((users, min(self.offsets.shape[1], width)))
        numbers = *tables, weights.links.data, self.interest.data, np.array(rule[:-1], float)
        return (
            super().fits(users, items)
            and [table.shape for table in tables] == shapes
            and (self.interest.shape, weights.links.shape[1]) == ((users, items), items)
            and all(np.isfinite(values).all() for values in numbers)
        )

    def _offsets(self, users: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(users), self.weights.sources.shape[1]), np.float32)
        padded[:, : self.offsets.shape[1]] = self.offsets[users]
        return padded


def neighborhood(data: Dataset, interest: Interest, params: Params, hyper: Hyper) -> Neighborhood:
    """The scorer of host `params`, which were fitted to `interest`.

    In `hyper`, "neighbors" is a in units of 1/‖R‖², "content" is the size of the best content
    scores beside the best others, and "popularity" is a power of the item's count. Times that,
    the boost undoes the damping of popular items.
    """
    x = sp.csr_array(interest.matrix)
    p, q = (np.asarray(table, np.float32) for table in (params.users, params.items))
    ridge = float(hyper["threshold"] * noise_level(data.user_counts, data.item_counts))
    encoder = q @ np.linalg.pinv(q.T @ q + ridge * np.eye(q.shape[1])).astype(np.float32)
    offsets = p - multiply(x, encoder)
    if np.abs(offsets).max() <= 1e-4 * np.abs(p).max():  # rounding: the history says it all
        offsets = offsets[:, :0]

    # RᵀR = XᵀX − M Qᵀ − Q Mᵀ + Q PᵀP Qᵀ, with M = XᵀP.
    size = max(_residual_norm(x, p, q), ridge, 1e-3)
    a, m = np.float32(max(hyper["neighbors"], 0) / size**2), multiply(x.T, p)
    sources = np.hstack([encoder - a * m + a * q @ (p.T @ p), -a * q])
    boost = relative_popularity(data) ** np.float32(hyper["popularity"])
    boost /= interest.weighting.item_weights
    weights = Weights(x * np.sqrt(a), sources, np.hstack([q, m]), boost)

    known = (data.item_counts > 0) | q.any(axis=1)
    if hyper["content"] > 0 and (content := _content(data, x, weights)).nnz:
        links = sp.vstack([weights.links, content * np.sqrt(np.float32(hyper["content"]))], "csr")
        weights = dataclasses.replace(weights, links=links)
        known[content.indices] = True
    floor = (_FLOOR * data.item_counts / data.item_counts.max()).astype(np.float32)
    return Neighborhood(weights, interest.weighting, x, offsets, floor, data.user_counts > 0, known)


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
