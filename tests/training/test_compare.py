"""Many models on one yardstick, and tests that are wrong as often as they say."""

import functools

import numpy as np
import pytest

import jaxemf
from experiments import false_positives
from jaxemf import baselines, datasets, losses, split

DATA = datasets.generate(80, 60, 1500)


def test_a_sweep_measures_every_cell_against_one_graph():
    grid, fixed = {"user_neighbors.k": [2, 40]}, {"hyper": {"lam": 0}, "rank": 2, "epochs": 2}
    train, test = split.per_user(DATA)
    evaluation = {"theta": 0.3, "n": 5}
    result = jaxemf.sweep(
        losses.emf_user, train, grid, validation=test, metrics="mep", evaluation=evaluation, **fixed
    )
    alone = jaxemf.evaluate(jaxemf.train(losses.emf_user, train, **fixed), test, **evaluation)
    assert result.table["mep"].tolist() == [alone["mep"]] * 2


def test_a_comparison_does_too():
    models = {
        k: functools.partial(baselines.popular, graphs={"user_neighbors": {"k": k}})
        for k in (2, 40)
    }
    found = jaxemf.compare(models, DATA, seeds=2, metrics="mep", theta=0.3)
    assert found.table["mep"].nunique() == 1
    assert "†" not in found.to_markdown(baseline=2)


@pytest.mark.parametrize(
    "how", [split.by_time, split.latest, lambda data, seed: split.latest(data)]
)
def test_on_a_fixed_test_set_the_interval_is_that_of_its_users(how):
    found = jaxemf.compare({"popular": baselines.popular}, DATA, seeds=2, split=how).table.iloc[0]
    train, test = how(DATA, 0) if how.__name__ == "<lambda>" else how(DATA)
    scores = jaxemf.evaluate(baselines.popular(train), test)
    rate, users = scores["hit_rate"], scores["users_scored"]
    assert found["hit_rate"] == pytest.approx(rate)
    margin = found["hit_rate_high"] - rate
    assert margin == pytest.approx(2 * np.sqrt(rate * (1 - rate) / users), rel=0.15)


@pytest.mark.parametrize("design", ["10 splits", "one test set, 3 seeds"])
@pytest.mark.slow
def test_equal_models_seldom_differ_and_unequal_ones_do(design):
    assert false_positives.rates(design, 40, ["rmse"])["rmse"] <= 0.125
    assert false_positives.rates(design, 5, ["rmse"], handicap=1.5)["rmse"] == 1
