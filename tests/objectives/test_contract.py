"""What every built-in objective promises, under both solvers."""

import functools

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import losses
from jaxemf.errors import DataError
from tests.graphs.worlds import dataset
from tests.objectives.common import (
    COLD_ITEM,
    COLD_USER,
    DATA,
    PAPERS,
    SOLVERS,
    WORLD,
    arrays_of,
    assert_close,
    random_params,
    rank_of,
    train,
    trained,
)

OF_FIT = ["ranking", "rating"]
SAMPLING = ["bpr", "ebpr"]  # their losses are random; see test_sampling.py
each_objective = pytest.mark.parametrize("name", [*PAPERS, *OF_FIT])
each_solver = pytest.mark.parametrize("solver", SOLVERS)
PLACE_COLD_ITEMS = {"amf", "etimf", "tagicofi", *OF_FIT}


@functools.cache
def compiled(name):
    loss = jax.jit(losses.named(name))
    return lambda *arguments: float(loss(*arguments))


def test_every_built_in_objective_is_held_to_a_contract():
    assert {loss.name for loss in losses.BUILTIN.values()} == {*PAPERS, *OF_FIT, *SAMPLING, "blend"}


@each_objective
def test_jit_grad_and_vmap_apply_directly(name):
    loss, arrays = losses.named(name), arrays_of(name)
    points = [random_params(name, seed=seed) for seed in range(2)]
    hypers = [dict.fromkeys(loss.defaults, value) for value in (0.1, 0.7)]
    stacked = jax.tree.map(lambda *each: np.stack(each), *zip(points, hypers, strict=True))
    batched = jax.jit(jax.vmap(jax.value_and_grad(loss, argnums=2), (0, None, 0)))
    values, slopes = jax.device_get(batched(stacked[0], arrays, stacked[1]))
    expected = [compiled(name)(p, arrays, h) for p, h in zip(points, hypers, strict=True)]
    assert_close(values, np.array(expected))
    # The loss is linear in its weights, so their slopes account for all but the fit.
    bare = compiled(name)(points[1], arrays, dict.fromkeys(loss.defaults, 0.0))
    assert values[1] == pytest.approx(bare + 0.7 * sum(s[1] for s in slopes.values()), rel=1e-5)


@each_objective
def test_new_values_and_weights_are_traced_once(name):
    chex.clear_trace_counter()
    loss = jax.jit(chex.assert_max_traces(lambda *given: losses.named(name)(*given), 1))
    values = [
        loss(random_params(name, seed=seed), arrays_of(name), dict.fromkeys(weights, seed / 2))
        for seed, weights in enumerate([losses.named(name).defaults] * 2)
    ]
    assert values[0] != values[1]


@each_solver
@each_objective
@pytest.mark.slow
def test_training_lowers_the_loss(name, solver):
    model, arrays = trained(name, solver), arrays_of(name)
    start = jaxemf.initialize(losses.named(name), arrays, rank_of(name))
    hyper = dict(losses.named(name).defaults)
    before, after = (compiled(name)(params, arrays, hyper) for params in (start, model.params))
    assert model.solver == solver
    assert all(np.isfinite(table).all() for table in jax.tree.leaves(model.params))
    assert after < 0.95 * before
    assert model.history["loss"].iloc[-1] == pytest.approx(after, rel=0.01)


@each_objective
@pytest.mark.slow
def test_the_loss_never_rises_under_newton(name):
    history = trained(name, "newton").history
    assert history["stage"].nunique() == len(losses.named(name).stages)
    assert history.groupby("stage")["loss"].is_monotonic_decreasing.all()


@each_solver
@each_objective
@pytest.mark.slow
def test_each_weight_changes_the_fit(name, solver):
    everyone = np.arange(len(DATA.users))
    weak = {"prior": 0.3} if name == "rating" else {}  # the default leaves no factors of noise
    usual = train(name, solver, hyper=weak).ranker.scorer.rows(everyone)
    for weight, default in losses.named(name).hyperparameters.items():
        if weight != "bias_ridge":
            other = train(name, solver, hyper=weak | {weight: 0 if default else 0.5}).ranker.scorer
            assert np.abs(other.rows(everyone) - usual).max() > 5e-4, weight


