"""The gradient check passes what is right, and names what is wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxemf
from jaxemf import Params, gradients, losses, terms
from jaxemf.errors import SettingError
from tests.objectives.common import DATA, GRAPHS, PAPERS, WORLD, random_params, trained

BOTH = "users", "items"


def check(loss, gradient, **options):
    return jaxemf.check_gradients(loss, gradient, DATA, **{"graphs": GRAPHS} | options)


def slips(report):
    assert report.ok == (not report.findings) == bool(report)
    return {(found.parameter, found.term, found.slip) for found in report.findings}


def in_both(term, slip):
    return {(table, term, slip) for table in BOTH}


def emf_by_loops(fit=2, ridge=1, pull=lambda lam, w: lam * w):
    """emf_user's gradient in NumPy, with room for slips."""

    def gradient(params, arrays, hyper):
        users, items = 0 * params.users, 0 * params.items
        pairs = arrays.users, arrays.items, arrays.ratings, arrays.graphs["user_neighbors"]
        for u, i, r, w in zip(*pairs, strict=True):
            p, q = params.users[u], params.items[i]
            force, shrink = pull(hyper["lam"], w) * (p - q), ridge * hyper["beta"]
            users[u] += -fit * (r - p @ q) * q + shrink * p + force
            items[i] += -fit * (r - p @ q) * p + shrink * q - force
        return Params(users, items)

    return gradient


@pytest.mark.parametrize("name", PAPERS)
def test_the_shipped_gradient_passes(name):
    report = check(losses.named(name), jax.jit(getattr(gradients, name)))
    assert report.ok
    assert not report.unchecked
    assert max(report.errors.values()) < 1e-12
    assert max(report.difference_errors.values()) < 1e-8


def test_stages_and_biases_are_checked():
    features = check(losses.amf.stages[0], jax.jit(gradients.feature_stage))
    assert (features.ok, list(features.errors)) == (True, ["items", "extras.features"])
    assert check(losses.asemf.stages[0], jax.jit(gradients.semantic_stage)).ok

    gradient = jax.jit(gradients.mf)
    assert list(check(losses.mf, gradient, biases=True).errors)[2:] == ["user_bias", "item_bias"]
    no_ridge = check(losses.mf, lambda p, a, h: gradient(p, a, h | {"bias_ridge": 0}), biases=True)
    assert slips(no_ridge) == {(t, "bias_ridge", "missing") for t in ("user_bias", "item_bias")}


@pytest.mark.parametrize(
    ("name", "printed", "expected", "words"),
    [
        ("ta_emf", "ta_emf_printed", in_both("explainability", "sign"), "wrong sign"),
        ("ta_emf", "ta_emf_update", set(), "ok"),
        ("pref_tag", "pref_tag_printed", {("users", "similarity_error", "differs")}, "its sign"),
        ("pref_tag", "pref_tag_update", {("users", "similarity_error", "differs")}, "differs"),
        ("rel_tag", "rel_tag_printed", {("items", "similarity_error", "differs")}, "its sign"),
        ("rel_tag", "rel_tag_update", {("items", "similarity_error", "differs")}, "differs"),
        ("etimf", "etimf_equation_10", {("items", "laplacian", "factor")}, "factor of 2."),
        ("etimf", "etimf_printed", set(), "ok"),
    ],
)
def test_the_errata_are_pinpointed(name, printed, expected, words):
    report = check(losses.named(name), jax.jit(getattr(gradients, printed)))
    assert slips(report) == expected
    assert words in str(report)
    assert ("sign" in str(report)) == ("sign" in words)


