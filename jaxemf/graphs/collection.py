"""The graphs of one data set, by name: built on first use, shared, and saved with a model."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.errors import ModelFileError, SettingError, check_names
from jaxemf.graphs import building
from jaxemf.graphs.building import BUILDERS, PARTS, Builder
from jaxemf.graphs.cache import Once, State, digest
from jaxemf.graphs.given import as_graph, axis_sizes
from jaxemf.graphs.graph import Graph, Matrix

_CSR = "data", "indices", "indptr"

AS_PRINTED: Mapping[str, Any] = {
    "tag_relevance": {"over": "taggers"},
    "tag_explainability": {"center": False},
    "user_tag_similarity": {"center": False, "top_k": None},
    "item_tag_similarity": {"top_k": None},
    "tfidf_similarity": {"top_k": None},
    "extended_tag_similarity": {"top_k": None},
    "tag_transition": {"max_tags": None},
}
"""The choices that give every graph as its paper prints it."""


class GraphSet:
    """The graphs of `data` by name, each built once, when first asked for. Safe across threads.

    Args:
        choices: for any name, a dict of settings, a builder, or a built graph or matrix.
            In a dict, "builder" may name another built-in builder.
    """

    def __init__(self, data: Dataset, choices: Mapping[str, Any] | None = None) -> None:
        self.data, self.choices = data, _checked(choices)
        self._graphs, self._states = Once(), Once()
        self._named: dict[tuple[str, Builder | None], Graph] = {}
        self._restored: Mapping[str, State] = {}

    def get(self, name: str, builder: Builder | None = None, mesh: Any = None) -> Graph:
        """The graph `name`: by its choice, else by `builder`, else by the built-in builder.

        A built-in builder that takes a mesh gets `mesh`, unless its settings name another.
        """
        if (name, builder) not in self._named:
            self._named[name, builder] = self._resolve(name, builder, mesh)
        return self._named[name, builder]

    def explaining(self, graph: Any) -> Graph:
        """The users × items graph that a name, builder, graph or matrix stands for."""
        named = isinstance(graph, str)
        found = self.get(graph) if named else GraphSet(self.data, {"graph": graph}).get("graph")
        if found.axes != ("users", "items"):
            raise SettingError(
                f"explainability needs a users × items graph, and {found} is not one. Name one "
                "such as 'user_neighbors', 'item_neighbors', 'tag_explainability' or 'semantic'."
            )
        return found

    def remembered(self, label: str, find: Callable[[], State]) -> State:
        """Arrays that follow from the data alone: found once, and saved with the graphs."""
        state = self._states.get(digest([label]), find)
        self._restored = {**self._restored, digest([label]): state}
        return state

    def with_choices(self, more: Mapping[str, Any] | None) -> GraphSet:
        """A set with further choices, which shares every graph that they leave unchanged.

        Settings for a name are merged into its earlier settings, or applied to its builder.
        """
        choices = dict(self.choices)
        for name, choice in _checked(more).items():
            earlier = choices.get(name)
            if isinstance(choice, Mapping) and earlier is not None:
                choice = self._merge(name, earlier, choice)
            choices[name] = choice
        other = GraphSet(self.data, choices)
        other._graphs, other._states = self._graphs, self._states
        return other

    def of_users(self, data: Dataset, rows: np.ndarray) -> GraphSet:
        """The same choices for `data`, which has only these of the users."""
        choices: dict[str, Any] = {}
        for name in self.choices:
            choices[name], own = self._describe(name)
            if own:
                kept = [rows if axis == "users" else slice(None) for axis in own.axes]
                matrix = Matrix(own.sparse()[kept[0]][:, kept[1]], own.axes)
                choices[name] = matrix.having(is_sparse=own.is_sparse)
        other = GraphSet(data, choices)
        return other._knowing(self._costly()) if len(rows) == len(self.data.users) else other

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy builds its graphs again, from what was costly to find."""
        choices = {}
        for name, choice in self.choices.items():  # a built graph holds closures and caches
            is_known = isinstance(choice, Graph) and self._describe(name)[1] is None
            choices[name] = choice.recipe if is_known else choice
        return GraphSet, (self.data, choices), self._costly()

    def __setstate__(self, states: Mapping[str, State]) -> None:
        self._knowing(states)

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """The choices as JSON values. A graph of the user's own is marked as "stored"."""
        return {name: self._describe(name)[0] for name in self.choices}

    def export(self) -> dict[str, np.ndarray]:
        """What is costly to rebuild, as flat arrays: neighbor lists, tag relevance, own graphs."""
        states = self._costly()
        for name in self.choices:
            if own := self._describe(name)[1]:
                entries = own.sparse()
                states[digest(name)] = {part: getattr(entries, part) for part in _CSR}
        return {
            f"{label}.{part}": array
            for label in sorted(states)
            for part, array in states[label].items()
        }

    @classmethod
    def restore(
        cls, data: Dataset, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> GraphSet:
        """The set that gave these `settings` and this `export()`."""
        states: dict[str, State] = {}
        for key in arrays:
            label, _, part = key.partition(".")
            states.setdefault(label, {})[part] = np.asarray(arrays[key])
        choices = dict(settings)
        for name, choice in settings.items():
            if "stored" in choice:
                choices[name] = _read_stored(name, choice, states.pop(digest(name), {}))
        return cls(data, choices)._knowing(states)

    def _costly(self) -> dict[str, Any]:
        states: dict[str, Any] = dict(self._restored)
        for graph in list(self._named.values()):
            if not building.other_source(graph, self.data):
                states.update(graph.states)
        return states

    def _knowing(self, states: Mapping[str, State]) -> GraphSet:
        self._restored = states
        self._states.values.update(states)
        return self

    def _describe(self, name: str) -> tuple[dict[str, Any], Graph | None]:
        """A choice's JSON form, and its graph if that form is not enough to build it again."""
        if isinstance(self.choices[name], Mapping):
            with contextlib.suppress(TypeError):
                return building.plain(self.choices[name]), None
        used = [graph for (known, _), graph in list(self._named.items()) if known == name]
        graph = used[0] if used else self.get(name)
        if graph.recipe and not building.other_source(graph, self.data):
            return graph.recipe, None
        return {
            "stored": list(graph.axes),
            "shape": list(graph.shape),
            "sparse": graph.is_sparse,
        }, graph

    def _merge(self, name: str, earlier: Any, settings: Mapping[str, Any]) -> Any:
        if isinstance(earlier, Mapping):
            return {**earlier, **settings}
        if callable(earlier):
            building.check_settings(name, earlier, settings)
            return {"builder": earlier, **settings}
        raise SettingError(
            f"graph {name!r} is already built, so {', '.join(settings)} cannot be changed. Give "
            "its settings or its builder instead."
        )

    def _resolve(self, name: str, builder: Builder | None, mesh: Any) -> Graph:
        choice = self.choices.get(name, {})
        if isinstance(choice, Mapping):
            settings = dict(choice)
            return self._build(name, settings.pop("builder", builder or name), settings, mesh)
        if callable(choice):
            return self._build(name, choice, {}, mesh)
        # The entry holds on to the choice, so that no other object can take its id.
        return self._graphs.get(id(choice), lambda: (self._admit(name, choice), choice))[0]

    def _build(self, name: str, builder: Any, settings: dict[str, Any], mesh: Any) -> Graph:
        if isinstance(builder, functools.partial) and not builder.args:
            builder, settings = builder.func, builder.keywords | settings
        if not callable(builder):
            try:
                check_names("graph", [builder], BUILDERS)
            except SettingError as error:
                raise SettingError(f"{error} Or pass your own: graphs={{{name!r}: ...}}.") from None
            builder = BUILDERS[builder]
        building.check_settings(name, builder, settings)
        parameters = inspect.signature(builder).parameters
        if builder in BUILDERS.values():
            if "mesh" in parameters:
                settings.setdefault("mesh", mesh)
            for part in parameters.keys() & PARTS.keys():
                if settings.get(part) is None:
                    settings[part] = self.get(PARTS[part])
        defaults = {key: p.default for key, p in parameters.items() if p.default is not p.empty}
        identity = tuple(
            (key, _identity(value))
            for key, value in sorted((defaults | settings).items())
            if key != "mesh"
        )

        def build() -> tuple[Graph, dict[str, Any]]:
            shared = {"shared": self._states} if builder in BUILDERS.values() else {}
            graph = builder(self.data, **settings, **shared)
            return self._admit(name, graph, derived=True), settings

        return self._graphs.get((builder, identity), build)[0]

    def _admit(self, name: str, built: Any, derived: bool = False) -> Graph:
        graph, sizes = as_graph(built, self.data, name), axis_sizes(self.data)
        # A graph over some kinds of feature has fewer columns than the data has features.
        expected = tuple(
            size if axis == "features" else sizes.get(axis, size)
            for axis, size in zip(graph.axes, graph.shape, strict=True)
        )
        if graph.shape != expected:
            raise SettingError(
                f"graph {name!r} is {graph}, but this data needs the shape {expected}. Build it "
                "from the training set, or give its settings or its builder instead."
            )
        building.check_source(name, graph, self.data, derived)
        return graph


def _checked(choices: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(choices, Mapping | None):
        raise SettingError(
            f"graphs must map names to choices, as in {{'user_neighbors': {{'k': 20}}}}, but is a "
            f"{type(choices).__name__}."
        )
    for name, choice in (choices or {}).items():
        if name in BUILDERS and isinstance(choice, Mapping) and "builder" not in choice:
            building.check_settings(name, BUILDERS[name], choice)
    return dict(choices or {})


def _identity(setting: Any) -> Hashable:
    """Equal for settings that give the same graph. The cache keeps the settings alive."""
    if isinstance(setting, Graph):
        return setting
    try:
        return json.dumps(setting, sort_keys=True, default=np.generic.item)
    except TypeError:
        return id(setting)


def _read_stored(name: str, settings: Mapping[str, Any], state: State) -> Graph:
    try:
        rows, cols = settings["stored"]
        entries = sp.csr_array(tuple(state[part] for part in _CSR), tuple(settings["shape"]))
        entries.check_format()
    except (KeyError, ValueError) as error:
        raise ModelFileError(
            f"the saved graph {name!r} is damaged. Save the model again."
        ) from error
    graph = Matrix(entries, (rows, cols))
    return graph if settings.get("sparse") else Matrix(graph.dense(), graph.axes)
