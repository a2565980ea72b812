"""What the built-in builders share: checks, a record of their settings, and reusable state."""

from __future__ import annotations

import contextvars
import functools
import inspect
import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_names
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

Keeper = Callable[[Dataset, str, Callable[[], State]], State]
keeper: contextvars.ContextVar[Keeper | None] = contextvars.ContextVar("keeper", default=None)


def costly(data: Dataset, label: Any, compute: Callable[[], State]) -> State:
    """`compute()`, unless the GraphSet that is building already holds the arrays under `label`."""
    keep = keeper.get()
    return compute() if keep is None else keep(data, json.dumps(label, sort_keys=True), compute)


def builder(*reads: str) -> Callable[[B], B]:
    """Register a built-in builder that depends on these matrices of the Dataset."""

    def register(function: B) -> B:
        name, signature = function.__name__, inspect.signature(function)

        @functools.wraps(function)
        def build(data: Dataset, *args: Any, **settings: Any) -> Graph:
            check_settings(name, function, settings)
            _check_data(name, data, reads)
            graph = function(data, *args, **settings)
            given = signature.bind(data, *args, **settings)
            given.apply_defaults()
            graph.source = data
            try:
                graph.recipe = {"builder": name} | plain(dict(list(given.arguments.items())[1:]))
            except TypeError:  # it rests on a graph of the user's own
                graph.recipe = None
            return graph

        BUILDERS[name], READS[name] = build, reads
        return cast(B, build)

    return register


def part(data: Dataset, name: str, given: Any, **parts: Graph) -> Graph:
    """The graph that another is made from: built here from settings, or checked if given built."""
    if given is None or isinstance(given, Mapping):
        settings = {key: value for key, value in (given or {}).items() if key != "builder"}
        return BUILDERS[name](data, **parts | settings)
    axes = ("users" if name == "tag_preference" else "items", "tags")
    graph, shape = as_graph(given, data, name), (len(getattr(data, axes[0])), len(data.tags))
    if graph.shape != shape:
        raise SettingError(f"{name} must be {axes[0]} × tags, of shape {shape}, not {graph}.")
    check_source(name, graph, data)
    return graph


def plain(value: Any) -> Any:
    """Settings as JSON values; raises TypeError for what has no such form."""
    if isinstance(value, Graph) and value.recipe:
        return value.recipe
    if isinstance(value, Mapping):  # a mesh changes where a graph is built, not what it is
        return {str(key): plain(entry) for key, entry in value.items() if key != "mesh"}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple | np.ndarray | set | frozenset):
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


def check_source(name: str, graph: Graph, data: Dataset) -> None:
    """Refuse a graph that was built from other data, where it says what it was built from."""
    if graph.source is None or graph.source is data:
        return
    for read in READS[graph.recipe["builder"]] if graph.recipe else ("matrix",):
        theirs, ours = getattr(graph.source, read), getattr(data, read)
        if theirs.shape != ours.shape or theirs.nnz != ours.nnz or (theirs != ours).nnz:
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
