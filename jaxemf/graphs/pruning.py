"""Square graphs cut down to each row's strongest links."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import limits
from jaxemf.errors import check_count
from jaxemf.graphs.graph import Graph, Matrix
from jaxemf.linalg import blocks
from jaxemf.linalg.links import Links
from jaxemf.linalg.shapes import Positions
from jaxemf.linalg.top import Lists, as_matrix, collect, strongest, without_own
from jaxemf.linalg.traced import is_traced, map_rows

WHOLE = 2**14  # rows of a dense square graph, which then takes 1 GB
_OTHERS = np.array([[1, 2], [0, 2], [0, 1]])
_MET, _KEPT = 24, 10  # pairs that are tried for each row, and links that it keeps


def check_top_k(top_k: int | None, n_rows: int) -> int | None:
    """The number of links to keep per row, or None for all."""
    if top_k is None:
        return None
    kept = min(check_count("top_k", top_k), n_rows)
    limits.require_memory(100 * n_rows * kept, f"Keeping {kept:,} links a row", "Lower top_k.")
    return kept


def strongest_links(graph: Graph, top_k: int) -> Lists:
    """Each row's `top_k` largest non-zero entries off the diagonal of a square graph."""
    rows = np.arange(graph.shape[0])

    def find(run: Positions) -> Lists:
        return strongest(without_own(graph.block(run), run), top_k)

    if graph.is_traced:
        return map_rows(find, rows, len(rows))
    return collect(lambda span: find(rows[span]), graph.spans(rows), len(rows), top_k)


def shortlisted(graph: Graph, labels: sp.csr_array) -> Graph:
    """A square graph whole; or if it is too wide for that, its strongest links among a few pairs.

    The rows that have a label among their three heaviest are lined up by the other two, and each
    meets the next few.
    """
    size, uses = graph.shape[0], np.bincount(labels.indices)[labels.indices]
    if size <= WHOLE:
        return graph
    heaviest = strongest(blocks.refill(labels, labels.data * np.log1p(size / uses)), 3)[0]
    rows, place = np.nonzero(heaviest >= 0)
    label, others = heaviest[rows, place], heaviest[rows, _OTHERS[place].T]
    order = np.lexsort((*others[::-1], place, label))
    rows, label = rows[order], label[order]
    steps = range(1, max(_MET * size // len(rows), 1) + 1)
    ends = np.hstack([np.stack([rows[:-n], rows[n:]])[:, label[:-n] == label[n:]] for n in steps])
    pairs = sp.csr_array((np.ones(ends.shape[1], np.float32), np.sort(ends, 0)), graph.shape)
    rows = blocks.row_of(pairs)
    for span in blocks.slices(pairs.nnz, blocks.BLOCK_ENTRIES // 2):
        pairs.data[span] = graph.at(rows[span], pairs.indices[span])
    return mutual(strongest(pairs + pairs.T, _KEPT), graph.axes[0])


def mutual(lists: Lists, axis: str) -> Graph:
    """The symmetric graph of the links that either end lists."""
    if is_traced(lists):
        cols, values = lists
        rows = np.indices(cols.shape)[0]
        # Each link goes both ways. One that both ends list would then stand twice.
        back = values * (cols[cols] != rows[..., None]).all(axis=2)
        ends = jnp.append(rows, cols.clip(0)), jnp.append(cols.clip(0), rows)
        return Matrix(Links(*ends, jnp.append(values, back), (len(cols),) * 2), (axis, axis))
    listed = as_matrix(*lists, len(lists[0]))
    # Counting the ends in the imaginary part averages two roundings of one value.
    ends = blocks.refill(listed, listed.data + np.complex64(1j))
    both = sp.csr_array(ends + ends.T)
    return Matrix(blocks.refill(both, both.data.real / both.data.imag), (axis, axis))
