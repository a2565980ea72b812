import jax
import numpy as np
import pytest

import jaxemf
from jaxemf import losses, terms
from jaxemf.errors import SettingError
from tests.training.common import parts


@pytest.mark.parametrize("hyper", [{}, {"threshold": 0.6}, {"threshold": 50}])
@pytest.mark.slow
def test_the_solution_is_a_minimum_of_the_pure_loss(hyper):
    model = jaxemf.train(losses.ranking, parts()[0], solver="spectral", hyper=hyper)
    arrays = jaxemf.prepare(losses.ranking, parts()[0])
    value, gradient = jax.value_and_grad(losses.ranking)(model.params, arrays, hyper)
    assert max(np.abs(table).max() for table in jax.tree.leaves(gradient)) < 0.01
    assert model.history["loss"].iloc[-1] == pytest.approx(float(value), rel=1e-4)
    by_newton = jaxemf.train(losses.ranking, parts()[0], hyper=hyper).history["loss"].iloc[-1]
    assert float(value) <= by_newton * (1 + 1e-5)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (losses.mf, {}),
        (losses.ranking, {"biases": True}),
        (losses.ranking + terms.explainability("lam", 0.01), {}),
        (losses.ranking + terms.laplacian("beta", 0.01), {}),
    ],
)
def test_any_other_loss_is_refused(loss, options):
    with pytest.raises(SettingError, match="newton"):
        jaxemf.train(loss, parts()[0], solver="spectral", **options)


def test_it_says_that_it_cannot_be_swept():
    with pytest.raises(SettingError, match="only under train"):
        jaxemf.sweep(losses.ranking, parts()[0], {"threshold": [1]}, solver="spectral")
