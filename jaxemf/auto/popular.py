"""A blend's most popular items, and a bound on the scores of all the others.

Where histories are short, popularity outweighs them, and a list needs no pass over a wide catalog.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg import blocks
from jaxemf.linalg.route import Route

_ROUNDING = 1 + 1e-4


class Popular:
    """The `count` items with the largest baselines, under the weights of one mix.

    Attributes:
        items, places: their rows, in order; and each row's place among them, or -1.
        routes, boost, baseline: those that score them alone.
    """

    def __init__(
        self,
        routes: dict[str, Route],
        gains: dict[str, np.ndarray],
        boost: np.ndarray,
        baseline: np.ndarray,
        count: int,
    ) -> None:
        self.items = np.sort(np.argpartition(-baseline, count)[:count])
        self.places = np.full(len(baseline), -1, np.int32)
        self.places[self.items] = np.arange(count)
        self.routes = {name: routes[name].to(self.items) for name in gains}
        self.boost, self.baseline = boost[self.items], baseline[self.items]

        self._boost = np.where(self.places < 0, boost, 0)
        self._baseline = np.where(self.places < 0, baseline, -np.inf)
        self._usual, self._peak = self._baseline.max(), baseline.max()
        # Direct links add much to a few items, so they are followed. The rest add little to many.
        direct = [n for n in gains if routes[n].second is None and sp.issparse(routes[n].first)]
        self._links = [(routes[name].first, gains[name][:, 0]) for name in direct]
        self._reach = np.zeros((len(next(iter(gains.values()))), len(baseline)), np.float32)
        for name in gains.keys() - direct:
            self._reach += routes[name].reach(gains[name], self._boost)

    def bound(self, histories: sp.csr_array, weights: np.ndarray, users: np.ndarray) -> np.ndarray:
        """For each user, a score that no other item reaches; inf if it would be of no use.

        `weights` are [memories, entries] for the `histories`.
        """
        at, sizes = blocks.positions(histories, users)
        items, weights = histories.indices[at], weights.take(at, 1)
        owners = np.arange(len(sizes)).repeat(sizes)
        slack = np.bincount(owners, (abs(weights) * self._reach[:, items]).sum(0), len(sizes))
        best = np.where(self._usual + slack < self._peak, self._usual, np.inf)
        kept, width = np.flatnonzero(best[owners] < np.inf), len(self.places)
        pairs, values = [np.zeros(0, int)], [np.zeros(0)]
        for links, gains in self._links:
            at, lengths = blocks.positions(links, items[kept])
            pairs.append((owners[kept] * width).repeat(lengths) + links.indices[at])
            values.append((gains @ weights[:, kept]).repeat(lengths) * links.data[at])
        distinct, numbers = np.unique(np.concatenate(pairs), return_inverse=True)
        people, linked = np.divmod(distinct, width)
        gained = np.bincount(numbers, np.concatenate(values)) * self._boost[linked]
        np.maximum.at(best, people, (self._baseline[linked] + gained).astype(best.dtype))
        return (best + slack) * _ROUNDING
