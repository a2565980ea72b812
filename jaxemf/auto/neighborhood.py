"""The scores of the ranking objective: factors, plus neighbors for what the factors miss.

With X the users × items interest, R = X − PQᵀ what the factors leave of it, and F the items'
tags and features, a person whose interest is the row x, with dislikes below zero, has the scores

    (p Qᵀ + a · x RᵀR + b · x FFᵀ) ∘ boost,    p = x Q (QᵀQ + τI)⁻¹.

That is x times a product of sparse matrices, plus x times one of low rank: a blend of two routes.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.blended import Blended, Mix
from jaxemf.auto.interest import Weighting, noise_level, relative_popularity
from jaxemf.auto.memories import Memories
from jaxemf.auto.profiles import descriptions
from jaxemf.data.dataset import Dataset
from jaxemf.graphs import Graph
from jaxemf.linalg import blocks
from jaxemf.linalg.product import chain
from jaxemf.linalg.route import Route
from jaxemf.objectives.arrays import Hyper, Params
from jaxemf.serving.scorers.scorer import SCORERS, Factors

_SAMPLE, _BEST = 16, 50  # content is weighed on the best scores of a few users
_FLOOR = 1e-5
_LIKE = 3  # votes for an item from someone who liked it; any other rating is one
_PASSES = 8  # of the power iteration for ‖R‖


def neighborhood(data: Dataset, interest: Graph, params: Params, hyper: Hyper) -> Blended:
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
    boost = boost / rule.item_weights if rule else boost
    votes = np.bincount(data.item_rows, np.where(data.ratings >= data.liked, _LIKE, 1), len(q))
    floor = ((_FLOOR + hyper["baseline"]) * votes / votes.max()).astype(np.float32)
    own, known = rule.signed(data.matrix) if rule else x, (data.item_counts > 0) | q.any(axis=1)

    def through(links: sp.csr_array) -> Blended:
        weights = {
            "links": links,
            "users": root * p,
            "items": q,
            "inverse": inverse,
            "boost": boost,
        }
        return as_blend(weights, rule, own, offsets, floor, data.user_counts > 0, known)

    scorer = through(root * x)
    if hyper["content"] > 0 and (content := _content(data, x, scorer)).nnz:
        known[content.indices] = True
        return through(
            sp.vstack([root * x, content * np.sqrt(np.float32(hyper["content"]))], "csr")
        )
    return scorer


def as_blend(
    weights: dict[str, Any],
    weighting: Weighting | None,
    interest: sp.csr_array,
    offsets: np.ndarray,
    floor: np.ndarray,
    known_users: np.ndarray,
    known_items: np.ndarray,
) -> Blended:
    """interest @ (Q inverse Qᵀ + (links − PQᵀ)ᵀ(links − PQᵀ)) ∘ boost + offsets Qᵀ ∘ boost + floor.

    The arguments are the fields of a "neighborhood" in a file of format 1. P, `weights["users"]`,
    covers the first rows of the links.
    """
    links, p, q, inverse, boost = (
        weights[n] for n in ("links", "users", "items", "inverse", "boost")
    )
    m = links[: len(p)].T @ p
    low_rank = Route(np.hstack([q @ (inverse + p.T @ p) - m, -q]), np.hstack([q, m]).T)
    routes = {"together": Route.through(links), "spectrum": low_rank}
    gains = {"together": np.ones((1, 1), "f"), "spectrum": np.ones((1, 2 * q.shape[1]), "f")}
    known, rule = (known_users, known_items), weighting and Memories(["interest"], weighting)
    moved = Factors(offsets, q * boost[:, None], 0 * offsets[:, 0], 0 * boost, *known)
    mixes = {"any": Mix(gains, boost, floor)}
    return Blended(
        routes, mixes, interest, interest.data[None], rule, *known, moved if offsets.any() else None
    )


SCORERS.update(neighborhood=as_blend, weights=dict)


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


def _content(data: Dataset, x: sp.csr_array, scorer: Blended) -> sp.csr_array:
    """Fᵀ, scaled so that the best scores from content are as large as the best from `scorer`."""
    labels = sp.csr_array(descriptions(data).T)
    if not labels.nnz:
        return labels
    # A label that many items share says less about each of them.
    rarity = (1 + blocks.row_sums(labels, labels.data**2)).astype(np.float32) ** -0.25
    labels = blocks.refill(labels, labels.data * rarity[blocks.row_of(labels)])
    by_length = np.argsort(data.user_counts, kind="stable")[-np.count_nonzero(data.user_counts) :]
    users = by_length[(np.arange(_SAMPLE) * 2 + 1) * len(by_length) // (2 * _SAMPLE)]
    sample, boost = x[users], scorer.mix.boost

    def best(scores: np.ndarray) -> float:
        return float(np.sort(np.maximum(scores, 0), axis=1)[:, -_BEST:].mean())

    own = best((labels.T @ (labels @ sample.T).toarray()).T * boost)
    others = best(sum(route.rows(sample) for route in scorer.routes.values()) * boost)
    return labels * np.float32(np.sqrt(others / own) if own and others else 1)
