"""Figures. Each takes an optional `ax`, needs no display, and returns the matplotlib Figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.evaluation.explainability import EXPLAINABILITY, explainability_curve
from jaxemf.evaluation.figures.canvas import BLUE, GRAY, MARKERS, canvas, legend, literal, title_of
from jaxemf.evaluation.figures.frontier_plot import frontier, trade_off
from jaxemf.evaluation.figures.sweep_plot import heat_map
from jaxemf.evaluation.figures.tag_plot import tag_graph
from jaxemf.graphs import GraphSet

if TYPE_CHECKING:
    from jaxemf.serving.model import Model

__all__ = [
    "earnings",
    "explainability_curves",
    "frontier",
    "heat_map",
    "learning_curves",
    "tag_graph",
    "trade_off",
]


def learning_curves(
    models: Model | Mapping[str, Model], metric: str | None = None, ax: Any = None
) -> Figure:
    """The loss by epoch and, beside it, any validation metric, for one model or several by name.

    Stages follow one another, with a break between them, since their losses differ.

    Args:
        metric: plot only this column of `model.history`.
        ax: one per column plotted; a single one gets the last column.
    """
    histories = {name: model.history for name, model in _named(models).items()}
    if not any(map(len, histories.values())):
        raise DataError("there is no training history to plot. Pass a model from jaxemf.train.")
    columns = pd.concat(histories.values()).dropna(axis=1, how="all").columns
    check_names("history column", [metric] if metric else [], columns)
    names = [metric] if metric else [c for c in columns if c.startswith(("loss", "validation_"))]
    figure, axes = canvas(ax, (1.2 + 4.2 * len(names), 3.8), len(names))
    entries = {}
    for panel, column in zip(axes, names[-len(axes) :], strict=False):
        for color, (name, history) in enumerate(histories.items()):
            if column not in history:
                continue
            epochs = history.assign(step=np.arange(len(history)) + history["epoch"].min())
            stages = epochs.dropna(subset=column).groupby("stage", sort=False, dropna=False)
            for place, (_, part) in enumerate(stages, 1):
                style = {"ls": "-" if place == len(stages) else "--", "color": f"C{color}"}
                (entries[name],) = panel.plot(part["step"], part[column], marker=".", **style)
        low, high = panel.dataLim.intervaly
        panel.set(xlabel="epoch", ylabel=title_of(column))
        panel.set_yscale("log" if high > 20 * low > 0 else "linear")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.25)
    legend(axes[0], [(line, literal(name)) for name, line in entries.items()])
    return figure


def explainability_curves(
    models: Model | Mapping[str, Model | pd.DataFrame],
    thetas: Any = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9),
    metrics: str | Sequence[str] = EXPLAINABILITY,
    ax: Any = None,
    **options: Any,
) -> Figure:
    """MEP, MER and xF against theta, a panel each, with a line per model.

    Args:
        models: by name, models or finished `explainability_curve` tables.
        ax: one per metric; a single one gets the first metric.
        options: as for `explainability_curve`, such as `graph` and `n`. Several models are all
            measured against a named graph's default settings, not their own.
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    check_names("metric", names, EXPLAINABILITY)
    figure, axes = canvas(ax, (1.2 + 3.4 * len(names), 3.6), len(names))
    trained = sum(not isinstance(one, pd.DataFrame) for one in _named(models).values())
    entries, graph, yardstick = [], options.pop("graph", "user_neighbors"), None
    for place, (name, curve) in enumerate(_named(models).items()):
        if not isinstance(curve, pd.DataFrame):
            if yardstick is None or yardstick.data is not curve.data:
                yardstick = GraphSet(curve.data) if trained > 1 else curve.graphs
            curve = explainability_curve(curve, thetas, yardstick.explaining(graph), **options)
        curve, marker = curve.sort_values("theta"), MARKERS[place % len(MARKERS)]
        for panel, metric in zip(axes, names, strict=False):
            (line,) = panel.plot(curve["theta"], curve[metric], marker=marker, ms=4, clip_on=False)
        entries.append((line, literal(name)))
    for panel, metric in zip(axes, names, strict=False):
        panel.set(xlabel="threshold θ", ylabel=title_of(metric), ylim=(0, None))
        panel.grid(alpha=0.25)
    legend(axes[0], entries)
    return figure


def earnings(model: Model, mix: str | None = None, ax: Any = None) -> Figure:
    """What each graph earned in `fit`'s ranker: the share of the gain that is lost without it.

    Args:
        mix: a horizon, or "repeats"; by default the one that `recommend` uses.
    """
    if "graphs" not in model.report:
        raise DataError("this model has no report of its graphs. Pass one from jaxemf.fit.")
    table, mix = model.report["graphs"], mix or model.report["horizon"]
    check_names("mix", [mix], table["mix"].unique())
    table = table[table["mix"] == mix].fillna({"earned": 0}).sort_values("earned")
    figure, (panel, *_) = canvas(ax, (6.4, 1 + 0.3 * len(table)))
    panel.barh(table["graph"], table["earned"], color=np.where(table["kept"], BLUE, GRAY))
    panel.set(xlabel="gain lost without it (gray: not served)")
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _named(models: Any) -> dict[Any, Any]:
    if not isinstance(models, Mapping | pd.DataFrame) and hasattr(models, "ranker"):
        return {models.ranker.loss_name: models}
    if not isinstance(models, Mapping) or not models:
        raise SettingError(f"pass a model or {{name: model}}, not this {type(models).__name__}.")
    return dict(models)