def test_etimf_equations_12_and_13_pass_in_the_papers_own_matrix_form():
    def printed(params, arrays, hyper):
        p, q, s = params.users.T, params.items.T, arrays.graphs["extended_tag_similarity"]
        r, w = np.nan_to_num(WORLD.ratings), ~np.isnan(WORLD.ratings)
        users = -q @ (w * r).T + q @ (w * (p.T @ q)).T + hyper["lam1"] * p
        items = -p @ (w * r) + p @ (w * (p.T @ q)) + hyper["lam2"] * q
        return Params(users.T, (items + hyper["beta"] * q @ (np.diag(s.sum(1)) - s)).T)

    assert check(losses.etimf, printed, normalize=False).ok
    assert not check(losses.etimf, printed, normalize=True).ok


@pytest.mark.parametrize("lam", [0.3, 1e-30])
@pytest.mark.parametrize(
    ("mistakes", "expected"),
    [
        ({}, set()),
        ({"fit": 1}, in_both("squared_error", "factor")),
        ({"ridge": 0}, in_both("ridge", "missing")),
        ({"pull": lambda lam, w: -lam * w}, in_both("explainability", "sign")),
        ({"pull": lambda lam, w: 0}, in_both("explainability", "missing")),
        ({"pull": lambda lam, w: 1.001 * lam * w}, in_both("explainability", "factor")),
        ({"pull": lambda lam, w: w}, in_both("explainability", "factor")),
        ({"pull": lambda lam, w: lam}, in_both("explainability", "differs")),
        (
            {"fit": -2, "ridge": 2, "pull": lambda lam, w: lam * w**2},
            in_both("squared_error", "sign")
            | in_both("ridge", "factor")
            | in_both("explainability", "differs"),
        ),
    ],
)
def test_slips_are_named_however_small_their_weight(mistakes, expected, lam):
    report = check(losses.emf_user, emf_by_loops(**mistakes), hyper={"lam": lam})
    assert slips(report) == expected
    assert not report.unchecked


def test_equal_weights_cannot_stand_in_for_each_other():
    gradient = jax.jit(gradients.etimf)
    report = check(
        losses.etimf,
        lambda params, arrays, hyper: gradient(params, arrays, hyper | {"lam2": hyper["lam1"]}),
        hyper={"lam1": 1, "lam2": 1},
    )
    assert slips(report) == {("items", "item_ridge", "factor")}
    assert "Seen at lam1=" in str(report)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"hyper": {"lam": 0}}, "lam is 0"),
        ({"graphs": {"user_neighbors": np.zeros(DATA.shape)}}, "user_neighbors is zero"),
    ],
)
def test_a_term_that_is_zero_is_reported_as_unchecked(options, reason):
    report = check(losses.emf_user, emf_by_loops(pull=lambda lam, w: -lam * w), **options)
    assert list(report.unchecked) == ["explainability"]
    assert reason in str(report)
    assert "explainability unchecked" in str(report).splitlines()[0]


@pytest.mark.parametrize(
    ("spoil", "slip"),
    [
        (lambda table: None, "absent"),
        (lambda table: table.T, "shape"),
        (lambda table: table[:1], "shape"),
        (lambda table: np.where(table > 0, np.nan, table), "not finite"),
        (lambda table: table / 0, "not finite"),
    ],
)
def test_a_broken_table_is_reported_and_the_others_still_checked(spoil, slip):
    def gradient(*arguments):
        whole = emf_by_loops(ridge=-1)(*arguments)
        return whole.replace(items=spoil(whole.items))

    report = check(losses.emf_user, gradient)
    assert slips(report) == {("items", None, slip), ("users", "ridge", "sign")}
    assert report.to_frame().set_index("parameter").loc["items", "findings"] in str(report)


def test_a_frozen_table_may_be_left_out_but_not_be_wrong():
    def with_items(change):
        def gradient(*arguments):
            whole = jax.jit(gradients.amf)(*arguments)
            return Params(whole.users, change(whole.items))

        return check(losses.amf, gradient)

    assert with_items(lambda items: None).ok
    assert with_items(np.zeros_like).ok
    assert not with_items(np.negative).ok


