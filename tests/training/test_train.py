import _thread
import dataclasses
import threading

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxemf
from jaxemf import Dataset, datasets, losses, machine, runtime, split
from jaxemf.errors import DataError, DivergenceError, LimitError, SettingError
from jaxemf.solvers import layout
from jaxemf.solvers.newton import Newton
from jaxemf.training.checkpoint import Checkpoint
from tests.training.common import assert_same, compilations, dataset, parts, rmse


def plain(params, arrays, hyper):
    predictions = (params.users[arrays.users] * params.items[arrays.items]).sum(1)
    ridge = hyper["ridge"] * (jnp.sum(params.users**2) + jnp.sum(params.items**2))
    return jnp.sum((arrays.ratings - predictions) ** 2) + ridge


def mean_rmse():
    train, test = parts()
    return np.sqrt(np.mean((test.ratings - train.ratings.mean()) ** 2))


@pytest.mark.parametrize(
    "solver", ["sgd", "newton", "adam", "constant_sgd", "gradient_descent", optax.lbfgs()]
)
def test_every_solver_learns(solver):
    model = jaxemf.train(losses.mf, parts()[0], solver=solver, epochs=60)
    assert rmse(model) < 0.93 * mean_rmse()
    assert model.history["loss"].iloc[-1] < model.history["loss"].iloc[0]
    assert model.solver == (solver if isinstance(solver, str) else "optax")


def test_a_plain_function_trains_and_serves_new_people(tmp_path):
    model = jaxemf.train(plain, parts()[0], hyper={"ridge": 0.7})
    assert model.solver == "adam"
    assert rmse(model) < 0.93 * mean_rmse()
    history = parts()[0].to_frame().query("user == user.iloc[0]")
    own = model.recommend(history["user"].iloc[0], explain=False)
    model.save(tmp_path / "model")
    folded = jaxemf.load(tmp_path / "model", loss=plain).recommend_for(history, explain=False)
    np.testing.assert_allclose(folded["score"], own["score"], atol=0.02)
    with pytest.raises(SettingError, match="loss="):
        jaxemf.load(tmp_path / "model").recommend_for(history)


@pytest.mark.parametrize("name", ["emf_user", "tagicofi"])
@pytest.mark.exhaustive
def test_the_result_does_not_depend_on_the_number_of_cores(name, monkeypatch):
    monkeypatch.setattr(layout, "block_count", lambda *_: 4)
    found = []
    for cores in (1, 2, 6):
        monkeypatch.setattr(machine, "core_count", lambda cores=cores: cores)
        found.append(jaxemf.train(losses.named(name), parts()[0], solver="sgd", biases=True).params)
    assert_same(found[0], found[1])
    assert_same(found[0], found[2])


def test_the_result_depends_on_the_seed_and_not_on_row_order():
    train = parts()[0]
    shuffled = train.take(np.random.default_rng(0).permutation(len(train)))
    first = jaxemf.train(losses.mf, train).params
    assert_same(first, jaxemf.train(losses.mf, shuffled).params)
    assert not np.allclose(first.users, jaxemf.train(losses.mf, train, seed=2**40 + 1).params.users)


def test_new_values_compile_nothing():
    jaxemf.train(losses.mf, parts()[0], learning_rate=0.05)
    with compilations() as seen:
        jaxemf.train(losses.mf, parts()[0], hyper={"beta": 1}, learning_rate=0.01, seed=4, epochs=3)
    assert not seen


def awkward(shape):
    random = np.random.default_rng(0)
    users, items = {
        "dense": np.divmod(np.arange(600 * 16), 16),
        "one rating each": (np.arange(3000), random.zipf(1.5, 3000) % 200),
        "rank above size": (np.array([0, 0, 1, 2, 2]), np.array([0, 1, 1, 0, 2])),
    }[shape]
    taste = random.normal(size=users.max() + 1)[users] + random.normal(size=200)[items]
    return users, items, np.clip(np.round(3 + taste), 1, 5)


@pytest.mark.parametrize("shape", ["dense", "one rating each", "rank above size"])
@pytest.mark.parametrize(("biases", "scale"), [(False, 1), (True, 1), (False, -200)])
@pytest.mark.slow
def test_defaults_converge_on_awkward_data(shape, biases, scale):
    users, items, ratings = awkward(shape)
    data = dataset(users, items, ratings * scale)
    model = jaxemf.train(losses.emf_user, data, biases=biases, normalize=scale == 1)
    errors = model.predict(users, items) / scale - ratings
    assert np.sqrt(np.mean(errors**2)) < 0.95 * ratings.std()


@pytest.mark.parametrize("hyper", [{"beta": 100}, {"lam": 100}, {"bias_ridge": 1e6}])
def test_the_default_step_suits_large_weights(hyper):
    model = jaxemf.train(losses.emf_user, parts()[0], biases=True, hyper=hyper)
    assert rmse(model) < 1.01 * mean_rmse()


