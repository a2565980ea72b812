"""Models that are not p·q: every figure follows `predict`, and none is given without it."""

import copy
import functools
import pickle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
from jax.ops import segment_sum

import jaxemf
from jaxemf import Params, losses, terms
from jaxemf.errors import DataError, SettingError
from tests.training.common import compilations, dataset, parts, rmse

pytestmark = pytest.mark.slow

TRAIN, TEST = parts()
USERS, ITEMS = TRAIN.shape
RATED = (TRAIN.matrix.toarray() > 0).astype(float)
MEAN = (TRAIN.ratings.mean(dtype=float) - 1) / 4
_links = sp.random_array((USERS, USERS), density=0.03, rng=0)
FRIENDS = (_links + _links.T).sign()


def normal(**rows):
    def init(arrays, rank, key):
        keys = dict(zip(rows, jax.random.split(key, len(rows)), strict=True))
        return {name: 0.05 * jax.random.normal(keys[name], (rows[name], rank)) for name in rows}

    return init


def least_squares(predict, total=jnp.sum, beta=1.0):
    def loss(w, arrays, hyper):
        errors = predict(w, arrays, arrays.users, arrays.items) - arrays.ratings
        return total(errors**2) + hyper.get("beta", beta) * optax.tree.norm(w, squared=True)

    return loss


def dot(w, arrays, users, items):
    return (w.users[users] * w.items[items]).sum(1)


def centered(w, arrays, users, items):
    return arrays.mean + dot(w, arrays, users, items)


def sigmoid(w, arrays, users, items):
    return jax.nn.sigmoid(dot(w, arrays, users, items))


def svdpp(w, arrays, users, items):
    implicit = segment_sum(w["y"][arrays.items], arrays.users, len(w["p"]))
    tastes = w["p"] + implicit / jnp.sqrt(arrays.user_counts)[:, None]
    return arrays.mean + (tastes[users] * w["q"][items]).sum(1)


def offsets(w, arrays, users, items):
    return arrays.mean + w["user"][users] + w["item"][items]


@terms.pair
def cross_entropy(pair, hyper):
    return optax.sigmoid_binary_cross_entropy(pair.dot, pair.rating)


def svdpp_by_hand(w):
    return MEAN + (w["p"] + RATED @ w["y"] / np.sqrt(RATED.sum(1))[:, None]) @ w["q"].T


ZEROS = {"user": np.zeros(USERS), "item": np.zeros(ITEMS)}
LOGISTIC = cross_entropy + terms.ridge("beta", 0.02)
# A loss, the keywords that say what it is, and its users × items scores by hand.
MODELS = {
    "svdpp": (
        least_squares(svdpp),
        {"init": normal(p=USERS, q=ITEMS, y=ITEMS), "predict": svdpp, "rank": 4},
        svdpp_by_hand,
    ),
    "logistic": (
        LOGISTIC.replace(predict=sigmoid),
        {"rank": 4},
        lambda w: 1 / (1 + np.exp(-w.users @ w.items.T)),
    ),
    "social": (
        losses.mf + terms.laplacian("beta", 0.04, FRIENDS, rows="users"),
        {"rank": 4},
        lambda w: w.users @ w.items.T,
    ),
    "dict": (
        least_squares(offsets),
        {"init": ZEROS, "predict": offsets},
        lambda w: MEAN + w["user"][:, None] + w["item"],
    ),
}
each_model = pytest.mark.parametrize("name", MODELS)


@functools.cache
def trained(name):
    loss, how, _ = MODELS[name]
    return jaxemf.train(loss, TRAIN, **how)


def scores_for(model, history):
    found = model.recommend_for(history, n=len(model.data.items), explain=False)
    return found.set_index(["user", "item"])["score"].sort_index()


def own_scores(model, users):
    found = model.recommend(users, n=len(model.data.items), explain=False)
    return found.set_index(["user", "item"])["score"].sort_index()


def history_of(users, data=TRAIN):
    return data.to_frame().query("user in @users")[["user", "item", "rating"]]


