import _thread

import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import baselines, graphs, losses, runtime, split, terms
from jaxemf.errors import DivergenceError, LimitError, SettingError
from jaxemf.training import search
from tests.training.common import assert_same, compilations, parts, rmse

GRID = {"beta": [0.01, 0.03, 0.1, 0.3], "learning_rate": [0.002, 0.05]}


def sweep(grid, loss=losses.mf, **options):
    return jaxemf.sweep(loss, parts()[0], grid, validation=parts()[1], **options)


@pytest.mark.parametrize(
    ("name", "solver", "batch", "grid"),
    [
        ("ta_emf", "sgd", None, {"beta": [0.01, 0.1], "gamma": [0, 1], "rank": [3, 20]}),
        ("ta_emf", "sgd", 3, {"gamma": [0, 1], "rank": [3, 16], "seed": [0, 1]}),
        ("etimf", "newton", 2, {"beta": [0.001, 0.1], "rank": [3, 16]}),
        ("tagicofi", "sgd", None, {"beta": [0.1], "rank": [3, 16]}),
        ("amf", None, None, {"features.beta": [0.1, 1], "rank": [5]}),
    ],
)
@pytest.mark.exhaustive
def test_each_cell_equals_its_own_training_run(name, solver, batch, grid):
    loss = losses.named(name)
    result = sweep(grid, loss, solver=solver, batch=batch)
    for row in result.table.to_dict("records"):
        options = {key: row[key] for key in grid if key in ("rank", "seed")}
        hyper = {key: row[key] for key in grid if key not in options}
        alone = jaxemf.train(loss, parts()[0], hyper=hyper, solver=solver, **options)
        assert row["rmse"] == pytest.approx(rmse(alone), abs=5e-4)
    assert rmse(result.best) == result.table["rmse"].min()
    assert result.best.params.users.shape[1] == result.best_settings["rank"]


@pytest.mark.slow
def test_graph_settings_are_built_once_each_and_stages_are_swept():
    built = []

    def neighbors(data, k=50):
        built.append(k)
        return graphs.user_neighbors(data, k=k)

    @terms.pair(defaults={"tau": 1.0}, graphs={"w": neighbors})
    def trust(pair, hyper):
        return hyper["tau"] * pair.graphs["w"] * pair.error**2

    loss = losses.asemf + trust
    table = sweep({"w.k": [2, 30], "tau": [1, 5], "semantic.epochs": [0, 2]}, loss).table
    assert sorted(built) == [2, 30]
    assert table["rmse"].nunique() == 8
    hyper, chosen = {"tau": 5, "semantic.epochs": 2}, {"w": {"k": 30}}
    alone = jaxemf.train(loss, parts()[0], hyper=hyper, graphs=chosen)
    assert table["rmse"].iloc[-1] == pytest.approx(rmse(alone), abs=5e-4)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_cell_that_diverges_is_marked_and_leaves_the_others_alone(batch):
    result = sweep({"learning_rate": [0.02, 1000, 0.05]}, batch=batch)
    calm = sweep({"learning_rate": [0.02, 0.01, 0.05]}, batch=batch)
    assert result.table["status"].tolist() == ["ok", "diverged", "ok"]
    assert np.isnan(result.table["rmse"][1])
    assert result.table["rmse"][::2].tolist() == calm.table["rmse"][::2].tolist()
    assert result.best_settings["learning_rate"] < 1


def test_there_is_no_best_if_every_cell_diverges():
    with pytest.raises(DivergenceError, match="no cell"):
        _ = sweep({"learning_rate": [1000]}).best


def test_new_values_of_a_grid_compile_nothing():
    with compilations() as first:
        sweep({"beta": [0.01, 0.1], "rank": [40, 48], "seed": [0], "learning_rate": [0.01]})
    with compilations() as second:
        sweep({"beta": [0.5, 2], "rank": [35, 44], "seed": [7], "learning_rate": [0.03]})
    # Start, init, step and params. An accelerator also inits and steps one cell, to size a batch.
    assert 0 < len(first) <= (4 if runtime.on_cpu() else 6)
    assert not second


@pytest.mark.parametrize("options", [{}, {"batch": 4}, {"memory": 1e6}])
@pytest.mark.slow
def test_halving_finishes_a_quarter_of_the_cells_with_their_full_results(options):
    full, halved = sweep(GRID).table, sweep(GRID, halving=True, **options).table
    assert halved["status"].value_counts().to_dict() == {"pruned": 6, "ok": 2}
    kept = halved["status"] == "ok"
    np.testing.assert_allclose(halved["rmse"][kept], full["rmse"][kept], atol=1e-5)
    assert halved["rmse"].min() == pytest.approx(full["rmse"].min(), abs=1e-5)


