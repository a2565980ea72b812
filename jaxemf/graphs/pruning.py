"""Square graphs cut down to each row's strongest links."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from jaxemf import limits
from jaxemf.errors import check_count
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.strongest import Lists, as_matrix, collect, strongest, without_own
from jaxemf.graphs.graph import Graph, Stored


def check_top_k(top_k: int | None, n_rows: int) -> int | None:
    """The number of links to keep per row, or None for all."""
    if top_k is None:
        return None
    kept = min(check_count("top_k", top_k), n_rows)
    limits.require_memory(100 * n_rows * kept, f"Keeping {kept:,} links a row", "Lower top_k.")
    return kept


def strongest_links(graph: Graph, top_k: int) -> Lists:
    """Each row's `top_k` largest non-zero cells off the diagonal of a square graph."""
    rows = np.arange(graph.shape[0])

    def find(run: slice) -> Lists:
        return strongest(without_own(graph.block(rows[run]), rows[run]), top_k)

    return collect(find, graph.spans(rows), len(rows), top_k)


def mutual(lists: Lists, axis: str) -> Graph:
    """The symmetric graph of the links that either end lists."""
    listed = as_matrix(*lists, len(lists[0]))
    # Counting the ends in the imaginary part averages two roundings of one value.
    ends = blocks.refill(listed, listed.data + np.complex64(1j))
    both = sp.csr_array(ends + ends.T)
    return Stored(blocks.refill(both, both.data.real / both.data.imag), (axis, axis))
