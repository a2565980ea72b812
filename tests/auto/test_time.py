"""What `fit` makes of order, of the calendar, of repeats and of words, where they are planted."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import Dataset, datasets, losses, plots, split
from jaxemf.data import timeline
from jaxemf.errors import DataError, SettingError

pytestmark = pytest.mark.exhaustive
DAY, START = 86_400, 1_700_000_000
RANDOM = np.random.default_rng(0)
AFTER = RANDOM.permutation(120)  # the item that usually comes after each


def ndcg(model, test, **options):
    return jaxemf.evaluate(model, test, metrics="ndcg", **options)["ndcg"]


@functools.cache
def walks():
    """Everyone takes twelve steps, most of them to the item that comes `AFTER`."""
    random, steps = np.random.default_rng(1), []
    items = random.integers(120, size=400)
    for place in range(12):
        steps.append(pd.DataFrame({"user": range(400), "item": items, "timestamp": place}))
        items = np.where(random.random(400) < 0.6, AFTER[items], random.integers(120, size=400))
    return pd.concat(steps).drop_duplicates(["user", "item"])


@functools.cache
def walker():
    train, test = split.latest(Dataset.from_frames(walks()))
    return jaxemf.fit(train), test


@functools.cache
def shop():
    """Baskets of the month's ten fashionable items, a customer's own three staples, and others."""
    random, rows = np.random.default_rng(2), []
    for user in range(300):
        staples = random.integers(150, size=3)
        for day in random.choice(180, 8, replace=False):
            basket = [*random.choice(staples, 2), day // 30 * 10 + random.integers(10)]
            rows += [(user, item, START + day * DAY) for item in (*basket, random.integers(150))]
    data = Dataset.from_frames(pd.DataFrame(rows, columns=["user", "item", "timestamp"]))
    train, test = split.by_time(data, at=START + 170 * DAY)
    return jaxemf.fit(train), test


def test_it_learns_what_follows_what():
    model, test = walker()
    shuffled = model.data.to_frame().assign(timestamp=lambda f: RANDOM.permutation(len(f)))
    assert ndcg(model, test) > 1.3 * ndcg(jaxemf.fit(Dataset.from_frames(shuffled)), test)
    assert model.report["horizon"] == "next"
    assert model.report["validation"]["ndcg"] == pytest.approx(ndcg(model, test), rel=0.15)
    earned = model.report["graphs"].set_index("graph")["earned"]
    assert earned.idxmax().startswith("follows")
    labels = plots.earnings(model).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels][-1] == earned.idxmax()


def test_a_session_counts_in_its_order():
    model, _ = walker()
    for session in [3, 50, 7], [7, 50, 3]:
        assert model.recommend_for(session, n=1)["item"].item() == AFTER[session[-1]]
    timed = pd.DataFrame({"item": [3, 50, 7], "timestamp": [9, 1, 2]})
    assert model.recommend_for(timed, n=1)["item"].item() == AFTER[3]


def test_it_lists_what_is_popular_now_and_reports_what_production_sees():
    model, test = shop()
    assert model.report["horizon"] == "now"
    assert model.recommend(n=5, explain=False)["item"].between(50, 59).mean() > 0.9
    assert model.report["validation"]["ndcg"] == pytest.approx(ndcg(model, test), rel=0.25)


def test_repeats_are_listed_and_measured_only_when_asked():
    model, test = shop()
    bought = model.data.to_frame()[["user", "item"]]
    assert model.recommend(explain=False).merge(bought).empty
    lists = model.recommend(n=2, explain=False, repeat=True)
    assert len(lists.merge(bought)) > 0.9 * len(lists)

    found = jaxemf.evaluate(model, test, n=2, metrics="precision", repeat=True)
    hits = len(lists.merge(test.to_frame()))
    assert found["precision"] == pytest.approx(hits / 2 / np.count_nonzero(test.user_counts))
    assert found["precision"] > 0.5
    assert "repeats_skipped" not in found
    assert jaxemf.evaluate(model, test, metrics="ndcg")["repeats_skipped"] > 0
    with pytest.raises(DataError, match="leak"):
        jaxemf.evaluate(model, model.data, repeat=True)
    with pytest.raises(SettingError, match="repeat must be"):
        model.recommend(1, repeat="no")


@pytest.mark.parametrize("repeat", [False, True])
def test_scores_split_exactly_and_survive_saving_and_a_history(repeat, tmp_path):
    model, _ = shop()
    lists = model.recommend([1, 2, 3], explain="structured", repeat=repeat)
    for score, why in zip(lists["score"], lists["explanation"], strict=True):
        shares = sum(each.share for each in why.attribution.shares)
        assert why.attribution.baseline + shares == pytest.approx(score, rel=1e-4)
    model.save(tmp_path / "model")
    history = model.data.events_frame().query("user in [1, 2, 3]")
    anew = jaxemf.load(tmp_path / "model").recommend_for(history, explain=False, repeat=repeat)
    pd.testing.assert_frame_equal(anew, lists.drop(columns="explanation"))


def test_unsplit_data_learn_every_horizon_and_are_judged_by_the_one_that_is_tested():
    frame = walks()
    is_test = np.random.default_rng(0).random(len(frame)) < 0.1
    model, test = jaxemf.fit(Dataset.from_frames(frame[~is_test])), frame[is_test]
    assert model.report["graphs"]["mix"].unique().tolist() == ["next", "any"]
    assert ndcg(model, test) == ndcg(model, test, horizon="any")
    assert ndcg(model, test) > ndcg(model, test, horizon="next")
    with pytest.raises(SettingError, match="unknown horizon"):
        model.recommend(1, horizon="later")


@pytest.mark.parametrize(
    "times",
    [
        lambda frame: START,
        lambda frame: START + frame["user"] * 1000 + frame["item"],
        lambda frame: START + frame["item"] * 1000 + frame["user"],
        lambda frame: np.random.default_rng(0).permutation(len(frame)),
    ],
    ids=["one moment", "by user and item", "by item", "at random"],
)
def test_times_that_carry_nothing_are_set_aside(times):
    assert timeline.has_order(Dataset.from_frames(walks()))
    assert not timeline.has_order(Dataset.from_frames(walks().assign(timestamp=times)))


def test_the_times_of_a_bulk_import_change_no_list():
    untimed = walks()[["user", "item"]].sort_values(["user", "item"])
    frames = untimed, untimed.assign(timestamp=START + np.arange(len(untimed)))
    pd.testing.assert_frame_equal(
        *(jaxemf.fit(Dataset.from_frames(frame)).recommend(explain=False) for frame in frames)
    )


def test_words_place_an_item_that_nobody_chose():
    random, kinds = (
        np.random.default_rng(3),
        ["kettle", "lamp", "rug", "vase", "clock", "mirror", "quilt", "stool"],
    )
    users = np.repeat(np.arange(200), 5)
    items = users % 8 + 8 * random.integers(11, size=len(users))
    titles = pd.DataFrame({"item": range(88), "title": [f"{kinds[n % 8]} x{n}" for n in range(88)]})
    data = Dataset.from_frames(pd.DataFrame({"user": users, "item": items}), items=titles)
    model = jaxemf.fit(split.cold_items(data, items=range(80, 88))[0])
    best = model.recommend(n=1, explain=False, allow=range(80, 88))
    assert (best["item"] - 80 == best["user"] % 8).all()


def test_new_items_get_the_share_of_lists_that_they_have_of_choices():
    random, count = np.random.default_rng(4), 12_000
    days = random.integers(100, size=count)
    # Four items are launched each day, and one choice in ten is of that day's.
    items = np.where(random.random(count) < 0.1, 100 + 4 * days, 0)
    items = np.where(
        items, items + random.integers(4, size=count), random.integers(100, size=count)
    )
    log = {"user": random.integers(500, size=count), "item": items, "time": START + days * DAY}
    titles = pd.DataFrame({"item": range(500), "title": [f"kind{n % 25}" for n in range(500)]})
    train, test = split.by_time(Dataset.from_frames(pd.DataFrame(log), items=titles), 0.08)
    is_new = train.item_counts == 0
    listed = jaxemf.fit(train).top_rows(np.arange(500))[0]
    assert is_new[listed].mean() == pytest.approx(is_new[test.item_rows].mean(), abs=0.04)


def test_the_rater_follows_a_users_mood_in_time(tmp_path):
    frame = datasets.generate(150, 100, 6000).to_frame()
    day = np.random.default_rng(0).integers(4, size=len(frame))
    frame["rating"] += np.where(day % 2, 1, -1)
    train, test = split.per_user(
        Dataset.from_frames(frame.assign(timestamp=START + day * DAY), scale=(0, 6))
    )
    jaxemf.fit(train).save(tmp_path / "model")
    model, held = jaxemf.load(tmp_path / "model"), test.to_frame()
    timed, untimed = (
        jaxemf.evaluate(model, rows, metrics="rmse")["rmse"]
        for rows in (test, held.drop(columns="timestamp"))
    )
    assert timed < 0.8 * untimed
    dates = pd.to_datetime([START, START + DAY], unit="s")
    sour, sweet = model.predict([1, 1], 5, times=dates)
    assert sweet > sour + 0.5
    assert model.predict(1, 5, times=START + DAY) == sweet
    with pytest.raises(SettingError, match="times must be"):
        model.predict(1, 5, times="soon")


def test_a_sweep_reaches_the_blends_ridge():
    model, test = walker()
    table = jaxemf.sweep(losses.blend, model.data, {"ridge": [2, 1e6]}, validation=test).table
    assert table["ndcg"][0] == pytest.approx(ndcg(model, test), rel=0.01)
    assert table["ndcg"][1] < 0.8 * table["ndcg"][0]


def test_the_ranker_is_a_pure_loss_that_train_lowers():
    model, _ = walker()
    arrays = jaxemf.prepare(losses.blend, model.data)
    evaluate = jax.jit(jax.value_and_grad(losses.blend))
    start, trained = (
        evaluate(at, arrays) for at in (jaxemf.initialize(losses.blend, arrays), model.params)
    )
    assert trained[0] == pytest.approx(model.history["loss"].iloc[-1], rel=1e-3)
    assert trained[0] < 1.2 * start[0] < 0
    assert abs(trained[1]["next"]["features"]).max() < 0.2 * abs(start[1]["next"]["features"]).max()
