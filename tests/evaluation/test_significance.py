import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxemf import Comparison
from jaxemf.errors import DataError, SettingError

RNG = np.random.default_rng(0)
SHARED = RNG.normal(0, 0.05, 6)  # only a paired test sees through this
VALUES = {
    name: level + SHARED + RNG.normal(0, 0.002, 6)
    for name, level in {"mf": 0.92, "emf": 0.90, "close": 0.921}.items()
}


@pytest.fixture
def runs():
    rows = [
        {"model": name, "seed": seed, "rmse": value, "ndcg": 1 - value, "users_scored": 9}
        for name, values in VALUES.items()
        for seed, value in enumerate(values)
    ]
    return pd.DataFrame(rows)


def test_the_table_has_means_and_t_intervals(runs):
    comparison = Comparison(runs, confidence=0.9)
    assert (list(comparison.table.index), comparison.metrics) == (list(VALUES), ["rmse", "ndcg"])
    for name, values in VALUES.items():
        interval = stats.ttest_1samp(values, 0).confidence_interval(0.9)
        found = comparison.table.loc[name, ["runs", "rmse", "rmse_low", "rmse_high"]]
        assert list(found) == pytest.approx([6, values.mean(), *interval])


@pytest.mark.parametrize(
    ("ours", "theirs"), [("two-sided", "two-sided"), ("better", "less"), ("worse", "greater")]
)
def test_tests_equal_scipy_whatever_the_row_order(runs, ours, theirs):
    found = Comparison(runs.sample(frac=1, random_state=0)).tests("mf", ours)
    found = found.set_index(["model", "metric"])
    for name in ("emf", "close"):
        p = stats.ttest_rel(VALUES[name], VALUES["mf"], alternative=theirs).pvalue
        interval = stats.ttest_rel(VALUES[name], VALUES["mf"]).confidence_interval()
        row = found.loc[name, "rmse"]
        assert [row.p_value, row.low, row.high] == pytest.approx([p, *interval])
        assert found.p_value[name, "ndcg"] == pytest.approx(p)  # 1 − RMSE, and higher is better
    small, large = found.xs("rmse", level="metric").sort_values("p_value").itertuples()
    assert small.p_holm == pytest.approx(min(1, 2 * small.p_value))
    assert large.p_holm == pytest.approx(max(small.p_holm, large.p_value))


def test_only_shared_runs_are_paired(runs):
    folds = runs.assign(fold=runs.seed % 2, seed=runs.seed // 2).drop(index=0)
    row = Comparison(folds).tests("mf", metrics="rmse").iloc[0]
    assert row.pairs == 5
    # Two folds test as many rows as they train on, which adds 1 to the variance's 1/5.
    t = stats.ttest_rel(VALUES["emf"][1:], VALUES["mf"][1:]).statistic / np.sqrt(1 + 5)
    assert row.p_value == pytest.approx(2 * stats.t.sf(abs(t), 4))


def test_runs_that_never_vary_prove_nothing(runs):
    constant = runs.assign(rmse=runs.model.map({"mf": 0.3, "emf": 0.1, "close": 0.3}))
    for table in (constant, runs[runs.seed == 0]):
        assert Comparison(table).tests("mf", metrics="rmse").p_value.isna().all()
    assert "±" not in Comparison(runs[runs.seed == 0]).to_markdown()


def test_exports_mark_the_best_and_escape_names(runs):
    runs["model"] = runs.model.replace({"emf": "a|b_<i>\n$x$", "close": r"[1] 5% & \input{f}"})
    comparison = Comparison(runs)
    mean, margin = VALUES["emf"].mean(), stats.sem(VALUES["emf"]) * stats.t.ppf(0.975, 5)
    markdown = comparison.to_markdown("rmse", baseline="mf", digits=3).splitlines()
    assert markdown[3] == rf"| a\|b\_\<i\> \$x\$ | **{mean:.3f}** ± {margin:.3f}† |"
    assert len(markdown) == 5
    latex = comparison.to_latex("rmse", digits=3).splitlines()
    assert latex[5].endswith(rf" \$x\$ & \textbf{{{mean:.3f}}} $\pm$ {margin:.3f} \\")
    assert latex[6].startswith(r"{[}1] 5\% \& \textbackslash{}input\{f\} & ")
    assert "95% intervals" in repr(comparison)


def test_bad_input_is_refused(runs):
    with pytest.raises(DataError, match="more than once"):
        Comparison(pd.concat([runs, runs]))
    with pytest.raises(DataError, match="'seed' or 'fold'"):
        Comparison(runs.drop(columns="seed"))
    with pytest.raises(SettingError, match="confidence"):
        Comparison(runs, 95)
    with pytest.raises(SettingError, match="unknown baseline 'svd'"):
        Comparison(runs).tests("svd")
    with pytest.raises(SettingError, match="better"):
        Comparison(runs).tests("mf", "less")
