"""What the built-in builders share: checks, and a record of their settings."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.graphs.cache import Cache, Once
from jaxemf.graphs.given import as_graph
from jaxemf.graphs.graph import Graph
from jaxemf.linalg.blocks import pattern
from jaxemf.linalg.traced import is_traced

Builder = Callable[..., Any]

BUILDERS: dict[str, Builder] = {}
READS: dict[str, tuple[str, ...]] = {}

# A builder's argument of this name is another graph, which a GraphSet supplies.
PARTS = {"preference": "tag_preference", "relevance": "tag_relevance"}

_SIDE_DATA = {
    "tag_counts": ("tags", "item and tag"),
    "item_features": ("features", "item and feature"),
}


def builder(*reads: str) -> Callable[[Builder], Callable[..., Graph]]:
    """Register a built-in builder that depends on these matrices of the Dataset.

    If its first parameter is `cache`, it is given one, and callers do not see that parameter.
    """

    def register(function: Builder) -> Callable[..., Graph]:
        name, parameters = function.__name__, dict(inspect.signature(function).parameters)
        takes_cache = parameters.pop("cache", None) is not None
        signature = inspect.signature(function).replace(parameters=list(parameters.values()))

        @functools.wraps(function)
        def build(data: Dataset, *args: Any, shared: Once | None = None, **settings: Any) -> Graph:
            check_settings(name, build, settings)
            _check_data(name, data, reads)
            given, cache = signature.bind(data, *args, **settings), Cache(shared)
            given.apply_defaults()
            # Looping over a JAX array gives scalars that are not traced, and are plain numbers.
            chosen = {key: _untraced(value) for key, value in list(given.arguments.items())[1:]}
            graph = function(*[cache] * takes_cache, data, **chosen)
            return graph.having(source=data, states=cache.used, recipe=_recipe(name, chosen))

        build.__signature__ = signature  # type: ignore[attr-defined]
        BUILDERS[name], READS[name] = build, reads
        return build

    return register


def _untraced(value: Any) -> Any:
    is_scalar = isinstance(value, jax.Array | np.ndarray) and not value.ndim
    return value.item() if is_scalar and not is_traced(value) else value


def _recipe(name: str, settings: dict[str, Any]) -> dict[str, Any] | None:
    # A part that was left out had its defaults, whatever a GraphSet would supply later.
    settings = settings | {
        key: {} for key in settings.keys() & PARTS.keys() if settings[key] is None
    }
    try:
        return {"builder": name} | plain(settings)
    except TypeError:  # it rests on a graph of the user's own, or on a traced setting
        return None


def part(cache: Cache, data: Dataset, name: str, given: Any, **parts: Graph) -> Graph:
    """The graph that another is made from: built here from settings, or checked if given built."""
    if given is None or isinstance(given, Mapping):
        settings = {key: value for key, value in (given or {}).items() if key != "builder"}
        given = BUILDERS[name](data, shared=cache.shared, **parts | settings)
    axes = ("users" if name == "tag_preference" else "items", "tags")
    graph, shape = as_graph(given, data, name), (len(getattr(data, axes[0])), len(data.tags))
    if graph.shape != shape:
        raise SettingError(f"{name} must be {axes[0]} × tags, of shape {shape}, not {graph}.")
    check_source(name, graph, data)
    cache.used.update(graph.states)  # type: ignore[arg-type]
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


def check_amount(name: str, value: Any) -> Any:
    """`value` as a float, refusing anything but a finite number from 0 up, or a traced one."""
    if is_traced(value):
        chex.assert_rank(value, 0)
        return value
    value = _untraced(value)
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
