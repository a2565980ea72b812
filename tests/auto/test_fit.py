"""What `fit` promises: accuracy, a report that reproduces it, and an answer on any data."""

import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import Dataset, datasets, limits, losses, split
from jaxemf.auto import tune_ranker, tune_rater
from jaxemf.auto.coordinates import coordinate_search
from jaxemf.errors import DataError, LimitError, SettingError

WHOLE = datasets.generate(users=250, items=200, ratings=8_000)
WARM, COLD = split.cold_items(WHOLE, 0.2)
NEW_ITEMS = WHOLE.items[COLD.item_counts > 0]
TRAIN, TEST = split.per_user(WARM, 0.2)


@pytest.fixture(scope="module")
def model():
    return jaxemf.fit(TRAIN)


def clicks(users, items):
    return Dataset.from_frames(pd.DataFrame({"user": users, "item": items}))


def test_it_beats_popularity_and_means(model):
    scores = jaxemf.evaluate(model, TEST, metrics=["ndcg", "rmse"])
    popular, means = jaxemf.baselines.popular(TRAIN), jaxemf.baselines.biases(TRAIN)
    assert scores["ndcg"] > 1.3 * jaxemf.evaluate(popular, TEST, metrics="ndcg")["ndcg"]
    assert scores["rmse"] < 0.97 * jaxemf.evaluate(means, TEST, metrics="rmse")["rmse"]


def test_the_report_names_the_chosen_trials(model):
    report = model.report
    chosen = report["trials"].query("chosen").set_index("part")
    assert list(chosen.index) == ["ranker", "rater"]
    assert report["validation"] == {
        "ndcg": chosen.loc["ranker", "ndcg"],
        "rmse": chosen.loc["rater", "rmse"],
    }
    assert report["ranker"]["rank"] == chosen.loc["ranker", "rank"] == model.params.users.shape[1]
    assert report["trials"].groupby("part").size().min() > 5


def test_train_reaches_both_parts_from_the_report(model):
    pairs = TEST.to_frame()["user"], TEST.to_frame()["item"]
    rater = jaxemf.train(losses.rating, TRAIN, **model.report["rater"])
    np.testing.assert_allclose(rater.predict(*pairs), model.predict(*pairs), atol=1e-4)
    ranker = jaxemf.train(losses.ranking, TRAIN, epochs=100, **model.report["ranker"])
    users = np.arange(TRAIN.shape[0])
    found, exact = (each.ranker.scorer.rows(users) for each in (ranker, model))
    assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact)
    assert ranker.history["loss"].iloc[-1] == pytest.approx(model.history["loss"].item(), rel=1e-3)


def test_short_histories_lean_on_popularity():
    test, train = jaxemf.split.random(jaxemf.datasets.generate(), 0.04)
    models = jaxemf.fit(train), jaxemf.baselines.popular(train)
    ours, popular = (jaxemf.evaluate(each, test, metrics="ndcg")["ndcg"] for each in models)
    assert models[0].hyper["baseline"] > 0
    assert ours > 0.97 * popular  # two ratings each say next to nothing personal


def test_attributions_sum_to_the_served_score(model):
    lists = model.recommend(TRAIN.users[:30], n=5, explain="structured")
    for user, score, why in lists[["user", "score", "explanation"]].itertuples(index=False):
        shares = why.attribution.shares
        baseline = why.attribution.baseline
        assert 0 <= baseline <= model.hyper["baseline"] + 1.1e-5
        assert baseline + sum(each.share for each in shares) == pytest.approx(score, abs=3e-5)
        assert len(shares) == TRAIN.user_counts[TRAIN.users.get_loc(user)]


def test_attributions_still_sum_where_one_factor_dwarfs_the_rest():
    random = np.random.default_rng(0)
    data = clicks(*np.nonzero(random.random((1500, 400)) < 0.9))
    scorer = tune_ranker.solve(data, tune_ranker.first_settings(data), 0)[0].scorer
    users = np.arange(10)
    shares, baselines = scorer.contributions(users, users)
    served = scorer.rows(users).diagonal()
    np.testing.assert_allclose(shares.sum(axis=1) + baselines, served, rtol=0, atol=1e-4)


