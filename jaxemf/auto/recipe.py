"""What `losses.blend` learned, apart from any data: enough to make a scorer of other rows."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from jaxemf.auto.blended import CONTENT, Blended
from jaxemf.auto.candidates import Candidates
from jaxemf.auto.features import Features, Weights
from jaxemf.auto.memories import Memories
from jaxemf.auto.new_items import NewItems
from jaxemf.data.dataset import Dataset
from jaxemf.linalg import blocks
from jaxemf.serving.scorers.scorer import SCORERS
from jaxemf.threads import one_blas_thread


class Recipe(NamedTuple):
    """The `features` and `weights` of each mix, and the `settings` of its `Candidates`."""

    features: dict[str, Features]
    weights: dict[str, Weights]
    settings: tuple[bool, bool, int, int]
    new_items: NewItems

    @one_blas_thread()
    def blended(self, data: Dataset, candidates: Candidates | None = None) -> Blended:
        """The scorer of `data`, by its own graphs or by those of `candidates`."""
        candidates = candidates or Candidates(data, *self.settings)
        mixes = {
            name: self.features[name].mix(weights, data, candidates)
            for name, weights in self.weights.items()
        }
        routes = candidates.routes(name for mix in mixes.values() for name in mix.gains)
        scorer = remembering(data, next(iter(self.features.values())).memories)
        scorer = dataclasses.replace(scorer, routes=routes, mixes=mixes, recipe=self)
        for name in routes.keys() & CONTENT[:2]:
            scorer.known_items[blocks.lengths(routes[name].first) > 0] = True
        return self.new_items.lifted(scorer, data) if next(iter(mixes)) == "now" else scorer


def remembering(data: Dataset, names: list[str]) -> Blended:
    """The histories of `data` under these memories, with nothing to score them by."""
    memories = Memories.of(data, "lately" in names)._replace(names=names)
    weights, known = memories(data.matrix, data.events), (data.user_counts, data.item_counts)
    return Blended({}, {}, data.matrix, weights, memories, known[0] > 0, known[1] > 0)


SCORERS.update(recipe=Recipe, features=Features, new_items=NewItems)
