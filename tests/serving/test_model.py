import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from jaxemf import Model, datasets
from jaxemf.errors import DataError, SettingError, UnknownIdError
from jaxemf.graphs import GraphSet
from jaxemf.serving.scorers.scorer import Scorer
from tests.serving.models import made_up, small, trained, with_cold

DATA = with_cold(datasets.generate(users=40, items=60, ratings=700))
MODEL = made_up(DATA)
COLD_USER, COLD_ITEM = DATA.users[0], DATA.items[0]


@dataclasses.dataclass(frozen=True)
class Linear(Scorer):
    """score = 1 + the user's ratings times an item-to-item matrix."""

    histories: sp.csr_array
    weights: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def rows(self, users):
        return 1 + self.histories[users] @ self.weights

    def at(self, users, items):
        return self.rows(users)[np.arange(len(users)), items]

    def contributions(self, users, items):
        shares = self.histories[users].multiply(self.weights.T[items])
        return sp.csr_array(shares), np.ones(len(users))

    def for_histories(self, histories, graphs, fold_in):
        known = np.ones(histories.shape[0], bool)
        return dataclasses.replace(self, histories=histories, known_users=known)


def linear(data):
    weights = np.random.default_rng(0).normal(size=2 * [data.shape[1]]).astype(np.float32)
    scorer = Linear(data.matrix, weights, data.user_counts > 0, data.item_counts > 0)
    return Model(data, trained(scorer), None, GraphSet(data, {}))


LINEAR = linear(DATA)


def test_predictions_are_clipped_and_list_scores_are_not():
    data, zeros = small(), np.zeros((3, 3), np.float32)
    offsets = {"user_offsets": np.float32([0, 1, 0]), "item_offsets": np.float32([-3, 2.5, 7, 9])}
    model = made_up(data, users=zeros, **offsets)
    assert model.predict("ann", [10, 20, 30]).tolist() == [1, 2.5, 5]
    assert model.predict(["ann", "bob"], 20).tolist() == [2.5, 3.5]
    assert model.predict("bob", 20) == 3.5
    assert isinstance(model.predict("bob", 20), float)
    assert model.predict([], []).shape == (0,)
    found = model.recommend("ann", explain=False)
    assert found.to_numpy().tolist() == [["ann", 1, 40, 9], ["ann", 2, 30, 7]]


def test_unknown_ids_fall_back_on_damped_means():
    model, mean = made_up(small()), 26 / 7
    of_10, of_20 = (10 - 2 * mean) / (2 + 5), (6 - 2 * mean) / (2 + 5)
    of_ann = (9 - 2 * mean - of_10 - of_20) / (2 + 5)
    found = model.predict(["zed", "zed", "ann"], [10, 99, 99], unknown="fallback")
    np.testing.assert_allclose(found, [mean + of_10, mean, mean + of_ann], rtol=1e-6)


def test_cold_rows_never_answer_from_their_factors():
    other = made_up(DATA, seed=1)
    for pair in (COLD_USER, DATA.items), (DATA.users, COLD_ITEM):
        np.testing.assert_array_equal(MODEL.predict(*pair), other.predict(*pair))
    assert MODEL.recommend(COLD_USER).equals(other.recommend(COLD_USER))
    assert COLD_ITEM not in set(MODEL.recommend(n=60, explain=False)["item"])


def test_a_cold_user_gets_the_most_liked_items_labeled_as_popular():
    likes = DATA.to_frame().query("rating >= 4")["item"].value_counts().sort_index()
    likes = likes.sort_values(ascending=False, kind="stable")
    found = MODEL.recommend([DATA.users[1], COLD_USER], 3, deny=likes.index[0])
    assert found["item"].tolist()[3:] == likes.index[1:4].tolist()
    np.testing.assert_allclose(found["score"][3:], likes.iloc[1:4] / 39, rtol=1e-6)
    assert found["explanation"].str.startswith("Popular").tolist() == [False] * 3 + [True] * 3
    assert DATA.items[MODEL.top_rows([-1], 3)[0][0]].tolist() == likes.index[:3].tolist()


def test_the_three_forms_of_explanation_agree():
    texts, objects = MODEL.recommend(n=2), MODEL.recommend(n=2, explain="structured")
    assert list(texts) == ["user", "position", "item", "score", "title", "explanation"]
    assert texts["explanation"].tolist() == list(map(str, objects["explanation"]))
    last = objects.iloc[-1]
    assert MODEL.explain(last["user"], last["item"]) == last["explanation"]
    assert last["title"] == DATA.titles[DATA.items.get_loc(last["item"])]


def test_explainable_only_keeps_exactly_the_supported_items():
    model = made_up(datasets.generate(users=40, items=60, ratings=120))
    everything = model.recommend(n=60, explain="structured")
    supported = everything[[one.supported for one in everything["explanation"]]]
    found = model.recommend(n=60, explainable_only=True)
    assert 0 < len(found) < len(everything)
    assert found[["user", "item"]].equals(supported[["user", "item"]].reset_index(drop=True))
    assert MODEL.recommend(COLD_USER, explainable_only=True).empty


