"""Updating a model, forgetting people, and saving it without any."""

import dataclasses
import functools

import numpy as np
import optax
import pandas as pd
import pytest

import jaxemf
from jaxemf import Dataset, datasets, losses, split
from jaxemf.errors import DataError, SettingError, UnknownIdError
from tests.auto.test_time import ndcg, shop

pytestmark = pytest.mark.exhaustive
LEAVER, SECRET = "person-0007", "my-secret-tag"


@functools.cache
def films():
    """The leaver has a tag of their own, odd ratings and times, and two items to themselves."""
    whole = datasets.generate(users=150, items=100, ratings=4000)
    ratings, tags = whole.to_frame(), whole.tags_frame()
    alone = pd.DataFrame({"user": 7, "item": [501, 502], "rating": 5.0, "timestamp": 1e9})
    ratings = pd.concat([ratings, alone], ignore_index=True)
    own = ratings["user"] == 7
    ratings.loc[own, ["rating", "timestamp"]] = (4.3217, 1234567891.0)
    tags.loc[len(tags)] = ratings["item"][own].iloc[0], SECRET, 7, 1
    named = (t.assign(user=t["user"].map("person-{:04}".format)) for t in (ratings, tags))
    return Dataset.from_frames(*named, whole.features_frame(), whole.titles_frame(), (1, 5))


@functools.cache
def trained(kind):
    if kind == "fit":
        return jaxemf.fit(films())
    return jaxemf.train(
        losses.named(kind),
        films(),
        rank=8,
        hyper={"beta": 0.03} if kind != "ranking" else {},
        epochs=5,
        seed=3,
    )


def arrays_in(path):
    with np.load(path) as file:
        return {name: file[name] for name in file if name != "jaxemf.json"}


def traces_of_the_leaver(path):
    content = path.read_bytes()
    traces = LEAVER.encode(), SECRET.encode(), np.float32(4.3217).tobytes()
    return [trace for trace in (*traces, np.float64(1234567891).tobytes()) if trace in content]


def test_an_update_keeps_the_weights_and_is_as_good_as_a_new_fit(tmp_path, monkeypatch):
    model, test = shop()[0], shop()[1]
    log = model.data.events_frame()
    is_new = log["timestamp"] > log["timestamp"].quantile(0.9)
    recipe = model.ranker.scorer.recipe
    scorer = recipe.blended(old := Dataset.from_frames(log[~is_new]))
    ranker = dataclasses.replace(model.ranker, scorer=scorer)
    jaxemf.Model(old, ranker, None, jaxemf.graphs.GraphSet(old), model.report).save(tmp_path / "m")
    monkeypatch.setattr("jaxemf.auto.cases.Cases.__init__", None)  # nothing is tuned
    stale = jaxemf.load(tmp_path / "m")
    updated = stale.update(log[is_new])
    assert ndcg(updated, test) == pytest.approx(ndcg(model, test), rel=0.01)
    assert ndcg(updated, test) > 1.2 * ndcg(stale, test)


@pytest.mark.parametrize("kind", ["fit", "ta_emf"])
def test_new_users_and_items_are_served_after_an_update(kind):
    rows = {"user": "newcomer", "item": [3, 4, 900], "rating": [5, 5, 4], "timestamp": 2e9}
    model = trained(kind).with_templates({"verb": "loved"})
    updated = model.update(pd.DataFrame(rows), items={"item": [900], "title": ["Brand New"]})
    assert len(updated.data) == len(model.data) + 3
    assert (updated.hyper, updated.templates) == (model.hyper, model.templates)
    assert "ot personal" not in updated.recommend("newcomer")["explanation"][0]
    assert updated.recommend(LEAVER, allow=900)["title"].tolist() == ["Brand New"]
    assert updated.predict("newcomer", 3) > 3


@pytest.mark.parametrize("kind", ["fit", "ta_emf", "ranking"])
def test_after_forget_the_file_holds_nothing_of_a_person(kind, tmp_path):
    model, (before, after) = trained(kind), (tmp_path / "before", tmp_path / "after")
    model.save(before)
    assert len(traces_of_the_leaver(before)) == 4
    forgot = jaxemf.load(before).forget(LEAVER)
    forgot.save(after)
    assert not traces_of_the_leaver(after)
    assert not any(
        150 in table.shape[:1]
        for name, table in arrays_in(after).items()
        if "indptr" not in name and "/2" not in name
    )
    assert not forgot.ranker.scorer.known_items[-2:].any()
    with pytest.raises(UnknownIdError):
        forgot.recommend(LEAVER)
    if kind == "ta_emf":  # as if they had never been there
        anew = jaxemf.train(
            losses.ta_emf, forgot.data, rank=8, hyper={"beta": 0.03}, epochs=5, seed=3
        )
        np.testing.assert_array_equal(forgot.params.items, anew.params.items)


@pytest.mark.parametrize("kind", ["fit", "ta_emf", "ranking"])
def test_a_file_without_people_holds_no_id_and_no_row_and_serves_sessions(kind, tmp_path):
    model, path = trained(kind), tmp_path / "public"
    model.save(path, people=False)
    assert not traces_of_the_leaver(path)
    assert b"person-" not in path.read_bytes()
    per_person = {150, 151, len(model.data)}
    assert not [name for name, table in arrays_in(path).items() if per_person & {*table.shape}]

    public, sessions = jaxemf.load(path), model.data.to_frame().query("user < 'person-0040'")
    for route in getattr(public.ranker.scorer, "routes", {}).values():
        assert not abs(route.first[[-2, -1]]).sum()  # these would lead to the leaver's other items
    assert public.similar_items(501).empty
    lists, whole = (each.recommend_for(sessions) for each in (public, model))
    assert len(lists.merge(whole, on=["user", "item"])) > 0.8 * len(whole)
    same = lists.merge(whole, on=["user", "item"]).filter(like="explanation")
    ours, theirs = (same[column].str.startswith("Similar to") for column in same)
    assert (ours & theirs).sum() > 0.9 * theirs.sum() > 0
    assert len(public.similar_items(3)) == len(public.recommend_for({})) == 10
    public.save(path)
    pd.testing.assert_frame_equal(jaxemf.load(path).recommend_for(sessions), lists)
    for call in (public.recommend, public.update, lambda: public.predict([], [])):
        with pytest.raises(DataError, match="saved without"):
            call()
    with pytest.raises(UnknownIdError, match="saved without people"):
        public.recommend(LEAVER)


def test_an_objective_with_stages_and_extras_trains_again():
    model = jaxemf.train(losses.amf, films(), rank=4, epochs=2, hyper={"features.epochs": 3})
    assert model.forget(LEAVER).history["stage"].tolist() == model.history["stage"].tolist()


def test_what_cannot_be_done_again_is_refused():
    data, _ = split.random(films())
    own_graph = {"user_neighbors": np.ones(data.shape)}
    for model, message in (
        (jaxemf.baselines.popular(data), "does not hold the code"),
        (jaxemf.baselines.popular(data, own_graph), "is your own"),
        (jaxemf.train(losses.mf, data, solver=optax.sgd(1e-3), epochs=1), "no optimizer"),
    ):
        with pytest.raises(SettingError, match=message):
            model.forget(LEAVER)
