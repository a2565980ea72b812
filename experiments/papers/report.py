"""From rows of results to a page: verdicts, tables and figures.

Results are one long table: a row per model, seed and setting, with a column per metric.
"""

import io
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import jaxemf
from experiments.papers.study import Case, Study
from jaxemf import Comparison, machine

LEVEL = 0.05
TIE = 1e-4  # no table here, and none in the papers, shows a smaller difference
READING = (
    "A verdict gives the mean paired difference (model − rival) with its 95% interval and the "
    "one-tailed t-test's p, against the best of the rivals that decide it. Intervals allow for "
    "what the runs share: the test users, and the overlap of redrawn splits (see "
    "[Significance](../../../docs/evaluation.md#significance)). "
    "**Held** means p < 0.05 against every rival; "
    "**reversed**, that the interval lies on the wrong side of 0; **tie**, a difference under "
    "0.0001 whose interval stays within 0.001; **not shown**, none of these. A claim about several "
    'settings is tested on their mean, and holds only "on average" unless the model leads in each. '
    "p is not corrected for the number of claims."
)


def where(rows: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows with these values. A list allows any of its members."""
    for column, value in values.items():
        rows = rows[rows[column].isin(value if isinstance(value, list | tuple) else [value])]
    return rows


def compared(rows: pd.DataFrame, metric: str) -> Comparison:
    """A run per model and seed: the mean of a metric over its rows, and what the runs share."""
    runs = []
    for (model, seed), own in rows.groupby(["model", "seed"], sort=False):
        run = {"model": model, "seed": seed, metric: own[metric].mean()}
        if "test_fraction" in own:
            run["test_fraction"] = own["test_fraction"].mean()
        if "by_user" in own:
            run["by_user"] = {metric: np.mean([parts[metric] for parts in own["by_user"]], axis=0)}
        runs.append(run)
    return Comparison(pd.DataFrame(runs))


def verdict(
    rows: pd.DataFrame, model: str, rivals: Sequence[str], metric: str, over: Sequence[str] = ()
) -> str:
    """Whether `model` beats every one of `rivals`, at each setting of the columns `over`."""
    rows, names = rows.assign(cell=0), [model, *rivals]
    wide = where(rows, model=names).pivot(
        index=["seed", "cell", *over], columns="model", values=metric
    )
    wide = wide.reindex(columns=names).dropna()
    if wide.index.get_level_values("seed").nunique() < 2:
        return "not tested: too few runs finished"
    runs = compared(where(rows, model=names).merge(wide.index.to_frame(index=False)), metric)
    tests = pd.concat(
        [where(runs.tests(rival, "better"), model=model).assign(rival=rival) for rival in rivals]
    ).fillna({"p_value": 1.0})
    sign = -1 if metric in ("rmse", "mae") else 1
    tests["lead"] = sign * tests["difference"]
    reach = np.maximum(-tests["low"], tests["high"]).fillna(0)
    tests["tied"] = (tests["lead"].abs() < TIE) & (reach < 10 * TIE)
    wrong_side = np.maximum(sign * tests["low"], sign * tests["high"]) < 0
    tests["reversed"] = wrong_side & ~tests["tied"]
    tests["failed"] = (tests["p_value"] >= LEVEL) | tests["tied"]
    test = tests.sort_values(["reversed", "failed", "lead"], ascending=[False, False, True]).iloc[0]
    means = sign * wide.groupby(["cell", *over]).mean()
    ahead = means[model] > means[list(rivals)].max(axis=1)
    word = "reversed" if test["reversed"] else "not shown"
    if not test["failed"]:
        word = "held" if ahead.all() else "held on average"
    if test["tied"]:
        return f"**tie** with {test['rival']}"
    digits = int(np.clip(1 - np.floor(np.log10(max(-test["low"], test["high"]))), 4, 7))
    gap, low, high = (f"{test[name]:+.{digits}f}" for name in ("difference", "low", "high"))
    p = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.3f}"
    text = f"**{word}**: {gap} [{low}, {high}] against {test['rival']}"
    text += "" if word == "reversed" else f", {p}"
    return text + f"; leads in {ahead.sum()} of {len(ahead)}" * bool(over)


def literal(text: object) -> str:
    """Text from a data set, which Markdown is to show as it is."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(str(text).split()))


def grid(head: Sequence[Any], body: Iterable[Sequence[Any]], align: str = ":--") -> str:
    """A Markdown table."""
    lines = [head, [":--", *[align] * (len(head) - 1)], *body]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def means(
    rows: pd.DataFrame,
    columns: Mapping[str, tuple[str, Mapping[str, Any]]],
    paper: Mapping[str, Sequence[Any]] | None = None,
    digits: int = 4,
) -> str:
    """A row per model: mean ± half its 95% interval, and then the paper's figure in italics.

    Args:
        columns: for each heading, a metric and the values that pick its rows.
        paper: by model, a figure for each column.
    """
    body = []
    for model, own in rows.groupby("model", sort=False):
        cells = []
        theirs = (paper or {}).get(str(model), [None] * len(columns))
        for (metric, values), printed in zip(columns.values(), theirs, strict=True):
            runs, text = where(own, **values), "–"
            if metric in runs and runs[metric].notna().any():
                found = compared(runs.dropna(subset=metric), metric).table.iloc[0]
                margin = found[f"{metric}_high"] - found[metric]
                text = f"{found[metric]:.{digits}f}" + f" ±{margin:.{digits}f}" * bool(margin > 0)
            if "diverged" in own and (failed := where(own, **values)["diverged"].eq(True).sum()):
                text = f"{text} ({failed} diverged)".removeprefix("– ")
            cells.append(text if printed is None else f"{text} *{printed}*")
        if set(cells) != {"–"}:
            body.append([model, *cells])
    return grid(["Model", *columns], body, "--:")


def choices(rows: pd.DataFrame) -> str:
    """What tuning chose for each model: the commonest value, where runs differ."""
    body = []
    for model, own in rows.groupby("model", sort=False):
        values = pd.DataFrame(list(own["chosen"])).mode().iloc[0]
        body.append([model, ", ".join(f"`{name}` {value:g}" for name, value in values.items())])
    return grid(["Model", "Chosen on validation rows"], body)


def panels(down: int, across: int) -> tuple[Figure, Any]:
    """A figure and its grid of axes."""
    figure = Figure((0.6 + 3 * across, 0.9 + 2.6 * down), dpi=90, layout="constrained")
    return figure, figure.subplots(down, across, squeeze=False)


def lines(ax: Any, rows: pd.DataFrame, x: str, y: str, styles: Mapping[str, str]) -> None:
    """Each model's mean of `y` against `x`, in its matplotlib format."""
    for place, (model, style) in enumerate(styles.items()):
        curve = where(rows, model=model).groupby(x)[y].mean()
        if len(curve):
            size = 9 - 6 * place / len(styles)  # so that lines which coincide still show
            ax.plot(curve.index, curve, style, label=model, ms=size, mfc="none", lw=1.1)
    ax.set_ylabel("xF" if y == "xf" else y.upper())
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)


