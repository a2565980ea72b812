"""How much each entry of a history counts: by its rating, how long ago it was, and how often."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.interest import Weighting, interest
from jaxemf.data.dataset import Dataset
from jaxemf.data.events import Events
from jaxemf.data.timeline import Visits, visits
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import Lookup

SPANS = {"last visit": 0.7, "last 3 visits": 3.0, "last 15 visits": 15.0}
_FORGOTTEN = 6  # spans, after which a visit counts for nothing


class Memories(NamedTuple):
    """The rule from histories to a weight for each entry under each of these `names`.

    Attributes:
        weighting: the interest that every memory starts from.
        liked: the lowest rating that counts under "liked".
        age: the time in which "lately" falls to 1/e, back from a person's last visit.
    """

    names: list[str]
    weighting: Weighting
    liked: float = 0.0
    age: float = 1.0

    @classmethod
    def of(cls, data: Dataset, timed: bool) -> Memories:
        """Those that these data can tell apart."""
        names, age = ["all", *["liked"] * bool(data.ratings.min() < data.liked)], 1.0
        if timed:
            found = visits(data)
            ages = found.times[found.last] - found.times
            names += [*SPANS, "lately", *["often"] * (found.items.nnz > len(data))]
            age = float(np.median(ages[ages > 0])) / 2 if ages.any() else 1.0
        contrast = 0.35 if data.feedback == "ratings" else 0.0
        return cls(names, interest(data, contrast, 0.0).weighting, data.liked, age)  # type: ignore[attr-defined]

    def __call__(self, histories: sp.csr_array, events: Events) -> np.ndarray:
        """[memories, entries], for raw ratings and the `events` that they were merged from."""
        strengths, rows = self.weighting.signed(histories).data, blocks.row_of(histories)
        if self.names == ["interest"]:  # as `losses.ranking` fitted it
            return strengths[None]
        kept = {"all": 1, "liked": histories.data >= np.float32(self.liked)}
        if "lately" in self.names:
            kept |= self._by_time(histories, events)
        weights = np.array([strengths * kept[name] for name in self.names], np.float32)
        totals = np.array([blocks.row_sums(histories, abs(memory)) for memory in weights])
        return weights / np.sqrt(totals + 1e-3, dtype=np.float32)[:, rows]

    def _by_time(self, histories: sp.csr_array, events: Events) -> dict[str, np.ndarray]:
        found = Visits.of(events, histories.shape[1], self.weighting.logarithmic)
        back, ages = found.last - np.arange(len(found.users)), found.times[found.last] - found.times
        visit = blocks.row_of(found.items)
        numbers = Lookup(blocks.refill(histories, np.arange(1, histories.nnz + 1)))
        entries = numbers.at(found.users[visit], found.items.indices).astype(int)  # 0 if returned

        def total(of_visits: np.ndarray) -> np.ndarray:
            return np.bincount(entries, of_visits[visit], histories.nnz + 1)[1:]

        decayed = {
            name: total(np.exp(-back / span) * (back <= _FORGOTTEN * span))
            for name, span in SPANS.items()
        }
        often = np.log1p(total(np.ones(len(back))))
        return decayed | {"lately": total(np.exp(-ages / self.age)), "often": often}
