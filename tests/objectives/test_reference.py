"""Losses and both kinds of gradient against the equations, from the raw ratings up."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jaxemf
from jaxemf import gradients, losses
from tests.graphs.worlds import world
from tests.objectives.common import DATA, STAGES, WORLD, arrays_of, assert_close, random_params
from tests.reference import graphs as slow
from tests.reference import losses as reference

# All differ and all are large, so that no weight can stand in for another or go unseen.
WEIGHTS = {"beta": 0.3, "lam": 0.9, "gamma": 0.6, "lam1": 1.4, "lam2": 0.7, "bias_ridge": 2.5}


@functools.cache
def slow_graphs():
    ratings, counts = WORLD.ratings, WORLD.counts
    return {
        "user_neighbors": slow.user_neighbors(ratings, k=5),
        "item_neighbors": slow.item_neighbors(ratings, k=5),
        "tag_explainability": slow.tag_explainability(ratings, counts),
        "user_tag_similarity": slow.user_tag_similarity(ratings, counts, DATA.liked),
        "item_tag_similarity": slow.item_tag_similarity(ratings, counts),
        "semantic": slow.semantic(ratings, WORLD.features),
        "features": WORLD.features,
        "extended_tag_similarity": slow.extended_tag_similarity(counts),
        "tfidf_similarity": slow.tfidf_similarity(counts),
        "tag_transition": slow.tag_transition(counts),
    }


def tables_of(params):
    tables = {name: table for name, table in vars(params).items() if name != "extras"}
    return {k: np.asarray(v, float) for k, v in (tables | params.extras).items() if v is not None}


def test_the_data_have_the_awkward_cases():
    assert (DATA.ratings == 0).any()
    assert {0, 1} <= set(DATA.user_counts)
    assert 0 in DATA.item_counts
    assert 0 in WORLD.counts.sum(0)
    assert 0 in WORLD.counts.sum(1)
    assert all(graph.any() for graph in slow_graphs().values())


@pytest.mark.parametrize("biases", [False, True])
@pytest.mark.parametrize(("name", "index"), STAGES)
def test_loss_and_gradients_equal_the_reference(name, index, biases):
    stages, equation = losses.named(name).stages, reference.STAGES[name][index]
    loss = losses.named(name) if index == len(stages) - 1 else stages[index]
    by_hand = getattr(gradients, name if loss is losses.named(name) else equation.__name__)
    params, hyper = random_params(name, biases), {w: WEIGHTS[w] for w in loss.resolve({})[-1]}
    both = jax.jit(lambda *args: (jax.value_and_grad(loss)(*args), by_hand(*args)))
    (value, automatic), manual = both(params, arrays_of(name), hyper)

    tables, inputs = tables_of(params), (WORLD.ratings / 5, slow_graphs(), hyper)
    assert value == pytest.approx(equation(tables, *inputs), rel=1e-5)
    assert_close(manual, automatic, atol=1e-3)
    random = np.random.default_rng(1)
    for table, gradient in tables_of(automatic).items():
        direction = random.normal(size=gradient.shape)
        expected = reference.slope(equation, tables, table, direction, *inputs)
        assert abs(np.vdot(gradient, direction) - expected) <= 2e-5 * np.linalg.norm(gradient)


@pytest.mark.parametrize(("normalize", "low", "span"), [(True, -2, 4), (False, 0, 1)])
def test_losses_see_ratings_on_the_chosen_scale(normalize, low, span):
    signed, params = world("signed"), random_params("mf", biases=True)
    arrays = jaxemf.prepare(losses.mf, signed.data, normalize=normalize)
    hyper = losses.mf.hyperparameters
    expected = reference.mf(tables_of(params), (signed.ratings - low) / span, {}, hyper)
    assert jax.jit(losses.mf)(params, arrays) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_similarity_of_your_own_may_be_dense_or_sparse_and_one_way(form):
    random, params = np.random.default_rng(2), random_params("mf")
    links = random.random((30, 30)) * (random.random((30, 30)) < 0.2)
    inputs = tables_of(params), WORLD.ratings / 5
    for name, graph, expected in [
        ("rel_tag", "item_tag_similarity", links),
        ("etimf", "extended_tag_similarity", (links + links.T) / 2),
    ]:
        loss, by_hand = losses.named(name), getattr(gradients, name)
        chosen = {"user_neighbors": {"k": 5}, graph: form(links)}
        hyper = {weight: WEIGHTS[weight] for weight in loss.defaults}
        arguments = params, jaxemf.prepare(loss, DATA, graphs=chosen), hyper
        value, gradient = jax.jit(jax.value_and_grad(loss))(*arguments)
        equation = getattr(reference, name)(*inputs, slow_graphs() | {graph: expected}, hyper)
        assert value == pytest.approx(equation, rel=1e-5)
        assert_close(jax.jit(by_hand)(*arguments), gradient, atol=1e-3)


def test_emf_is_mf_with_a_raised_target_and_a_heavier_ridge():
    """Per pair, up to a constant: target r + lam·W/2 and ridge beta + lam·W."""
    arrays, beta, lam = arrays_of("emf_user"), 0.3, 0.9
    w, ratings = np.asarray(arrays.graphs["user_neighbors"]), np.asarray(arrays.ratings)
    target = ratings + lam * w / 2
    for seed in range(3):
        params = random_params("emf_user", seed=seed)
        p, q = params.users[arrays.users], params.items[arrays.items]
        as_mf = (target - (p * q).sum(1)) ** 2 + (beta + lam * w) / 2 * (p**2 + q**2).sum(1)
        found = jax.jit(losses.emf_user)(params, arrays, {"beta": beta, "lam": lam})
        assert found == pytest.approx((as_mf + ratings**2 - target**2).sum(), rel=1e-5)
