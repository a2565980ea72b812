"""How alike two items are."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf.graphs import GraphSet
from jaxemf.linalg.blocks import nonzero, pattern, unit_rows
from jaxemf.linalg.top import best_of
from jaxemf.serving.scorers.scorer import Scorer


class Likeness:
    """Cosines between items: of their factors, or of what the data says where there are none."""

    def __init__(self, graphs: GraphSet, scorer: Scorer) -> None:
        self.data, self.graphs, self.scorer = graphs.data, graphs, scorer

    def nearest(self, item: int, n: int, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Up to `n` other items whose cosine with `item` is positive, and the cosines."""
        if self.scorer.item_factors is not None and self.scorer.known_items[item]:
            cosines = self._factors @ self._factors[item]
        elif self.data.kept_census and (near := self._lists[0][item]).max() >= 0:
            cosines = np.bincount(near + 1, self._lists[1][item], len(allowed) + 1)[1:].astype("f")
        else:
            is_rated = len(self.data) and self.data.item_counts[item]
            table = self._raters if is_rated else self._descriptions
            cosines = table @ table[[item]].toarray()[0]
        listed = allowed & self.scorer.known_items & (cosines > 0)
        listed[item] = False
        others = best_of(cosines, listed, n)
        return others, np.minimum(cosines[others], 1)

    @cached_property
    def _factors(self) -> np.ndarray:
        factors = np.asarray(self.scorer.item_factors)
        # Without biases every item leans the same way, which says nothing about likeness.
        table = factors - factors[self.scorer.known_items].mean(axis=0)
        return table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-30)

    @cached_property
    def _lists(self) -> tuple[np.ndarray, np.ndarray]:
        graph: Any = self.graphs.get("item_neighbors")
        return graph.neighbors, graph.similarities

    @cached_property
    def _raters(self) -> sp.csr_array:
        data, table = self.data, self.data.matrix
        if data.feedback == "counts":
            # Quantities would let bulk orders decide, and whoever buys everything says little.
            table = sp.diags_array(np.maximum(data.user_counts, 1) ** -0.25) @ pattern(table)
        return unit_rows(nonzero(table.T))

    @cached_property
    def _descriptions(self) -> sp.csr_array:
        return unit_rows(nonzero(sp.hstack([self.data.tag_counts.sign(), self.data.item_features])))