def test_attributions_sum_to_the_listed_score_under_the_dial_too():
    found = LINEAR.recommend(DATA.users[1:4], explain="structured", explainability=1)
    parts = [one.attribution for one in found["explanation"]]
    sums = [part.baseline + sum(share.share for share in part.shares) for part in parts]
    np.testing.assert_allclose(sums, found["score"], atol=1e-4)
    assert LINEAR.explain(DATA.users[1], COLD_ITEM).attribution is None


def test_training_ratings_through_recommend_for_give_the_same_lists():
    options = {"n": 4, "explainability": 0.5, "explainable_only": True}
    expected = LINEAR.recommend(DATA.users[1:], **options)
    pd.testing.assert_frame_equal(LINEAR.recommend_for(DATA.to_frame(), **options), expected)
    pd.testing.assert_frame_equal(LINEAR.recommend_for(DATA, **options), expected)


@pytest.mark.parametrize(
    "history",
    [
        {5: 5, 9: 2},
        pd.Series({9: 2, 5: 5}),
        {"item": [5, 9], "rating": [5, 2]},
        pd.DataFrame({"Stars": [5, 2], "movieId": ["5", "9"], "title": ["a", "b"]}),
        pd.DataFrame({"item": [5, 9], "rating": [5, 2]}).set_index("item"),
    ],
)
def test_every_form_of_one_history(history):
    rows, weights = DATA.items.get_indexer([5, 9]), LINEAR.ranker.scorer.weights
    scores = 1 + 5 * weights[rows[0]] + 2 * weights[rows[1]]
    scores[[0, *rows]] = -np.inf
    found = LINEAR.recommend_for(history, 3, explain=False)
    assert found["item"].tolist() == DATA.items[np.argsort(-scores)[:3]].tolist()
    assert set(found["user"]) == {"new"}


@pytest.mark.parametrize("history", [{}, [], pd.DataFrame(), {12345: 5}])
def test_an_empty_history_gets_popular_items(history):
    found = LINEAR.recommend_for(history, unknown="skip").drop(columns="user")
    pd.testing.assert_frame_equal(found, LINEAR.recommend(COLD_USER).drop(columns="user"))


def test_a_model_of_clicks_takes_a_list_of_items():
    model = linear(small(feedback="counts"))
    assert model.recommend_for([10, 20]).equals(model.recommend_for({10: 1, 20: 1}))
    assert set(model.recommend_for([10, 20])["item"]) == {30, 40}


def test_similar_items_follow_the_factors_and_leave_out_the_item_itself():
    items = np.float32([[2, 0, 0], [1, 1, 0], [-3, 0, 0], [0, -1, 0]]) + 5
    found = made_up(small(), items=items).similar_items(10)
    assert found["item"].tolist() == [20]
    assert found["score"].tolist() == pytest.approx([2**-0.5])
    assert found["explanation"][0]


def test_similar_items_without_factors_follow_the_ratings():
    found = linear(small()).similar_items(10, deny=20)
    assert found["item"].tolist() == [40, 30]
    assert found["score"].tolist() == pytest.approx([5 / 50**0.5, 20 / (50 * 41) ** 0.5])


def test_items_like_a_cold_one_come_from_its_description():
    found = MODEL.similar_items(COLD_ITEM, 3)
    assert len(found) == 3
    assert found.equals(made_up(DATA, seed=1).similar_items(COLD_ITEM, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: MODEL.predict("2", 2), UnknownIdError, "an integer"),
        (lambda: MODEL.predict([2, 3], [2, 3, 4]), SettingError, "as many of each"),
        (lambda: MODEL.predict(2, 2, unknown="skip"), SettingError, "fallback"),
        (lambda: LINEAR.predict(2, 2), DataError, "no rating to predict"),
        (lambda: MODEL.recommend(-1), UnknownIdError, "user -1"),
        (lambda: MODEL.recommend(2, n=0), SettingError, "n must be"),
        (lambda: MODEL.recommend(2, explain="html"), SettingError, "structured"),
        (lambda: MODEL.recommend(2, deny=["2"]), UnknownIdError, "item '2'"),
        (lambda: MODEL.recommend(2, mesh=4), SettingError, "Mesh"),
        (lambda: MODEL.recommend(2, explainability=1, graph="near"), SettingError, "graph"),
        (lambda: MODEL.recommend(2, explainability=1, graph=np.eye(60)), SettingError, "users ×"),
        (lambda: MODEL.explain([2, 3], 2), SettingError, "one user id"),
        (lambda: LINEAR.recommend_for({12345: 5}), UnknownIdError, "12345"),
        (lambda: LINEAR.recommend_for({5: 10}), DataError, "the scale 1 to 5"),
        (lambda: LINEAR.recommend_for([5, 9]), DataError, "rating"),
        (
            lambda: LINEAR.recommend_for({"who": [1, 1, 2], "item": [5, 6, 7], "rating": [5] * 3}),
            DataError,
            "'who' might tell people apart",
        ),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_repr_says_what_was_trained_on_what():
    assert repr(made_up(small())) == (
        "Model(made_up(rank=3, solver=none); 7 ratings, 3 users, 4 items)"
    )
