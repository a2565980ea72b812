"""Gather every style of explanation for many pairs at once."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.data.dataset import Dataset
from jaxemf.serving.explain.attribution import attribute
from jaxemf.serving.explain.explanation import NO_EVIDENCE, Explanation
from jaxemf.serving.explain.labels import LabelStyle, SemanticStyle, TagStyle
from jaxemf.serving.explain.neighbors import Findings, InfluenceStyle, NeighborStyle, crowd_evidence
from jaxemf.serving.explain.tables import Ratings
from jaxemf.serving.explain.wording import FEWEST_PEOPLE, Wording, raw_id

if TYPE_CHECKING:
    from jaxemf.graphs import GraphSet

Contributions = tuple[sp.csr_array, np.ndarray]
_BLOCK = 4096  # pairs at a time, which bounds the memory


class _Facts:
    """What is the same whoever asks. Each part is built when it is first needed."""

    def __init__(self, data: Dataset, graphs: GraphSet) -> None:
        self.data, self.graphs, self.words = data, graphs, Wording(data)
        self.everyone = Ratings(data.matrix, data.liked)

    def neighbors(self, name: str) -> Any:
        graph = self.graphs.get(name)
        if hasattr(graph, "neighbors"):
            return graph
        # A graph of the user's own making may not say who the neighbors are.
        return type(self.graphs)(self.data, {}).get(name)

    @cached_property
    def influence(self) -> InfluenceStyle:
        graph = self.neighbors("item_neighbors")
        lists = np.asarray(graph.neighbors), np.asarray(graph.similarities)
        return InfluenceStyle(*lists, self.words)

    @cached_property
    def labels(self) -> dict[str, LabelStyle]:
        tables = {
            "tags": (TagStyle, self.data.tag_counts),
            "semantic": (SemanticStyle, self.data.item_features),
        }
        return {name: new(table, self.words) for name, (new, table) in tables.items() if table.nnz}

    @property
    def raters(self) -> sp.csr_array:
        return self.everyone.by_item.matrix

    @cached_property
    def user_graph(self) -> Any:
        return self.neighbors("user_neighbors")


class Explainer:
    """Explains (user row, item row) pairs from the training data, whatever model chose them."""

    def __init__(self, data: Dataset, graphs: GraphSet) -> None:
        self._facts = facts = _Facts(data, graphs)
        self._own = facts.everyone
        self._user_graph: Callable[[], Any] = lambda: facts.user_graph

    def for_histories(self, histories: sp.csr_array, exclude: Any = None) -> Explainer:
        """An explainer whose users are the rows of `histories` [people × items, raw ratings].

        `exclude` gives, for each person, a user row that must not be their neighbor, or -1.
        """
        other, facts = copy.copy(self), self._facts
        other.__dict__.pop("_styles", None)
        other._own = Ratings(sp.csr_array(histories).sorted_indices(), facts.data.liked)
        other._user_graph = lambda: facts.user_graph.for_users(other._own.matrix, exclude)
        return other

    @cached_property
    def _styles(self) -> dict[str, Any]:
        facts = self._facts
        near = NeighborStyle(np.asarray(self._user_graph().neighbors), facts.everyone, facts.words)
        return {"neighbors": near, "influence": facts.influence, **facts.labels}

    def explain(
        self, user_rows: Any, item_rows: Any, contributions: Contributions | None = None
    ) -> list[Explanation]:
        """An `Explanation` of each pair.

        `contributions` is what each of the user's ratings added to the pair's score, as
        [pairs × items], and each pair's baseline. It adds an attribution to the evidence.
        """
        words, known = self._facts.words, self._own is self._facts.everyone

        def build(users: np.ndarray, items: np.ndarray, found: dict[str, Findings]) -> list:
            return [
                Explanation(
                    raw_id(words.data.users, user) if known else None,
                    words.item(item),
                    words.title(item),
                    supported,
                    text,
                    **{name: one.detail(pair) for name, one in found.items() if one.texts[pair]},
                )
                for pair, (user, item, supported, text) in enumerate(
                    zip(users.tolist(), items.tolist(), *_summarize(found), strict=True)
                )
            ]

        return self._in_blocks(build, user_rows, item_rows, contributions)

    def texts(
        self, user_rows: Any, item_rows: Any, contributions: Contributions | None = None
    ) -> list[str]:
        """The text of each of `explain`'s explanations, without building the rest."""
        return self._in_blocks(
            lambda _users, _items, found: _summarize(found)[1], user_rows, item_rows, contributions
        )

    def supported(self, user_rows: Any) -> np.ndarray:
        """[users, items]: where `Explanation.supported` would be true."""
        users = np.asarray(user_rows, np.int32)
        found = np.zeros((len(users), self._own.matrix.shape[1]), bool)
        for style in self._styles.values():
            found |= style.support(self._own, users)
        return found

    def popular(self, item_rows: Any) -> list[Explanation]:
        """Explanations from everyone's ratings, labeled as not personal."""
        words, raters = self._facts.words, self._facts.raters
        people = int(np.count_nonzero(words.data.user_counts))

        def one(item: int) -> Explanation:
            ratings = raters.data[slice(*raters.indptr[item : item + 2])]
            liked, crowd = int((ratings >= self._own.threshold).sum()), None
            text = "Not personal: too few people know this to say more."
            if len(ratings) >= FEWEST_PEOPLE:
                said = words.crowd(f"{len(ratings):,} people", len(ratings), liked)
                crowd = crowd_evidence(said, people, ratings, words)
                text = f"Popular, not personal: {said}" if liked else f"Not personal: {said}"
            return Explanation(
                None, words.item(item), words.title(item), False, text, popularity=crowd
            )

        return [one(item) for item in np.asarray(item_rows).tolist()]

    def similar(self, item_row: int, other_rows: Any) -> list[str]:
        """What each other item has in common with this one: people, tags and features."""
        facts, others = self._facts, np.asarray(other_rows, np.int32)
        words, theirs = facts.words, facts.raters[others]
        people = np.arange(len(facts.data.users))
        mine, starts = facts.everyone.at(people, np.array(item_row))[theirs.indices], theirs.indptr

        def count(true: np.ndarray) -> list[int]:
            return np.diff(np.concatenate([[0], true.cumsum()])[starts]).tolist()

        liked = count(np.minimum(mine, theirs.data) >= facts.everyone.threshold)
        columns = [
            list(map(words.both, count(~np.isnan(mine)), liked)),
            *(style.in_common(item_row, others) for style in facts.labels.values()),
        ]
        nothing = "The data show too little that they have in common."
        return [" ".join(filter(None, parts)) or nothing for parts in zip(*columns, strict=True)]

    def _in_blocks(
        self,
        build: Callable[[np.ndarray, np.ndarray, dict[str, Findings]], list],
        user_rows: Any,
        item_rows: Any,
        contributions: Contributions | None,
    ) -> list:
        all_users, all_items = np.asarray(user_rows, np.int32), np.asarray(item_rows, np.int32)
        styles, own, words = self._styles, self._own, self._facts.words

        def block(start: int) -> list:
            part = slice(start, start + _BLOCK)
            users, items = all_users[part], all_items[part]
            found = {name: style.find(own, users, items) for name, style in styles.items()}
            if contributions is not None:
                shares, baselines = (table[part] for table in contributions)
                found["attribution"] = attribute(own, words, users, shares, baselines)
            return build(users, items, found)

        blocks = threads.parallel(block, range(0, len(all_users), _BLOCK))
        return list(itertools.chain.from_iterable(blocks))


def _summarize(found: dict[str, Findings]) -> tuple[list[bool], list[str]]:
    """Whether evidence speaks for each pair, and its whole text."""
    supported = np.any([one.speaks_for for one in found.values()], axis=0).tolist()
    evidence = [one.texts for name, one in found.items() if name != "attribution"]
    verdicts = ["" if speaks else NO_EVIDENCE for speaks in supported]
    texts = [" ".join(filter(None, parts)) for parts in zip(verdicts, *evidence, strict=True)]
    if "attribution" in found:
        pairs = zip(texts, found["attribution"].texts, strict=True)
        texts = [f"Evidence: {facts} Attribution: {shares}" for facts, shares in pairs]
    return supported, texts
