"""The cells of a sweep, and what each one's settings mean."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxemf import limits
from jaxemf.errors import LimitError, SettingError, check_names
from jaxemf.graphs.building import BUILDERS, PARTS
from jaxemf.objectives.objective import Objective

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]
OPTIONS = ("rank", "seed", "learning_rate", "epochs", "solver", "biases", "normalize")


class Settings(NamedTuple):
    """A cell's values, sorted by what they set."""

    options: dict[str, Any]
    hyper: dict[str, Any]
    graphs: dict[str, dict[str, Any]]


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


def interpret(objective: Objective, cell: Mapping[str, Any]) -> Settings:
    """Sort a cell into options of `train`, hyperparameters, and "graph.setting" values."""
    hyper = {*objective.hyperparameters, *(f"{s.name}.epochs" for s in objective.earlier)}
    read = {name for stage in objective.stages for name in stage.builders}
    graphs = {*BUILDERS, *read}
    settings = Settings({}, {}, {})
    for name, value in cell.items():
        graph, _, setting = str(name).partition(".")
        if name in OPTIONS:
            settings.options[name] = value
        elif name not in hyper and setting and graph in graphs:
            if not (objective.plain or graph in read or (read and graph in PARTS.values())):
                raise SettingError(
                    f"{objective.name} does not read the graph {graph!r}, so sweeping {name!r} "
                    f"would change nothing. It reads: {', '.join(sorted(read)) or 'no graph'}."
                )
            settings.graphs.setdefault(graph, {})[setting] = value
        else:
            if not objective.plain:
                check_names(f"setting of {objective.name}", [name], {*hyper, *OPTIONS})
            settings.hyper[name] = value
    return settings
