"""Graphs under `jit`, `vmap` and `grad`, against the separate calls and the slow reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import export

import jaxemf
from jaxemf import graphs, losses
from jaxemf.errors import SettingError
from tests.graphs.test_definitions import CASES, WORLDS, assert_same, expected
from tests.graphs.worlds import world

DATA = world().data


def smoothed(s):
    return {"smoothing": s}


# A builder, the values of a setting, and the keywords that pass one.
SWEEPS = [
    ("user_neighbors", [0, 0.1, 0.3], lambda theta: {"k": 10, "theta": theta}),
    ("item_neighbors", [0, 0.1, 0.3], lambda theta: {"k": 10, "theta": theta}),
    ("tag_explainability", [0, 0.2], lambda theta: {"theta": theta}),
    ("semantic", [0, 2, 5], lambda theta: {"theta": theta}),
    ("user_neighbors", [1, 10, 50], lambda k: {"k": k, "max_k": 50, "theta": 0.3}),
    ("item_neighbors", [1, 10, 50], lambda k: {"k": k, "max_k": 50, "theta": 0.3}),
]
SMOOTH = [
    ("semantic", [0.5, 2], lambda weight: {"kinds": {"actor": weight, "director": 1}}),
    ("tag_preference", [0.05, 1], smoothed),
    ("tag_relevance", [0.05, 1], lambda s: {"preference": smoothed(s)}),
    ("tag_explainability", [0.05, 1], lambda s: {"preference": smoothed(s)}),
    ("user_tag_similarity", [0.05, 1], lambda s: {"preference": smoothed(s), "top_k": 5}),
    ("user_tag_similarity", [0.05, 1], lambda s: {"preference": smoothed(s), "top_k": None}),
    ("item_tag_similarity", [0.05, 1], lambda s: {"relevance": {"preference": smoothed(s)}}),
]


def every_pair(graph):
    return graph.at(*np.indices(graph.shape))


def assert_lowers_at_full_precision(function, *arguments):
    module = export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert "callback" not in module
    for line in module.splitlines():
        assert "dot_general" not in line or "HIGHEST" in line or "xf32>" not in line


@pytest.mark.parametrize("case", range(len(CASES)), ids=[name for name, *_ in CASES])
@pytest.mark.slow
def test_at_and_rows_equal_the_reference_under_jit(case):
    (name, settings, _), wanted = CASES[case], expected(case, WORLDS[0])
    graph = graphs.BUILDERS[name](world(*WORLDS[0]).data, **settings)
    pairs, rows = np.indices(wanted.shape), np.array([7, 2, 7])
    assert_same(jax.jit(graph.at)(*pairs), wanted)
    assert_same(jax.jit(graph.rows)(rows), wanted[rows])
    assert_lowers_at_full_precision(lambda r, c: (graph.at(r, c), graph.rows(r)), rows, rows // 2)
    assert_same(graph.dense(), wanted)  # no tracer stayed behind


@pytest.mark.parametrize(("name", "values", "keywords"), SWEEPS + SMOOTH)
@pytest.mark.exhaustive
def test_a_vmap_equals_the_separate_calls(name, values, keywords):
    def read(value):
        graph = graphs.BUILDERS[name](DATA, **keywords(value))
        return every_pair(graph), graph.rows([9, 3])

    together = jax.jit(jax.vmap(read))(jnp.array(values))
    apart = [np.stack(tables) for tables in zip(*map(read, values), strict=True)]
    assert not np.allclose(apart[0][0], apart[0][-1], atol=1e-3)
    for found, wanted in zip(together, apart, strict=True):
        assert_same(found, wanted)
    assert_lowers_at_full_precision(jax.vmap(read), jnp.array(values))


@pytest.mark.parametrize(("name", "_", "keywords"), SMOOTH)
@pytest.mark.exhaustive
def test_a_gradient_matches_finite_differences(name, _, keywords):
    def total(value):
        return jnp.sin(every_pair(graphs.BUILDERS[name](DATA, **keywords(value)))).sum()

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(total))
        slope = (both(0.3 + 1e-6)[0] - both(0.3 - 1e-6)[0]) / 2e-6
        assert abs(slope) > 1e-2
        assert both(0.3)[1] == pytest.approx(float(slope), rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "chosen"),
    [
        (losses.ta_emf, lambda s: {"tag_preference": smoothed(s)}),
        (losses.pref_tag, lambda s: {"tag_preference": smoothed(s)}),
        (losses.rel_tag, lambda s: {"tag_preference": smoothed(s)}),
        (losses.asemf, lambda weight: {"semantic": {"kinds": {"actor": weight, "director": 1}}}),
    ],
    ids=["ta_emf", "pref_tag", "rel_tag", "asemf"],
)
@pytest.mark.exhaustive
def test_a_gradient_reaches_a_setting_through_training(loss, chosen):
    train, held = jaxemf.split.random(DATA, 0.2, seed=0)
    hyper = {} if loss is losses.asemf else {"gamma": 0.3}

    def validation(value):
        arrays = jaxemf.prepare(loss, train, graphs=chosen(value))
        params = jaxemf.optimize(loss, start, arrays, hyper, epochs=3)
        scores = (params.users[held.user_rows] * params.items[held.item_rows]).sum(axis=1)
        return jnp.mean((scores - held.ratings / 5) ** 2)

    with jax.enable_x64():
        start = jaxemf.initialize(loss, jaxemf.prepare(loss, train), rank=3)
        both = jax.jit(jax.value_and_grad(validation))
        slope = (both(0.3 + 1e-6)[0] - both(0.3 - 1e-6)[0]) / 2e-6
        assert abs(slope) > 1e-7
        assert both(0.3)[1] == pytest.approx(float(slope), rel=1e-3)
        assert both(0.3)[0] == pytest.approx(float(validation(0.3)), rel=1e-4)


def test_a_users_builder_is_written_the_same_way():
    def shared_features(data, power=0.5):
        features = graphs.Matrix(data.item_features, ("items", "features"))

        def equation(ratings, _):
            rated = graphs.Matrix(ratings, ("users", "items"))
            return (rated @ features @ features.T).map(lambda x: (1 + x) ** power - 1)

        return graphs.personal(data, equation)

    def by_hand(power):
        has = DATA.item_features.toarray()
        return (1 + DATA.matrix.toarray() @ has @ has.T) ** power - 1

    assert_same(shared_features(DATA).for_users(DATA.matrix[[8]]).dense(), by_hand(0.5)[[8]])
    slope = jax.grad(lambda power: every_pair(shared_features(DATA, power)).sum())(0.5)
    assert_same(slope, jax.grad(lambda power: by_hand(power).sum())(0.5))
    with pytest.raises(SettingError, match="must take 0 to 0"):
        shared_features(DATA).map(jnp.exp)


def test_a_traced_position_outside_gives_nan_and_no_neighbors_value():
    graph = graphs.user_neighbors(DATA)
    found = jax.jit(graph.at)(np.array([-1, 40, 7, 7]), np.array([3, 3, 30, 3]))
    assert np.isnan(found).tolist() == [True, True, True, False]
    assert np.isnan(jax.jit(graph.rows)(np.array([40]))).all()


def test_a_traced_k_needs_its_bound_and_keeps_to_it():
    def read(k, **bound):
        return graphs.user_neighbors(DATA, k=k, **bound).at(7, 3)

    with pytest.raises(SettingError, match="needs max_k"):
        jax.vmap(read)(jnp.array([5]))
    found = jax.vmap(lambda k: read(k, max_k=10))(jnp.array([0, 10, 11]))
    assert np.isnan(found).tolist() == [True, False, True]


def test_a_value_from_a_jax_array_is_a_plain_setting(tmp_path):
    k, theta = jnp.array([5])[0], jnp.array([0.25])[0]
    chosen = {"user_neighbors": {"k": k, "theta": theta}}
    jaxemf.train(losses.emf_user, DATA, rank=3, graphs=chosen).save(tmp_path / "model")
    graph = jaxemf.load(tmp_path / "model").graphs.get("user_neighbors")
    assert_same(graph.dense(), graphs.user_neighbors(DATA, k=5, theta=0.25).dense())


def test_a_traced_relevance_survives_preferences_that_barely_vary():
    # Everyone likes the tag's other item about alike, and rates item 0 in step with that.
    step = np.arange(5)
    ratings = np.column_stack([1 + step, 4 + step / 2000, 4 - step - step / 2000])
    table = pd.DataFrame(ratings).stack().rename_axis(["user", "item"]).reset_index(name="rating")
    tags = pd.DataFrame({"item": [0, 1], "tag": "noir"})
    data = jaxemf.Dataset.from_frames(table, tags, feedback="ratings", scale=(-1, 5))

    def relevance(s):
        return graphs.tag_relevance(data, preference=smoothed(s)).at(0, 0)

    assert jax.jit(relevance)(0.05) == pytest.approx(1, abs=1e-3)
    assert relevance(0.05) == pytest.approx(1, abs=1e-3)