def rated_only(params, arrays, hyper):
    dots = (params.users[arrays.users] * params.items[arrays.items]).sum(1)
    return ((arrays.ratings - dots) ** 2).sum()


def all_pairs(params, arrays, hyper):
    return rated_only(params, arrays, hyper) + 0.1 * ((params.users @ params.items.T) ** 2).sum()


@pytest.mark.parametrize("values", [{}, {"rating": 4}, {"clicks": [2] + [1] * 599}])
def test_equal_values_are_refused_unless_the_loss_sees_all_pairs(values):
    pairs = datasets.generate(40, 50, 600).to_frame()[["user", "item"]]
    data = jaxemf.Dataset.from_frames(pairs.assign(**values))
    for loss in (losses.mf, rated_only):
        with pytest.raises(DataError, match=r"nothing to learn.*jaxemf\.fit"):
            jaxemf.train(loss, data)
    with pytest.raises(DataError, match="nothing to learn"):
        jaxemf.sweep(losses.mf, data, {"beta": [0.1]})
    assert len(jaxemf.train(all_pairs, data, epochs=2).recommend(1)) == 10
    if "rating" in values:
        assert jaxemf.fit(data).predict(1, 2) == 4


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"learning_rate": 50}, "learning_rate=50"), ({"hyper": {"beta": -30}}, "beta=-30")],
)
def test_divergence_names_the_setting(settings, named):
    with pytest.raises(DivergenceError, match=named):
        jaxemf.train(losses.mf, parts()[0], **settings)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"hyper": {"bta": 1}}, SettingError, "Did you mean 'beta'"),
        ({"hyper": {"beta": np.nan}}, SettingError, "finite"),
        ({"hyper": {"beta": [1, 2]}}, SettingError, "sweep"),
        ({"rank": 0}, SettingError, "rank"),
        ({"rank": 10**6}, LimitError, "lower rank"),
        ({"epochs": 2.5}, SettingError, "epochs"),
        ({"solver": "newtn"}, SettingError, "'newton'"),
        ({"solver": "newton", "learning_rate": 0.1}, SettingError, "no learning_rate"),
        ({"learning_rate": 0}, SettingError, "above 0"),
        ({"graphs": {"user_neighbours": {}}}, SettingError, "'user_neighbors'"),
        ({"init": jaxemf.Params(np.ones((3, 2)), np.ones((3, 2)))}, SettingError, "shape"),
    ],
)
def test_bad_settings_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        jaxemf.train(losses.mf, parts()[0], **settings)


def test_bad_data_is_named(monkeypatch):
    with pytest.raises(DataError, match="from_frames"):
        jaxemf.train(losses.mf, pd.DataFrame())
    with pytest.raises(DataError, match="no ratings"):
        jaxemf.train(losses.mf, parts()[0].take(np.zeros(0, int)))
    monkeypatch.setattr(jaxemf.limits, "available_memory", lambda: 1000)
    with pytest.raises(LimitError, match="lower rank"):
        jaxemf.train(losses.mf, parts()[0])


def test_validation_stops_early_and_returns_the_best_epoch():
    options = {"hyper": {"beta": 0.001}, "epochs": 300}
    model = jaxemf.train(losses.mf, parts()[0], validation=parts()[1], **options)
    assert len(model.history) < 100
    assert rmse(model) == model.history["validation_rmse"].min()
    assert rmse(model) < rmse(jaxemf.train(losses.mf, parts()[0], **options))


def test_the_history_of_a_large_run_estimates_the_loss(monkeypatch):
    monkeypatch.setattr(runtime, "CPU", runtime.CPU._replace(tallied=1500))
    model = jaxemf.train(losses.mf, parts()[0])
    exact = float(losses.mf(model.params, jaxemf.prepare(losses.mf, parts()[0])))
    assert model.history["loss"].iloc[-1] == pytest.approx(exact, rel=0.05)
    assert model.history["loss"].iloc[-1] != pytest.approx(exact, rel=1e-6)


def test_init_is_left_as_it_was_and_sets_the_rank():
    start = jaxemf.initialize(losses.mf, jaxemf.prepare(losses.mf, parts()[0]), 32, seed=5)
    model = jaxemf.train(losses.mf, parts()[0], init=start)
    assert np.isfinite(start.users).all()  # a donated array would raise here
    assert_same(model.params, jaxemf.train(losses.mf, parts()[0], seed=5).params)