@each_solver
@pytest.mark.parametrize(
    ("name", "weight", "base"),
    [
        ("emf_user", "lam", "mf"),
        ("emf_item", "lam", "mf"),
        ("ta_emf", "gamma", "mf"),
        ("pref_tag", "gamma", "emf_item"),
        ("rel_tag", "gamma", "emf_user"),
        ("asemf", "semantic.epochs", "mf"),
        ("tagicofi", "beta", "etimf"),  # both lose their Laplacian
    ],
)
def test_at_weight_zero_training_gives_the_base_model(name, weight, base, solver):
    # Newton's path depends on which terms there are, so only its end can be compared.
    hyper = losses.named(name).hyperparameters | {"beta": 0.2, weight: 0}
    shared = {key: hyper[key] for key in losses.named(base).defaults}
    start = jaxemf.initialize(losses.named(name), arrays_of(name), 3)
    reduced = train(name, solver, hyper=hyper, epochs=80).params
    plain = train(base, solver, hyper=shared, epochs=80, init=start).params
    scores = [params.users @ params.items.T for params in (reduced, plain)]
    assert_close(*scores, atol=1e-4 if solver == "sgd" else 5e-3)


@each_objective
@pytest.mark.slow
def test_a_saved_model_gives_the_same_lists_and_serves_new_people(name, tmp_path):
    model = trained(name, "newton")
    model.save(tmp_path / "model")
    loaded = jaxemf.load(tmp_path / "model")
    lists = [each.recommend(n=5, explain=False) for each in (model, loaded)]
    pd.testing.assert_frame_equal(*lists)

    # A newcomer with user 10's ratings is scored as user 10 is, up to the fit's own slack.
    history = DATA.to_frame().query("user == 10")
    own = model.recommend(10, n=30, explain=False).set_index("item")["score"]
    anew = loaded.recommend_for(history, n=30, explain=False).set_index("item")["score"]
    assert set(anew.index) == set(own.index)
    assert set(anew.index).isdisjoint(history["item"])
    assert (anew - own).abs().mean() < 0.1
    harsh = loaded.recommend_for(history.assign(rating=0.0), n=30, explain=False)
    assert harsh["score"].mean() < anew.mean() - 0.2


@each_solver
@each_objective
def test_cold_rows_never_answer_from_their_start(name, solver):
    start = random_params(name)
    moved = start.replace(users=start.users.copy(), items=start.items.copy())
    moved.users[COLD_USER] += 1
    if name not in ("amf", "asemf"):  # whose first stages fit items that nobody rated
        moved.items[COLD_ITEM] += 1
    one, other = (train(name, solver, init=init, epochs=2) for init in (start, moved))
    users, items = [COLD_USER, COLD_USER, 10], [COLD_ITEM, 5, COLD_ITEM]
    if one.rater:
        np.testing.assert_array_equal(one.predict(users, items), other.predict(users, items))
    pd.testing.assert_frame_equal(*(m.recommend([COLD_USER, 10], 30, False) for m in (one, other)))

    listed = trained(name, solver).recommend(10, n=30, explain=False)["item"]
    assert (COLD_ITEM in set(listed)) == (name in PLACE_COLD_ITEMS)


@each_objective
def test_missing_side_data_is_named(name):
    loss, bare = losses.named(name), dataset(WORLD.ratings)
    if name in ("mf", "emf_user", "emf_item", *OF_FIT):
        assert len(jaxemf.prepare(loss, bare).ratings) == len(DATA)
        return
    with pytest.raises(DataError, match="features" if name in ("asemf", "amf") else "tags"):
        jaxemf.train(loss, bare)