def test_removing_the_largest_shares_lowers_an_item_most(model):
    ratings, places = TRAIN.to_frame(), {"largest": [], "smallest": []}
    best = model.recommend(TRAIN.users[TRAIN.user_counts > 10][:15], n=1, explain="structured")
    for user, item, why in best[["user", "item", "explanation"]].itertuples(index=False):
        order, own = (
            [each.item for each in why.attribution.shares],
            ratings.query(f"user == {user}"),
        )
        for name, gone in (("largest", order[:3]), ("smallest", order[-3:])):
            anew = model.recommend_for(own[~own["item"].isin(gone)], 200, False, deny=gone)
            places[name].append(anew.set_index("item")["position"][item])
    assert np.mean(places["largest"]) > 2 + np.mean(places["smallest"])


def test_a_newcomer_with_a_users_ratings_gets_their_scores(model):
    own, anew = model.recommend(explain=False), model.recommend_for(TRAIN.to_frame(), explain=False)
    pd.testing.assert_frame_equal(own, anew)


def test_new_items_are_placed_by_their_tags_and_features(model):
    bare = np.sqrt(np.mean((model._means.at(COLD.user_rows, COLD.item_rows) - COLD.ratings) ** 2))
    assert jaxemf.evaluate(model, COLD, metrics="rmse")["rmse"] < 0.97 * bare
    favorites = model.recommend(n=1, explain=False, allow=NEW_ITEMS)
    hit_rate = len(favorites.merge(COLD.to_frame())) / len(favorites)
    assert hit_rate > 1.5 * len(COLD) / (len(NEW_ITEMS) * len(favorites))


