"""The correlation behind tag relevance, over every (tag, item, rater) triple, a few tags a step."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf import limits, threads
from jaxemf.data.dataset import Taggings
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import Lookup
from jaxemf.linalg.shapes import Scalar
from jaxemf.linalg.traced import is_traced, namespace, narrow

TRIPLES_PER_STEP = 2**16  # whose arrays stay in cache
FEWEST_USERS = 3
_NOISE = 1e-10  # a variance below this share of the values' own size is rounding error


def smoothed(total: Any, weight: Any, smoothing: Scalar) -> Any:
    """tagPref_ut − r̄_u (Eq. 4), from total = Σ_i (r_ui − r̄_u) share_it, weight = Σ_i share_it."""
    return total / namespace(total, smoothing).where(weight > 0, weight + smoothing, 1)


def correlate_with_preference(
    centered: sp.csr_array, shares: sp.csr_array, smoothing: Scalar, taggings: Taggings | None
) -> Any:
    """The relevance (Eq. 5) of each stored entry of `shares`, over raters or any given taggers."""
    n_users, raters = centered.shape[0], sp.csr_array(centered.T)
    by_tag = sp.csr_array(blocks.refill(shares, np.arange(shares.nnz)).T)  # holds entry numbers
    applied = None if taggings is None else _who_applied(taggings, shares, n_users)

    def correlate(tags: slice) -> Any:
        part = by_tag[tags]
        ratings, share = raters[part.indices], shares.data[part.data]  # a row per entry
        x, sizes = ratings.data, blocks.lengths(ratings)
        groups = ratings.indices + np.repeat(blocks.row_of(part) * n_users, sizes)
        if part.shape[0] * n_users > 8 * len(x):
            groups = _renumber(groups, part.shape[0] * n_users)

        # The two sums of each rater's preference for the tag.
        weights = np.repeat(share, sizes)
        weighted = x * weights
        total, weight = (np.bincount(groups, terms)[groups] for terms in (weighted, weights))
        if applied is None:
            chosen = weight > weights  # they rated another item with the tag
            total, weight = total - weighted, weight - weights
        else:
            chosen = applied.at(np.repeat(part.data, sizes), ratings.indices) > 0
        return narrow(
            _pearson(ratings, x * chosen, smoothed(total * chosen, weight, smoothing), chosen)
        )

    triples = blocks.row_sums(by_tag, blocks.lengths(raters)[by_tag.indices])
    if is_traced(smoothing):  # one program holds every triple
        limits.require_memory(100 * triples.sum(), "Tracing tag relevance", "Keep fewer tags.")
        values = correlate(slice(None))
    else:
        values = np.concatenate(
            threads.parallel(correlate, blocks.spans(triples, TRIPLES_PER_STEP))
        )
    return values[np.argsort(by_tag.data)]


def _pearson(entries: sp.csr_array, x: np.ndarray, y: Any, chosen: np.ndarray) -> Any:
    """Per row of `entries`, the correlation over its chosen ones; x and y are 0 at the others."""
    xp = namespace(y)
    n, sum_x, sum_y = (blocks.row_sums(entries, terms) for terms in (chosen, x, y))
    safe_n = np.maximum(n, 1)
    # A traced y is float32, whose variance would cancel away unless it is centered first.
    y = chosen * (y - (sum_y / safe_n)[blocks.row_of(entries)])
    xx, yy, xy = (blocks.row_sums(entries, a * b) for a, b in ((x, x), (y, y), (x, y)))
    size = xx + yy + sum_y**2 / safe_n
    xx, xy = xx - sum_x**2 / safe_n, xy - sum_x * blocks.row_sums(entries, y) / safe_n
    defined = (n >= FEWEST_USERS) & (xp.minimum(xx, yy) > _NOISE * size)
    pearson = defined * xy / xp.sqrt(xp.where(defined, xx * yy, 1))
    return xp.where(abs(pearson) > 1e-6, xp.clip(pearson, -1, 1), 0)


def _renumber(keys: np.ndarray, bound: int) -> np.ndarray:
    """Numbers below len(keys) that are equal where the keys are."""
    if bound > 4 * blocks.BLOCK_ENTRIES:
        return np.unique(keys, return_inverse=True)[1]
    last_seen = np.empty(bound, np.intp)
    last_seen[keys] = np.arange(len(keys))
    return last_seen[keys]


def _who_applied(taggings: Taggings, shares: sp.csr_array, n_users: int) -> Lookup:
    """Lookup of `shares` × users: positive where the user gave that item that tag."""
    items, tags, users, counts = taggings.where((taggings.users >= 0) & (taggings.counts > 0))
    entries = Lookup(blocks.refill(shares, np.arange(shares.nnz))).at(items, tags)
    return Lookup(sp.csr_array((counts, (entries.astype(int), users)), (shares.nnz, n_users)))
