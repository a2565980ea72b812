"""The supported share, faithfulness and counterfactuals, against `recommend_for` by hand."""

import functools
import json

import numpy as np
import pytest

import jaxemf
from jaxemf import datasets, split

TRAIN, TEST = split.per_user(datasets.generate(users=50, items=120, ratings=1500))


@functools.cache
def model():
    return jaxemf.fit(TRAIN, quick=True)


def without(user, gone, n=120):
    """The user's ranking once these of their items are gone, and stay unlisted."""
    history = TRAIN.to_frame().query(f"user == {user}")
    lists = model().recommend_for(history[~history["item"].isin(gone)], n, False, deny=gone)
    return lists.set_index("item")


def test_the_figures_are_those_of_the_lists_and_of_removing_what_they_name():
    lists = model().recommend(n=3, explain="structured")
    kept, places = [], []
    for user, item, score, why in lists[["user", "item", "score", "explanation"]].values:
        if why.named:
            after = without(user, why.named).loc[item]
            kept, places = [*kept, after["score"] / score], [*places, after["position"]]
    found, places = jaxemf.evaluate(model(), TEST, n=3), np.array(places)
    assert found["supported"] == np.mean([why.supported for why in lists["explanation"]])
    assert found["supported"] > 2 * found["supported_random"] > 0
    assert found["score_kept"] == pytest.approx(np.mean(kept), abs=1e-4)
    assert found["still_listed"] == np.mean(places <= 3) < 0.7
    assert found["cdcg"] == pytest.approx(np.mean(1 / np.log2(1 + places)))


def test_faithfulness_of_factors_is_measured_on_request():
    factors = jaxemf.train(jaxemf.losses.bpr, TRAIN, rank=4)
    assert "score_kept" not in jaxemf.evaluate(factors, TEST)
    found = jaxemf.evaluate(factors, TEST, metrics=["score_kept", "still_listed"])
    assert 0 < abs(found["score_kept"] - 1) < 0.5
    assert found["still_listed"] > 0.1


def test_a_counterfactual_holds_and_has_no_item_to_spare():
    lists, sizes = model().recommend(TRAIN.users[:10], n=2), []
    for user, item in lists[["user", "item"]].values:
        if found := model().explain(user, item, n=5).counterfactual:
            assert without(user, found.items)["position"][item] == found.place > 5
            for spared in found.items:
                assert item in without(user, [i for i in found.items if i != spared], 5).index
            sizes.append(len(found.items))
    assert len(sizes) > 15
    assert np.median(sizes) <= 3
    assert model().explain(1, without(1, []).index[5], n=5).counterfactual is None


def test_json_is_small_unless_all_is_asked_for():
    top = model().recommend(1, explain="structured")["explanation"]
    brief, full = ([why.to_dict(flag) for why in top] for flag in (False, True))
    assert len(json.dumps(brief)) < 10_000 < len(json.dumps(full))
    assert len(full[0]["attribution"]["shares"]) == TRAIN.user_counts[0]
    assert model().recommend(1, explain="full")["explanation"][0] == full[0]["full_text"]
