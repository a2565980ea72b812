"""Adding, changing and chaining objectives, and what is refused."""

import dataclasses

import jax
import pytest

import jaxemf
from jaxemf import graphs, losses, terms
from jaxemf.errors import DataError, SettingError
from tests.objectives.common import DATA, arrays_of, random_params

PARAMS = random_params("mf")


def size(params, arrays, hyper):
    return (params.items**2).sum()


def value(loss, hyper=None):
    return float(jax.jit(loss)(PARAMS, arrays_of("emf_user"), hyper))


def test_a_sum_is_the_sum_of_its_terms():
    penalty = terms.explainability("tau", 0.7)
    expected = value(losses.mf) + value(penalty) + (PARAMS.items**2).sum()
    assert value(losses.mf + penalty + size) == pytest.approx(expected, rel=1e-5)
    assert dict((losses.mf + penalty).defaults) == {**losses.mf.defaults, "tau": 0.7}


def test_replace_changes_a_copy():
    before = dict(losses.mf.defaults)
    heavy = losses.mf.replace(beta=3.0, solver="newton")
    assert value(heavy) == value(losses.mf, {"beta": 3.0}) > value(losses.mf)
    assert (heavy.solver, dict(losses.mf.defaults)) == ("newton", before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        losses.mf.solver = "newton"
    with pytest.raises(TypeError):
        losses.mf.defaults["beta"] = 3.0


def test_stages_keep_their_own_weights_and_the_last_is_the_loss():
    chain = losses.mf.replace(name="warm", beta=2.0).then(losses.emf_user)
    assert [stage.name for stage in chain.stages] == ["warm", "emf_user"]
    assert value(chain, {"warm.beta": 9.0}) == value(losses.emf_user)
    first, last = chain.replace(**{"warm.beta": 5.0, "beta": 1.0}).resolve({"lam": 0.5})
    assert (first["beta"], last["beta"], last["lam"]) == (5.0, 1.0, 0.5)
    assert [stage.name for stage in (chain + size).stages] == ["warm", "emf_user + size"]
    assert [stage.name for stage in losses.mf.then(size).stages] == ["mf", "size"]


def test_objectives_are_found_by_name_and_state_their_equation():
    assert losses.named("emf") is losses.emf is losses.emf_user
    assert "Eq. 7" in losses.ta_emf.__doc__
    assert "squared_error + ridge + explainability" in repr(losses.ta_emf)


def reading(builder, weight):
    function = lambda pair, hyper: hyper[weight] * pair.graphs["w"] * pair.dot  # noqa: E731
    return terms.pair(function, defaults={weight: 1.0}, graphs={"w": builder}, name=weight)


def test_terms_may_share_a_graph_or_a_weight():
    shared = reading(graphs.user_neighbors, "a") + reading(graphs.user_neighbors, "b")
    assert shared.builders == {"w": graphs.user_neighbors}
    doubled = terms.ridge("beta", 0.5) + terms.ridge("beta", 0.5)
    assert value(doubled) == pytest.approx(value(terms.ridge("beta", 1.0)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: losses.named("ta-emf"), "Did you mean 'ta_emf'"),
        (lambda: losses.mf.replace(betta=1), "Did you mean 'beta'"),
        (lambda: losses.mf.replace(rank=8), "rank=8.*train"),
        (lambda: losses.mf.replace(frozen=("item",)), "Did you mean 'items'"),
        (lambda: losses.mf + terms.ridge("beta", 123.0), "both have a hyperparameter 'beta'"),
        (lambda: losses.mf + losses.asemf, "left of"),
        (lambda: losses.mf + losses.asemf.stages[0], "left of"),
        (lambda: losses.mf + "ridge", "losses.named"),
        (
            lambda: reading(graphs.user_neighbors, "a") + reading(graphs.item_neighbors, "b"),
            "graph 'w'",
        ),
        (lambda: losses.mf.then(losses.mf).then(losses.mf), "stages.*'mf'"),
        (lambda: jaxemf.prepare(terms.laplacian("tau", 1.0, "tfidf"), DATA), "unknown graph"),
        (lambda: losses.mf(PARAMS, arrays_of("mf"), {"lam": 1}), "unknown hyperparameter"),
        (lambda: losses.mf(PARAMS, DATA), "jaxemf.prepare"),
        (lambda: losses.mf(PARAMS.replace(items=PARAMS.items[1:]), arrays_of("mf")), "items has"),
        (lambda: losses.mf(PARAMS.replace(user_bias=PARAMS.users[:, 0]), arrays_of("mf")), "bias"),
        (lambda: jaxemf.train(losses.tag_transfer, DATA, rank=3), "fix the rank"),
        (lambda: jaxemf.prepare(reading(graphs.tfidf_similarity, "a"), DATA), "table term"),
    ],
)
def test_mistakes_are_refused_with_a_remedy(mistake, message):
    with pytest.raises(SettingError, match=message):
        mistake()


def test_arrays_prepared_for_another_loss_are_refused():
    with pytest.raises(DataError, match="user_neighbors"):
        losses.emf_user(PARAMS, arrays_of("mf"))
