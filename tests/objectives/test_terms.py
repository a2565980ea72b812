"""What the terms do to the factors, and terms of a user's own."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import gradients, graphs, losses, terms
from jaxemf.errors import SettingError
from tests.graphs.worlds import dataset
from tests.objectives.common import (
    COLD_ITEM,
    DATA,
    GRAPHS,
    SOLVERS,
    arrays_of,
    assert_close,
    random_params,
    train,
    trained,
)


@terms.pair(defaults={"tau": 4.0}, graphs={"w": graphs.item_neighbors})
def trust(pair, hyper):
    return hyper["tau"] * pair.graphs["w"] * (pair.rating - pair.prediction) ** 2


def errors(params, arrays):
    return arrays.ratings - (params.users[arrays.users] * params.items[arrays.items]).sum(1)


def test_a_step_on_the_penalty_alone_brings_explainable_pairs_closer():
    penalty, arrays = terms.explainability("lam", 1.0), arrays_of("emf_user")
    start = random_params("emf_user")
    after = jaxemf.train(penalty, DATA, init=start, epochs=1, graphs=GRAPHS).params
    explainable = np.asarray(arrays.graphs["user_neighbors"]) > 0

    def distances(params):
        gaps = params.users[arrays.users] - params.items[arrays.items]
        return np.linalg.norm(gaps[explainable], axis=1)

    assert distances(after).mean() < 0.9 * distances(start).mean()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("beta", [0.02, 1.0])
def test_etimf_puts_an_unrated_item_at_the_shrunk_mean_of_its_neighbors(solver, beta):
    items = train("etimf", solver, hyper={"beta": beta, "lam2": 0.5}, epochs=60).params.items
    links = graphs.extended_tag_similarity(DATA).dense()[COLD_ITEM]
    links[COLD_ITEM] = 0
    expected = beta * links @ items / (0.5 + beta * links.sum())
    assert np.linalg.norm(items[COLD_ITEM] - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("solver", SOLVERS)
def test_amf_keeps_the_items_that_its_first_stage_found(solver):
    other, usual = train("amf", solver, hyper={"beta": 2}).params, trained("amf", solver).params
    np.testing.assert_array_equal(other.items, usual.items)
    assert np.abs(other.users - usual.users).max() > 0.01


def test_asemf_fits_people_who_rated_only_items_without_features():
    ratings, features = np.full((12, 12), np.nan), np.zeros((12, 2))
    ratings[:6, :6], ratings[6:, 6:], features[:6] = 1 + np.eye(6), 5, 1
    assert jaxemf.train(losses.asemf, dataset(ratings, None, features)).predict(8, 9) > 4.5


@pytest.mark.parametrize("solver", SOLVERS)
def test_biases_shrink_with_their_ridge(solver):
    loose, tight = (
        train("mf", solver, biases=True, hyper={"bias_ridge": ridge}).params for ridge in (1, 100)
    )
    assert 0 < tight.user_bias.std() < loose.user_bias.std() / 3
    assert 0 < tight.item_bias.std() < loose.item_bias.std() / 3


def test_a_new_term_is_trained_checked_and_served(tmp_path):
    loss, chosen = losses.mf + trust, {"w": {"k": 5}}
    model = jaxemf.train(loss, DATA, rank=3, graphs=chosen)
    arrays = jaxemf.prepare(loss, DATA, graphs=chosen)
    assert model.solver == "sgd"
    penalty = jax.jit(trust)
    assert penalty(model.params, arrays) < 0.95 * penalty(trained("mf", "sgd").params, arrays)

    def by_hand(params, arrays, hyper, scale=-2):
        slope = scale * hyper["tau"] * arrays.graphs["w"] * errors(params, arrays)
        base = jax.tree.map(np.array, gradients.mf(params, arrays, {"beta": hyper["beta"]}))
        np.add.at(base.users, arrays.users, slope[:, None] * params.items[arrays.items])
        np.add.at(base.items, arrays.items, slope[:, None] * params.users[arrays.users])
        return base

    assert jaxemf.check_gradients(loss, by_hand, DATA, graphs=chosen).ok
    halved = jaxemf.check_gradients(loss, lambda *a: by_hand(*a, scale=-1), DATA, graphs=chosen)
    assert "trust is off by a constant factor of 0.5" in str(halved)

    model.save(tmp_path / "model")
    history = {5: 5.0, 6: 0.0, 9: 4.0}
    served = jaxemf.load(tmp_path / "model", loss=loss).recommend_for(history, n=3)
    pd.testing.assert_frame_equal(served, model.recommend_for(history, n=3))
    assert len(served) == 3
    with pytest.raises(SettingError, match="loss="):
        jaxemf.load(tmp_path / "model").recommend_for(history)


def test_a_plain_function_reaches_the_minimum_of_its_objective():
    def plain(params, arrays, hyper):
        norms = (params.users[arrays.users] ** 2 + params.items[arrays.items] ** 2).sum()
        return (errors(params, arrays) ** 2).sum() + hyper["beta"] / 2 * norms

    model = jaxemf.train(plain, DATA, rank=3, hyper={"beta": 0.3})
    exact = train("mf", "newton", hyper={"beta": 0.3}, epochs=60)
    assert model.solver == "adam"
    assert_close(model.history["loss"].iloc[-1], exact.history["loss"].iloc[-1], atol=0.1)
