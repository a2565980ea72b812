"""The correlation behind tag relevance, over every (tag, item, rater) triple, a few tags a step."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime
from jaxemf.data.dataset import Taggings
from jaxemf.graphs import blocks
from jaxemf.graphs.factor import pad

TRIPLES_PER_STEP = 2**19
FEWEST_USERS = 3
_NOISE = 1e-10  # a variance below this share of the values' own size is rounding error


@runtime.kernel(static_argnames="leave_out")
def pearson_by_cell(
    x: jax.Array,
    shares: jax.Array,
    cells: jax.Array,
    groups: jax.Array,
    chosen: jax.Array,
    smoothing: jax.Array,
    leave_out: bool,
) -> jax.Array:
    """Correlate centered ratings `x` with the raters' centered preferences, per (tag, item) cell.

    Each argument has an entry per triple, but `shares` has one per cell. `groups` numbers the
    (tag, user) pairs, and `chosen` marks the triples that enter the correlation.
    """

    def total(index: jax.Array, size: int, *columns: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(jnp.stack(columns, 1), index, size, mode="promise_in_bounds")

    share, n_cells = shares[cells], len(shares)
    weighted, weight, count = total(groups, len(x), x * share, share, jnp.ones_like(x))[groups].T
    if leave_out:
        weighted, weight, chosen = weighted - x * share, weight - share, chosen & (count > 1)
    y = weighted / jnp.maximum(weight + smoothing, 1e-30)
    x, y, one = (jnp.where(chosen, column, 0) for column in (x, y, jnp.ones_like(x)))

    n, sum_x, sum_y, size = total(cells, n_cells, one, x, y, x * x + y * y).T
    safe_n = jnp.maximum(n, 1)
    dx, dy = one * (x - (sum_x / safe_n)[cells]), one * (y - (sum_y / safe_n)[cells])
    ex, ey, xx, yy, xy = total(cells, n_cells, dx, dy, dx * dx, dy * dy, dx * dy).T
    # ex and ey are what rounding left of the means.
    xx, yy, xy = xx - ex * ex / safe_n, yy - ey * ey / safe_n, xy - ex * ey / safe_n
    defined = (n >= FEWEST_USERS) & (jnp.minimum(xx, yy) > _NOISE * size)
    pearson = jnp.where(defined, xy / (jnp.sqrt(xx) * jnp.sqrt(yy)), 0)
    return jnp.where(jnp.abs(pearson) > 1e-6, jnp.clip(pearson, -1, 1), 0)


def correlate_with_preference(
    centered: sp.csr_array, shares: sp.csr_array, smoothing: float, taggings: Taggings | None
) -> np.ndarray:
    """The relevance for each stored cell of `shares`, over raters or, if given, over taggers."""
    n_users, raters = centered.shape[0], sp.csr_array(centered.T)
    raters = blocks.refill(raters, (raters.data / (abs(raters).max() or 1)).astype(np.float32))
    by_tag = sp.csr_array(blocks.refill(shares, np.arange(shares.nnz)).T)  # holds cell numbers
    triples = blocks.row_sums(by_tag, blocks.lengths(raters)[by_tag.indices])
    costs = triples + 16 * blocks.lengths(by_tag)
    usual = _power_of_two(min(costs.sum() + len(costs), TRIPLES_PER_STEP))
    applied = None if taggings is None else _who_applied(taggings, shares, n_users)
    values = np.zeros(shares.nnz, np.float32)

    def step(tags: slice) -> None:
        part = by_tag[tags]
        ratings, n_cells = raters[part.indices], part.nnz
        cells = np.repeat(np.arange(n_cells, dtype=np.int32), blocks.lengths(ratings))
        # Only a tag too common for the usual shape compiles a larger one.
        size = max(usual, _power_of_two(len(cells) + 1))
        cell_slots = max(usual // 16, _power_of_two(n_cells + 1))
        groups = (blocks.row_of(part) * n_users)[cells] + ratings.indices
        if part.shape[0] * n_users >= size:
            groups = _renumber(groups, part.shape[0] * n_users)
        chosen = np.ones(len(cells), bool)
        if applied is not None:
            chosen = applied.at(part.data[cells], ratings.indices) > 0

        # The padding joins the last cell and the last group, which no triple uses.
        pearson = pearson_by_cell(
            pad(ratings.data, size, np.float32),
            pad(shares.data[part.data], cell_slots, np.float32),
            pad(cells, size, np.int32, fill=cell_slots - 1),
            pad(groups, size, np.int32, fill=size - 1),
            pad(chosen, size, bool),
            np.float32(smoothing),
            leave_out=applied is None,
        )
        values[part.data] = np.asarray(pearson)[:n_cells]

    runtime.parallel(step, blocks.spans(costs, usual))
    return values


def _power_of_two(size: float) -> int:
    return max(2 ** (int(size) - 1).bit_length(), 2**12)


def _renumber(keys: np.ndarray, bound: int) -> np.ndarray:
    """Numbers below len(keys) that are equal where the keys are."""
    if bound > 16 * TRIPLES_PER_STEP:
        return np.unique(keys, return_inverse=True)[1]
    last_seen = np.empty(bound, np.int32)
    last_seen[keys] = np.arange(len(keys), dtype=np.int32)
    return last_seen[keys]


def _who_applied(taggings: Taggings, shares: sp.csr_array, n_users: int) -> blocks.Cells:
    """Cells of `shares` × users: positive where the user gave that item that tag."""
    items, tags, users, counts = (
        column[(taggings.users >= 0) & (taggings.counts > 0)] for column in taggings
    )
    cells = blocks.Cells(blocks.refill(shares, np.arange(shares.nnz))).at(items, tags)
    return blocks.Cells(sp.csr_array((counts, (cells.astype(int), users)), (shares.nnz, n_users)))