@each_model
def test_evaluate_gives_the_figures_computed_by_hand(name):
    model = trained(name)
    scores = 1 + 4 * MODELS[name][2](model.params)
    errors = scores.clip(1, 5)[TEST.user_rows, TEST.item_rows] - TEST.ratings
    lists = np.argsort(np.where(RATED, np.inf, -scores), axis=1, kind="stable")[:, :10]
    liked, worth = TEST.matrix.toarray() >= 4, 1 / np.log2(np.arange(2, 12))
    gains = [
        liked[u, lists[u]] @ worth / worth[: liked[u].sum()].sum()
        for u in np.flatnonzero(liked.any(1))
    ]
    found = jaxemf.evaluate(model, TEST)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert found["ndcg"] == pytest.approx(np.mean(gains), rel=1e-5)
    assert found["rmse"] < 0.95 * TEST.ratings.std()


@each_model
def test_a_sweep_gives_what_train_gives(name):
    loss, how, _ = MODELS[name]
    usual = losses.mf.defaults["beta"] if name == "social" else 0.02 if name == "logistic" else 1
    result = jaxemf.sweep(loss, TRAIN, {"beta": [usual, 50]}, validation=TEST, **how)
    assert result.table["rmse"][0] == pytest.approx(rmse(trained(name)), rel=2e-3)
    assert result.table["rmse"][1] > result.table["rmse"][0]
    assert rmse(result.best) == result.table["rmse"][0]


def test_a_function_for_init_lets_a_sweep_vary_the_rank_and_the_seed():
    loss, how, _ = MODELS["svdpp"]
    how = {"init": how["init"], "predict": svdpp, "epochs": 20}
    result = jaxemf.sweep(loss, TRAIN, {"rank": [1, 4], "seed": [0, 1]}, **how)
    assert result.table["rmse"].nunique() == 4
    assert result.best.params["p"].shape == (USERS, result.best_settings["rank"])


def test_early_stopping_follows_predict_and_compiles_once():
    loss, how, _ = MODELS["dict"]
    jaxemf.train(loss, TRAIN, validation=TEST, epochs=2, **how)
    with compilations() as compiled:
        model = jaxemf.train(loss, TRAIN, validation=TEST, **how)
    assert not compiled
    assert model.history["validation_rmse"].min() == rmse(model)


def test_the_gradient_of_any_pytree_is_checked():
    def by_hand(w, arrays, hyper, factor=2):
        errors = offsets(w, arrays, arrays.users, arrays.items) - arrays.ratings
        return {
            "user": 2 * segment_sum(errors, arrays.users, USERS) + 2 * w["user"],
            "item": factor * (segment_sum(errors, arrays.items, ITEMS) + w["item"]),
        }

    loss, how, _ = MODELS["dict"]
    assert jaxemf.check_gradients(loss, by_hand, TRAIN, **how)
    report = jaxemf.check_gradients(loss, functools.partial(by_hand, factor=1), TRAIN, **how)
    assert [(f.parameter, f.slip, round(f.factor, 6)) for f in report.findings] == [
        ("item", "factor", 0.5)
    ]


def bpr_by_hand(w, arrays, hyper):
    sampled = jax.random.randint(arrays.key, arrays.items.shape, 0, ITEMS)
    margins = dot(w, arrays, arrays.users, arrays.items) - dot(w, arrays, arrays.users, sampled)
    return -jax.nn.log_sigmoid(margins).sum() + optax.tree.norm(w, squared=True)


def with_implicit(w, arrays, users, items):
    implicit = segment_sum(w.items[arrays.items], arrays.users, len(w.users))
    return ((w.users + implicit / arrays.user_counts[:, None] / 10)[users] * w.items[items]).sum(1)


@pytest.mark.parametrize(
    "loss", [least_squares(centered), least_squares(with_implicit), LOGISTIC, bpr_by_hand]
)
def test_no_rating_is_given_where_the_loss_did_not_fit_the_dot_product(loss):
    model = jaxemf.train(loss, TRAIN, rank=4, epochs=2, validation=TEST)
    assert list(model.history)[-1] == "validation_ndcg"
    with pytest.raises(DataError, match="predict="):
        model.predict(1, 1)
    with pytest.raises(DataError, match="predict="):
        rmse(model)
    with pytest.raises(KeyError, match="predict="):
        jaxemf.evaluate(model, TEST)["rmse"]