def picture(study: Study, figure: Figure, name: str, caption: str) -> str:
    """Save a figure, with one legend and few colors, and give the Markdown that shows it."""
    entries: Any = {line.get_label(): line for ax in figure.axes for line in ax.lines}
    across = int(figure.get_figwidth() // 1.9)
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=across, frameon=False
    )
    drawn, file = io.BytesIO(), study.out / f"{study.name}-{name}.png"
    figure.savefig(drawn, format="png")
    study.out.mkdir(parents=True, exist_ok=True)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(file)
    return f"![{caption}]({file.name})"


def describe(case: Case) -> str:
    """A data set's origin and size."""
    users, items = ((counts > 0).sum() for counts in (case.data.user_counts, case.data.item_counts))
    return f"{case.about} As run: {len(case.data):,} ratings, {users:,} users, {items:,} items"


def write(study: Study, blocks: Iterable[str]) -> Path:
    """Write the page, ending with how it was made."""
    command = [f"python -m experiments.papers.{study.name}"]
    for name, value in vars(study.args).items():
        given = value != study.parser.get_default(name)
        if given and name not in ("out", "cache", "fresh", "minutes"):
            shown = {Path: " PATH", bool: ""}.get(Path if isinstance(value, Path) else type(value))
            command.append(f"--{name.replace('_', '-')}{f' {value}' if shown is None else shown}")
    wall, cpu = (sum(cost[clock] for cost in study.costs) / 60 for clock in ("wall", "cpu"))
    cached = any(cost["compilation_cache"] for cost in study.costs)
    made = (
        f"The command wrote this page; do not edit it. It took {wall:.1f} minutes ({cpu:.1f} of "
        f"processor time), summed over {len(study.costs)} pieces on a shared machine"
        f"{', with a compilation cache' * cached}: {_processor()}, {machine.core_count()} cores, "
        f"JAX {jax.__version__} on {jax.default_backend()}, Python {platform.python_version()}, "
        f"jaxemf {jaxemf.__version__}. `--help` shows how to give the paper's own data."
    )
    file = study.out / f"{study.name}.md"
    ending = ["## This run", f"```sh\n{' '.join(command)}\n```", made]
    file.write_text("\n\n".join([*blocks, *ending]) + "\n", encoding="utf-8")
    print(file)
    return file


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()