def test_given_params_are_used_in_float64_and_left_alone():
    params, seen = trained("emf_user", "newton").params, []
    before = params.users.copy()

    def gradient(at, arrays, hyper):
        seen.append(at.users.copy())
        whole = emf_by_loops()(at, arrays, hyper)
        at.users[:] = arrays.ratings[:] = 0
        return whole

    assert check(losses.emf_user, gradient, params=params).ok
    assert all(users.dtype == np.float64 and (users == before).all() for users in seen)
    assert (params.users == before).all()
    assert jnp.ones(1).dtype == np.float32


def plain(params, arrays, hyper):
    return jnp.tanh(params.users).sum() + hyper["tau"] * jnp.abs(params.items - 0.1).sum()


@pytest.mark.parametrize("tau", [2.0, 1e-12])
@pytest.mark.parametrize(
    ("sign", "expected"), [(1, set()), (-1, {("items", "plain[tau]", "sign")})]
)
def test_a_plain_function_is_split_by_its_weights(sign, expected, tau):
    def gradient(params, arrays, hyper):
        users = 1 - jnp.tanh(params.users) ** 2
        # A traced index, which NumPy arrays would refuse.
        rows = jax.vmap(lambda row: params.items[row] - 0.1)(jnp.arange(len(params.items)))
        return Params(users, sign * hyper["tau"] * jnp.sign(rows))

    report = check(plain, gradient, hyper={"tau": tau})
    assert slips(report) == expected
    assert not report.unchecked


def test_a_plain_function_with_no_unweighted_part_is_fully_checked():
    def ridge(params, arrays, hyper):
        return hyper["tau"] * (params.items**2).sum()

    report = check(ridge, jax.grad(ridge), hyper={"tau": 0.3})
    assert (report.ok, report.unchecked) == (True, {})


def test_a_slip_in_part_of_a_term_is_named_by_its_weight():
    gradient = jax.jit(gradients.feature_stage)
    report = check(losses.amf.stages[0], lambda p, a, h: gradient(p, a, h | {"beta": 0.0}))
    tables = "items", "extras.features"
    assert slips(report) == {(table, "feature_error[beta]", "missing") for table in tables}


def test_finite_differences_catch_a_loss_that_fools_autodiff():
    @terms.table
    def halved(params, arrays, hyper):
        return (params.items * jax.lax.stop_gradient(params.items)).sum()

    report = check(halved, jax.grad(halved))
    assert slips(report) == {("items", "halved", "autodiff")}
    assert report.errors["items"] == 0 < 0.01 < report.difference_errors["items"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": lambda params, arrays, hyper: (params.users, params.items)}, "a tuple"),
        ({"gradient": random_params("mf")}, "a function"),
        ({"hyper": {"betta": 1}}, "Did you mean 'beta'"),
        ({"hyper": {"beta": [1, 2]}}, "one finite number"),
        ({"tolerance": 0}, "tolerance"),
        ({"rank": 0}, "rank"),
        ({"params": random_params("mf"), "rank": 5}, "rank 3, not 5"),
        ({"params": Params(np.ones((2, 3)), np.ones((2, 3)))}, "params.users has shape"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        check(losses.emf_user, **{"gradient": emf_by_loops()} | options)


@pytest.mark.parametrize("delta", [1.0, 0.3, 20.0])
def test_a_forgotten_clip_is_no_constant_factor(delta):
    def errors(params, arrays):
        return arrays.ratings - (params.users[arrays.users] * params.items[arrays.items]).sum(1)

    def huber(params, arrays, hyper):
        return optax.huber_loss(errors(params, arrays), delta=hyper["delta"]).sum()

    def unclipped(params, arrays, hyper):
        return jax.grad(lambda at: (errors(at, arrays) ** 2).sum() / 2)(params)

    data = jaxemf.datasets.generate(30, 20, 200)
    report = jaxemf.check_gradients(huber, unclipped, data, hyper={"delta": delta})
    assert {(finding.term, finding.slip) for finding in report.findings} == {("huber", "differs")}
    assert jaxemf.check_gradients(huber, jax.grad(huber), data, hyper={"delta": delta}).ok
