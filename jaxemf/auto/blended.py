"""Scores that are a person's history times a blend of items × items graphs.

    score(u, i) = boost_i · Σ_j Σ_m memory_m(u, j) · Σ_r gain_rm · route_r(j, i) + baseline_i

So memory follows the number of ratings, a score splits exactly over the person's own entries, and
someone new needs no training.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.interest import Weighting
from jaxemf.auto.memories import Memories
from jaxemf.auto.popular import Popular
from jaxemf.data.events import Events
from jaxemf.graphs import GraphSet
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import by_row
from jaxemf.linalg.pruned import shared_links, strongest_links
from jaxemf.linalg.route import Route
from jaxemf.linalg.svd import spectrum
from jaxemf.serving.scorers.scorer import Factors, FoldIn, Head, Scorer

REPEATS = "repeats"  # the mix for lists that may hold what was chosen before
# The routes that owe nothing to who chose what. The first two place items that nobody chose.
CONTENT = "labels", "words", "itself", "tfidf_similarity", "extended_tag_similarity"
_RANK = 128
_HEADS = 2**11, 2**14  # numbers of items that are tried first in a catalog many times as large


class Mix(NamedTuple):
    """The weights of one kind of list.

    Attributes:
        gains: by route, [memories, 1]; for one of low rank, a column for each dimension.
    """

    gains: dict[str, np.ndarray]
    boost: np.ndarray
    baseline: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Blended(Scorer):
    """The scorer of `losses.blend` and of `losses.ranking`.

    Attributes:
        mixes: by horizon, and `REPEATS`. The first one scores.
        histories, weights: the people's entries, and [memories, entries] of their weights.
        memories: the rule of those weights; None if they are a graph of the user's own.
        offsets: the part of a score that added terms gave to a user, beyond their history.
        recipe: the `Recipe` that made it, if one did.
    """

    kind: ClassVar[str] = "blended"
    records: ClassVar[dict[str, type]] = {
        "route": Route, "mix": Mix, "memories": Memories, "weighting": Weighting,
    }  # fmt: skip
    routes: dict[str, Route]
    mixes: dict[str, Mix]
    histories: sp.csr_array
    weights: np.ndarray
    memories: Memories | None
    known_users: np.ndarray
    known_items: np.ndarray
    offsets: Factors | None = None
    recipe: Any = None

    @property
    def mix(self) -> Mix:
        return next(iter(self.mixes.values()))

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        many = self.for_many(len(np.unique(users)))
        height = max(2**22 // len(self.known_items), 1)
        return by_row(
            lambda run, places, cols: many.rows(run)[places, cols],
            users,
            items,
            lambda distinct: blocks.slices(len(distinct), height),
        )

    def rows(self, users: np.ndarray) -> np.ndarray:
        scores = self._one(users[0]) if len(users) == 1 else self._several(users)
        scores *= self.mix.boost
        scores += self.mix.baseline
        return scores if self.offsets is None else scores + self.offsets.rows(users)

    def _one(self, user: int) -> np.ndarray:
        span, scores = slice(*self.histories.indptr[user : user + 2]), np.zeros_like(self.mix.boost)
        for name, gains in self.mix.gains.items():
            weights = self.weights[:, span].T @ gains
            scores += self.routes[name].row(self.histories.indices[span], weights)
        return scores[None]

    def _several(self, users: np.ndarray) -> np.ndarray:
        (entries, weights), scores = self.remembered(users), None
        routes = [(self.routes[name], gains) for name, gains in self.mix.gains.items()]
        for route, gains in routes:
            if route.is_low_rank:
                inner = (blocks.refill(entries, memory) @ route.first for memory in weights)
                found = np.sum(list(map(np.multiply, inner, gains)), 0) @ route.second
                scores = found if scores is None else np.add(scores, found, out=scores)
        scores = np.zeros((len(users), len(self.mix.boost)), "f") if scores is None else scores
        for route, gains in routes:
            if not route.is_low_rank:
                route.add(blocks.refill(entries, gains[:, 0] @ weights), scores)
        return scores

    def remembered(self, users: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
        """These users' entries, and [memories, entries] of their weights."""
        at, _ = blocks.positions(self.histories, users)
        return self.histories[users], self.weights.take(at, 1)

    def heads(self) -> Iterator[Head]:
        name, mix = next(iter(self.mixes.items()))
        for count in _HEADS if mix.gains and not self.offsets else ():
            if len(self.known_items) < 16 * count:
                return
            if (name, count) not in self._popular:
                self._popular[name, count] = Popular(self.routes, *mix, count)
            popular = self._popular[name, count]
            few = Mix(mix.gains, popular.boost, popular.baseline)
            alone = dataclasses.replace(self, routes=popular.routes, mixes={name: few})
            bound = partial(popular.bound, self.histories, self.weights)
            yield Head(alone, popular.items, popular.places, bound)

    @cached_property
    def _popular(self) -> dict[tuple[str, int], Popular]:
        return {}

    def _with(self, **changes: Any) -> Blended:
        """A copy for other people or another mix, which shares what was found of the items."""
        other = dataclasses.replace(self, **changes)
        vars(other)["_popular"] = self._popular
        return other

    def contributions(
        self, users: np.ndarray, items: np.ndarray
    ) -> tuple[sp.csr_array, np.ndarray]:
        entries, weights = self.remembered(users)
        targets, shares = items[blocks.row_of(entries)], np.zeros(entries.nnz, np.float32)
        for name, gains in self.mix.gains.items():
            route = self.routes[name]
            if not route.is_low_rank:
                shares += gains[:, 0] @ weights * route.entries(entries.indices, targets)
                continue
            runs = np.flatnonzero(np.diff(users, prepend=-1, append=-1))  # of one user's pairs
            for first, last in itertools.pairwise(runs):
                start, end, stop = entries.indptr[[first, first + 1, last]]
                own = route.first[entries.indices[start:end]] * (weights[:, start:end].T @ gains)
                shares[start:stop] += (route.second.T[items[first:last]] @ own.T).ravel()  # type: ignore[union-attr]
        rest = self.mix.baseline[items] + (self.offsets.at(users, items) if self.offsets else 0)
        return blocks.refill(entries, shares * self.mix.boost[targets]), rest

    def for_many(self, people: int) -> Blended:
        routes = {name: self.routes[name].for_many(people) for name in self.mix.gains}
        return (
            self
            if routes.items() <= self.routes.items()
            else dataclasses.replace(self, routes=routes)
        )

    def for_horizon(self, horizon: str | None, repeat: bool) -> Blended:
        wanted = REPEATS if repeat and REPEATS in self.mixes else horizon
        if wanted not in self.mixes or self.mixes[wanted] is self.mix:
            return self
        return self._with(mixes={wanted: self.mixes[wanted]} | self.mixes)

    def for_events(
        self, events: Events, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn
    ) -> Scorer:
        if self.memories:
            weights = self.memories(histories, events)
        else:
            graph = graphs.get("interest").for_users(histories)
            weights = graph.at(blocks.row_of(histories), histories.indices)[None]
        known = blocks.lengths(histories) > 0
        scorer = self._with(histories=histories, weights=weights, known_users=known, offsets=None)
        return scorer if events.timestamps is not None else scorer.for_horizon("any", False)

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        events = Events(blocks.row_of(histories), histories.indices, histories.data, None)
        return self.for_events(events, histories, graphs, fold_in)

    def of_users(self, rows: np.ndarray) -> Blended:
        return dataclasses.replace(
            self,
            histories=self.histories[rows],
            weights=self.remembered(rows)[1],
            known_users=self.known_users[rows],
            offsets=self.offsets and self.offsets.of_users(rows),
        )

    def without_people(self, chosen: sp.csr_array) -> Blended:
        scorer, shared = self._with_leftovers(), (chosen.sum(0) != 1)[:, None]

        def anonymous(route: Route) -> Route:
            if not route.is_low_rank:
                return Route(shared_links(route.first, chosen))
            # The vector of an item that one person chose is that person's, scaled.
            return Route(route.first * shared, route.second * shared.T)

        routes = {n: r if n in CONTENT else anonymous(r) for n, r in scorer.routes.items()}
        return dataclasses.replace(scorer.of_users(np.zeros(0, int)), routes=routes, offsets=None)

    def _with_leftovers(self) -> Blended:
        """The route of `losses.ranking` that passes through people, as two that do not."""
        if "together" not in self.routes:
            return self
        (routes, gains), links = (
            (dict(self.routes), dict(self.mix.gains)),
            self.routes["together"].second,
        )
        _, values, right = spectrum(links, _RANK)
        less, gain = (right * values**2, right), gains.pop("together")
        routes |= {"leftovers": Route(strongest_links(routes.pop("together").first, links, less))}
        routes["leading"] = Route(less[0], right.T)
        gains |= {"leftovers": gain, "leading": gain.repeat(len(values), 1)}
        return dataclasses.replace(
            self, routes=routes, mixes={"any": self.mix._replace(gains=gains)}
        )

    def fits(self, users: int, items: int) -> bool:
        count, rule = len(self.weights), self.memories
        tables: list[Any] = [(self.weights, (len(rule.names) if rule else 1, self.histories.nnz))]
        if rule:
            constants = np.array(
                [*rule.weighting[:5], rule.weighting.disliked or 0, *rule[2:]], float
            )
            tables += [(rule.weighting.item_weights, (items,)), (constants, constants.shape)]
        for gains, *per_item in self.mixes.values():
            tables += [(table, (items,)) for table in per_item]
            for name, route in ((name, self.routes[name]) for name in gains):
                tables.append(
                    (gains[name], (count, route.first.shape[1] if route.is_low_rank else 1))
                )
        return (
            super().fits(users, items)
            and bool(self.mixes)
            and self.histories.shape == (users, items)
            and all(table.shape == shape and np.isfinite(table).all() for table, shape in tables)
            and all(route.fits(items) for route in self.routes.values())
            and (self.offsets is None or self.offsets.fits(users, items))
        )
