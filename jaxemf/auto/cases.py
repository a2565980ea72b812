"""What a blend learns from: held-out choices among likely items, and each graph's scores."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxemf import limits, threads
from jaxemf.auto.blended import REPEATS, Blended, Mix
from jaxemf.auto.candidates import Candidates, Shares, traits
from jaxemf.auto.holdouts import Holdout, holdouts
from jaxemf.auto.memories import SPANS, Memories
from jaxemf.auto.new_items import with_fair_share
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.graphs import Graph
from jaxemf.graphs.building import check_switch
from jaxemf.linalg import blocks
from jaxemf.linalg.top import largest

_CASES, _LIKELY, _RARE, _RANDOM = 4000, 152, 24, 16  # users for a mix, and items for each
_WORK = 2**29  # about the scores that the cases of a mix may cost
_SAMPLE, _BEST = 32, 10  # a feature's unit is its mean over the best items of a few users
_BYTES_PER_FACTOR, _BUDGET = 32, 2**30  # free memory would give one seed two models


class Batch(NamedTuple):
    """The cases of one mix.

    Attributes:
        features: [users, items, features], each a graph's score under a memory, in its unit.
        items: [users, items], their rows; -1 for a random one that is no rival.
        traits: [all items, traits].
        targets: [users, items], the weight of each held-out choice.
        start: [features], the weights that hold where the cases say nothing.
        baseline: [traits], the same for the baseline.
    """

    features: Any
    items: Any
    traits: Any
    targets: Any
    start: Any
    baseline: Any


class Layout(NamedTuple):
    """What the columns of a `Batch` stand for: (graph, memory) pairs, their units, and traits."""

    features: list[tuple[str, str]]
    units: np.ndarray
    now: bool


class Cases(Graph):
    """A `Batch` for each mix. A term reads it whole, by the names of the mixes."""

    axes = "cases", "candidates"

    def __init__(self, data: Dataset, quick: bool, seed: int) -> None:
        self.holdouts, self.quick, self.seed = holdouts(data, seed, quick), quick, seed
        room = min(_BUDGET // (_BYTES_PER_FACTOR * sum(data.shape)), min(data.shape) // 3)
        self.rank = max(min(64 if quick else 128, room), 2)
        needed = _BYTES_PER_FACTOR * sum(data.shape) * self.rank
        limits.require_memory(
            needed, f"A ranker of rank {self.rank}", "Filter out rare users and items."
        )
        self.timed = list(self.holdouts) != ["any"]
        # Each holdout is cut from the one before, so no choice of any is in the last one's graphs.
        least = min((holdout.known for holdout in self.holdouts.values()), key=len)
        self.candidates = self._candidates(least)
        self.broad = self.candidates.broad
        self.layouts: dict[str, Layout] = {}
        self.batches = {name: self._batch(name, each) for name, each in self.holdouts.items()}
        self.shape = (
            sum(len(batch.items) for batch in self.batches.values()),
            _LIKELY + _RARE + _RANDOM,
        )

    def operand(self, either: bool = False) -> Any:
        return jax.device_put(self.batches)

    def blended(
        self, data: Dataset, weights: dict[str, dict[str, Any]], held_out: bool = False
    ) -> Blended:
        """The scorer of `data`, from each mix's "features", "boost" and "baseline" weights.

        With `held_out`, it keeps to the graphs that saw no held-out choice.
        """
        candidates = self.candidates if held_out else self._candidates(data)
        memories = Memories.of(data, self.timed)._replace(names=self.memories.names)
        mixes = {name: self._mix(data, candidates, name, **weights[name]) for name in weights}
        routes = candidates.routes({name for mix in mixes.values() for name in mix.gains})
        mixes = {
            name: mix._replace(gains={key: mix.gains[key] for key in mix.gains if key in routes})
            for name, mix in mixes.items()
        }
        known = data.item_counts > 0
        for name in routes.keys() & {"labels", "words"}:
            known = known | (blocks.lengths(routes[name].first) > 0)
        own = memories(data.matrix, data.events)
        scorer = Blended(routes, mixes, data.matrix, own, memories, data.user_counts > 0, known)
        is_live = next(iter(mixes)) == "now" and bool(mixes["now"].gains)
        return with_fair_share(scorer, data, self.holdouts["now"]) if is_live else scorer

    @property
    def memories(self) -> Memories:
        if "_memories" not in vars(self):
            fullest = max((holdout.known for holdout in self.holdouts.values()), key=len)
            self._memories = Memories.of(fullest, self.timed)
        return self._memories

    def _candidates(self, data: Dataset) -> Candidates:
        return Candidates(data, self.timed, self.quick, self.rank, self.seed)

    def _mix(
        self,
        data: Dataset,
        candidates: Candidates,
        name: str,
        features: Any,
        boost: Any,
        baseline: Any,
    ) -> Mix:
        layout, names, gains = self.layouts[name], self.memories.names, dict[str, np.ndarray]()
        for (graph, memory), weight in zip(layout.features, features / layout.units, strict=True):
            for route, gain in candidates.graph(graph, self.broad).items() if weight else ():
                table = gains.setdefault(route, np.zeros((len(names), len(gain)), np.float32))
                table[names.index(memory)] += weight * gain
        table = _trait_table(data, layout.now)
        return Mix(gains, np.exp(table @ boost, dtype="f"), np.exp(table @ baseline, dtype="f"))

    def _batch(self, name: str, holdout: Holdout) -> Batch:
        known, random = holdout.known, np.random.default_rng(self.seed)
        features = [
            (graph, memory)
            for graph in self.candidates.names
            for memory in self.memories.names
            if _applies(name, graph, memory)
        ]
        start = np.array([_start(*feature) for feature in features], np.float32)
        table = _trait_table(known, holdout.now)
        nothing = {
            "features": 0 * start,
            "boost": 0 * table[0],
            "baseline": _first_baseline(known, table.shape[1]),
        }
        self.layouts[name] = Layout(features, np.ones(len(features)), holdout.now)
        scorer = self.blended(known, {name: nothing}, held_out=True)
        users = random.permutation(np.flatnonzero(blocks.lengths(holdout.targets)))
        most = np.clip(_WORK // (len(known.items) + len(known) // 32), _CASES // 4, _CASES)
        users = users[: _CASES // 4 if self.quick else most]
        scorer = dataclasses.replace(scorer, routes={
            key: route.for_many(len(users)) for key, route in self.candidates.routes().items()
        })  # fmt: skip

        by_length = np.argsort(known.user_counts, kind="stable")[-scorer.known_users.sum() :]
        some = by_length[(np.arange(_SAMPLE) * 2 + 1) * len(by_length) // (2 * _SAMPLE)]
        units = self._units(scorer, some, features, name == REPEATS)
        self.layouts[name] = Layout(features, units, holdout.now)
        eager = start + [0.5 * _is_timely(*feature) for feature in features]
        trend = np.array(["trend" in trait for trait in traits(known, holdout.now)] + [0]) * 0.2
        mix = self._mix(known, self.candidates, name, eager, trend, nothing["baseline"])
        scorer = dataclasses.replace(scorer, mixes={name: mix})

        size = len(known.items)
        chances = (known.item_counts + 1.0) ** 0.75
        drawn = random.choice(size, (len(users), _RANDOM), p=chances / chances.sum())
        likely, rare = min(_LIKELY, size), min(_RARE, size)
        rarity = (known.item_counts + np.float32(1)) ** np.float32(-0.75)
        found = Batch(
            np.zeros((len(users), likely + rare + _RANDOM, len(features)), np.float32),
            np.zeros((len(users), likely + rare + _RANDOM), np.int32),
            table,
            np.zeros((len(users), likely + rare + _RANDOM), np.float32),
            start,
            nothing["baseline"],
        )

        def fill(span: slice) -> None:
            run, wanted = users[span], holdout.targets[users[span]]
            scores, is_target = scorer.rows(run), wanted.toarray() > 0
            if name != REPEATS:
                seen = known.matrix[run]
                scores[blocks.row_of(seen), seen.indices] = -np.inf
            best, rows = largest(scores, likely), np.arange(len(run))[:, None]
            scores[rows, best] = -np.inf
            # Without rare rivals, nothing would stop a boost from lifting those over all others.
            best = np.hstack([best, largest(scores * rarity, rare)])
            # Someone with many choices counts for more, but not in proportion.
            worth = is_target[rows, best] * (best >= 0) / np.sqrt(blocks.lengths(wanted))[:, None]
            scores[rows, best] = scores[is_target] = -np.inf
            items = np.hstack(
                [best, np.where(scores[rows, drawn[span]] > -np.inf, drawn[span], -1)]
            )
            found.items[span], found.targets[span, : likely + rare] = items, worth
            found.features[span] = self._scores(scorer, run, items, features) / units

        threads.parallel(fill, blocks.slices(len(users), 64 if size > 2**13 else 256))
        useful = found.targets.any(axis=1)
        return found._replace(
            **{key: getattr(found, key)[useful] for key in ("features", "items", "targets")}
        )

    def _units(self, scorer: Blended, users: np.ndarray, features: list[Any], repeat: bool) -> Any:
        """The size of each feature's best scores."""
        size = scorer.histories.shape[1]
        unseen = (blocks.pattern(scorer.histories[users]).toarray() == 0) | repeat

        def sizes(span: slice) -> np.ndarray:
            scores = self._scores(scorer, users[span], None, features) * unseen[span, :, None]
            scores = np.ascontiguousarray(np.moveaxis(scores, 1, 2))
            return np.partition(scores, max(size - _BEST, 0), axis=2)[..., -_BEST:].sum((0, 2))

        height = int(np.clip(2**24 // (size * len(features)), 1, len(users) // 2))
        units = sum(threads.parallel(sizes, blocks.slices(len(users), height))) / (
            len(users) * _BEST
        )
        return np.where(units > 1e-9, units, np.inf).astype(np.float32)

    def _scores(self, scorer: Blended, users: np.ndarray, items: Any, features: list[Any]) -> Any:
        """[users, items, features], for these `items` of each user or else for all."""
        entries, weights = scorer.remembered(users)
        width = entries.shape[1] if items is None else items.shape[1]
        found = np.zeros((len(users), width, len(features)), np.float32)
        graphs: dict[str, Shares] = {g: self.candidates.graph(g, self.broad) for g, _ in features}
        rows, names = np.arange(len(users))[:, None], self.memories.names
        histories = {
            name: blocks.nonzero(blocks.refill(entries, weights[n])) for n, name in enumerate(names)
        }
        for key, route in scorer.routes.items():
            used = [(n, graphs[g][key], m) for n, (g, m) in enumerate(features) if key in graphs[g]]
            memories = {memory for *_, memory in used}
            if route.is_low_rank:
                inner = {memory: histories[memory] @ route.first for memory in memories}
                left = np.stack([inner[memory] * gain for _, gain, memory in used], axis=2)
                right = np.asarray(route.second).T[slice(None) if items is None else items]
                found[..., [n for n, *_ in used]] += right @ left
                continue
            for memory in memories:
                scores = route.rows(histories[memory])
                scores = scores if items is None else scores[rows, items]
                for n, gain, _ in (use for use in used if use[2] == memory):
                    found[..., n] += gain * scores
        return found


def cases(data: Dataset, quick: bool = False, seed: int = 0) -> Cases:
    """Held-out choices of `data`, each among likely items, with every graph's scores of those.

    Args:
        quick: use few graphs, few cases, and no times.
        seed: of what is held out.
    """
    with threads.one_blas_thread():
        return Cases(data, check_switch("quick", quick), check_count("seed", seed, 0))


def _first_baseline(data: Dataset, traits: int) -> np.ndarray:
    """The weights of a baseline that rises with popularity, and is large if histories are short."""
    length = len(data) / np.count_nonzero(data.user_counts)
    return np.array(
        [0.5, 0, 0.25, *[0] * (traits - 4), np.log(0.1 + (7 / length) ** 3)], np.float32
    )


def _trait_table(data: Dataset, now: bool) -> np.ndarray:
    """[items, traits], with a last column of ones."""
    return np.column_stack([*traits(data, now).values(), np.ones(len(data.items), np.float32)])


def _applies(mix: str, graph: str, memory: str) -> bool:
    is_timed = graph.startswith(("follows", "precedes", "lately")) or memory not in ("all", "liked")
    return (graph != "itself" or mix == REPEATS) and (mix != "any" or not is_timed)


def _is_timely(graph: str, memory: str) -> bool:
    """Whether a feature helps to pick the likely items where order counts."""
    return memory in SPANS and graph.startswith(("tastes", "follows", "words"))


def _start(graph: str, memory: str) -> float:
    if graph == "itself":
        return float(memory in ("often", "lately"))
    weight = {"tastes": 2.0, "labels": 0.2, "words": 0.1}.get(graph, 0.0)
    return weight * {"all": 1.0, "liked": 0.5}.get(memory, 0.0)
