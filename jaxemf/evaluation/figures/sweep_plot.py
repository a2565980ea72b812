"""The cells of a sweep, as a heat map or a curve."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from jaxemf.errors import DataError, check_names
from jaxemf.evaluation.evaluate import LOWER_IS_BETTER
from jaxemf.evaluation.figures.canvas import BLUE, ORANGE, RED, canvas, legend, literal, title_of

_MOST_ANNOTATED = 12  # cells along a side of a heat map that still have room for a number


def heat_map(
    table: pd.DataFrame, x: str, y: str | None = None, metric: str = "rmse", ax: Axes | None = None
) -> Figure:
    """A sweep's `metric` over two settings, or a curve if only one of them varies.

    A cell shows the best row over all other settings, averaged over seeds and folds, and the
    best cell is marked. One with no row whose "status" is "ok" shows its status instead.
    """
    axes = [x] if y in (None, x) else [x, y]
    check_names("column", [*axes, metric], map(str, table.columns))
    axes = [name for name in axes if table[name].astype(str).nunique(dropna=False) > 1] or [x]
    table = table.reset_index(drop=True)
    codes, ticks = zip(*(_levels(table[name]) for name in axes), strict=True)
    values = finished(table, metric)
    repeats = [table[name] for name in ("seed", "fold") if name in table and name not in axes]
    lower = metric in LOWER_IS_BETTER
    best = values.groupby([*codes, *repeats]).agg("min" if lower else "max")
    means = best.groupby(level=list(range(len(axes)))).mean()
    grid, statuses = np.full([*map(len, ticks)], np.nan), np.full([*map(len, ticks)], "", object)
    grid[tuple(means.index.to_frame().to_numpy().T)] = means
    statuses[codes] = table.get("status", "no value")
    winner = np.unravel_index(np.nanargmin(grid if lower else -grid), grid.shape)

    size = (
        (6.4, 4) if grid.ndim == 1 else tuple(np.clip(0.7 * np.array(grid.shape) + [2.6, 1], 4, 11))
    )
    figure, (panel, *_) = canvas(ax, size)
    for axis, name, labels in zip((panel.xaxis, panel.yaxis), axes, ticks, strict=False):
        step = -(-len(labels) // (_MOST_ANNOTATED + 4))
        axis.set_ticks(range(0, len(labels), step), labels[::step])
        axis.set_label_text(literal(name))
    if grid.ndim == 1:
        _curve(panel, grid, statuses, int(winner[0]), metric)
    else:
        _cells(panel, grid, statuses, winner, metric)
    return figure


def finished(table: pd.DataFrame, metric: str) -> pd.Series:
    """The metric, NaN in the rows that did not finish."""
    values = pd.to_numeric(table[metric], errors="coerce").astype(float)
    values = values.where(np.isfinite(values) & (table.get("status", "ok") == "ok"))
    if values.isna().all():
        raise DataError(f"no row has a number for {metric!r} and status 'ok': nothing to plot.")
    return values


def _levels(setting: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's place among a setting's values, and their labels."""
    numeric = pd.api.types.is_numeric_dtype(setting)
    codes, values = pd.factorize(setting if numeric else setting.map(str), numeric, False)
    return codes, [literal(value, 16) for value in values]


def _curve(ax: Axes, values: np.ndarray, statuses: np.ndarray, best: int, metric: str) -> None:
    ax.plot(values, "o-", color=BLUE)
    (star,) = ax.plot(best, values[best], "*", color=ORANGE, ms=16)
    entries = [(star, f"best: {values[best]:.4f}")]
    for status, marker in zip(pd.unique(statuses[np.isnan(values)]), "x+1234", strict=False):
        at = np.flatnonzero(np.isnan(values) & (statuses == status))
        top: Any = {"transform": ax.get_xaxis_transform(), "color": RED, "mew": 2}
        entries.append((ax.plot(at, np.full(len(at), 0.97), marker, **top)[0], literal(status)))
    ax.set(ylabel=title_of(metric), xlim=(-0.4, len(values) - 0.6))
    ax.grid(alpha=0.25)
    legend(ax, entries, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)


def _cells(ax: Axes, grid: np.ndarray, statuses: np.ndarray, best: Any, metric: str) -> None:
    # The colors stop short of outliers, which would leave every good cell looking the same.
    lower, (low, first, third, high) = (
        metric in LOWER_IS_BETTER,
        np.nanquantile(grid, [0, 0.25, 0.75, 1]),
    )
    reach = 3 * (third - first) or np.inf
    limits = (low, min(high, third + reach)) if lower else (max(low, first - reach), high)
    colors = "viridis_r" if lower else "viridis"
    image = ax.pcolormesh(*map(np.arange, grid.shape), grid.T, cmap=colors, clim=limits)
    cut = "neither" if limits == (low, high) else "max" if lower else "min"
    figure: Any = ax.figure
    bar = figure.colorbar(image, ax=ax, label=title_of(metric), extend=cut)
    bar.solids.set(rasterized=False, edgecolor="face")  # so that a PDF holds no pixels
    ax.set_facecolor("#eceef0")
    roomy = max(grid.shape) <= _MOST_ANNOTATED
    for at, value in np.ndenumerate(grid):
        if np.isnan(value) and statuses[at]:
            text, color = literal(statuses[at], 9) if roomy else "×", RED
        elif roomy and not np.isnan(value):
            dark = np.dot(image.to_rgba(value)[:3], (0.3, 0.6, 0.1)) < 0.45
            text, color = f"{value:#.4g}", "white" if dark else "black"
        else:
            continue
        weight = "bold" if at == best else "normal"
        ax.text(at[0], at[1], text, color=color, ha="center", va="center", size=8, weight=weight)
    ax.add_patch(Rectangle(np.subtract(best, 0.5), 1, 1, fill=False, ec=RED, lw=2, clip_on=False))
