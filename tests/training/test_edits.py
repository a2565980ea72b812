"""A loss is what it computes now, and a job is all that it reads."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxemf
from jaxemf import datasets, losses, split, terms
from jaxemf.errors import SettingError

pytestmark = pytest.mark.slow
TRAIN, TEST = split.per_user(datasets.generate(40, 30, 500))
SMALL = {"rank": 2, "epochs": 3}
EDITED = {}


@pytest.fixture(autouse=True)
def _restore():
    EDITED.update(weight=0.01, table=np.zeros((30, 1), np.float32), helper=jnp.square)


@terms.pair
def penalty(pair, hyper):
    return EDITED["weight"] * EDITED["helper"](pair.dot)


def plain(params, arrays, hyper):
    pull = hyper.get("beta", 1.0) * EDITED["helper"](params.items - EDITED["table"]).sum()
    return losses.mf(params, arrays) + EDITED["weight"] * pull


def optimized(loss):
    arrays = jaxemf.prepare(loss, TRAIN)
    return jaxemf.optimize(loss, jaxemf.initialize(loss, arrays, 2), arrays, epochs=3).items


RUNS = {
    "train": lambda loss: jaxemf.train(loss, TRAIN, **SMALL).params.items,
    "sweep": lambda loss: jaxemf.sweep(loss, TRAIN, SMALL, validation=TEST).best.params.items,
    "optimize": optimized,
}


@pytest.mark.parametrize(
    ("run", "loss", "edit"),
    [
        ("train", losses.mf + penalty, {"weight": 0.010001}),
        ("train", plain, {"table": np.ones((30, 1), np.float32)}),
        ("sweep", plain, {"helper": jnp.abs}),
        ("optimize", losses.mf + penalty, {"weight": 1.0}),
    ],
)
def test_an_edit_to_what_a_loss_reads_is_trained(run, loss, edit, caplog):
    before = RUNS[run](loss)
    with jax.log_compiles():
        np.testing.assert_array_equal(RUNS[run](loss), before)
    assert "Finished XLA compilation" not in caplog.text
    EDITED.update(edit)
    after = RUNS[run](loss)
    assert (after != before).any()
    jax.clear_caches()
    np.testing.assert_array_equal(RUNS[run](loss), after)


def test_an_edited_start_and_an_edited_schedule_are_used():
    loss = losses.mf.replace(start=lambda p, *_: p.replace(items=p.items + EDITED["table"]))
    solver = optax.sgd(lambda _: EDITED["weight"])
    seen = set()
    for edit in ({}, {"weight": 0.02}, {"table": np.ones((30, 1), np.float32)}):
        EDITED.update(edit)
        seen.add(jaxemf.train(loss, TRAIN, solver=solver, **SMALL).params.items.tobytes())
    assert len(seen) == 3


def test_an_edited_loss_is_checked_anew_and_does_not_serve_the_old_model():
    model, gradient = jaxemf.train(plain, TRAIN, **SMALL), jax.jit(jax.grad(plain))
    assert len(model.recommend_for({1: 5}, n=3)) == 3
    assert jaxemf.check_gradients(plain, gradient, TRAIN).ok
    EDITED["weight"] = 1.0
    assert not jaxemf.check_gradients(plain, gradient, TRAIN).ok
    with pytest.raises(SettingError, match="has changed since"):
        model.recommend_for({1: 5})


def test_a_loss_may_close_over_a_traced_value():
    def size(weight):
        return (optimized(lambda p, a, h: losses.mf(p, a) + weight * (p.items**2).sum()) ** 2).sum()

    light, heavy = jax.vmap(size)(jnp.array([0.0, 100.0]))
    assert heavy < light


@pytest.mark.parametrize("call", [jaxemf.train, jaxemf.sweep])
def test_a_checkpoint_belongs_to_one_loss_and_all_of_its_data(tmp_path, call):
    def run(data=TRAIN):
        options = SMALL if call is jaxemf.train else {"grid": SMALL}
        return call(
            losses.mf + penalty, data, **options, validation=TEST, checkpoint=tmp_path / "a"
        )

    run()
    run()
    features = TRAIN.item_features[::-1]
    for change in ({"declared_liked": 5}, {"item_features": features}):
        with pytest.raises(SettingError, match="other data"):
            run(dataclasses.replace(TRAIN, **change))
    EDITED["weight"] = 0.5
    with pytest.raises(SettingError, match="another loss"):
        run()


def test_a_name_that_a_plain_function_never_reads_is_refused():
    for grid in ({"betta": [0.1, 1]}, {"user_neighbors.k": [2, 5]}):
        with pytest.raises(SettingError, match=r"never reads '(betta|user_neighbors)'"):
            jaxemf.sweep(plain, TRAIN, grid, **SMALL)
    with pytest.raises(SettingError, match="never reads 'betta'"):
        jaxemf.train(plain, TRAIN, hyper={"betta": 0.1}, **SMALL)
    assert jaxemf.sweep(plain, TRAIN, {"beta": [0.1, 100]}, **SMALL).table["rmse"].nunique() == 2
