"""What the built-in builders share: checks, a record of their settings, and reusable state."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import math
import numbers
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.graphs.algebra.blocks import pattern
from jaxemf.graphs.graph import Graph, as_graph

Builder = Callable[..., Any]
State = dict[str, np.ndarray]
B = TypeVar("B", bound=Builder)

BUILDERS: dict[str, Builder] = {}
READS: dict[str, tuple[str, ...]] = {}

# A builder's argument of this name is another graph, which a GraphSet supplies.
PARTS = {"preference": "tag_preference", "relevance": "tag_relevance"}

_SIDE_DATA = {
    "tag_counts": ("tags", "item and tag"),
    "item_features": ("features", "item and feature"),
}

# Set by a GraphSet while it builds: its data, and its cache of states by label.
Cache = Callable[[str, Callable[[], State]], State]
shared: ContextVar[tuple[Dataset, Cache] | None] = ContextVar("shared", default=None)
_used: ContextVar[dict[str, Any]] = ContextVar("used")


def digest(label: Any) -> str:
    """A short name for any JSON value that is safe in any archive."""
    return hashlib.sha256(json.dumps(label, sort_keys=True).encode()).hexdigest()[:16]


def costly(data: Dataset, label: Any, compute: Callable[[], State]) -> State:
    """`compute()`, unless the GraphSet that is building already holds the arrays under `label`."""
    key, owner = digest(label), shared.get()
    # A user's builder may call a built-in one on a part of the data.
    state = owner[1](key, compute) if owner and owner[0] is data else compute()
    _used.get()[key] = state
    return state


def builder(*reads: str) -> Callable[[B], B]:
    """Register a built-in builder that depends on these matrices of the Dataset."""

    def register(function: B) -> B:
        name, signature = function.__name__, inspect.signature(function)

        @functools.wraps(function)
        def build(data: Dataset, *args: Any, **settings: Any) -> Graph:
            check_settings(name, function, settings)
            _check_data(name, data, reads)
            token = _used.set({})
            try:
                graph = function(data, *args, **settings)
                graph.source, graph.states = data, _used.get()
            finally:
                _used.reset(token)
            given = signature.bind(data, *args, **settings)
            given.apply_defaults()
            graph.recipe = _recipe(name, dict(list(given.arguments.items())[1:]))
            return graph

        BUILDERS[name], READS[name] = build, reads
        return cast(B, build)

    return register


def _recipe(name: str, settings: dict[str, Any]) -> dict[str, Any] | None:
    # A part that was left out had its defaults, whatever a GraphSet would supply later.
    settings |= {key: {} for key in settings.keys() & PARTS.keys() if settings[key] is None}
    try:
        return {"builder": name} | plain(settings)
    except TypeError:  # it rests on a graph of the user's own
        return None


def part(data: Dataset, name: str, given: Any, **parts: Graph) -> Graph:
    """The graph that another is made from: built here from settings, or checked if given built."""
    if given is None or isinstance(given, Mapping):
        settings = {key: value for key, value in (given or {}).items() if key != "builder"}
        given = BUILDERS[name](data, **parts | settings)
    axes = ("users" if name == "tag_preference" else "items", "tags")
    graph, shape = as_graph(given, data, name), (len(getattr(data, axes[0])), len(data.tags))
    if graph.shape != shape:
        raise SettingError(f"{name} must be {axes[0]} × tags, of shape {shape}, not {graph}.")
    check_source(name, graph, data)
    _used.get().update(graph.states)
    return graph


def plain(value: Any) -> Any:
    """Settings as JSON values; raises TypeError for what has no such form."""
    if isinstance(value, Graph) and value.recipe:
        return value.recipe
    if isinstance(value, Mapping):  # a mesh changes where a graph is built, not what it is
        return {str(key): plain(entry) for key, entry in value.items() if key != "mesh"}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{type(value).__name__} has no JSON form")


def check_settings(name: str, function: Builder, settings: Mapping[str, Any]) -> None:
    """Refuse a setting that `function` does not take."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
        check_names(f"{name} setting", settings, [parameter.name for parameter in parameters])


def check_amount(name: str, value: Any) -> float:
    """Return `value` as a float, refusing anything but a finite number from 0 up."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 <= float(value) < math.inf
    ):
        raise SettingError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return float(value)


def check_switch(name: str, value: Any) -> bool:
    """Refuse anything but True or False: the text "false" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise SettingError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def other_source(graph: Graph, data: Dataset) -> list[str]:
    """The matrices that the graph read and that differ in `data`, as far as the graph tells."""
    if graph.source is None or graph.source is data:
        return []
    reads = READS[graph.recipe["builder"]] if graph.recipe else ("matrix",)
    pairs = {read: (getattr(graph.source, read), getattr(data, read)) for read in reads}
    return [
        read
        for read, (theirs, ours) in pairs.items()
        if theirs.shape != ours.shape
        or (theirs != ours).nnz
        or (pattern(theirs) != pattern(ours)).nnz
    ]


def check_source(name: str, graph: Graph, data: Dataset, derived: bool = False) -> None:
    """Refuse a graph that was built from other data; if `derived`, only one that saw more."""
    for read in other_source(graph, data):
        theirs, ours = pattern(getattr(graph.source, read)), pattern(getattr(data, read))
        if derived and (theirs.shape != ours.shape or not (theirs > ours).nnz):
            continue
        what = _SIDE_DATA.get(read, ("ratings",))[0]
        raise SettingError(
            f"graph {name!r} was built from other {what} ({theirs.nnz:,}, against {ours.nnz:,} "
            "here), which could leak held-out rows into training. Build it from the training "
            "set, or give its settings or its builder instead."
        )


def _check_data(name: str, data: Any, reads: tuple[str, ...]) -> None:
    if not isinstance(data, Dataset):
        raise DataError(
            f"{name} takes a Dataset, not a {type(data).__name__}. Make one with "
            "Dataset.from_frames or Dataset.from_files."
        )
    for read in reads:
        if read in _SIDE_DATA and getattr(data, read).nnz == 0:
            table, columns = _SIDE_DATA[read]
            raise DataError(
                f"{name} needs {table}, and the data has none. Give a table of {columns} as "
                f"{table}= to Dataset.from_frames or from_files, or as --{table} on the command "
                "line."
            )
