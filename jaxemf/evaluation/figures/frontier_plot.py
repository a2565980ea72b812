"""Accuracy against explainability: a sweep's curves, or any points with their Pareto front."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from jaxemf.errors import SettingError, check_names
from jaxemf.evaluation.evaluate import LOWER_IS_BETTER, METRICS
from jaxemf.evaluation.figures.canvas import BLUE, GRAY, MARKERS, canvas, legend, literal, title_of
from jaxemf.evaluation.figures.sweep_plot import finished
from jaxemf.evaluation.uncertainty import margin

_CURVES, _PANELS = 4, 12  # at most, in a panel and in a figure


def frontier(
    table: pd.DataFrame,
    accuracy: str = "ndcg",
    explainability: str = "mep",
    *,
    along: str | None = None,
    margins: pd.DataFrame | None = None,
    others: Mapping[str, Any] | None = None,
    ax: Any = None,
) -> Figure:
    """A sweep's accuracy against its explainability, as one setting rises.

    Each value of the other settings gets a curve, at most four to a panel. Seeds are averaged.

    Args:
        along: the setting that a curve follows; by default the first that varies.
        margins: half of each row's intervals, drawn as bars.
        others: results of `evaluate` by name, such as popularity's, drawn in every panel.
        ax: one per panel.
    """
    metrics = [explainability, accuracy]
    if missing := [name for name in metrics if name not in table]:
        raise SettingError(f"the table has no {missing[0]!r}. Sweep with metrics={metrics}.")
    settings = [name for name in table if name not in (*METRICS, "status", "seed")]
    varied = [name for name in settings if table[name].astype(str).nunique() > 1] or settings
    along = along or next(iter(varied), "")
    check_names("setting", [along], settings)
    rest = [name for name in varied if name != along]
    names = table[rest].apply(lambda row: ", ".join(f"{n} = {literal(row[n])}" for n in rest), 1)
    points = pd.DataFrame({"x": finished(table, explainability), "y": finished(table, accuracy)})
    points[["dx", "dy"]] = 0.0 if margins is None else margins[metrics].to_numpy()
    steps = table[along] if table[along].dtype.kind in "biuf" else table[along].map(str)
    points = points.assign(curve=names if rest else "", step=steps).dropna(subset=["x", "y"])
    curves = list(points.groupby("curve", sort=False))
    count = -(-len(curves) // _CURVES)
    if count > _PANELS:
        raise SettingError(f"{len(curves):,} curves are too many to read. Plot fewer of the rows.")

    figure, axes = canvas(ax, (1.2 + 4.8 * min(count, 3), 4.2 * -(-count // 3)), count)
    for panel, chosen in zip(axes, np.array_split(np.arange(len(curves)), count), strict=False):
        entries, labels = [], []
        for style, (name, curve) in enumerate(curves[at] for at in chosen):
            curve = curve.drop(columns="curve").groupby("step").mean()
            look = {"marker": MARKERS[style], "color": f"C{style}", "ms": 5, "elinewidth": 0.7}
            bars = panel.errorbar(curve["x"], curve["y"], curve["dy"], curve["dx"], **look)
            entries.append((bars.lines[0], name))
            if not style:
                labels = [
                    (f"{literal(along)} {literal(s)}", x, y) for s, x, y, *_ in curve.itertuples()
                ]
        for name, scores in (others or {}).items():
            x, y = (scores[metric] for metric in metrics)
            dx, dy = (margin(scores.by_user[metric]) for metric in metrics)
            panel.errorbar(x, y, dy, dx, marker="*", ms=10, color="black", elinewidth=0.7)
            labels.insert(0, (literal(name), x, y))
        _label_axes(panel, accuracy, explainability)
        if rest:
            legend(panel, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=9)
        _name_points(panel, labels)
    return figure


def trade_off(
    table: pd.DataFrame | Mapping[str, Mapping[str, float]],
    accuracy: str = "ndcg",
    explainability: str = "mep",
    label: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Accuracy against explainability, with the Pareto front: the points that no other beats.

    Args:
        table: a sweep's or a comparison's table, or results of `evaluate` by name.
        label: the column that names each point; by default the index, unless it only counts.
    """
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(map(dict, table.values()), index=list(table))
    check_names("column", filter(None, [accuracy, explainability, label]), map(str, table.columns))
    table = table[finished(table, accuracy).notna() & finished(table, explainability).notna()]
    xs, ys = table[explainability].to_numpy(float), table[accuracy].to_numpy(float)
    merit = -ys if accuracy in LOWER_IS_BETTER else ys
    order = np.lexsort((-merit, -xs))
    front = order[np.unique(np.maximum.accumulate(merit[order]), return_index=True)[1]]
    beaten = np.setdiff1d(order, front)

    figure, (panel, *_) = canvas(ax, (6.4, 4.4))
    panel.plot(xs[front], ys[front], "o-", color=BLUE, zorder=3, label="Pareto front")
    if len(beaten):
        panel.plot(xs[beaten], ys[beaten], "o", color=GRAY, ms=5, label="dominated")
    _label_axes(panel, accuracy, explainability)
    panel.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    if label or not pd.api.types.is_integer_dtype(table.index):
        names = [literal(name, 24) for name in (table[label] if label else table.index)]
        _name_points(panel, [(names[at], xs[at], ys[at]) for at in [*front, *beaten][:40]])
    return figure


def _label_axes(panel: Axes, accuracy: str, explainability: str) -> None:
    direction = "lower" if accuracy in LOWER_IS_BETTER else "higher"
    panel.set(
        xlabel=title_of(explainability), ylabel=f"{title_of(accuracy)} ({direction} is better)"
    )
    panel.margins(0.12)
    panel.grid(alpha=0.25)


def _name_points(ax: Axes, points: list[tuple[str, float, float]]) -> None:
    """Put each name at the first free spot around its point; one with no room is left out."""
    ax.figure.figure.draw_without_rendering()  # type: ignore[union-attr]
    taken = [Bbox([ax.transData.transform(point[1:])] * 2).padded(4) for point in points]
    spots = [(reach * dx, reach * dy) for reach in (5, 16) for dx in (1, -1) for dy in (-1, 1)]
    for name, x, y in points:
        for dx, dy in spots:
            side: Any = {"ha": "left" if dx > 0 else "right", "va": "bottom" if dy > 0 else "top"}
            text = ax.annotate(name, (x, y), (dx, dy), textcoords="offset points", size=9, **side)
            box = text.get_window_extent()
            if not box.count_overlaps(taken) and box.x0 > ax.bbox.x0 and box.x1 < ax.bbox.x1:
                taken.append(box)
                break
            text.remove()
