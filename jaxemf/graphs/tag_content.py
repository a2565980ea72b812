"""Similarities that come from tags alone, with no ratings (the ETIMF paper and its baselines)."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.blocks import Block, unit_rows
from jaxemf.graphs.algebra.factor import Factor
from jaxemf.graphs.algebra.nearest import Cosine
from jaxemf.graphs.building import builder
from jaxemf.graphs.graph import Graph, Stored
from jaxemf.graphs.product import Product
from jaxemf.graphs.pruning import check_top_k, mutual, strongest_links


@builder("tag_counts")
def tag_cooccurrence(data: Dataset) -> Graph:
    """Tags × tags: the cosine of two tags' counts over the items (ETIMF, Eq. 3)."""
    graph = _cosines(blocks.nonzero(data.tag_counts.T), ("tags", "items"))
    graph.is_sparse = True
    return graph


@builder("tag_counts")
def tag_transition(data: Dataset) -> Graph:
    """Tags × tags: P(z given t), the share of the items with tag t that also have tag z."""
    has_tag = blocks.pattern(blocks.nonzero(data.tag_counts))
    together = Product(
        Stored(sp.csr_array(has_tag.T), ("tags", "items")), Factor(has_tag, True), "tags"
    ).sparse()
    shares = together.data / together.diagonal()[blocks.row_of(together)]
    graph = Stored(blocks.refill(together, shares), ("tags", "tags"))
    graph.is_sparse = False
    return graph


@builder("tag_counts")
def tfidf_similarity(data: Dataset, top_k: int | None = None) -> Graph:
    """Items × items: the cosine of tag counts, each weighted by log(tagged items / items with it).

    Args:
        top_k: a link to another item stays if it is among either end's `top_k` strongest.
    """
    top_k, counts = check_top_k(top_k, data.shape[1]), blocks.nonzero(data.tag_counts)
    rarity = np.count_nonzero(blocks.lengths(counts)) / np.bincount(counts.indices)[counts.indices]
    vectors = blocks.refill(counts, counts.data * np.log(rarity))
    if top_k is None:
        return _cosines(blocks.nonzero(vectors), ("items", "tags"))
    return mutual(Cosine(blocks.nonzero(vectors)).nearest(top_k), "items")


@builder("tag_counts")
def extended_tag_similarity(data: Dataset, top_k: int | None = None) -> Graph:
    """Items × items: the cosine of tag counts after each item borrows the other's tags.

    An item's count for a borrowed tag is the mean, over its own tags, of count × co-occurrence
    (ETIMF, Eqs. 5 and 6). With counts N, B = (N > 0), d distinct tags an item and C from
    `tag_cooccurrence`, that takes no loop over pairs:

        G = (diag(1/d) N C) ∘ (1 − B)
        D = rowsum(N ∘ N) 1ᵀ + (G ∘ G) Bᵀ
        S = (N Nᵀ + G Nᵀ + N Gᵀ) / sqrt(D ∘ Dᵀ)        0 for an untagged item

    Args:
        top_k: a link to another item stays if it is among either end's `top_k` strongest.
    """
    top_k = check_top_k(top_k, data.shape[1])
    graph = _Extended(blocks.nonzero(data.tag_counts), tag_cooccurrence(data).sparse())
    return graph if top_k is None else mutual(strongest_links(graph, top_k), "items")


def _cosines(vectors: sp.csr_array, axes: tuple[str, str]) -> Graph:
    directions = unit_rows(vectors)
    return Product(Stored(directions, axes), Factor(directions.T), axes[0])


class _Borrowed(Product):
    """Rows of G, or of G ∘ G."""

    def __init__(self, counts: sp.csr_array, means: sp.csr_array, c: Factor, power: int) -> None:
        super().__init__(Stored(means, ("items", "tags")), c, "tags")
        self._counts, self._power = counts, power

    def block(self, rows: np.ndarray) -> Block:
        return _without(super().block(rows), self._counts[rows]) ** self._power


def _without(block: Block, owned: sp.csr_array) -> np.ndarray:
    """block ∘ (1 − B)."""
    values = blocks.densify(block)
    values[blocks.row_of(owned), owned.indices] = 0
    return values


class _Extended(Graph):
    """S, a block of rows at a time. G is never held whole: it is as large as items × tags."""

    axes = ("items", "items")

    def __init__(self, counts: sp.csr_array, cooccurrence: sp.csr_array) -> None:
        self.shape = counts.shape[0], counts.shape[0]
        means = counts.data / blocks.lengths(counts)[blocks.row_of(counts)].astype(np.float32)
        squares = blocks.row_sums(counts, np.square(counts.data))
        self._counts, self._squares = counts, np.where(squares > 0, squares, 1).astype(np.float32)
        self._cooccurrence, self._means = (
            Factor(cooccurrence),
            Factor(blocks.refill(counts, means).T),
        )
        self._by_tag, has_tag = Factor(counts.T), Factor(blocks.pattern(counts).T)
        g, g_squared = (
            _Borrowed(counts, blocks.refill(counts, means), self._cooccurrence, power)
            for power in (1, 2)
        )
        self._nn = Product(Stored(counts, ("items", "tags")), self._by_tag, "items")
        self._gn, self._ggb = (
            Product(g, self._by_tag, "items"),
            Product(g_squared, has_tag, "items"),
        )

    def block(self, rows: np.ndarray) -> Block:
        counts = self._counts[rows]
        g = blocks.densify(self._gn.left.block(rows))
        dots = blocks.densify(self._by_tag.times(counts.toarray() + g))
        own = self._squares[rows, None] + blocks.densify(self._ggb.right.times(g * g))
        other = np.tile(self._squares, (len(rows), 1))
        # What the other items borrow: only the rows of Gᵀ for this block's tags are needed.
        used = np.unique(counts.indices)
        for span in blocks.slices(len(used), max(blocks.BLOCK_CELLS // self.shape[0], 1)):
            spread = self._means.times(self._cooccurrence.matrix[used[span]])
            lent = np.ascontiguousarray(_without(spread, self._by_tag.matrix[used[span]]))
            mine = counts[:, used[span]]
            dots += mine @ lent
            other += blocks.pattern(mine) @ np.square(lent, out=lent)
        return dots / (np.sqrt(own) * np.sqrt(other))

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.shape[1] + self._counts.shape[1])

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        dots = self._nn._at(rows, cols) + self._gn._at(rows, cols) + self._gn._at(cols, rows)
        own = self._squares[rows] + self._ggb._at(rows, cols)
        return dots / (np.sqrt(own) * np.sqrt(self._squares[cols] + self._ggb._at(cols, rows)))
