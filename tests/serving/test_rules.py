"""Boosts, caps, personal denials and new ids, against sorting everything."""

import collections

import numpy as np
import pandas as pd
import pytest

from jaxemf import datasets
from jaxemf.errors import SettingError, UnknownIdError
from tests.serving.models import made_up

DATA = datasets.generate(users=40, items=90, ratings=900)
MODEL = made_up(DATA)
EVERYTHING = MODEL.recommend([*DATA.users, 777], 90, False, unknown="fallback")
FEATURES = DATA.features_frame()


def pairs(lists):
    return lists[["user", "item", "score"]].values.tolist()


def served(n, **rules):
    return pairs(MODEL.recommend([*DATA.users, 777], n, False, unknown="fallback", **rules))


def test_a_boost_always_moves_an_item_its_way_and_leaves_its_score():
    boost = {3: 4, 5: 0.25, 40: 2, 9999: 5}
    factor, score = EVERYTHING["item"].map(boost).fillna(1), EVERYTHING["score"]
    assert (score[factor != 1] < 0).any()
    keys = EVERYTHING.assign(key=-np.where(score > 0, score * factor, score / factor))
    for n in (5, 90):
        expected = keys.sort_values(["user", "key", "item"]).groupby("user").head(n)
        assert served(n, boost=boost) == served(n, boost=pd.Series(boost)) == pairs(expected)


@pytest.mark.parametrize("at_most", [{"genre": 1}, {"Genre": 3, "director": 1}])
def test_a_capped_list_is_the_best_items_that_fit_in_turn(at_most):
    most = {kind.lower(): count for kind, count in at_most.items()}
    labels = collections.defaultdict(list)
    for item, name, kind in FEATURES[FEATURES["kind"].isin(most)].values:
        labels[item].append((kind, name))
    expected = []
    for _, ranked in EVERYTHING.groupby("user"):
        held, kept = collections.Counter(), []
        for row in pairs(ranked):
            if all(held[label] < most[label[0]] for label in labels[row[1]]):
                held.update(labels[row[1]])
                kept.append(row)
        expected += kept[:12]
    assert served(12, at_most=at_most) == expected != served(12)


def test_each_user_has_a_deny_list_of_their_own():
    denied = EVERYTHING.query("position <= 2 and user in (2, 5, 777)")[["user", "item"]]
    expected = pairs(EVERYTHING.drop(denied.index).groupby("user").head(4))
    by_user = {user: [*rows["item"], 9999] for user, rows in denied.groupby("user")} | {888: 1}
    assert served(4, deny=denied) == served(4, deny=by_user) == expected
    assert MODEL.top_rows([1], 4, deny=by_user)[0].tolist() == [
        DATA.items.get_indexer([item for user, item, _ in expected if user == 2]).tolist()
    ]
    both = MODEL.recommend([2, 3, 2], 4, False, deny=by_user, at_most={"genre": 1})
    assert not {*both.query("user == 2")["item"]} & {*by_user[2]}


def test_a_known_id_of_another_type_gets_no_fallback_rating():
    with pytest.raises(UnknownIdError, match=r"but 2 \(an integer\) is"):
        MODEL.predict("2", 3, unknown="fallback")


def test_new_ids_do_not_break_a_request():
    lists = MODEL.recommend([777, 2], allow=[3, 4, 9999], deny=[4, 8888], unknown="fallback")
    assert lists[["user", "item"]].values.tolist() == [[777, 3], [2, 3]]
    assert "ot personal" in lists["explanation"][0]
    with pytest.raises(UnknownIdError, match="unknown='fallback'"):
        MODEL.recommend([2, 777])


@pytest.mark.parametrize("wrong", ["3", "9999", "Heat", 2.5, None])
def test_ids_of_the_wrong_type_are_still_an_error(wrong):
    for rules in ({"allow": [4, wrong]}, {"deny": {2: [wrong]}}, {"deny": {wrong: 3}}):
        with pytest.raises(UnknownIdError, match="of the type that you trained with"):
            MODEL.recommend(2, unknown="fallback", **rules)
    with pytest.raises(UnknownIdError, match="of the type that you trained with"):
        MODEL.recommend([2, wrong], unknown="fallback")


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"boost": {3: 0}}, "use deny"),
        ({"boost": {3: np.nan}}, "above 0"),
        ({"boost": [3]}, "maps items to factors"),
        ({"at_most": {"genres": 1}}, "Did you mean 'genre'"),
        ({"at_most": {"genre": 0}}, "at least 1"),
        ({"at_most": 2}, "maps kinds"),
        ({"allow": pd.DataFrame({"item": [3]})}, "a table's column"),
        ({"alow": [3]}, "Did you mean 'allow'"),
    ],
)
def test_a_bad_rule_is_named(rules, message):
    with pytest.raises(SettingError, match=message):
        MODEL.top_rows([0], **rules)