def test_batches_keep_to_the_memory_budget(monkeypatch):
    sizes, run = [], search.Run
    monkeypatch.setattr(search, "Run", lambda *a: sizes.append(len(a[1])) or run(*a))
    each = 4 * 10 * sum(parts()[0].shape) * (32 + 16)
    sweep(GRID, batch=8, memory=3.5 * each)
    assert sizes == [1, 3, 3, 3]  # the first is only measured
    monkeypatch.setattr(run, "step_bytes", lambda _: 1.5 * each)
    sweep(GRID, batch=8, memory=3.5 * each)
    assert sizes[5:] == [2, 2, 2, 2]


def test_an_interrupted_sweep_keeps_its_cells_and_resumes(tmp_path, monkeypatch, capsys):
    whole, score, scored = sweep(GRID), search.Search._score, []

    def score_then_interrupt(*arguments):
        score(*arguments)
        scored.append(True)
        if len(scored) == 3:
            _thread.interrupt_main()

    monkeypatch.setattr(search.Search, "_score", score_then_interrupt)
    partial = sweep(GRID, checkpoint=tmp_path / "sweep", memory=6e5)  # one cell at a time
    assert partial.interrupted
    assert "interrupted" in capsys.readouterr().err
    assert partial.table["status"].tolist() == ["ok"] * 3 + ["interrupted"] * 5
    assert rmse(partial.best) == partial.table["rmse"].min()
    resumed = sweep(GRID, checkpoint=tmp_path / "sweep")
    assert len(scored) == 8
    pd.testing.assert_frame_equal(resumed.table, whole.table)
    assert_same(resumed.best.params, whole.best.params, 1e-5)


def test_without_validation_the_best_is_refit_on_every_row():
    result = jaxemf.sweep(losses.mf, parts()[0], [{"beta": 0.03}, {"beta": 3}], select="ndcg")
    assert result.best_settings["beta"] == result.table["beta"][result.table["ndcg"].idxmax()]
    assert len(result.best.data) == len(parts()[0])
    assert result.plot().axes


def test_folds_rebuild_the_graphs_and_average():
    seen = []

    def neighbors(data):
        seen.append(len(data))
        return graphs.user_neighbors(data)

    options = {"graphs": {"user_neighbors": neighbors}, "folds": 2}
    folds = jaxemf.cross_validate(losses.emf_user, parts()[0], metrics=["rmse"], **options)
    assert seen == [len(train) for train, _ in split.k_fold(parts()[0], 2)]
    table = jaxemf.sweep(losses.emf_user, parts()[0], {"seed": [0]}, **options).table
    assert table["rmse"][0] == pytest.approx(folds["rmse"].mean(), abs=1e-5)


def test_a_built_graph_is_refused_wherever_jaxemf_splits():
    built = {"user_neighbors": graphs.user_neighbors(parts()[0]).dense()}
    with pytest.raises(SettingError, match="leak"):
        jaxemf.cross_validate(losses.emf_user, parts()[0], graphs=built)
    with pytest.raises(SettingError, match="leak"):
        jaxemf.sweep(losses.emf_user, parts()[0], GRID, graphs=built)
    with pytest.raises(SettingError, match="leak"):
        jaxemf.compare({"emf": {"loss": losses.emf_user, "graphs": built}}, parts()[0])


@pytest.mark.parametrize(
    ("grid", "error", "message"),
    [
        ({"bta": [1]}, SettingError, "Did you mean 'beta'"),
        ({"beta": []}, SettingError, "no cells"),
        ({"beta": ["high"]}, SettingError, "finite number"),
        ({"user_neighbors.k": [5, 10]}, SettingError, "does not read"),
        ({"beta": range(1000), "seed": range(1000)}, LimitError, "1,000,000 cells"),
    ],
)
def test_bad_grids_are_named(grid, error, message):
    with pytest.raises(error, match=message):
        sweep(grid)


def test_compare_pairs_models_by_seed():
    models = {"mf": losses.mf, "shrunk": {"loss": losses.mf, "hyper": {"beta": 1}}}
    result = jaxemf.compare(
        models | {"biases": baselines.biases}, *parts(), seeds=3, metrics="rmse"
    )
    runs = result.runs.set_index(["model", "seed"])["rmse"]
    assert runs["mf", 2] == rmse(jaxemf.train(losses.mf, parts()[0], seed=2))
    assert runs["biases"].nunique() == 1
    assert (runs["mf"] < runs["shrunk"]).all()
    drawn = jaxemf.compare({"biases": baselines.biases}, parts()[0], seeds=2, metrics="rmse")
    assert drawn.runs["rmse"].nunique() == 2
