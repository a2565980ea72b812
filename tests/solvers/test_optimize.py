import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxemf
from jaxemf import losses
from jaxemf.errors import SettingError
from tests.training.common import assert_same, compilations, parts


@pytest.fixture(scope="module")
def arrays():
    return jaxemf.prepare(losses.ta_emf, parts()[0])


def test_optimize_is_what_train_runs(arrays):
    start = jaxemf.initialize(losses.ta_emf, arrays, 8, seed=3)
    model = jaxemf.train(losses.ta_emf, parts()[0], rank=8, seed=3, epochs=10)
    assert_same(jaxemf.optimize(losses.ta_emf, start, arrays, epochs=10), model.params, 1e-5)


def test_vmap_over_beta_gamma_and_rank_equals_separate_runs(arrays):
    def run(beta, gamma, rank):
        start = jaxemf.initialize(losses.ta_emf, arrays, rank, max_rank=8)
        hyper = {"beta": beta, "gamma": gamma}
        return jaxemf.optimize(losses.ta_emf, start, arrays, hyper, epochs=10, rank=rank)

    cells = [(0.01, 0.0, 8), (0.1, 0.5, 3)]
    together = jax.jit(jax.vmap(run))(*map(jnp.array, zip(*cells, strict=True)))
    for index, (beta, gamma, rank) in enumerate(cells):
        hyper = {"beta": beta, "gamma": gamma}
        alone = jaxemf.train(losses.ta_emf, parts()[0], rank=rank, hyper=hyper, epochs=10).params
        np.testing.assert_allclose(together.users[index, :, :rank], alone.users, atol=1e-5)
        assert not together.users[index, :, rank:].any()


def test_a_fixed_start_can_be_made_inside_jit(arrays):
    inside = jax.jit(lambda: jaxemf.initialize(losses.ta_emf, arrays, 8))()
    assert_same(inside, jaxemf.initialize(losses.ta_emf, arrays, 8), 1e-6)


def held_out_error(loss, arrays, solver, epochs):
    test = jaxemf.prepare(losses.mf, parts()[1])
    start = jaxemf.initialize(loss, arrays, 4)

    def error(beta):
        params = jaxemf.optimize(loss, start, arrays, {"beta": beta}, epochs=epochs, solver=solver)
        return losses.mf(params, test, {"beta": 0.0})

    return error


@pytest.mark.parametrize(
    ("name", "solver"), [("ta_emf", "sgd"), ("tagicofi", "sgd"), ("mf", "newton")]
)
@pytest.mark.exhaustive
def test_hyperparameter_gradients_match_finite_differences(name, solver):
    loss = losses.named(name)
    with jax.enable_x64():
        error = held_out_error(loss, jaxemf.prepare(loss, parts()[0]), solver, epochs=6)
        both = jax.jit(jax.value_and_grad(error))
        slope = float(both(0.05 + 1e-6)[0] - both(0.05 - 1e-6)[0]) / 2e-6
        # Newton's preconditioner is held constant, so its gradient is exact only at convergence.
        tolerance = 0.05 if solver == "newton" else 1e-4
        assert float(both(0.05)[1]) == pytest.approx(slope, rel=tolerance)


@pytest.mark.slow
def test_a_gradient_through_training_keeps_one_state_per_epoch(arrays):
    def scratch(epochs):
        gradient = jax.jit(jax.grad(held_out_error(losses.ta_emf, arrays, "sgd", epochs)))
        return gradient.lower(0.05).compile().memory_analysis().temp_size_in_bytes

    tables = 4 * 4 * sum(parts()[0].shape)
    assert (scratch(44) - scratch(4)) / 40 < 3 * tables


def test_new_hyperparameters_compile_nothing(arrays):
    start = jaxemf.initialize(losses.ta_emf, arrays, 8)
    jaxemf.optimize(losses.ta_emf, start, arrays, epochs=10)
    with compilations() as seen:
        jaxemf.optimize(losses.ta_emf.replace(gamma=0.7), start, arrays, {"beta": 0.3}, epochs=10)
    assert not seen


@pytest.mark.parametrize("biases", [False, True])
def test_tiled_gradients_are_those_of_the_loss(biases):
    arrays = jaxemf.prepare(losses.rel_tag, parts()[0], biases=biases)
    start = jax.tree.map(lambda t: t + 0.1, jaxemf.initialize(losses.rel_tag, arrays, 20))
    moved = jaxemf.optimize(losses.rel_tag, start, arrays, epochs=1, solver=optax.sgd(1.0))
    gradient = jax.jit(jax.grad(losses.rel_tag))(start, arrays)
    assert_same(jax.tree.map(jnp.subtract, start, moved), gradient, 1e-3)


@pytest.mark.parametrize("name", ["tagicofi", "pref_tag"])
@pytest.mark.slow
def test_sgd_settles_where_newton_does_on_terms_that_couple_rows(name):
    loss, hyper = losses.named(name), {"gamma": 3e-3} if name == "pref_tag" else {}
    arrays = jaxemf.prepare(loss, parts()[0])
    start = jaxemf.initialize(loss, arrays, 4)
    sgd, newton = (
        loss(jaxemf.optimize(loss, start, arrays, hyper, solver=solver, epochs=n), arrays, hyper)
        for solver, n in [("sgd", 400), ("newton", 100)]
    )
    assert float(sgd) == pytest.approx(float(newton), rel=0.01)


def test_arrays_for_another_loss_are_refused(arrays):
    start = jaxemf.initialize(losses.mf, arrays, 8)
    with pytest.raises(jaxemf.errors.DataError, match="item_neighbors"):
        jaxemf.optimize(losses.emf_item, start, arrays)
    with pytest.raises(SettingError, match=r"params\.users has shape"):
        jaxemf.optimize(losses.mf, start.replace(users=start.users[1:]), arrays)