def test_a_sweep_selects_by_ndcg_where_there_is_no_rating():
    result = jaxemf.sweep(least_squares(centered), TRAIN, {"beta": [1, 2]}, rank=4, epochs=2)
    assert (result.select, list(result.table)) == ("ndcg", ["beta", "ndcg", "status"])


def test_scores_that_only_order_items_are_no_ratings_even_with_predict():
    def of_liked(w, arrays, hyper):
        return -((arrays.ratings > 0.7) * jax.nn.log_sigmoid(dot(w, arrays, *pairs(arrays)))).sum()

    def pairs(arrays):
        return arrays.users, arrays.items

    how = {"rank": 4, "epochs": 1}
    assert jaxemf.train(bpr_by_hand, TRAIN, predict=dot, **how).rater is None
    assert jaxemf.train(of_liked, TRAIN, predict=dot, **how).rater is None
    assert jaxemf.train(of_liked, TRAIN, predict=sigmoid, **how).rater


@pytest.mark.parametrize(
    ("misfit", "options"),
    [
        (lambda p, r: abs(p - r), {"rank": 1}),
        (lambda p, r: (1 + r) * (p.clip(1, 5) - r) ** 2, {"rank": 8, "normalize": False}),
        (lambda p, r: p - r * jnp.log(p), {"rank": 8}),
    ],
)
def test_other_fits_of_the_dot_product_keep_their_ratings(misfit, options):
    def loss(w, arrays, hyper):
        fit = misfit(dot(w, arrays, arrays.users, arrays.items), arrays.ratings).sum()
        return fit + optax.tree.norm(w, squared=True)

    assert jaxemf.train(loss, TRAIN, epochs=1, **options).rater


def test_a_pair_term_must_count_the_biases_that_are_served():
    with_them = terms.pair(lambda pair, hyper: abs(pair.error), name="with_them")
    without = terms.pair(lambda pair, hyper: abs(pair.rating - pair.dot), name="without")
    assert jaxemf.train(with_them, TRAIN, rank=4, biases=True, epochs=1).rater
    assert jaxemf.train(without, TRAIN, rank=4, biases=True, epochs=1).rater is None


@pytest.mark.parametrize("name", ["svdpp", "logistic", "dict"])
def test_new_people_with_a_users_ratings_get_that_users_scores(name, monkeypatch):
    loss, how, _ = MODELS[name]
    converged = {"solver": "newton", "epochs": 40} if name == "logistic" else {"epochs": 1500}
    model, users = jaxemf.train(loss, TRAIN, **how, **converged), [3, 4, 9]
    monkeypatch.setattr("jaxemf.serving.fold_in.newcomers._MOST_PEOPLE", 2)
    anew = scores_for(model, history_of(users))
    pd.testing.assert_series_equal(anew, own_scores(model, users), atol=0.02)


@pytest.mark.parametrize(
    "loss",
    [
        least_squares(offsets, jnp.mean, beta=5 / len(TRAIN)),
        lambda w, arrays, hyper: (
            least_squares(offsets)(w, arrays, hyper)
            + (w["user"] ** 2 * jnp.ones(USERS) * 4).sum()
            + 4 * (w["item"] ** 2).sum()
        ),
    ],
    ids=["a mean", "a size"],
)
def test_a_loss_that_needs_its_shapes_places_new_people_exactly(loss):
    model = jaxemf.train(loss, TRAIN, init=ZEROS, predict=offsets)
    items = model.params["item"]
    rated = TRAIN.items.get_indexer([10, 20])
    offset = (1 - MEAN - items[rated]).sum() / (2 + 5)
    expected = 1 + 4 * (MEAN + offset + np.delete(items, rated))
    np.testing.assert_allclose(scores_for(model, {10: 5, 20: 5}), expected, atol=5e-3)


