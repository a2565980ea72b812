"""The correlation behind tag relevance, over every (tag, item, rater) triple, a few tags a step."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.data.dataset import Taggings
from jaxemf.graphs.algebra import blocks

TRIPLES_PER_STEP = 2**16  # whose arrays stay in cache
FEWEST_USERS = 3
_NOISE = 1e-10  # a variance below this share of the values' own size is rounding error


def correlate_with_preference(
    centered: sp.csr_array, shares: sp.csr_array, smoothing: float, taggings: Taggings | None
) -> np.ndarray:
    """The relevance for each stored cell of `shares`, over raters or, if given, over taggers."""
    n_users, raters = centered.shape[0], sp.csr_array(centered.T)
    by_tag = sp.csr_array(blocks.refill(shares, np.arange(shares.nnz)).T)  # holds cell numbers
    applied = None if taggings is None else _who_applied(taggings, shares, n_users)
    values = np.zeros(shares.nnz, np.float32)

    def step(tags: slice) -> None:
        part = by_tag[tags]
        ratings, share = raters[part.indices], shares.data[part.data]  # a row per cell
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
        y = total / np.maximum(weight + smoothing, 1e-30)
        values[part.data] = _pearson(ratings, x * chosen, y * chosen, chosen)

    triples = blocks.row_sums(by_tag, blocks.lengths(raters)[by_tag.indices])
    threads.parallel(step, blocks.spans(triples, TRIPLES_PER_STEP))
    return values


def _pearson(cells: sp.csr_array, x: np.ndarray, y: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Per row of `cells`, the correlation over its chosen entries; x and y are 0 at the others."""
    n, sum_x, sum_y = (blocks.row_sums(cells, terms) for terms in (chosen, x, y))
    xx, yy, xy = (blocks.row_sums(cells, a * b) for a, b in ((x, x), (y, y), (x, y)))
    size, safe_n = xx + yy, np.maximum(n, 1)
    xx, yy, xy = xx - sum_x**2 / safe_n, yy - sum_y**2 / safe_n, xy - sum_x * sum_y / safe_n
    defined = (n >= FEWEST_USERS) & (np.minimum(xx, yy) > _NOISE * size)
    pearson = defined * xy / np.sqrt(np.where(defined, xx * yy, 1))
    return np.where(np.abs(pearson) > 1e-6, np.clip(pearson, -1, 1), 0)


def _renumber(keys: np.ndarray, bound: int) -> np.ndarray:
    """Numbers below len(keys) that are equal where the keys are."""
    if bound > 4 * blocks.BLOCK_CELLS:
        return np.unique(keys, return_inverse=True)[1]
    last_seen = np.empty(bound, np.intp)
    last_seen[keys] = np.arange(len(keys))
    return last_seen[keys]


def _who_applied(taggings: Taggings, shares: sp.csr_array, n_users: int) -> blocks.Cells:
    """Cells of `shares` × users: positive where the user gave that item that tag."""
    items, tags, users, counts = taggings.where((taggings.users >= 0) & (taggings.counts > 0))
    cells = blocks.Cells(blocks.refill(shares, np.arange(shares.nnz))).at(items, tags)
    return blocks.Cells(sp.csr_array((counts, (cells.astype(int), users)), (shares.nnz, n_users)))
