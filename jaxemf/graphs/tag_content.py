"""Similarities that come from tags alone, with no ratings (the ETIMF paper and its baselines)."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.graphs.building import builder
from jaxemf.graphs.graph import Graph, Matrix
from jaxemf.graphs.pruning import check_top_k, mutual, shortlisted, strongest_links
from jaxemf.linalg import blocks
from jaxemf.linalg.blocks import Block, densify, unit_rows
from jaxemf.linalg.nearest import Cosine
from jaxemf.linalg.product import matmul
from jaxemf.linalg.shapes import Positions
from jaxemf.linalg.traced import is_traced, namespace, sum_runs, take

TopK = int | Literal["auto"] | None
_PAIR_COST = 100  # of one value on its own, in those of a whole row


@builder("tag_counts")
def tag_cooccurrence(data: Dataset) -> Graph:
    """Tags × tags: the cosine of two tags' counts over the items (ETIMF, Eq. 3)."""
    return _cosines(blocks.nonzero(data.tag_counts.T), ("tags", "items")).having(is_sparse=True)


@builder("tag_counts")
def tag_transition(data: Dataset, max_tags: int | None = 256) -> Graph:
    """Tags × tags: P(z given t), the share of the items with tag t that also have tag z.

    Args:
        max_tags: keep only so many, those on the most items, in their order. None keeps all.
    """
    tagged, axis = blocks.pattern(blocks.nonzero(data.tag_counts)), "tags"
    if max_tags is not None and check_count("max_tags", max_tags) < tagged.shape[1]:
        commonest = np.argsort(-tagged.sum(0), kind="stable")[:max_tags]
        tagged, axis = tagged[:, np.sort(commonest)], "common tags"
    has = Matrix(tagged, ("items", axis), is_binary=True)
    together = (has.T @ has).sparse()
    shares = together.data / together.diagonal()[blocks.row_of(together)]
    return Matrix(blocks.refill(together, shares), (axis, axis)).having(is_sparse=False)


@builder("tag_counts")
def tfidf_similarity(data: Dataset, top_k: TopK = "auto") -> Graph:
    """Items × items: the cosine of tag counts, each weighted by log(tagged items / items with it).

    Args:
        top_k: a link to another item stays if it is among either end's `top_k` strongest. None
            keeps all, and so does "auto" up to 16,384 items. Past that it keeps 10 from a
            shortlist of items that share tags.
    """
    counts = blocks.nonzero(data.tag_counts)
    rarity = np.count_nonzero(blocks.lengths(counts)) / np.bincount(counts.indices)[counts.indices]
    vectors = blocks.refill(counts, counts.data * np.log(rarity))
    if top_k == "auto" or (top_k := check_top_k(top_k, data.shape[1])) is None:
        graph = _cosines(blocks.nonzero(vectors), ("items", "tags"))
        return shortlisted(graph, counts) if top_k else graph
    return mutual(Cosine(blocks.nonzero(vectors)).nearest(top_k), "items")


@builder("tag_counts")
def extended_tag_similarity(data: Dataset, top_k: TopK = "auto") -> Graph:
    """Items × items: the cosine of tag counts after each item borrows the other's tags.

    An item's count for a borrowed tag is the mean, over its own tags, of count × co-occurrence
    (ETIMF, Eqs. 5 and 6). With counts N, B = (N > 0), d distinct tags an item and C from
    `tag_cooccurrence`, that takes no loop over pairs:

        G = (diag(1/d) N C) ∘ (1 − B)
        D = rowsum(N ∘ N) 1ᵀ + (G ∘ G) Bᵀ
        S = (N Nᵀ + G Nᵀ + N Gᵀ) / sqrt(D ∘ Dᵀ)        0 for an untagged item

    Args:
        top_k: a link to another item stays if it is among either end's `top_k` strongest. None
            keeps all, and so does "auto" up to 16,384 items. Past that it keeps 10 from a
            shortlist of items that share tags.
    """
    counts = blocks.nonzero(data.tag_counts)
    graph = _Extended(counts, tag_cooccurrence(data).sparse())
    if top_k == "auto":
        return shortlisted(graph, counts)
    top_k = check_top_k(top_k, data.shape[1])
    return graph if top_k is None else mutual(strongest_links(graph, top_k), "items")


def _cosines(vectors: sp.csr_array, axes: tuple[str, str]) -> Graph:
    directions = Matrix(unit_rows(vectors), axes)
    return directions @ directions.T


class _Extended(Graph):
    """S, a block of rows at a time. G is never held whole: it is as large as items × tags."""

    axes = ("items", "items")
    is_traced = False

    def __init__(self, counts: sp.csr_array, cooccurrence: sp.csr_array) -> None:
        self.shape, axes = (counts.shape[0],) * 2, ("items", "tags")
        distinct = blocks.lengths(counts)[blocks.row_of(counts)].astype(np.float32)
        squares = blocks.row_sums(counts, np.square(counts.data))
        self._squares = np.where(squares > 0, squares, 1).astype(np.float32)
        self._n, self._b = Matrix(counts, axes), Matrix(blocks.pattern(counts), axes)
        means = Matrix(blocks.refill(counts, counts.data / distinct), axes)
        c = Matrix(cooccurrence, ("tags", "tags"))
        self._spread, self._spread_t = means @ c, c @ means.T

    def block(self, rows: Positions) -> Block:
        n, b_t = self._n.block(rows), self._b.T.factor(False)
        g = blocks.without(self._spread.block(rows), n)
        own = take(self._squares, rows)[:, None] + densify(matmul(g * g, b_t))
        dots = densify(matmul(densify(n) + g, self._n.T.factor(False)))
        # What the other items borrow takes only the rows of Gᵀ for these rows' tags.
        tags = np.arange(n.shape[1]) if is_traced(n) else np.unique(n.indices)
        borrowed, other = sum_runs(
            functools.partial(self._lent, n), tags, self.shape[0], is_traced(n)
        )
        return (dots + borrowed) / (own**0.5 * (self._squares[None] + other) ** 0.5)

    def _lent(self, n: Block, tags: Any, is_real: Any) -> tuple[Any, Any]:
        """These tags' parts of N Gᵀ and of B (G ∘ G)ᵀ."""
        g_t, mine = blocks.without(self._spread_t.block(tags), self._n.T.block(tags)), n[:, tags]
        mine = mine * is_real[None] if is_traced(mine) else mine
        return matmul(mine, g_t), matmul(blocks.apply(namespace(mine).sign, mine), g_t * g_t)

    def _on_host(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        if _PAIR_COST * len(rows) > self.shape[1] * len(np.unique(rows)):
            return super()._on_host(rows, cols)
        dots, squares = (self._n @ self._n.T).at(rows, cols), 1.0
        for borrower, lender in ((rows, cols), (cols, rows)):
            lent = self._n.matrix[lender]
            pairs = borrower[blocks.row_of(lent)], lent.indices
            g = self._spread.at(*pairs) * (self._n.at(*pairs) == 0)
            dots = dots + blocks.row_sums(lent, g * lent.data)
            squares = squares * (self._squares[borrower] + blocks.row_sums(lent, g * g))
        return dots / squares**0.5

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.shape[1] + self._n.shape[1])
