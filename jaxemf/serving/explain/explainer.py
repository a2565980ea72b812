"""Gather every style of explanation for many pairs at once."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf.data.events import Events
from jaxemf.graphs import GraphSet
from jaxemf.serving.explain.attribution import attribute
from jaxemf.serving.explain.crowd import NeighborStyle, crowd_evidence
from jaxemf.serving.explain.explanation import Explanation
from jaxemf.serving.explain.history import InfluenceStyle, RepeatStyle, SequelStyle
from jaxemf.serving.explain.labels import LabelStyle, labels_of
from jaxemf.serving.explain.sequels import sequels
from jaxemf.serving.explain.style import FEWEST_PEOPLE, Findings, Style
from jaxemf.serving.explain.summary import Summary, summarize
from jaxemf.serving.explain.tables import Ratings
from jaxemf.serving.explain.templates import Templates
from jaxemf.serving.explain.wording import Wording, raw_id

Contributions = tuple[sp.csr_array, np.ndarray]


def neighbor_graph(graphs: GraphSet, name: str) -> Any:
    """A graph with neighbor lists, which one of the user's own making may lack."""
    graph = graphs.get(name)
    return graph if hasattr(graph, "neighbors") else GraphSet(graphs.data).get(name)


class _Facts:
    """What is the same whoever asks. Each part is built when it is first needed."""

    def __init__(self, graphs: GraphSet, templates: Templates | None) -> None:
        self.data, self.graphs, self.words = graphs.data, graphs, Wording(graphs.data, templates)
        self.everyone = Ratings(self.data.matrix, self.data.liked, self.data.events)

    @cached_property
    def of_history(self) -> dict[str, Style]:
        styles: dict[str, Style] = {"repeat": RepeatStyle(self.words)} if self.words.counts else {}
        if (links := sequels(self.graphs)).nnz:
            styles["sequel"] = SequelStyle(links, self.words)
        graph = neighbor_graph(self.graphs, "item_neighbors")
        return styles | {
            "influence": InfluenceStyle(graph.neighbors, graph.similarities, self.words)
        }

    @cached_property
    def labels(self) -> dict[str, LabelStyle]:
        return {name: LabelStyle(one, self.words) for name, one in labels_of(self.data).items()}

    @cached_property
    def user_graph(self) -> Any:
        return neighbor_graph(self.graphs, "user_neighbors")


class Explainer:
    """Explains (user row, item row) pairs from the training data, whatever model chose them.

    Its methods take the `contributions` of a scorer, if it has any. Those add an attribution, and
    decide which of the user's items a reason names.
    """

    def __init__(self, graphs: GraphSet, templates: Templates | None = None) -> None:
        self._facts = facts = _Facts(graphs, templates)
        self.words, self.own = facts.words, facts.everyone
        self._user_graph: Callable[[], Any] = lambda: facts.user_graph

    def for_histories(
        self, histories: sp.csr_array, exclude: Any = None, events: Events | None = None
    ) -> Explainer:
        """An explainer whose users are the rows of `histories` [people × items, raw ratings].

        `exclude` gives, for each person, a user row that must not be their neighbor, or -1.
        """
        other, facts = copy.copy(self), self._facts
        vars(other).pop("styles", None)
        other.own = Ratings(sp.csr_array(histories).sorted_indices(), facts.data.liked, events)
        other._user_graph = lambda: facts.user_graph.for_users(other.own.matrix, exclude)
        return other

    @cached_property
    def styles(self) -> dict[str, Style]:
        """By their names in an `Explanation`."""
        facts, styles = self._facts, dict(self._facts.of_history)
        if len(facts.data):
            near = np.asarray(self._user_graph().neighbors)
            styles["neighbors"] = NeighborStyle(near, facts.everyone, facts.words)
        return styles | facts.labels

    def summarize(self, users: Any, items: Any, made: Contributions | None = None) -> Summary:
        """The short texts of `explain`, without building the rest."""
        return self._find(users, items, made)[2]

    def explain(
        self, users: Any, items: Any, made: Contributions | None = None
    ) -> list[Explanation]:
        """An `Explanation` of each pair."""
        (found, guess, summary), words = self._find(users, items, made), self.words

        def build(pair: int, user: int, item: int) -> Explanation:
            parts = {name: one.detail(pair) for name, one in found.items() if one.strengths[pair]}
            full = words.sentences(part.text for part in parts.values()) or words.say("no_evidence")
            if guess:
                parts["attribution"] = made = guess.detail(pair)
                full = words.say("evidence", evidence=full, attribution=made.text)
            return Explanation(
                raw_id(words.data.users, user) if self.own is self._facts.everyone else None,
                words.item(item),
                words.title(item),
                bool(summary.supported[pair]),
                summary.texts[pair],
                full,
                [words.item(row) for row in summary.named[pair].tolist() if row >= 0],
                words.card,
                **parts,
            )

        return list(
            map(build, range(len(users)), *(np.asarray(r).tolist() for r in (users, items)))
        )

    def speaks(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For each pair, whether it is supported."""
        found = (one.find(self.own, users, items, None) for one in self.styles.values())
        return np.any([one.strengths for one in found], axis=0)

    def supported(self, user_rows: Any) -> np.ndarray:
        """[users, items]: where `Explanation.supported` would be true."""
        users = np.asarray(user_rows, np.int32)
        return np.logical_or.reduce([one.support(self.own, users) for one in self.styles.values()])

    def popular(self, item: int) -> Explanation:
        """An explanation from everyone's ratings, labeled as not personal."""
        words, raters = self.words, self._facts.everyone.by_item.matrix
        census, ratings = words.data.census, raters.data[slice(*raters.indptr[item : item + 2])]
        liked = census.likes[item]
        text = words.say("popular" if liked >= FEWEST_PEOPLE else "not_popular", liked=liked)
        crowd = (
            crowd_evidence(text, census.people, ratings, words)
            if len(ratings) >= FEWEST_PEOPLE
            else None
        )
        about: tuple[Any, ...] = (
            None,
            words.item(item),
            words.title(item),
            False,
            text,
            text,
            [],
            words.card,
        )
        return dataclasses.replace(Explanation(*about), popularity=crowd)

    def similar(self, item: int, other_rows: Any) -> list[str]:
        """What each other item has in common with this one: people, tags and features."""
        facts, words, others = self._facts, self.words, np.asarray(other_rows, np.int32)
        if len(facts.data):
            likers = facts.everyone.by_item.likes
            both = (likers[others] @ likers[[item]].toarray()[0]).astype(int).tolist()
            people = [words.say("both", count=n) if n >= FEWEST_PEOPLE else "" for n in both]
        else:
            near = np.isin(others, neighbor_graph(facts.graphs, "item_neighbors").neighbors[item])
            people = [words.say("same_people") if is_near else "" for is_near in near]
        columns = [people, *(style.in_common(item, others) for style in facts.labels.values())]
        texts = map(words.sentences, zip(*columns, strict=True))
        return [text or words.say("nothing_shared") for text in texts]

    def _find(
        self, user_rows: Any, item_rows: Any, made: Contributions | None
    ) -> tuple[dict[str, Findings], Findings | None, Summary]:
        users, items = np.asarray(user_rows, np.int32), np.asarray(item_rows, np.int32)
        shares = made[0] if made else None
        found = {
            name: one.find(self.own, users, items, shares) for name, one in self.styles.items()
        }
        guess = attribute(self.own, self.words, users, *made) if made else None
        return found, guess, summarize(found, guess, shares, self.words)