def test_a_saved_model_answers_alike(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, history = jaxemf.load(tmp_path / "model"), {TRAIN.items[3]: 5, TRAIN.items[9]: 1}
    pd.testing.assert_frame_equal(loaded.recommend(1), model.recommend(1))
    pd.testing.assert_frame_equal(loaded.recommend_for(history), model.recommend_for(history))
    np.testing.assert_array_equal(loaded.predict(1, TRAIN.items), model.predict(1, TRAIN.items))
    assert loaded.report["ranker"] == model.report["ranker"]


def test_clicks_get_lists_and_no_ratings_and_a_seed_repeats():
    frame = TRAIN.to_frame()
    data = clicks(frame["user"], frame["item"])
    one, other = jaxemf.fit(data, seed=3), jaxemf.fit(data, seed=3)
    pd.testing.assert_frame_equal(one.recommend(explain=False), other.recommend(explain=False))
    assert set(one.report["validation"]) == {"ndcg"}
    assert one.report["trials"]["contrast"].nunique() == 1
    with pytest.raises(DataError, match="no rating to predict"):
        one.predict(frame["user"][0], frame["item"][0])


def test_four_clicks_are_enough():
    model = jaxemf.fit(clicks(["a", "a", "b", "c"], ["x", "y", "x", "z"]))
    assert model.recommend("b")["item"].tolist() == ["y", "z"]
    assert model.report["validation"] == {}


def test_popularity_orders_what_a_history_says_nothing_about():
    model = jaxemf.fit(clicks([0, 1, 2, 3, 4, 5, 6], ["w", "x", "y", "y", "z", "z", "z"]))
    assert model.recommend(0)["item"].tolist() == ["z", "y", "x"]


@pytest.mark.parametrize(
    "data",
    [
        clicks([0], [0]),
        clicks(np.zeros(600, int), np.arange(600)),
        clicks(np.arange(600), np.zeros(600, int)),
        clicks(np.arange(600), np.arange(600)),
        clicks(*np.divmod(np.arange(40 * 16), 16)),
    ],
    ids=["one click", "one user", "one item", "nothing shared", "full"],
)
def test_degenerate_clicks_give_finite_scores(data):
    model = jaxemf.fit(data)
    assert np.isfinite(model.ranker.scorer.rows(np.arange(data.shape[0]))).all()
    assert len(model.recommend(0, n=3)) == min(3, data.shape[1] - data.user_counts[0])


def test_equal_ratings_are_predicted_as_they_are():
    frame = pd.DataFrame({"user": [0, 0, 1, 2], "item": [0, 1, 0, 2], "rating": 4})
    model = jaxemf.fit(Dataset.from_frames(frame, scale=(1, 5)))
    np.testing.assert_allclose(model.predict(1, [1, 2]), 4, atol=1e-3)


def test_a_huge_sparse_catalog_takes_no_square_matrix():
    # Groups of three users, each of whom lacks one of the group's three items.
    users = np.repeat(np.arange(60_000), 2)
    data = clicks(users, users // 3 * 3 + (users + np.tile([1, 2], 60_000)) % 3)
    settings = tune_ranker.first_settings(data)
    model = jaxemf.Model(data, tune_ranker.solve(data, settings, 0)[0], None, None)
    assert model.recommend([0, 40_001], n=1, explain=False)["item"].tolist() == [0, 40_001]


def test_free_memory_never_changes_the_model(model, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 100 * sum(TRAIN.shape))
    for part in (tune_ranker, tune_rater):
        assert part.first_settings(TRAIN)["rank"] in set(model.report["trials"]["rank"]) - {1, 4}
    with pytest.raises(LimitError):
        jaxemf.fit(TRAIN)


def test_bad_arguments_are_named():
    with pytest.raises(DataError, match="expected a Dataset"):
        jaxemf.fit(TRAIN.to_frame())
    with pytest.raises(SettingError, match="seed"):
        jaxemf.fit(TRAIN, seed=-1)
    with pytest.raises(SettingError, match="user_neighbors"):
        jaxemf.fit(TRAIN, graphs={"user_neighbours": {"k": 5}})


@pytest.mark.parametrize(("peak", "tried"), [(4, {2, 3, 4, 5}), (0, {0, 1, 2, 3}), (2, {1, 2, 3})])
def test_the_search_stops_at_the_peak(peak, tried):
    trials, outcome = coordinate_search(
        {"x": 2}, [("x", range(7))], lambda at: (np.full(9, -abs(at["x"] - peak)), at["x"])
    )
    assert (trials[-1], outcome) == (({"x": peak}, 0), peak)
    assert {settings["x"] for settings, _ in trials} == tried


def test_the_search_ignores_a_gain_that_is_noise():
    noise = np.array([1, -1, 1, -0.9])
    trials, _ = coordinate_search({"x": 0}, [("x", range(3))], lambda at: (at["x"] * noise, None))
    assert trials[-1][0] == {"x": 0}


def test_it_beats_the_best_peers_on_movielens_100k(real_data):
    train, test = datasets.load_split("ml-100k", real_data / "ml-100k")
    scores = jaxemf.evaluate(jaxemf.fit(train), test, metrics=["rmse", "ndcg"])
    assert scores["rmse"] < 0.99 * 0.9175
    assert scores["ndcg"] > 1.03 * 0.468


def test_shares_sum_to_the_score_where_strong_factors_meet_a_long_tail(real_data):
    data = datasets.load("ml-latest-small", real_data / "ml-latest-small")
    scorer = tune_ranker.solve(data, tune_ranker.first_settings(data), 0)[0].scorer
    users = np.arange(len(data.users))
    scores = scorer.rows(users)
    shares, baselines = scorer.contributions(users, scores.argmax(1))
    np.testing.assert_allclose(shares.astype(float).sum(1) + baselines, scores.max(1), atol=5e-5)


@pytest.mark.parametrize(("like", "dislike"), [(1, -1), (1, 0), (5, 1)])
def test_a_dislike_does_not_pull_up_what_a_like_would(like, dislike):
    frame = datasets.generate(300, 200, 9000).to_frame()
    frame["rating"] = np.where(frame["rating"] >= 4, like, dislike)
    model = jaxemf.fit(Dataset.from_frames(frame))
    items = frame["item"].value_counts().index[:3]
    up, down = (model.recommend_for(dict.fromkeys(items, value), 200) for value in (like, dislike))
    assert not {*up["item"][:10]} & {*down["item"][:10]}
    assert (
        down.set_index("item")["score"][up["item"][:10]] < model.ranker.scorer.floor.max()
    ).all()


def test_copies_of_users_do_not_change_what_is_chosen():
    data = datasets.generate(300, 200, 9000)
    frame = data.to_frame()
    copies = frame[frame["user"] <= 100].sample(frac=0.97, random_state=0)
    doubled = pd.concat([frame, copies.assign(user=copies["user"] + 1000)])
    plain, copied = (jaxemf.fit(Dataset.from_frames(rows)).report for rows in (frame, doubled))
    assert copied["ranker"]["rank"] == plain["ranker"]["rank"]
    assert copied["validation"] == pytest.approx(plain["validation"], rel=0.15)


def test_similar_items_follow_who_chose_them_and_not_bulk_orders():
    rows = [(user, item, 1) for user in range(9) for item in ("cup", "saucer")]
    rows += [(9, "cup", 500), (9, "rug", 500), (10, "rug", 1)]
    model = jaxemf.fit(Dataset.from_frames(pd.DataFrame(rows, columns=["user", "item", "qty"])))
    assert model.similar_items("cup")["item"].tolist() == ["saucer", "rug"]
