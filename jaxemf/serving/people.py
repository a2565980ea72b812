"""Lists and reasons for a group of people, over integer rows: a model's users, or newcomers."""

from __future__ import annotations

import dataclasses
import math
import numbers
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.data.timeline import HORIZONS
from jaxemf.errors import SettingError, check_names
from jaxemf.graphs import Graph, GraphSet
from jaxemf.graphs.building import check_switch
from jaxemf.linalg.top import best_of
from jaxemf.serving import top
from jaxemf.serving.scorers.fallback import popularity
from jaxemf.serving.scorers.scorer import Scorer

if TYPE_CHECKING:
    from jaxemf.serving.explain import Explainer

_EXPLAINED = 2**14  # pairs at a time: their contributions hold a whole history each


@dataclasses.dataclass(frozen=True)
class Options:
    """How to choose a list; see `Model.recommend`. `allowed` is a mask over the items."""

    allowed: np.ndarray
    explainable_only: bool
    explainability: float
    graph: Any
    mesh: Mesh | None
    repeat: bool = False
    horizon: str | None = None

    def __post_init__(self) -> None:
        check_switch("repeat", self.repeat)
        check_names("horizon", [self.horizon or "any"], HORIZONS)
        weight = self.explainability
        if not isinstance(weight, numbers.Real) or not 0 <= weight < math.inf:
            raise SettingError(
                f"explainability must be a number from 0 up, not {weight!r}. Try 0.5 or 1."
            )
        runtime.check_mesh(self.mesh)


@dataclasses.dataclass(frozen=True, eq=False)
class People:
    """People to serve: the training users, or those of some other `histories`.

    Attributes:
        scorer: has a row for each person.
        histories: people × items, their ratings.
        users, own: for others, the training users, and each person's row among those, or -1.
    """

    scorer: Scorer
    graphs: GraphSet
    histories: sp.csr_array
    users: People | None = None
    own: Any = None

    @cached_property
    def known(self) -> np.ndarray:
        """False for someone who gets popular items."""
        has_ratings = np.diff(self.histories.indptr) > 0
        return self.scorer.known_users & (has_ratings | (self.users is None))

    @cached_property
    def explainer(self) -> Explainer:
        """The `Explainer` whose users are these people."""
        from jaxemf.serving.explain import Explainer

        if self.users:
            return self.users.explainer.for_histories(self.histories, self.own)
        return Explainer(self.graphs.data, self.graphs)

    @cached_property
    def popular(self) -> np.ndarray:
        """Each item's score for someone cold, -inf if nobody rated it."""
        if self.users:
            return self.users.popular
        return np.where(self.graphs.data.item_counts > 0, popularity(self.graphs.data), -np.inf)

    def graph(self, chosen: Any) -> Graph:
        """A people × items graph, from its name or from one of the training users."""
        graph = self.graphs.explaining(chosen)
        return graph.for_users(self.histories, self.own) if self.users else graph

    def top(self, people: np.ndarray, n: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
        """Each person's `n` best items and their scores, padded with -1 and -inf."""
        items, scores = top.empty_lists(len(people), n)
        personal, allowed = self.is_personal(people), options.allowed & self.scorer.known_items
        if personal.any():
            candidates = top.Candidates(
                sp.csr_array(self.histories.shape) if options.repeat else self.histories,
                allowed,
                self.explainer.supported if options.explainable_only else None,
                self.graph(options.graph).rows if options.explainability else None,
                float(options.explainability),
            )
            scorer = self.scorer.for_horizon(options.horizon, options.repeat)
            found = top.top(scorer, people[personal], n, candidates, options.mesh)
            items[personal], scores[personal] = found
        # Popularity is no evidence about a person. Someone cold has no ratings to leave out.
        if not personal.all() and not options.explainable_only:
            shares = self.popular
            best = best_of(shares, allowed, n)
            items[~personal, : len(best)], scores[~personal, : len(best)] = best, shares[best]
        return items, scores

    def is_personal(self, people: np.ndarray) -> np.ndarray:
        """False for someone cold, and for row -1."""
        return (people >= 0) & self.known[people]

    def explain(
        self, people: np.ndarray, items: np.ndarray, as_text: bool, options: Options
    ) -> np.ndarray:
        """An `Explanation`, or its text, for each pair."""
        reasons = np.empty(len(people), object)
        personal = self.is_personal(people)
        # The score of a cold item means nothing, so nothing is attributed to it.
        scored = self.scorer.known_items[items]
        scorer = self.scorer.for_horizon(options.horizon, options.repeat)
        scorer = scorer.for_many(len(np.unique(people)))
        for attributed in (True, False):
            pairs = np.flatnonzero(personal & (scored == attributed))
            for start in range(0, len(pairs), _EXPLAINED):
                part = pairs[start : start + _EXPLAINED]
                pair = people[part], items[part]
                shares = scorer.contributions(*pair) if attributed else None
                say = self.explainer.texts if as_text else self.explainer.explain
                reasons[part] = np.fromiter(say(*pair, shares), object, len(part))
        if not personal.all():
            distinct, inverse = np.unique(items[~personal], return_inverse=True)
            labels = self.explainer.popular(distinct)
            found = np.fromiter(map(str, labels) if as_text else labels, object, len(distinct))
            reasons[~personal] = found[inverse]
        return reasons
