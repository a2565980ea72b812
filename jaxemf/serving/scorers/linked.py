"""How closely items are linked, through the people or the labels that they share."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from jaxemf.graphs import Graph, blocks
from jaxemf.graphs.factor import Factor
from jaxemf.graphs.graph import Stored
from jaxemf.graphs.product import Product


class Linked:
    """The items × items matrix linksᵀ links, which never exists whole."""

    def __init__(self, links: sp.csr_array) -> None:
        self._inward, self._outward = Factor(links.T), Factor(links)

    def meet(self, left: sp.csr_array) -> blocks.Block:
        """left @ linksᵀ."""
        return self._inward.times(left)

    def spread(self, met: blocks.Block) -> np.ndarray:
        """met @ links."""
        return blocks.densify(self._outward.times(met))

    def at(self, left: sp.csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """These cells of left @ the matrix."""
        met = Product(Stored(left, ("users", "items")), self._inward, "links")
        return Product(met, self._outward, "items").at(rows, items)

    @cached_property
    def cells(self) -> Graph:
        """The matrix itself."""
        return Product(Stored(self._inward.matrix, ("items", "links")), self._outward, "items")
