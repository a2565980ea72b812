"""Lists and reasons for a group of people, over integer rows: a model's users, or newcomers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.data.events import Events
from jaxemf.errors import SettingError
from jaxemf.graphs import Graph, GraphSet
from jaxemf.linalg import blocks
from jaxemf.serving import top
from jaxemf.serving.rules import Rules
from jaxemf.serving.scorers.fallback import popularity
from jaxemf.serving.scorers.scorer import Factors, Scorer
from jaxemf.serving.scorers.viewed import Viewed
from jaxemf.serving.top import Found
from jaxemf.serving.trained import Trained

if TYPE_CHECKING:
    from jaxemf.serving.explain import Explainer

_PAIRS, _SHARES = 4096, 2**20  # explained at a time; each pair has a share for its whole history


@dataclasses.dataclass(frozen=True, eq=False)
class People:
    """People to serve: the training users, or those of some other `histories`.

    Attributes:
        scorer: has a row for each person.
        histories, events: people × items, their ratings; and what those were merged from.
        users, own: for others, the training users, and each person's row among those, or -1.
    """

    ranker: Trained
    graphs: GraphSet
    templates: dict[str, str]
    scorer: Scorer
    histories: sp.csr_array
    events: Events
    users: People | None = None
    own: Any = None

    def others(self, histories: sp.csr_array, events: Events, own: np.ndarray) -> People:
        """Other people, served by these training users' model. Nobody is their `own` neighbor."""

        def factors() -> Scorer:
            from jaxemf.serving.fold_in.solve import fold_in

            return fold_in(self.ranker, self.graphs, histories, own)

        scorer = self.scorer.for_events(events, histories, self.graphs, factors)
        return People(
            self.ranker, self.graphs, self.templates, scorer, histories, events, self, own
        )

    @cached_property
    def known(self) -> np.ndarray:
        """False for someone who gets popular items, and lastly for row -1."""
        has_ratings = np.diff(self.histories.indptr) > 0
        return np.append(self.scorer.known_users & (has_ratings | (self.users is None)), False)

    @cached_property
    def explainer(self) -> Explainer:
        """The `Explainer` whose users are these people."""
        from jaxemf.serving.explain import Explainer

        if self.users:
            return self.users.explainer.for_histories(self.histories, self.own, self.events)
        return Explainer(self.graphs, self.templates)

    @cached_property
    def popular(self) -> Scorer:
        """The scorer whose one user is anyone cold."""
        if self.users:
            return self.users.popular
        data, nothing = self.graphs.data, np.zeros((len(self.graphs.data.items), 0), np.float32)
        known = np.ones(1, bool), data.item_counts > 0
        return Factors(nothing[:1], nothing, np.zeros(1, np.float32), popularity(data), *known)

    def graph(self, chosen: Any) -> Graph:
        """A people × items graph, from its name or from one of the training users."""
        if self.graphs.data.kept_census and chosen not in ("item_neighbors", "semantic"):
            raise SettingError(
                "this model was saved without people, so pass graph='item_neighbors' or 'semantic'."
            )
        graph = self.graphs.explaining(chosen)
        return graph.for_users(self.histories, self.own) if self.users else graph

    def top(self, people: np.ndarray, n: int, rules: Rules) -> Found:
        """Each person's `n` best items and their scores, padded with -1 and -inf."""
        if rules.caps is None:
            return self._top(people, n, rules)
        (items, scores), width = top.empty_lists(len(people), n), n
        short, size = np.arange(len(people)), len(rules.allowed)
        while len(short):  # a list that the caps leave short is drawn again, from a longer one
            width = min(4 * width, size)
            for span in blocks.slices(len(short), max(2**22 // width, 1)):
                at = short[span]
                denied = None if rules.denied is None else rules.denied[at]
                found, values = self._top(
                    people[at], width, dataclasses.replace(rules, denied=denied)
                )
                places = rules.capped(found, n)
                items[at] = np.where(places < 0, -1, np.take_along_axis(found, places, 1))
                scores[at] = np.where(places < 0, -np.inf, np.take_along_axis(values, places, 1))
                short[span] = np.where((places[:, -1] < 0) & (found[:, -1] >= 0), at, -1)
            short = short[(short >= 0) & (width < size)]
        return items, scores

    def _top(self, people: np.ndarray, n: int, rules: Rules) -> Found:
        (items, scores), personal = top.empty_lists(len(people), n), self.known[people]
        allowed = rules.allowed & self.scorer.known_items
        if personal.any():
            candidates = top.Candidates(
                sp.csr_array(self.histories.shape) if rules.repeat else self.histories,
                allowed,
                self.explainer.supported if rules.explainable_only else None,
                self.graph(rules.graph).rows if rules.explainability else None,
                float(rules.explainability),
            )
            scorer = self.scorer.for_horizon(rules.horizon, rules.repeat)
            found = _ruled(scorer, people[personal], n, candidates, rules, personal)
            items[personal], scores[personal] = found
        # Popularity is no evidence about a person. Someone cold has no ratings to leave out.
        if not personal.all() and not rules.explainable_only:
            anyone = np.zeros(1 if rules.denied is None else (~personal).sum(), int)
            unseen = sp.csr_array((1, len(allowed)), dtype=np.float32)
            candidates = top.Candidates(unseen, allowed & self.popular.known_items)
            found = _ruled(self.popular, anyone, n, candidates, rules, ~personal)
            items[~personal], scores[~personal] = found
        return items, scores

    def explain(self, people: np.ndarray, items: np.ndarray, form: Any, rules: Rules) -> np.ndarray:
        """Each pair's text, or its "full" text, or its "structured" `Explanation`."""

        def shaped(found: Any) -> Any:
            return found if form == "structured" else found.full_text

        def personal(*pairs: Any) -> list[Any]:
            if form in ("structured", "full"):
                return list(map(shaped, self.explainer.explain(*pairs)))
            return self.explainer.summarize(*pairs).texts

        reasons, cold = self.each(personal, people, items, rules), ~self.known[people]
        distinct, inverse = np.unique(items[cold], return_inverse=True)
        found = map(shaped, map(self.explainer.popular, distinct.tolist()))
        reasons[cold] = np.fromiter(found, object, len(distinct))[inverse]
        return reasons

    def each(
        self, say: Callable[..., Any], people: np.ndarray, items: np.ndarray, rules: Rules
    ) -> np.ndarray:
        """For each pair, its part of `say(people, items, contributions)`; None for someone cold."""
        found, personal = np.empty(len(people), object), self.known[people]
        scorer = self.scorer.for_horizon(rules.horizon, rules.repeat)
        scorer = scorer.for_many(len(np.unique(people)))
        # The score of a cold item means nothing, so nothing is attributed to it.
        scored, starts = scorer.known_items[items], self.histories.indptr

        def fill(part: np.ndarray) -> None:
            pairs = people[part], items[part]
            made = scorer.contributions(*pairs) if scored[part[0]] else None
            found[part] = np.fromiter(say(*pairs, made), object, len(part))

        if personal.any():
            _ = self.explainer.styles  # built once, and not by every thread
        for pairs in map(np.flatnonzero, (personal & scored, personal & ~scored)):
            costs = np.maximum(starts[people[pairs] + 1] - starts[people[pairs]], _SHARES // _PAIRS)
            threads.parallel(fill, [pairs[span] for span in blocks.spans(costs, _SHARES)])
        return found


def _ruled(
    scorer: Scorer, users: np.ndarray, n: int, among: top.Candidates, rules: Rules, mask: np.ndarray
) -> Found:
    """`top.top` under the boosts and the personal denials. `mask` finds `users` in the request."""
    if rules.denied is None and rules.boosts is None:
        return top.top(scorer, users, n, among, rules.mesh)
    seen, viewed = blocks.pattern(among.seen[users]), Viewed.of(scorer, users, rules.boosts)
    supported, evidence = among.supported, among.evidence
    among = dataclasses.replace(
        among,
        seen=seen if rules.denied is None else seen + rules.denied[np.flatnonzero(mask)],
        supported=supported and (lambda places: supported(users[places])),
        evidence=evidence and (lambda places: evidence(users[places])),
    )
    items, scores = top.top(viewed, np.arange(len(users)), n, among, rules.mesh)
    return items, viewed.unboosted(items, scores)
