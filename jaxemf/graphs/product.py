"""Graphs that are a product of two sparse matrices, computed a block of rows at a time."""

from __future__ import annotations

import numpy as np

from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.blocks import Block, Cells
from jaxemf.graphs.algebra.factor import Factor
from jaxemf.graphs.graph import Graph, above, by_row

CELLS_PER_STEP = 6  # a step of one pair's dot product costs as much as this many dense cells


class Product(Graph):
    """left @ right / divisor, with values that are not above `theta` set to 0.

    Args:
        left: a graph itself, so that a chain of products never exists whole.
        theta: None keeps every value.
    """

    def __init__(
        self, left: Graph, right: Factor, axis: str, theta: float | None = None, divisor: float = 1
    ) -> None:
        self.left, self.right, self.theta, self.divisor = left, right, theta, divisor
        self.shape, self.axes = (left.shape[0], right.shape[1]), (left.axes[0], axis)

    def block(self, rows: np.ndarray) -> Block:
        product = self.right.times(self.left.block(rows))
        if isinstance(product, np.ndarray):
            return self._finish(product)
        return blocks.refill(product, self._finish(product.data))

    def _finish(self, sums: np.ndarray) -> np.ndarray:
        values = sums.astype(np.float32, copy=False)  # in place: these passes are most of the work
        if self.divisor != 1:
            values /= np.float32(self.divisor)
        if self.theta is not None:
            np.maximum(values, 0, out=values)  # theta is never negative
        if self.theta:
            values *= above(values, self.theta)
        return values

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.left._reach(rows, blocks.pattern(self.right.matrix) @ weights)

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        own = np.minimum(self.left._reach(rows, self.right.lengths), self.shape[1])
        return own + self.left._widths(rows)

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        if self._blocks_are_cheaper(rows, cols):
            return super()._at(rows, cols)

        def dots(run: np.ndarray, local: np.ndarray, cols: np.ndarray) -> np.ndarray:
            return blocks.pair_dots(Cells(self.left.block(run)), self.right.columns, local, cols)

        return self._finish(by_row(dots, rows, cols, self.left.spans))

    def _blocks_are_cheaper(self, rows: np.ndarray, cols: np.ndarray) -> bool:
        """Whether whole rows cost less than a dot product per pair, going by a sample of those."""
        distinct, stride = np.flatnonzero(np.bincount(rows)), len(rows) // 1000 + 1
        if len(distinct) <= blocks.FEW_ROWS:
            return True
        sizes = blocks.lengths(self.right.columns.matrix)[cols[::stride]]
        steps = (np.minimum(self.left._widths(rows[::stride]), sizes).mean() + 2) * len(rows)
        widths = self._widths(distinct)
        is_dense = 32 * widths.mean() > self.shape[1]
        return widths.sum() <= steps * CELLS_PER_STEP / (1 if is_dense else 6)
