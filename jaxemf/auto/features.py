"""The features of a mix: each is one graph's score of a history under one memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxemf import threads
from jaxemf.auto.blended import REPEATS, Blended, Mix
from jaxemf.auto.candidates import Candidates, traits
from jaxemf.auto.memories import SPANS
from jaxemf.data.dataset import Dataset
from jaxemf.linalg import blocks

Weights = dict[
    str, np.ndarray
]  # of a mix's "features", and of the traits in "boost" and "baseline"
_SAMPLE, _BEST = 32, 10  # a feature's unit is its mean over the best items of a few users


class Features(NamedTuple):
    """What a mix's weights stand for.

    Attributes:
        pairs: the graph and the memory of each feature.
        memories: the names of all the memories, in the order of a scorer's weights.
        broad: how many singular vectors are the broad tastes.
        now: whether the calendar is among the items' traits.
        cautious: whether the held-out rows may mislead, so that the start counts for more.
    """

    pairs: list[tuple[str, str]]
    memories: list[str]
    broad: int
    now: bool
    units: np.ndarray
    cautious: bool = False

    @classmethod
    def of(cls, mix: str, candidates: Candidates, memories: list[str], now: bool) -> Features:
        """Those that this mix may use, in units of 1."""
        pairs = [(g, m) for g in candidates.names for m in memories if _applies(mix, g, m)]
        return cls(pairs, memories, candidates.broad, now, np.ones(len(pairs)))

    def traits(self, data: Dataset) -> np.ndarray:
        """[items, traits], with a last column of ones."""
        return np.column_stack([*traits(data, self.now).values(), np.ones(len(data.items), "f")])

    def start(self, data: Dataset, eager: bool = False) -> Weights:
        """The weights that hold where held-out rows say nothing: no times, and broad tastes.

        `eager` ones lean on times as well, so that they also find the items that times speak for.
        """
        features = [
            _start(*pair, self.cautious) + 0.5 * (eager and _is_timely(*pair))
            for pair in self.pairs
        ]
        names = [*traits(data, self.now), "all"]
        # Short histories say less than popularity does.
        size = np.log(0.1 + (7 * np.count_nonzero(data.user_counts) / len(data)) ** 3)
        baseline = [{"popularity": 0.5, "liked": 0.25, "all": size}.get(name, 0) for name in names]
        boost = [0.2 * (eager and name.startswith("trend")) for name in names]
        weights = {"features": features, "boost": boost, "baseline": baseline}
        return {name: np.array(values, np.float32) for name, values in weights.items()}

    def mix(self, weights: Weights, data: Dataset, candidates: Candidates) -> Mix:
        """These weights, as gains on the routes of `candidates` and on the items of `data`."""
        gains, table = dict[str, np.ndarray](), self.traits(data)
        for (graph, memory), weight in zip(
            self.pairs, weights["features"] / self.units, strict=True
        ):
            for route, gain in candidates.graph(graph, self.broad).items() if weight else ():
                if candidates.routes([route]):
                    gains.setdefault(route, np.zeros((len(self.memories), len(gain)), np.float32))
                    gains[route][self.memories.index(memory)] += weight * gain
        return Mix(
            gains, *(np.exp(table @ weights[key], dtype="f") for key in ("boost", "baseline"))
        )

    def in_units(self, scorer: Blended, candidates: Candidates, repeat: bool) -> Features:
        """These features, each in the size of its best scores. One with none is switched off."""
        lengths, size = blocks.lengths(scorer.histories), scorer.histories.shape[1]
        by_length = np.argsort(lengths, kind="stable")[-np.count_nonzero(lengths) :]
        users = by_length[(np.arange(_SAMPLE) * 2 + 1) * len(by_length) // (2 * _SAMPLE)]

        def best(span: slice) -> np.ndarray:
            listed = (blocks.pattern(scorer.histories[users[span]]).toarray() == 0) | repeat
            scores = self.scores(scorer, candidates, users[span], None)
            scores *= listed
            scores.partition(max(size - _BEST, 0), axis=2)
            return scores[..., -_BEST:].sum((1, 2))

        height = int(np.clip(2**24 // (size * len(self.pairs)), 1, _SAMPLE // 2))
        units = sum(threads.parallel(best, blocks.slices(_SAMPLE, height))) / (_SAMPLE * _BEST)
        return self._replace(units=np.where(units > 1e-9, units, np.inf).astype(np.float32))

    def scores(
        self, scorer: Blended, candidates: Candidates, users: np.ndarray, items: np.ndarray | None
    ) -> np.ndarray:
        """[features, users, items], at these `items` of each user or else at all."""
        entries, weights = scorer.remembered(users)
        histories = {
            name: blocks.nonzero(blocks.refill(entries, memory))
            for name, memory in zip(self.memories, weights, strict=True)
        }
        gains = [candidates.graph(graph, self.broad) for graph, _ in self.pairs]
        found = np.zeros((len(gains), *(entries if items is None else items).shape), np.float32)
        for name, route in scorer.routes.items():
            uses = {n: memory for n, (_, memory) in enumerate(self.pairs) if name in gains[n]}
            if route.is_low_rank:
                inner = {memory: histories[memory] @ route.first for memory in {*uses.values()}}
                left = np.stack([inner[memory] * gains[n][name] for n, memory in uses.items()], 2)
                right = np.asarray(route.second).T[slice(None) if items is None else items]
                found[list(uses)] += np.moveaxis(right @ left, 2, 0)
                continue
            for memory in {*uses.values()}:
                scores = route.rows(histories[memory])
                scores = scores if items is None else np.take_along_axis(scores, items, 1)
                for n in (n for n in uses if uses[n] == memory):
                    found[n] += gains[n][name] * scores
        return np.divide(found, self.units[:, None, None], out=found, dtype=np.float32)


def _applies(mix: str, graph: str, memory: str) -> bool:
    is_timed = graph.startswith(("follows", "precedes", "lately")) or memory not in ("all", "liked")
    return (graph != "itself" or mix == REPEATS) and (mix != "any" or not is_timed)


def _is_timely(graph: str, memory: str) -> bool:
    return memory in SPANS and graph.startswith(("tastes", "follows", "words"))


def _start(graph: str, memory: str, cautious: bool) -> float:
    if graph == "itself":
        return float(memory in ("often", "lately"))
    weight = {"tastes": 2.0, "labels": 0.2, "words": 0.1}.get(graph, 0.0)
    weight = 2.0 if cautious and graph in ("walk", "clusters") else weight
    return weight * {"all": 1.0, "liked": 0.5}.get(memory, 0.0)
