"""Cut a square graph down to each row's strongest links."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from jaxemf import limits
from jaxemf.errors import check_count
from jaxemf.graphs import blocks, nearest
from jaxemf.graphs.blocks import Block
from jaxemf.graphs.graph import Graph, Stored
from jaxemf.graphs.nearest import Lists


def check_top_k(top_k: int | None, n_rows: int) -> int | None:
    """The number of links to keep per row, or None for all."""
    if top_k is None:
        return None
    kept = min(check_count("top_k", top_k), n_rows)
    limits.require_memory(100 * n_rows * kept, f"Keeping {kept:,} links a row", "Lower top_k.")
    return kept


def strongest_links(graph: Graph, top_k: int) -> Lists:
    """Each row's `top_k` largest non-zero cells off the diagonal."""

    def select(rows: np.ndarray, block: Block) -> Lists:
        if isinstance(block, np.ndarray):
            block[np.arange(len(rows)), rows] = 0
        else:
            block.data[rows[blocks.row_of(block)] == block.indices] = 0
        return nearest.strongest(block, top_k)

    return nearest.join(list(graph.map_blocks(select)))


def mutual(lists: Lists, axis: str) -> Graph:
    """The symmetric graph of the links that either end lists."""
    listed = nearest.as_matrix(*lists, len(lists[0]))
    # Counting the ends in the imaginary part averages two roundings of one value.
    ends = blocks.refill(listed, listed.data + np.complex64(1j))
    both = sp.csr_array(ends + ends.T)
    return Stored(blocks.refill(both, both.data.real / both.data.imag), (axis, axis))
