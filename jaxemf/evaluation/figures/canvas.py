"""What every plot shares: a figure that needs no display, and text that stays text."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxemf.text import plain

BLUE, ORANGE, GRAY, RED = "#2b7bba", "#e08a1e", "#8a9099", "#c0392b"
MARKERS = "osD^vP<X>*"
_TITLES = {"xf": "xF", "hit_rate": "hit rate"} | {
    name: name.upper() for name in ("rmse", "mae", "ndcg", "map", "mep", "mer")
}


class _Displayed(Figure):
    """Shows once in a notebook, without pyplot and its global list of open figures."""

    def savefig(self, *args: Any, **options: Any) -> None:
        # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
        with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def canvas(
    ax: Axes | Sequence[Axes] | None, size: tuple[float, float] = (6.4, 4), panels: int = 1
) -> tuple[Figure, list[Any]]:
    """The caller's axes or new ones, and their figure."""
    if ax is None:
        figure, grid = (
            _Displayed(size, dpi=110, layout="constrained"),
            (-(-panels // 3), min(panels, 3)),
        )
        ax = [figure.add_subplot(*grid, place + 1) for place in range(panels)]
        for one in ax:
            one.spines[["top", "right"]].set_visible(False)
    axes = list(np.ravel(np.array(ax, object)))
    return axes[0].figure.figure, axes


def literal(text: object, width: int = 0) -> str:
    """Text that matplotlib will not read as a formula, wrapped to a few lines of `width`."""
    if isinstance(text, float | np.floating):
        text = f"{text:.0f}" if abs(float(text)) >= 100 else f"{text:.3g}"
    line = plain(text)
    lines = textwrap.fill(line, width, max_lines=3, placeholder="…") if width else line
    return lines.replace("$", r"\$")


def title_of(metric: str) -> str:
    """A column's name as papers write it."""
    name = metric.removeprefix("validation_")
    return literal("validation " * (name != metric) + _TITLES.get(name, name))


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """A legend of (artist, label). matplotlib would drop a label that starts with _."""
    box = ax.legend(
        [artist for artist, _ in entries], ["-"] * len(entries), frameon=False, **options
    )
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)
