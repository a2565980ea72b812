"""The two objectives of `fit` and their scorers, against dense formulas."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import jaxemf
from jaxemf import Params, datasets, graphs, losses, split, terms
from jaxemf.auto.interest import interest
from jaxemf.auto.neighborhood import neighborhood
from jaxemf.auto.objectives import noise_level
from jaxemf.auto.profiles import descriptions, item_profiles, user_profiles
from jaxemf.errors import DataError, SettingError
from jaxemf.linalg.svd import condense, spectrum

DATA, HELD = split.per_user(datasets.generate(users=60, items=50, ratings=1_000), 0.2)
R = DATA.matrix.toarray().astype(float)
M = R > 0  # ratings start at 1
USERS = np.arange(len(R))
NOISE = np.sqrt(M.sum(1)[DATA.user_rows].mean()) + np.sqrt(M.sum(0)[DATA.item_rows].mean())
POPULARITY = (M.sum(0) + 1) / (M.sum(0) + 1)[DATA.item_rows].mean()
X = (
    M
    * np.maximum(1 + 0.35 * (R - R[M].mean()) / R[M].std(), 0)
    / (M.sum(1, keepdims=True) / M.sum(1)[DATA.user_rows].mean()) ** 0.2
    / POPULARITY**0.2
)
RANDOM = np.random.default_rng(0)
P, Q = (RANDOM.normal(0, 0.3, (rows, 4)).astype(np.float32) for rows in R.shape)


@functools.cache
def plain(name):
    return jaxemf.train(losses.named(name), DATA, rank=4)


def test_ranking_is_the_error_over_all_pairs():
    arrays = jaxemf.prepare(losses.ranking, DATA)
    expected = ((X - P @ Q.T) ** 2).sum() + 0.6 * NOISE * ((P**2).sum() + (Q**2).sum())
    found = jax.jit(losses.ranking)(Params(P, Q), arrays, {"threshold": 0.6})
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_gradient_vanishes_at_the_exact_solution():
    trained = jaxemf.train(losses.ranking, DATA, rank=16, solver="spectral")
    arrays = jaxemf.prepare(losses.ranking, DATA)
    evaluate = jax.jit(jax.value_and_grad(losses.ranking))
    value, at_solution = evaluate(trained.params, arrays, trained.hyper)
    _, nearby = evaluate(jax.tree.map(lambda t: 1.1 * t, trained.params), arrays, trained.hyper)
    assert value == pytest.approx(trained.history["loss"].iloc[-1], rel=1e-5)
    for small, large in zip(*map(jax.tree.leaves, (at_solution, nearby)), strict=True):
        assert np.abs(small).max() < 1e-3 * np.abs(large).max()


@pytest.mark.parametrize("shape", [(70, 40), (40, 70), (5, 70)])
def test_the_spectrum_matches_a_dense_one(shape):
    matrix = sp.random_array(shape, density=0.2, dtype=np.float32, rng=0)
    left, values, right = np.linalg.svd(matrix.toarray())
    found = spectrum(matrix, 4, passes=20)
    np.testing.assert_allclose(found.values, values[:4], rtol=1e-4)
    expected = left[:, :4] * values[:4] @ right[:4]
    np.testing.assert_allclose(found.left * found.values @ found.right.T, expected, atol=1e-3)


def test_the_rankers_scores_are_factors_plus_neighbors_of_the_residual():
    hyper = {"threshold": 0.5, "neighbors": 0.8, "content": 0, "popularity": 0.1, "baseline": 0}
    scorer = neighborhood(DATA, interest(DATA), Params(P, Q), hyper)
    residual = X - P @ Q.T
    against = -0.1 - 0.3 / (1 + (M & (R >= 3)).sum(1, keepdims=True)) ** 2
    own = np.where(M & (R < 3), against * interest(DATA, contrast=0).dense(), X)
    ridge = 0.5 * noise_level(DATA.user_counts, DATA.item_counts)
    users = P + (own - X) @ Q @ np.linalg.inv(Q.T @ Q + ridge * np.eye(Q.shape[1]))
    neighbors = own @ residual.T @ residual / np.linalg.norm(residual, 2) ** 2
    scores = scorer.rows(USERS)
    np.testing.assert_allclose(scores, (users @ Q.T + 0.8 * neighbors) * POPULARITY**0.3, atol=2e-3)

    users, items = np.divmod(np.arange(0, R.size, 7), R.shape[1])
    shares, baselines = scorer.contributions(users, items)
    np.testing.assert_allclose(scorer.at(users, items), scores[users, items], atol=1e-5)
    np.testing.assert_allclose(shares.sum(axis=1) + baselines, scores[users, items], atol=1e-5)
    assert not shares.toarray()[~M[users]].any()


def test_rating_pulls_rows_toward_a_regression_on_their_profiles():
    arrays, hyper = jaxemf.prepare(losses.rating, DATA), {"beta": 0.1, "prior": 3, "bias_prior": 5}
    biases = [RANDOM.normal(0, 0.1, rows).astype(np.float32) for rows in R.shape]
    errors = (R - 1) / 4 - (R[M].mean() - 1) / 4 - biases[0][:, None] - biases[1] - P @ Q.T
    expected = (errors[M] ** 2).sum()
    sides = zip((P, Q), biases, (M.sum(1), M.sum(0)), (user_profiles, item_profiles), strict=True)
    for factors, bias, counts, build in sides:
        profiles = build(DATA).dense()
        unexplained = np.eye(len(bias)) - profiles @ profiles.T
        assert 0 < np.linalg.eigvalsh(unexplained).min() < 0.5
        expected += 0.1 / 2 * counts @ (factors**2).sum(1)
        expected += 3 / 2 * np.trace(factors.T @ unexplained @ factors)
        expected += 5 / 2 * bias @ unexplained @ bias
    found = jax.jit(losses.rating)(Params(P, Q, *biases), arrays, hyper)
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_correction_spreads_a_users_errors_over_similar_items(tmp_path):
    model = jaxemf.train(losses.rating, DATA, rank=4, hyper={"neighbors": 2, "content": 0.5})
    base = plain("rating").rater.scorer.rows(USERS)
    errors = M * (R - base.clip(1, 5)) / np.sqrt(M.sum(1, keepdims=True) + 10)
    raters, labels = M / M.sum(1, keepdims=True) ** 0.4, descriptions(DATA).toarray()
    raters /= np.maximum(np.linalg.norm(raters, axis=0), 1e-9)
    expected = base + errors @ (2 * raters.T @ raters + 0.5 * labels @ labels.T)
    assert np.abs(expected - base).max() > 0.2

    model.save(tmp_path / "model")
    scorer = jaxemf.load(tmp_path / "model").rater.scorer
    np.testing.assert_allclose(scorer.rows(USERS), expected, atol=1e-4)
    pairs = HELD.user_rows, HELD.item_rows
    np.testing.assert_allclose(scorer.at(*pairs), expected[pairs], atol=1e-4)

    anew = model.recommend_for(DATA.to_frame(), explain=False)
    listed = DATA.users.get_indexer(anew["user"]), DATA.items.get_indexer(anew["item"])
    misses = [np.abs(anew["score"] - scores[listed]).mean() for scores in (expected, base)]
    assert misses[0] < misses[1] / 4


@pytest.mark.parametrize(
    ("name", "weaker"), [("ranking", {"threshold": 0.5}), ("rating", {"prior": 1})]
)
@pytest.mark.exhaustive
def test_the_papers_terms_add_and_each_changes_the_scores(name, weaker):
    loss = (
        losses.named(name).replace(**weaker)
        + terms.explainability("lam", 0)
        + terms.similarity_error("gamma", 0, "user_tag_similarity", "users")
        + terms.laplacian("smooth", 0)
    )
    bare = jaxemf.train(loss, DATA, rank=4).ranker.scorer.rows(USERS)
    for weight, value in (("lam", 0.5), ("gamma", 0.05), ("smooth", 0.5)):
        model = jaxemf.train(loss, DATA, rank=4, hyper={weight: value})
        assert np.abs(model.ranker.scorer.rows(USERS) - bare).max() > 0.01, weight
        assert model.history["loss"].is_monotonic_decreasing
        if name == "ranking":
            best = model.recommend(DATA.users[0], n=1, explain="structured").iloc[0]
            assert best["explanation"].attribution.score == pytest.approx(best["score"], abs=1e-5)


def test_ranking_predicts_no_ratings_on_either_side_of_a_sum():
    with pytest.raises(DataError, match="no rating to predict"):
        plain("ranking").predict(DATA.users[0], DATA.items[0])
    turned = terms.laplacian("smooth", 0.1) + losses.ranking
    assert (turned.predicts_ratings, turned.solver) == (False, "newton")


def test_a_sweep_reaches_the_graph_and_the_scoring():
    grid = {"interest.contrast": [0.0, 0.6], "neighbors": [0.0, 0.9], "rank": [4]}
    result = jaxemf.sweep(losses.ranking, DATA, grid, validation=HELD, select="ndcg")
    assert result.table["ndcg"].nunique() == 4
    best = jaxemf.evaluate(result.best, HELD, metrics="ndcg")["ndcg"]
    assert best == pytest.approx(result.table["ndcg"].max())


@pytest.mark.parametrize("name", ["ranking", "rating"])
def test_both_serve_new_people_after_loading(name, tmp_path):
    plain(name).save(tmp_path / "model")
    user = DATA.users[DATA.user_counts.argmax()]
    history = DATA.to_frame().query(f"user == {user}")
    lists = (
        plain(name).recommend(user, 50, False),
        jaxemf.load(tmp_path / "model").recommend_for(history, 50, False),
    )
    both = pd.concat([each.set_index("item")["score"] for each in lists], axis=1)
    assert both.corr().iloc[0, 1] > 0.95


def test_ranking_keeps_its_neighbors_under_a_graph_of_ones_own(tmp_path):
    def undamped(data):
        rule = interest(data, item_damping=0).weighting
        return graphs.personal(data, lambda own, _: graphs.Matrix(rule(own), ("users", "items")))

    liked = DATA.take(DATA.ratings >= 3)  # only the built-in graph knows of dislikes
    history = liked.to_frame().query(f"user == {liked.users[3]}")
    usual, *others = (
        jaxemf.train(losses.ranking, liked, rank=4, graphs={"interest": choice})
        for choice in ({"item_damping": 0}, undamped, undamped(liked).sparse())
    )
    for model in others:
        model.save(tmp_path / "model")
        for each in (model, jaxemf.load(tmp_path / "model")):
            pd.testing.assert_frame_equal(each.recommend(), usual.recommend())
    pd.testing.assert_frame_equal(others[0].recommend_for(history), usual.recommend_for(history))
    with pytest.raises(SettingError, match="training users only"):
        others[1].recommend_for(history)


def test_bad_graph_settings_are_named():
    with pytest.raises(SettingError, match="contrast"):
        jaxemf.train(losses.ranking, DATA, graphs={"interest": {"contrast": -1}})
    with pytest.raises(SettingError, match="ridge"):
        jaxemf.train(losses.rating, DATA, graphs={"item_profiles": {"ridge": 0}})


@pytest.mark.parametrize("filled", [3, 25, 90])
def test_the_spectrum_survives_a_low_rank_and_values_far_apart(filled):
    values = np.zeros(90)
    values[:filled] = np.geomspace(100, 0.01, 90)[:filled]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(120, 90)))[0]
    matrix = sp.csr_array((turn * values).T, dtype=np.float32)
    found, wanted = spectrum(matrix, 40, passes=6), values[: min(filled, 40)]
    np.testing.assert_allclose(found.values, wanted, rtol=2e-3)
    np.testing.assert_allclose(found.left.T @ found.left, np.eye(len(wanted)), atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(condense(matrix, 40, 6), axis=0), wanted, rtol=2e-3)
