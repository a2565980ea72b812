"""Lists and reasons for a group of people, over integer rows: a model's users, or newcomers."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.errors import SettingError
from jaxemf.linalg.top import best_of
from jaxemf.serving import top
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

    def __post_init__(self) -> None:
        weight = self.explainability
        if not isinstance(weight, numbers.Real) or not 0 <= weight < math.inf:
            raise SettingError(
                f"explainability must be a number from 0 up, not {weight!r}. Try 0.5 or 1."
            )
        runtime.check_mesh(self.mesh)


@dataclasses.dataclass(frozen=True, eq=False)
class Audience:
    """People to serve. The callables put off what only some requests need.

    Attributes:
        scorer: has a row for each person.
        known: False for someone who gets popular items.
        histories: people × items, their ratings.
        popular: gives each item's score for someone cold, -inf if nobody rated it.
        graph: gives a people × items graph, from its name.
        explainer: gives the `Explainer` whose users are these people.
    """

    scorer: Scorer
    known: np.ndarray
    histories: sp.csr_array
    popular: Callable[[], np.ndarray]
    graph: Callable[[Any], Any]
    explainer: Callable[[], Explainer]

    def top(self, people: np.ndarray, n: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
        """Each person's `n` best items and their scores, padded with -1 and -inf."""
        items, scores = top.empty_lists(len(people), n)
        personal, allowed = self.is_personal(people), options.allowed & self.scorer.known_items
        if personal.any():
            candidates = top.Candidates(
                self.histories,
                allowed,
                self.explainer().supported if options.explainable_only else None,
                self.graph(options.graph).rows if options.explainability else None,
                float(options.explainability),
            )
            found = top.top(self.scorer, people[personal], n, candidates, options.mesh)
            items[personal], scores[personal] = found
        # Popularity is no evidence about a person. Someone cold has no ratings to leave out.
        if not personal.all() and not options.explainable_only:
            shares = self.popular()
            best = best_of(shares, allowed, n)
            items[~personal, : len(best)], scores[~personal, : len(best)] = best, shares[best]
        return items, scores

    def is_personal(self, people: np.ndarray) -> np.ndarray:
        """False for someone cold, and for row -1."""
        return (people >= 0) & self.known[people]

    def explain(self, people: np.ndarray, items: np.ndarray, as_text: bool) -> np.ndarray:
        """An `Explanation`, or its text, for each pair."""
        reasons = np.empty(len(people), object)
        personal = self.is_personal(people)
        # The score of a cold item means nothing, so nothing is attributed to it.
        scored = self.scorer.known_items[items]
        scorer = self.scorer.for_many(len(np.unique(people)))
        for attributed in (True, False):
            pairs = np.flatnonzero(personal & (scored == attributed))
            for start in range(0, len(pairs), _EXPLAINED):
                part = pairs[start : start + _EXPLAINED]
                pair = people[part], items[part]
                shares = scorer.contributions(*pair) if attributed else None
                say = self.explainer().texts if as_text else self.explainer().explain
                reasons[part] = np.fromiter(say(*pair, shares), object, len(part))
        if not personal.all():
            distinct, inverse = np.unique(items[~personal], return_inverse=True)
            labels = self.explainer().popular(distinct)
            found = np.fromiter(map(str, labels) if as_text else labels, object, len(distinct))
            reasons[~personal] = found[inverse]
        return reasons
