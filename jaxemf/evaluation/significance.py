"""Several runs of several models: means, intervals and paired tests."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxemf.errors import DataError, SettingError, check_count, check_names
from jaxemf.evaluation.evaluate import COUNTS, LOWER_IS_BETTER, METRICS
from jaxemf.evaluation.uncertainty import Estimate, estimate
from jaxemf.text import plain

Alternative = Literal["two-sided", "better", "worse"]
Metrics = str | Iterable[str] | None

_KEYS = ("model", "seed", "fold")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # after a row's \\ these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Comparison:
    """The runs of several models, paired by seed and fold.

    Args:
        runs: a row per run: "model", "seed" or "fold" or both, and a column per metric.
            Runs on the same data are not independent, so say what they share: in a column
            "by_user", each run's `scores.by_user`; and in "test_fraction", the share that it held
            out, if each redrew the split. Folds imply that share. `compare` does all this.
        confidence: the level of every interval.

    Attributes:
        metrics: the names of the metric columns.
    """

    def __init__(self, runs: pd.DataFrame, confidence: float = 0.95) -> None:
        if not isinstance(confidence, float | np.floating) or not 0 < confidence < 1:
            raise SettingError(f"confidence must lie between 0 and 1, as 0.95, not {confidence!r}.")
        self.runs, self.confidence = pd.DataFrame(runs), float(confidence)
        self.runs = self.runs.reset_index(drop=True)
        self._by_user = self.runs.pop("by_user") if "by_user" in self.runs else None
        self._keys = [key for key in _KEYS if key in self.runs]
        aside = [*self._keys, *COUNTS, "test_fraction"]
        self.metrics = [name for name in self.runs.select_dtypes("number") if name not in aside]
        if "model" not in self.runs or len(self._keys) < 2 or not self.metrics or self.runs.empty:
            raise DataError(
                f"runs has {len(self.runs)} rows and the columns {list(self.runs)}. It needs a row "
                "per run, with 'model', 'seed' or 'fold', and at least one column of numbers."
            )
        if (again := self.runs[self._keys][self.runs.duplicated(self._keys)]).size:
            raise DataError(
                f"runs has {again.to_dict('records')[0]} more than once, so it cannot be paired. "
                "Give each run of a model its own seed or fold."
            )
        folds = self.runs["fold"].nunique() if "fold" in self.runs else 1
        self._test_fraction = float(np.mean(self.runs.get("test_fraction", (folds > 1) / folds)))
        if not 0 <= self._test_fraction < 1:
            raise DataError(
                f"test_fraction must be below 1, such as 0.1, not {self._test_fraction}."
            )

    @property
    def table(self) -> pd.DataFrame:
        """A row per model: "runs" and, for each metric m, its mean m, m_low and m_high.

        The interval is Student's t, over the runs and the data that they share.
        """
        columns = {"runs": self.runs.groupby("model", sort=False).size()}
        for name in self.metrics:
            found = self._estimates(name)
            columns |= {
                name: found["mean"],
                f"{name}_low": found["low"],
                f"{name}_high": found["high"],
            }
        return pd.DataFrame(columns)

    def tests(
        self, baseline: Any, alternative: Alternative = "two-sided", metrics: Metrics = None
    ) -> pd.DataFrame:
        """Paired t-tests of every other model against `baseline`: a row per model and metric.

        "difference" is model − baseline over the "pairs" of runs that both have, and "low" to
        "high" is its two-sided interval. "p_holm" corrects "p_value" for the number of models
        tested on that metric. A difference that varies with neither runs nor users has no p.

        Args:
            alternative: "two-sided", or the one-tailed claim that a model is "better" or "worse".
                Better is lower for RMSE and MAE, and higher for all else.
        """
        from scipy import stats

        models = list(self.runs["model"].unique())
        if baseline not in models:
            check_names("baseline", [baseline], map(str, models))
        check_names("alternative", [alternative], ("two-sided", "better", "worse"))
        parts = []
        for name in self._chosen(metrics):
            found = self._estimates(name, baseline)
            t = found["mean"] / found["error"].where(found["error"] > 1e-12 * found["mean"].abs())
            t = -t if name in LOWER_IS_BETTER else t
            tail = {"two-sided": t.abs(), "better": t, "worse": -t}[alternative]
            p = stats.t.sf(tail, found["freedom"]) * (2 if alternative == "two-sided" else 1)
            interval = {"difference": found["mean"], "low": found["low"], "high": found["high"]}
            verdict = {"p_value": p, "p_holm": _holm(p), "pairs": found["runs"].astype(int)}
            parts.append(pd.DataFrame({"metric": name, **interval, **verdict}).reset_index())
        return pd.concat(parts, ignore_index=True)

    def to_markdown(
        self,
        metrics: Metrics = None,
        baseline: Any = None,
        alternative: Alternative = "two-sided",
        digits: int = 4,
    ) -> str:
        """Means ± half their intervals, with the best in bold.

        With a `baseline`, † marks a `p_holm` below 1 − confidence (see `tests`), unless the
        difference is too small to show in `digits`.
        """

        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text)

        fields = self._fields(metrics, baseline, alternative, digits, escape, "**{}**", "±", "†")
        fields.insert(1, [":--", *["--:"] * (len(fields[0]) - 1)])
        return "\n".join(f"| {' | '.join(row)} |" for row in fields)

    def to_latex(
        self,
        metrics: Metrics = None,
        baseline: Any = None,
        alternative: Alternative = "two-sided",
        digits: int = 4,
    ) -> str:
        """The table of `to_markdown` as a `tabular`, for the booktabs package."""
        style = (lambda text: text.translate(_LATEX), r"\textbf{{{}}}", r"$\pm$", r"$^\dagger$")
        fields = self._fields(metrics, baseline, alternative, digits, *style)
        head, *body = (" & ".join(row) + r" \\" for row in fields)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(fields[0]) - 1)}}}"
        lines = begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"
        return "\n".join(lines)

    def __repr__(self) -> str:
        head, *body = self._fields(None, None, "two-sided", 4, str, "{}", "±", "")
        table = pd.DataFrame(body, columns=head).to_string(index=False)
        return f"{table}\nMeans ± half their {self.confidence * 100:g}% intervals."

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def _estimates(self, name: str, baseline: Any = None) -> pd.DataFrame:
        """A row per model: the `Estimate` of a metric, less any `baseline`'s, and its interval."""
        from scipy import stats

        models, values = self.runs["model"].unique(), self.runs[name].to_numpy(float)
        finished = self.runs.assign(row=self.runs.index)[~np.isnan(values)]
        rows = finished.pivot(index=self._keys[1:], columns="model", values="row")
        rows, found = rows.reindex(columns=models), {}
        for model in (model for model in models if model != baseline):
            # A row of run numbers for the model, and one for the baseline.
            sides = rows[[model] + [baseline] * (baseline is not None)].dropna().to_numpy(int).T
            signs, parts = np.array([1, -1])[: len(sides)], None
            if self._by_user is not None and sides.size:
                each = [
                    run.get(name) if isinstance(run, Mapping) else None
                    for run in self._by_user[sides.ravel()]
                ]
                if all(part is not None for part in each):
                    parts = np.tensordot(signs, np.reshape(np.array(each), (*sides.shape, -1)), 1)
            found[model] = estimate(signs @ values[sides], self._test_fraction, parts)
        index = pd.Index(list(found), name="model", tupleize_cols=False)
        table = pd.DataFrame(list(found.values()), index, Estimate._fields, float)
        margin = table["error"] * stats.t.ppf((1 + self.confidence) / 2, table["freedom"])
        return table.assign(low=table["mean"] - margin, high=table["mean"] + margin)

    def _chosen(self, metrics: Metrics) -> list[str]:
        names = [metrics] if isinstance(metrics, str) else list(metrics or self.metrics)
        check_names("metric", names, self.metrics)
        return names

    def _fields(
        self,
        metrics: Metrics,
        baseline: Any,
        alternative: Alternative,
        digits: int,
        escape: Callable[[str], str],
        bold: str,
        plus_minus: str,
        dagger: str,
    ) -> list[list[str]]:
        table, names, marked = self.table, self._chosen(metrics), set()
        digits = check_count("digits", digits, 0)
        if baseline is not None:
            tests = self.tests(baseline, alternative, names)
            passed = tests[
                (tests["p_holm"] < 1 - self.confidence) & (tests["difference"].round(digits) != 0)
            ]
            marked = set(zip(passed["model"], passed["metric"], strict=True))

        def field(model: Any, name: str) -> str:
            mean, high = table.at[model, name], table.at[model, f"{name}_high"]
            if np.isnan(mean):
                return "–"
            best = table[name].min() if name in LOWER_IS_BETTER else table[name].max()
            text = f"{mean:.{digits}f}"
            text = bold.format(text) if name in METRICS and mean == best else text
            text += "" if np.isnan(high) else f" {plus_minus} {high - mean:.{digits}f}"
            return text + dagger * ((model, name) in marked)

        rows = [[escape(plain(m)), *(field(m, name) for name in names)] for m in table.index]
        return [["model", *(escape(plain(name)) for name in names)], *rows]


def _holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction; NaN is no test."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
