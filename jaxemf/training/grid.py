"""The cells of a sweep, and what each one's settings mean."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxemf import limits
from jaxemf.errors import LimitError, SettingError, check_names
from jaxemf.graphs.building import BUILDERS, PARTS
from jaxemf.objectives.objective import Objective

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]
OPTIONS = ("rank", "seed", "learning_rate", "epochs", "solver", "biases", "normalize")
SERVING = ("explainability", "explainable_only")  # keywords of `recommend`, which train nothing


def expand(grid: Grid) -> list[dict[str, Any]]:
    """Every combination of a grid's values, the last name varying fastest; or a list as it is."""
    if isinstance(grid, Mapping):
        size = math.prod(map(_size, grid.values()))
    elif isinstance(grid, list | tuple) and all(isinstance(cell, Mapping) for cell in grid):
        size = len(grid)
    else:
        raise SettingError(
            f"a grid is a dict such as {{'beta': [0.01, 0.1]}}, or a list of cells, not {grid!r}."
        )
    if not size:
        raise SettingError("the grid has no cells. Give each name at least one value.")
    if size > limits.MAX_GRID_CELLS:
        raise LimitError(
            f"the grid has {size:,} cells, past the limit of {limits.MAX_GRID_CELLS:,}. Use fewer "
            "values, or pass a list with a sample of the cells."
        )
    if isinstance(grid, Mapping):
        cells = itertools.product(*map(_values, grid.values()))
        return [dict(zip(grid, cell, strict=True)) for cell in cells]
    return [{name: _plain(value) for name, value in cell.items()} for cell in grid]


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist() if hasattr(value, "dtype") else value


def _values(values: Any) -> list[Any]:
    values = _plain(values)
    return list(map(_plain, values)) if isinstance(values, list | tuple | range) else [values]


def _size(values: Any) -> int:
    """How many values there are, without listing them."""
    if isinstance(values, range):
        return max(-((values.start - values.stop) // values.step), 0)
    return len(values) if isinstance(values, list | tuple) or np.ndim(values) else 1


def interpret(objective: Objective, values: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `train` for options, hyperparameters and "graph.setting" values by name."""
    hyper = {*objective.hyperparameters, *(f"{s.name}.epochs" for s in objective.earlier)}
    graphs = {*BUILDERS, *(name for stage in objective.stages for name in stage.builders)}
    keywords: dict[str, Any] = {"hyper": {}, "graphs": {}}
    for name, value in values.items():
        graph, _, setting = str(name).partition(".")
        if name in serving(objective, values):
            continue
        if name in OPTIONS:
            keywords[name] = value
        elif name not in hyper and setting and graph in graphs:
            keywords["graphs"].setdefault(graph, {})[setting] = value
        else:
            if not objective.plain:
                check_names(f"setting of {objective.name}", [name], {*hyper, *OPTIONS, *SERVING})
            keywords["hyper"][name] = value
    return keywords


def serving(objective: Objective, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a cell's values that shape its lists. A hyperparameter of that name comes first."""
    return {n: values[n] for n in SERVING if n in values and n not in objective.hyperparameters}


def require_effect(objective: Objective, swept: Iterable[str]) -> None:
    """Refuse to sweep the settings of a graph that the loss does not read."""
    read = {name for stage in objective.stages for name in stage.builders}
    for graph in swept:
        if not (objective.plain or graph in read or (read and graph in PARTS.values())):
            raise SettingError(
                f"{objective.name} does not read the graph {graph!r}, so sweeping its settings "
                f"would change nothing. It reads: {', '.join(sorted(read)) or 'no graph'}."
            )
