"""The user–tag–item graph behind one recommendation (Seton et al., Figure 1)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxemf.data.ids import rows_of
from jaxemf.errors import DataError, check_count
from jaxemf.evaluation.figures.canvas import BLUE, GRAY, ORANGE, canvas, legend, literal
from jaxemf.serving.explain.wording import Wording

if TYPE_CHECKING:
    from jaxemf.serving.model import Model

_TAG_EDGE, _END = 0.3, 0.78  # where the lines leave a tag, and where they meet the user and item


def tag_graph(model: Model, user: Any, item: Any, tags: int = 7, ax: Axes | None = None) -> Figure:
    """The paths from a user through tags to an item, in the model's `tag_explainability` graph.

    Orange is the user's preference for a tag: their mean rating of items with it. Blue is the tag's
    relevance to the item. Under each tag is what it adds to the graph's value, which by default
    follows the preference less the user's mean. The `tags` largest, for or against, are drawn.
    """
    data = model.data
    row, column = rows_of(data.users, [user], "user"), rows_of(data.items, [item], "item")
    title, graph = Wording(data).title(int(column[0])), model.graphs.get("tag_explainability")
    if not hasattr(graph, "relevance"):
        raise DataError("this model's tag_explainability is not the built-in one, so has no tags.")
    its_tags = data.tag_counts[column].indices
    if not len(its_tags):
        raise DataError(f"{title!r} has no tags, so there is nothing to draw. Pick a tagged item.")
    built: Any = graph
    preference, liking = (part.at(row, its_tags) for part in (built.preference, built.liking))
    relevance = built.relevance.at(column, its_tags)
    shares = liking * relevance / built.divisor
    shown = np.argsort(-np.abs(shares), kind="stable")[: check_count("tags", tags)]
    shown = shown[np.argsort(-shares[shown], kind="stable")]

    figure, (panel, *_) = canvas(ax, (8.4, 1.6 + 0.7 * max(len(shown), 3)))
    heights = (len(shown) - 1) / 2 - np.arange(len(shown))

    def node(x: float, y: float, text: str, color: str, **style: Any) -> None:
        box = {"boxstyle": "round,pad=0.45", "fc": "white", "ec": color, "lw": 1.5}
        panel.text(x, y, text, ha="center", va="center", bbox=box, zorder=3, **style)

    sides = (
        (-1, liking[shown], preference[shown], ORANGE),
        (1, relevance[shown], relevance[shown], BLUE),
    )
    for side, values, labels, color in sides:
        widths = 0.8 + 3.2 * np.abs(values) / (np.abs(values).max() or 1)
        along = np.linspace(0, 1, 30)
        xs = side * np.concatenate([[0], _TAG_EDGE + 0.12 + along * (_END - _TAG_EDGE - 0.12), [1]])
        for y, value, label, width in zip(heights, values, labels, widths, strict=True):
            ys = y * np.concatenate([[1], (1 + np.cos(np.pi * along)) / 2, [0]])
            panel.plot(xs, ys, "-" if value > 0 else ":", color=color, lw=width)
            panel.text(side * (_TAG_EDGE + 0.06), y + 0.1, f"{label:.2f}", ha="center", size=9)
    for y, tag, share in zip(heights, its_tags[shown], shares[shown], strict=True):
        node(0, y, literal(data.tags[tag], 24), GRAY, size=9)
        panel.text(0, y - 0.42, f"adds {share:+.3f}", ha="center", size=8)
    center = float(preference[0] - liking[0])
    mean = f"\nmean {center:.2f}" if center else ""
    node(-1, 0, literal(f"user {user}", 14) + mean, ORANGE, weight="bold")
    node(1, 0, literal(title, 14), BLUE, weight="bold")

    reach = max(heights[0], 1) + 0.6
    panel.set(xlim=(-1.25, 1.25), ylim=(-reach, reach))
    panel.set_axis_off()
    value, total = float(graph.at(row, column)[0]), float(shares.sum())
    heading = f"Tag explainability {value:.3f}"
    if hidden := len(its_tags) - len(shown):
        heading += f", with {total - shares[shown].sum():+.3f} from {hidden} more tags"
    if abs(value - total) > 5e-4:
        heading += f"\nThe sum, {total:+.3f}, is not above {built.theta:g} and so counts as 0"
    panel.set_title(heading, size=11)
    keys = (
        (ORANGE, "-", "tag preference"),
        (BLUE, "-", "tag relevance"),
        (GRAY, ":", "below the user's mean, or 0" if center else "not positive"),
    )
    entries = [(Line2D([], [], color=color, ls=ls, lw=2.5), name) for color, ls, name in keys]
    legend(panel, entries, loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=3)
    return figure