def test_tables_are_told_apart_when_there_are_as_many_items_as_users():
    users, items = np.nonzero(np.random.default_rng(0).random((30, 30)) < 0.4)
    data = dataset(users, items, 1 + (users % 3) + (items % 3))
    init = {"user": np.zeros(30), "item": np.zeros(30)}
    model = jaxemf.train(least_squares(offsets), data, init=init, predict=offsets)
    anew = scores_for(model, history_of([7], data))
    pd.testing.assert_series_equal(anew, own_scores(model, [7]), atol=0.01)


def test_a_model_with_no_table_of_users_serves_new_people_from_their_history():
    def from_history(w, arrays, users, items):
        means = segment_sum(arrays.ratings, arrays.users, len(arrays.user_counts))
        return (means / arrays.user_counts)[users] + w[items]

    how = {"init": np.zeros(ITEMS), "predict": from_history, "epochs": 30}
    model = jaxemf.train(least_squares(from_history), TRAIN, **how)
    pd.testing.assert_series_equal(scores_for(model, history_of([3])), own_scores(model, [3]))


def test_a_loss_whose_only_term_reads_a_graph_tells_new_people_apart():
    @terms.table(graphs={"w": jaxemf.graphs.item_neighbors})
    def own(w, arrays, hyper):
        return ((arrays.graphs["w"].toarray() - w.users @ w.items.T) ** 2).sum()

    for loss in own, terms.explainable_lists("nu", 1.0, "item_neighbors"):
        model, users = jaxemf.train(loss, TRAIN, rank=4, epochs=60), [3, 4]
        anew = scores_for(model, history_of(users))
        pd.testing.assert_series_equal(anew, own_scores(model, users), atol=0.02)


def test_new_people_have_no_friends():
    @terms.table(graphs={"friends": FRIENDS})
    def social(w, arrays, hyper):
        return ((w.users - 0.1 * arrays.graphs["friends"] @ w.users) ** 2).sum()

    model = jaxemf.train(terms.squared_error + social, TRAIN, rank=4)
    rated = TRAIN.items.get_indexer([10, 20])
    q = model.params.items[rated]
    p = np.linalg.solve(q.T @ q + np.eye(4), q.T @ [1, 0.25])
    expected = 1 + 4 * np.delete(model.params.items @ p, rated)
    np.testing.assert_allclose(scores_for(model, {10: 5, 20: 2}), expected, atol=5e-3)


def closed_over(w, arrays, users, items):
    return offsets(w, arrays, users, items) + jnp.asarray(RATED.mean(1))[users]


def across(w, arrays, users, items):
    return arrays.mean + w["user"][0, users] + w["item"][items]


@pytest.mark.parametrize(
    ("loss", "how", "cause"),
    [
        (least_squares(closed_over), {"init": ZEROS, "predict": closed_over}, "by their row"),
        (
            least_squares(across),
            {"init": ZEROS | {"user": np.zeros((1, USERS))}, "predict": across},
            "first axis",
        ),
        (terms.similarity_error("gamma", 1.0, FRIENDS, "users"), {}, "ties a user"),
        (terms.table(lambda w, arrays, hyper: (w.users**2).sum(), name="ridge"), {}, "ties a user"),
    ],
)
def test_where_new_people_cannot_be_served_it_says_so(loss, how, cause):
    model = jaxemf.train(loss, TRAIN, epochs=2, **how)
    with pytest.raises(SettingError, match=f"cannot serve new people.*{cause}"):
        model.recommend_for({10: 5})


