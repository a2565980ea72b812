"""What a blend learns from: held-out choices among likely items, and each graph's scores."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxemf import limits, threads
from jaxemf.auto.blended import REPEATS
from jaxemf.auto.candidates import Candidates, is_wide
from jaxemf.auto.features import Features, Weights
from jaxemf.auto.holdouts import Holdout, holdouts
from jaxemf.auto.memories import Memories
from jaxemf.auto.new_items import NewItems
from jaxemf.auto.recipe import Recipe, remembering
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.graphs import Graph
from jaxemf.graphs.building import check_switch
from jaxemf.linalg import blocks
from jaxemf.linalg.top import largest

_CASES, _WORK = (500, 4000), 2**28  # users for a mix, and about the scores that they may cost
_LIKELY, _RARE, _RANDOM = 152, 24, 16  # items for each
_CAUTION = 400
_BYTES_PER_FACTOR, _BUDGET = 32, 2**30  # free memory would give one seed two models


class Batch(NamedTuple):
    """The cases of one mix.

    Attributes:
        features: [users, items, features].
        items: [users, items], their rows; -1 for one that is no rival.
        targets: [users, items], the worth of each held-out choice.
        traits: [all items, traits].
        start: the weights that hold where the cases say nothing.
        caution: a factor on the ridge that holds the weights there.
    """

    features: Any
    items: Any
    targets: Any
    traits: Any
    start: Weights
    caution: Any


class Cases(Graph):
    """A `Batch` for each mix. A term reads it whole, by the names of the mixes."""

    axes = "cases", "candidates"

    def __init__(self, data: Dataset, quick: bool, seed: int, mesh: Mesh | None) -> None:
        self.holdouts, self.seed = holdouts(data, seed, quick), seed
        room = min(_BUDGET // (_BYTES_PER_FACTOR * sum(data.shape)), min(data.shape) // 3)
        rank, remedy = max(min(64 if quick else 128, room), 2), "Filter out rare users and items."
        limits.require_memory(_BYTES_PER_FACTOR * sum(data.shape) * rank, "The ranker", remedy)
        # Each holdout is cut from the one before, so no choice of any is in the last one's graphs.
        parts = sorted((holdout.known for holdout in self.holdouts.values()), key=len)
        self.settings = list(self.holdouts) != ["any"], quick, rank, seed
        self.candidates = Candidates(parts[0], *self.settings, mesh)
        self.memories = Memories.of(parts[-1], self.candidates.timed).names
        # Lists are for later choices. In a wide catalog, rows held out at random reward recalling
        # what a few people chose together, which later choices bear out much less.
        self.cautious = is_wide(data) and data.horizon is None and not self.candidates.timed
        if 2 * len(parts[-1]) < len(data) and not self.cautious:
            self.candidates.leave_out("walk")  # it would only learn to cancel the sample's noise
        self.features: dict[str, Features] = {}
        self.batches = {name: self._batch(name, each) for name, each in self.holdouts.items()}
        count = sum(len(batch.items) for batch in self.batches.values())
        self.shape = count, _LIKELY + _RARE + _RANDOM

    def operand(self, either: bool = False) -> Any:
        return jax.device_put(self.batches)

    def learned(self, weights: dict[str, Weights]) -> Recipe:
        """What makes a scorer of any rows under these mixes' weights."""
        new_items = NewItems.of(self.holdouts["now"]) if "now" in self.holdouts else NewItems()
        return Recipe(self.features, weights, self.settings, new_items)

    def _batch(self, name: str, holdout: Holdout) -> Batch:
        known, candidates, size = holdout.known, self.candidates, len(holdout.known.items)
        random = np.random.default_rng(self.seed)
        most = np.clip(
            _WORK // (size + len(known) // 64), _CASES[0], _CASES[1] // (1 + 3 * candidates.quick)
        )
        users = random.permutation(np.flatnonzero(blocks.lengths(holdout.targets)))[:most]
        chances = (known.item_counts + np.float32(1)) ** np.float32(0.75)
        drawn = random.choice(size, (len(users), _RANDOM), p=chances / chances.sum(dtype=float))

        routes = {key: route.for_many(len(users)) for key, route in candidates.routes().items()}
        scorer = dataclasses.replace(remembering(known, self.memories), routes=routes)
        features = Features.of(name, candidates, self.memories, holdout.now)
        features = features._replace(cautious=self.cautious)
        features = self.features[name] = features.in_units(scorer, candidates, name == REPEATS)
        eager = features.mix(features.start(known, eager=True), known, candidates)
        scorer = dataclasses.replace(scorer, mixes={name: eager})

        def some(span: slice) -> tuple[np.ndarray, ...]:
            run, wanted = users[span], holdout.targets[users[span]]
            scores = scorer.rows(run)
            if name != REPEATS:
                seen = known.matrix[run]
                scores[blocks.row_of(seen), seen.indices] = -np.inf
            items, is_target = _rivals(scores, wanted.toarray() > 0, 1 / chances, drawn[span])
            useful = is_target.any(axis=1)
            # Someone with many choices counts for more, but not in proportion.
            worth = is_target / np.sqrt(blocks.lengths(wanted), dtype=np.float32)[:, None]
            found = np.moveaxis(features.scores(scorer, candidates, run, items), 0, 2)
            return found[useful], items[useful].astype(np.int32), worth[useful]

        parts = threads.parallel(some, blocks.slices(len(users), 64 if size > 2**13 else 256))
        nothing = (
            np.zeros((0, 1, len(features.pairs)), "f"),
            np.zeros((0, 1), "i"),
            np.zeros((0, 1), "f"),
        )
        found, items, targets = map(np.concatenate, zip(*parts or [nothing], strict=True))
        caution = np.float32(_CAUTION if self.cautious else 1)
        return Batch(found, items, targets, features.traits(known), features.start(known), caution)


def cases(data: Dataset, quick: bool = False, seed: int = 0, mesh: Mesh | None = None) -> Cases:
    """Held-out choices of `data`, each among likely items, with every graph's scores of those.

    Args:
        quick: use few graphs, few cases, and no times.
        seed: of what is held out.
        mesh: devices over which to split the rows of the products.
    """
    with threads.one_blas_thread():
        return Cases(data, check_switch("quick", quick), check_count("seed", seed, 0), mesh)


def _rivals(
    scores: np.ndarray, is_target: np.ndarray, rarity: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's likely, rare and random items, and which are targets. It spoils `scores`."""
    rows, size = np.arange(len(scores))[:, None], scores.shape[1]
    likely = largest(scores, min(_LIKELY, size))
    scores[rows, likely] = -np.inf
    # Without rare rivals, nothing would stop a boost from lifting those over all others.
    chosen = np.hstack([likely, largest(scores * rarity, min(_RARE, size))])
    scores[rows, chosen] = scores[is_target] = -np.inf
    is_free = scores[rows, drawn] > -np.inf
    items = np.hstack([chosen, np.where(is_free, drawn, -1)])
    return items, is_target[rows, items] & (items >= 0)
