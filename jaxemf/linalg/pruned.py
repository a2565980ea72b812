"""Products of sparse matrices, of which each row keeps only its strongest entries."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf import runtime, threads
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import values_at
from jaxemf.linalg.product import Factor
from jaxemf.linalg.split import split_product
from jaxemf.linalg.top import Lists, as_matrix, strongest, without_own

LowRank = tuple[np.ndarray, np.ndarray]  # A and B, for the matrix A Bᵀ
LINKS = 256  # of an item; more gained no accuracy
_DENSE, _ROWS = 2**14, 256  # columns up to which whole rows are formed, and so many at a time
_GATHERED = 2**18


def strongest_links(
    left: sp.csr_array, right: sp.csr_array, less: LowRank | None = None, mesh: Mesh | None = None
) -> sp.csr_array:
    """Each row's `LINKS` largest entries by magnitude of left @ right − `less`, off the diagonal.

    In a wide matrix they are chosen before the subtraction, so that time follows the product.
    """
    size, factor, k = right.shape[1], Factor(right), LINKS
    on_devices = size <= _DENSE and (mesh is not None or not runtime.profile().sparse_tiles)
    table = split_product(left, right, mesh) if on_devices else None

    def whole(rows: slice) -> Lists:
        block = factor.times(left[rows]) if table is None else table[rows].copy()
        block = np.ascontiguousarray(blocks.densify(block))
        if less:
            block -= less[0][rows] @ less[1].T
        cols = strongest(abs(without_own(block, np.arange(rows.start, rows.stop))), min(k, size))[0]
        return cols, np.take_along_axis(block, cols, 1)

    def stored(rows: slice) -> Lists:
        return strongest(without_own(left[rows] @ right, np.arange(rows.start, rows.stop)), k)

    def part(rows: slice) -> sp.csr_array:
        links = as_matrix(*(whole if size <= _DENSE else stored)(rows), size)
        if less and size > _DENSE:
            own = blocks.row_of(links) + rows.start
            for span in blocks.slices(links.nnz, _GATHERED // less[0].shape[1]):
                pairs = less[0].take(own[span], 0), less[1].take(links.indices[span], 0)
                links.data[span] -= np.einsum("nk,nk->n", *pairs)
        return blocks.tidy(links)

    runs = blocks.slices(size, _ROWS) if size <= _DENSE else _runs(left, right, k)
    return blocks.nonzero(sp.vstack(threads.parallel(part, runs), format="csr"))


def shared_links(links: blocks.Block, chosen: sp.csr_array) -> sp.csr_array:
    """Items × items `links`, less those between items that under two people have both `chosen`."""
    links, by_item = blocks.tidy(links), sp.csr_array(chosen.T)
    factor = Factor(chosen, small_integers=True)

    def part(rows: slice) -> np.ndarray:
        some, people = links[rows], factor.times(by_item[rows])
        people = people.sorted_indices() if sp.issparse(people) else people
        return some.data * (values_at(people, blocks.row_of(some), some.indices) > 1)

    size = links.shape[0]
    runs = blocks.slices(size, _ROWS) if size <= _DENSE else _runs(by_item, chosen, 1)
    return blocks.nonzero(blocks.refill(links, np.concatenate(threads.parallel(part, runs))))


def _runs(left: sp.csr_array, right: sp.csr_array, k: int) -> list[slice]:
    steps = blocks.pattern(left) @ blocks.lengths(right)
    return blocks.spans(np.minimum(steps, right.shape[1]) + k)
