import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import jaxemf
from jaxemf import baselines
from jaxemf.errors import DataError, SettingError


def test_biases_solve_the_ridge_regression(parts):
    train, mean = parts[0], parts[0].ratings.mean(dtype=float)
    design = np.hstack([np.eye(80)[train.user_rows], np.eye(60)[train.item_rows]])
    fitted = Ridge(3.0, fit_intercept=False).fit(design, train.ratings - mean).predict(design)
    found = baselines.biases(train, ridge=3).predict_rows(train.user_rows, train.item_rows)
    np.testing.assert_allclose(found, (mean + fitted).clip(1, 5), atol=1e-5)


def test_popular_lists_the_most_liked_unseen_items(parts):
    table = parts[0].to_frame()
    likes = (
        (table.rating >= 4).groupby(table.item).sum().sort_values(ascending=False, kind="stable")
    )
    expected = likes.drop(table.item[table.user == 1]).index[:10]
    assert list(baselines.popular(parts[0]).recommend(1, explain=False).item) == list(expected)


def test_random_follows_its_seed_and_favors_no_item(parts):
    first, again, other = (
        baselines.random(parts[0], seed).ranker.scorer.rows(np.arange(80)) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert (first.argmax(1) == other.argmax(1)).mean() < 0.1
    assert np.bincount(first.argmax(1)).max() <= 7


def test_factors_indexed_by_id_may_come_in_any_order(parts, factors):
    train, (p, q) = parts[0], factors
    of_users, of_items = np.linspace(-1, 1, 80), np.linspace(0, 1, 60)
    model = baselines.from_factors(
        train,
        pd.DataFrame(p, train.users)[::-1],
        q,
        user_bias=of_users,
        item_bias=pd.Series(of_items, train.items)[::-1],
        mean=2,
    )
    expected = 2 + of_users[:, None] + of_items + p @ q.T
    np.testing.assert_allclose(model.ranker.scorer.rows(np.arange(80)), expected, atol=1e-5)
    assert baselines.from_factors(train, p, q, predicts_ratings=False).rater is None


def test_bad_factors_are_refused(parts, factors):
    train, (p, q) = parts[0], factors
    for left, right, error, message in [
        (p, q.T, SettingError, r"needs \(60, rank\), in the order of data.items"),
        (p[:, :3], q, SettingError, "3 columns"),
        (p * np.nan, q, DataError, "NaN"),
        (pd.DataFrame(p), q, DataError, "no row for 80"),
    ]:
        with pytest.raises(error, match=message):
            baselines.from_factors(train, left, right)
    with pytest.raises(SettingError, match="ridge"):
        baselines.biases(train, ridge=0)


@pytest.mark.parametrize("build", [baselines.random, baselines.popular, baselines.biases])
def test_a_baseline_saves_and_loads(parts, build, tmp_path):
    model = build(parts[0])
    model.save(tmp_path / "model")
    assert jaxemf.evaluate(jaxemf.load(tmp_path / "model"), parts[1]) == jaxemf.evaluate(
        model, parts[1]
    )