@pytest.mark.parametrize("name", ["svdpp", "logistic"])
def test_a_saved_model_needs_its_own_predict_again(name, tmp_path):
    (loss, how, _), model = MODELS[name], trained(name)
    model.save(tmp_path / "model")
    with pytest.raises(SettingError, match=r"load\(path, predict="):
        jaxemf.load(tmp_path / "model").recommend(1)
    predict = how.get("predict") or loss.predict
    with pytest.raises(SettingError, match="does not give this model's predictions"):
        jaxemf.load(tmp_path / "model", predict=lambda *at: predict(*at) + 0.01)
    loaded = jaxemf.load(tmp_path / "model", loss, predict=how.get("predict"))
    for other in loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        pd.testing.assert_frame_equal(other.recommend([1, 2]), model.recommend([1, 2]))
        assert rmse(other) == rmse(model)
    pd.testing.assert_series_equal(scores_for(loaded, {10: 5}), scores_for(model, {10: 5}))


class Offsets(NamedTuple):
    user: Any
    item: Any

    def of(self, arrays, users, items):
        return arrays.mean + self.user[users] + self.item[items]


def test_parameters_of_a_class_are_saved_without_it_or_anyone_who_left(tmp_path):
    data, init = TRAIN.take(TRAIN.user_rows != 0), Offsets(**ZEROS)
    model = jaxemf.train(loss := least_squares(Offsets.of), data, init=init, predict=Offsets.of)
    assert model.predict(TRAIN.users[0], 1) == model.predict("nobody", 1, unknown="fallback")
    model.save(tmp_path / "model")
    with pytest.raises(SettingError, match=r"were a Offsets.*init="):
        jaxemf.load(tmp_path / "model", predict=Offsets.of)
    loaded = jaxemf.load(tmp_path / "model", loss, predict=Offsets.of, init=init)
    assert TRAIN.users[0] not in loaded.data.users
    assert isinstance(loaded.params, Offsets)
    pd.testing.assert_series_equal(own_scores(loaded, [5]), own_scores(model, [5]))
    pd.testing.assert_series_equal(scores_for(loaded, {10: 5}), scores_for(model, {10: 5}))


def test_a_model_keeps_the_predict_that_it_was_trained_with():
    shift = [0.0]

    def predict(w, arrays, users, items):
        return offsets(w, arrays, users, items) + shift[0]

    model = jaxemf.train(least_squares(offsets), TRAIN, init=ZEROS, predict=predict)
    shift[0] = 1.0
    pd.testing.assert_frame_equal(model.recommend([1, 2]), trained("dict").recommend([1, 2]))
    with pytest.raises(SettingError, match="predict has changed"):
        model.recommend_for({10: 5})


def test_a_checkpoint_resumes_any_pytree(tmp_path):
    loss, how, _ = MODELS["dict"]
    first, again = (
        jaxemf.train(loss, TRAIN, epochs=4, validation=TEST, checkpoint=tmp_path / "run", **how)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.params["user"], again.params["user"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predict": None}, "Pass predict="),
        ({"predict": "dot"}, "predict is a function"),
        ({"predict": lambda w, arrays, u, i: w["user"][u][:, None] + w["item"][i]}, "one score"),
        ({"predict": lambda w, arrays, u, i: jnp.log(w["user"][u] - 9)}, "NaN"),
        ({"init": ZEROS | {"name": "text"}}, r"init\['name'\] is a str"),
        ({"rank": 4}, "init sets the shapes"),
        ({"biases": True}, "your own biases"),
        ({"solver": "newton"}, "takes Params"),
        ({"loss": losses.mf}, "squared_error in mf needs Params"),
    ],
)
def test_mistakes_are_refused_with_a_remedy(changes, message):
    loss, how, _ = MODELS["dict"]
    with pytest.raises(SettingError, match=message):
        rmse(jaxemf.train(**{"loss": loss, "data": TRAIN, "epochs": 1, **how, **changes}))


def test_an_objective_carries_both_keywords():
    loss = terms.table(least_squares(offsets)).replace(init=ZEROS, predict=offsets)
    model = jaxemf.train(loss, TRAIN)
    assert (model.solver, rmse(model)) == ("adam", rmse(trained("dict")))
    arrays = jaxemf.prepare(loss, TRAIN)
    pure = jaxemf.optimize(loss, jaxemf.initialize(loss, arrays), arrays)
    np.testing.assert_allclose(pure["item"], model.params["item"], atol=1e-4)
    assert not isinstance(pure, Params)
