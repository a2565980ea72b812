"""Predicted ratings, corrected by how the same user surprised the factors on similar items.

With e_uj the error on a rated item, the correction for item i is

    Σ_j e_uj (neighbors · A_ij + content · B_ij) / sqrt(n_u + 10),

where A is the cosine of the items' raters, and B that of their tags plus that of their features.
It matters on long-tailed data, where a few factors cannot tell rare items apart.
"""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.interest import interest
from jaxemf.auto.profiles import descriptions
from jaxemf.data.dataset import Dataset
from jaxemf.graphs import GraphSet
from jaxemf.linalg import blocks
from jaxemf.linalg.blocks import unit_rows
from jaxemf.linalg.route import Route
from jaxemf.objectives.arrays import Hyper
from jaxemf.serving.scorers.scorer import FoldIn, Scorer

_DAMPING = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corrected(Scorer):
    """score = base + errors[u] @ linksᵀ links."""

    kind: ClassVar[str] = "corrected"
    base: Scorer
    errors: sp.csr_array
    links: sp.csr_array
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.base.at(users, items) + self._route.at(self.errors, users, items)

    def rows(self, users: np.ndarray) -> np.ndarray:
        return self.base.rows(users) + self._route.rows(self.errors[users])

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        return _correct(fold_in(), histories, self.links, graphs.data.scale)

    def of_users(self, rows: np.ndarray) -> Corrected:
        base = self.base.of_users(rows)
        return Corrected(base, self.errors[rows], self.links, base.known_users, self.known_items)

    def fits(self, users: int, items: int) -> bool:
        return (
            super().fits(users, items)
            and self.base.fits(users, items)
            and (self.errors.shape, self.links.shape[1]) == ((users, items), items)
            and all(np.isfinite(entries.data).all() for entries in (self.errors, self.links))
        )

    @cached_property
    def _route(self) -> Route:
        return Route.through(self.links)


def corrected(data: Dataset, base: Scorer, hyper: Hyper) -> Scorer:
    """`base` under the weights "neighbors" and "content" of `hyper`; itself if both are 0."""
    links = [
        vectors(data).T * np.sqrt(np.float32(hyper[name]))
        for name, vectors in (("neighbors", _raters), ("content", descriptions))
        if hyper[name] > 0
    ]
    if not links:
        return base
    return _correct(base, data.matrix, sp.vstack(links, format="csr"), data.scale)


def _correct(
    base: Scorer, ratings: sp.csr_array, links: sp.csr_array, scale: tuple[float, float]
) -> Corrected:
    users = blocks.row_of(ratings)
    errors = ratings.data - base.at(users, ratings.indices).clip(*scale)
    errors /= np.sqrt(blocks.lengths(ratings) + _DAMPING)[users]
    return Corrected(
        base, blocks.refill(ratings, errors), links, base.known_users, base.known_items
    )


def _raters(data: Dataset) -> sp.csr_array:
    rated = interest(data, contrast=0, user_damping=0.4, item_damping=0)
    return unit_rows(sp.csr_array(rated.matrix.T))