@pytest.mark.parametrize(
    ("name", "options", "saves"),
    [
        ("asemf", {}, 2),
        ("asemf", {"validation": parts()[1]}, 6),
        ("tagicofi", {"solver": "sgd", "biases": True}, 4),
        ("mf", {"solver": "adam", "epochs": 20}, 4),
    ],
)
@pytest.mark.slow
def test_a_resumed_run_gives_the_same_result(name, options, saves, tmp_path, monkeypatch):
    def run(**more):
        return jaxemf.train(losses.named(name), parts()[0], **options | more)

    whole, save, written = run(), Checkpoint.save, []

    def save_then_stop(*arguments):
        save(*arguments)
        written.append(True)
        if len(written) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "run")
    resumed = run(checkpoint=tmp_path / "run")
    assert len(written) == len(whole.history)  # no epoch ran twice
    assert_same(resumed.params, whole.params)
    pd.testing.assert_frame_equal(resumed.history, whole.history)
    with pytest.raises(SettingError, match="other data, other settings"):
        run(checkpoint=tmp_path / "run", seed=1)
    monkeypatch.setattr("jaxemf.training.checkpoint.__version__", "0.0.1")
    with pytest.raises(SettingError, match="another release"):
        run(checkpoint=tmp_path / "run")


def test_ctrl_c_ends_a_long_run():
    jaxemf.train(losses.mf, parts()[0], epochs=1)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        jaxemf.train(losses.mf, parts()[0], epochs=10**5)


def test_progress_goes_to_stderr_only_when_wanted(capsys):
    jaxemf.train(losses.mf, parts()[0])
    assert capsys.readouterr() == ("", "")
    jaxemf.train(losses.mf, parts()[0], progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "30/30" in err


@pytest.mark.parametrize("name", ["emf_item", "ta_emf", "pref_tag", "asemf", "etimf"])
def test_held_out_ratings_reach_no_graph_and_no_parameter(name):
    whole = dataclasses.replace(datasets.generate(150, 120, 6000), declared_scale=None)
    held = np.random.default_rng(0).random(len(whole)) < 0.2
    altered = dataclasses.replace(whole, ratings=np.where(held, 99, whole.ratings))
    loss, parts_ = losses.named(name), [data.take(~held) for data in (whole, altered)]
    assert_same(*(jaxemf.prepare(loss, part) for part in parts_))
    assert_same(*(jaxemf.train(loss, part, solver="sgd", epochs=2).params for part in parts_))


def test_counts_train_and_have_no_rating_to_predict():
    frame = parts()[0].to_frame().assign(rating=lambda table: np.round(10 ** table["rating"]))
    model = jaxemf.train(losses.mf, Dataset.from_frames(frame, feedback="counts"))
    assert len(model.recommend(frame["user"].iloc[0])) == 10
    with pytest.raises(jaxemf.errors.JaxemfError, match="no rating"):
        model.predict(frame["user"].iloc[0], frame["item"].iloc[0])


@pytest.mark.parametrize("name", ["mf", "emf_user", "emf_item"])
def test_defaults_on_movielens_100k(name, real_data):
    train, test = datasets.load_split("ml-100k", real_data / "ml-100k")
    scores = jaxemf.evaluate(jaxemf.train(losses.named(name), train), test)
    assert scores["rmse"] <= 0.935
    assert scores["mep"] > 0.6  # the lists are not made of items with one good rating


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("ml-latest-small", "ml-latest-small"),
        ("ml-1m", "ml-1m"),
        ("hetrec-movielens", "hetrec2011-movielens-2k"),
        ("hetrec-lastfm", "hetrec2011-lastfm-2k"),
        ("book-crossing", "book-crossing"),
        ("book-crossing", "book-crossing/book_crossing.zip"),
    ],
)
def test_defaults_converge_on_real_data(name, path, real_data):
    train, _ = split.random(datasets.load(name, real_data / path))
    loss = jaxemf.train(losses.emf_user, train).history["loss"].to_numpy()
    assert loss[-1] < loss[0]
    assert abs(loss[-1] / loss[-2] - 1) < 0.01


@pytest.mark.parametrize("loss", [losses.etimf, losses.tag_transfer], ids=lambda loss: loss.name)
@pytest.mark.exhaustive
def test_newton_on_threads_reaches_what_one_program_does(loss, monkeypatch):
    whole = jaxemf.train(loss, parts()[0], epochs=2, biases=True)
    monkeypatch.setattr(Newton, "threads_for", lambda *_: 3)
    shared = jaxemf.train(loss, parts()[0], epochs=2, biases=True)
    np.testing.assert_allclose(shared.history["loss"], whole.history["loss"], rtol=1e-4)
    np.testing.assert_allclose(shared.params.items, whole.params.items, atol=1e-3)


@pytest.mark.parametrize("solver", ["sgd", "newton"])
def test_another_split_of_the_same_data_compiles_nothing(solver):
    data = datasets.generate(users=600, items=400, ratings=30_000)
    splits = [split.per_user(data, 0.1, seed)[0] for seed in range(4)]
    assert len({jaxemf.prepare(losses.mf, part).layout.sizes.shape for part in splits}) > 1
    jaxemf.train(losses.mf, splits[0], solver=solver, epochs=1)
    with compilations() as seen:
        for part in splits[1:]:
            jaxemf.train(losses.mf, part, solver=solver, epochs=1)
    assert not seen
