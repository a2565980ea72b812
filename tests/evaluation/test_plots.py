import io
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from jaxemf import Dataset, baselines, explainability_curve, plots
from jaxemf.errors import DataError, SettingError

ODD = r"_$\bad{$"  # an error as mathtext, and hidden from a legend by its underscore
SHOWN = r"_\$\bad{\$"


def drawn(figure):
    """Every text of the figure, after drawing it."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [text.get_text() for text in figure.findobj(Text)]


def points(line):
    return line.get_xydata().tolist()


@pytest.fixture
def sweep():
    rows = [(0.1, 8, 0.95), (0.01, 8, 0.93), (0.1, 16, 0.92), (0.01, 16, 0.1)]
    table = pd.DataFrame(rows, columns=["beta", "rank", "rmse"])
    return table.assign(status=["ok", "ok", "ok", "diverged"])


def test_learning_curves_break_between_stages():
    history = pd.DataFrame(
        {
            "epoch": [1, 2, 1, 2],
            "stage": ["semantic", "semantic", "ratings", "ratings"],
            "loss": [4.0, 3, 9, 8],
            "validation_rmse": [np.nan, np.nan, 1, 0.9],
        }
    )
    figure = plots.learning_curves({ODD: SimpleNamespace(history=history)})
    loss, validation = figure.axes
    assert list(map(points, loss.lines)) == [[[1, 4], [2, 3]], [[3, 9], [4, 8]]]
    assert list(map(points, validation.lines)) == [[[3, 1], [4, 0.9]]]
    assert {SHOWN, "validation RMSE"} <= set(drawn(figure))
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_heat_map_marks_a_failed_cell_and_never_picks_it(sweep):
    figure = plots.heat_map(sweep.rename(columns={"rank": ODD}), "beta", ODD, "rmse")
    ax = figure.axes[0]
    np.testing.assert_array_equal(
        ax.collections[0].get_array().filled(-1), [[0.93, 0.95], [-1, 0.92]]
    )
    assert ax.patches[0].get_center().tolist() == [1, 1]
    assert {"diverged", SHOWN, "0.01", "16"} <= set(drawn(figure))


def test_one_varying_setting_gives_a_curve_of_means_over_seeds(sweep):
    seeds = [sweep.assign(seed=seed, rmse=sweep.rmse + seed / 10, k=None) for seed in (0, 1)]
    ax = Figure().subplots()
    assert plots.heat_map(pd.concat(seeds), "k", "beta", ax=ax) is ax.figure
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0.93 + 0.05, 0.92 + 0.05])
    assert "diverged" in drawn(plots.heat_map(sweep[sweep["rank"] == 16], "beta"))


def test_explainability_curves_plot_each_metric(model):
    curve = explainability_curve(model, [0, 0.3], n=5)
    figure = plots.explainability_curves({ODD: model, "table": curve}, [0, 0.3], n=5)
    for ax, name in zip(figure.axes, ["mep", "mer", "xf"], strict=True):
        assert list(map(points, ax.lines)) == [curve[["theta", name]].to_numpy().tolist()] * 2
    assert SHOWN in drawn(figure)


def test_the_pareto_front_follows_the_direction_of_the_metric():
    rows = {ODD: (0.9, 0.2), "b": (0.95, 0.6), "c": (0.97, 0.5), "d": (0.99, 0.6), "e": (1, 0.8)}
    scores = {name: {"rmse": a, "ndcg": a, "mep": e} for name, (a, e) in rows.items()}
    figure = plots.trade_off(scores, "rmse")
    assert sorted(points(figure.axes[0].lines[0])) == [[0.2, 0.9], [0.6, 0.95], [0.8, 1]]
    assert {SHOWN, *"bcde"} <= set(drawn(figure))
    assert points(plots.trade_off(scores, "ndcg").axes[0].lines[0]) == [[0.8, 1]]


def test_the_tag_graph_shows_the_largest_products(parts):
    train = parts[0]
    item = train.item_counts.argmax()
    titles = pd.DataFrame({"item": [train.items[item]], "title": [ODD]})
    model = baselines.popular(train.with_side(items=titles))
    graph, ratings = model.graphs.get("tag_explainability"), train.ratings[train.user_rows == 0]
    liking, relevance = (
        graph.preference.rows([0])[0] - ratings.mean(),
        graph.relevance.rows([item])[0],
    )
    largest = np.argsort(-np.abs(liking * relevance))[:2]
    texts = drawn(plots.tag_graph(model, train.users[0], train.items[item], tags=2))
    assert set(texts) & set(train.tags) == set(train.tags[largest])
    preference = liking + ratings.mean()
    assert {SHOWN, *(f"{v:.2f}" for v in [*preference[largest], *relevance[largest]])} <= set(texts)
    for user in range(5):
        figure = plots.tag_graph(model, train.users[user], train.items[item], tags=2)
        shares = re.findall(r"(?:adds|with) ([-+][\d.]+)", " ".join(drawn(figure)))
        value = float(figure.axes[0].get_title().split()[2].rstrip(","))
        assert value == pytest.approx(graph.at(user, item), abs=5e-4)
        assert max(sum(map(float, shares)), 0) == pytest.approx(value, abs=2e-3)


def test_nothing_to_plot_is_an_error(sweep, model, parts):
    with pytest.raises(SettingError, match="Did you mean 'beta'"):
        plots.heat_map(sweep, "betta", "rank")
    with pytest.raises(DataError, match="nothing to plot"):
        plots.heat_map(sweep.assign(status="diverged"), "beta", "rank")
    with pytest.raises(DataError, match="no training history"):
        plots.learning_curves(model)
    tags = parts[0].tags_frame().query("item != 1")
    with pytest.raises(DataError, match="has no tags"):
        plots.tag_graph(baselines.popular(Dataset.from_frames(parts[0].to_frame(), tags)), 1, 1)
