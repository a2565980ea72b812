"""What `fit` promises: accuracy, a report that reproduces it, and an answer on any data."""

import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import Dataset, datasets, limits, losses, split
from jaxemf.auto import posterior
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


def test_the_report_has_every_graph_and_none_that_is_dropped_is_served(model):
    graphs = model.report["graphs"].set_index("graph")
    papers = {
        "item_neighbors",
        "tfidf_similarity",
        "extended_tag_similarity",
        "item_tag_similarity",
    }
    assert papers | {"tastes", "labels", "words"} < set(graphs.index)
    assert graphs["earned"].idxmax() == "tastes"
    assert papers & set(model.ranker.scorer.routes) == papers & set(graphs.query("kept").index)
    assert not graphs["kept"].all()


def test_train_gives_the_ranker_and_the_raters_mode_from_the_report(model):
    ranker = jaxemf.train(losses.blend, TRAIN, **model.report["ranker"])
    pd.testing.assert_frame_equal(*(each.recommend(explain=False) for each in (ranker, model)))
    mode = jaxemf.train(losses.rating, TRAIN, **model.report["rater"])
    np.testing.assert_allclose(mode.params.users, model.rater.params.users, atol=1e-5)


def test_the_sampler_draws_each_row_from_its_gaussian():
    random, ratings = np.random.default_rng(0), TRAIN.matrix[[0] * 4000]
    others = random.normal(size=(TRAIN.shape[1], 3)).astype("f")
    precision, center = np.diag([2, 3, 4]).astype("f"), np.float32([0.1, -0.2, 0.3])
    centers = np.tile(center, (4000, 1))
    means, draws = posterior._rows(
        posterior._batches(ratings), others, np.float32(0.5), precision, centers, random
    )
    met, values = others[ratings[[0]].indices], ratings[[0]].data
    design = np.column_stack([met[:, :2], np.ones(len(met))])
    covariance = np.linalg.inv(precision + 0.5 * design.T @ design)
    mean = covariance @ (precision @ center + 0.5 * design.T @ (values - met[:, 2]))
    np.testing.assert_allclose(means[0], mean, atol=1e-4)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.08 * covariance.max())


def test_quick_makes_only_lists_that_still_beat_popularity():
    quick, popular = jaxemf.fit(TRAIN, quick=True), jaxemf.baselines.popular(TRAIN)
    ours, theirs = (jaxemf.evaluate(m, TEST, metrics="ndcg")["ndcg"] for m in (quick, popular))
    assert ours > 1.3 * theirs
    with pytest.raises(DataError, match="quick=True"):
        quick.predict(1, 1)


@pytest.mark.exhaustive
def test_short_histories_lean_on_popularity():
    test, train = jaxemf.split.random(jaxemf.datasets.generate(), 0.04)
    models = jaxemf.fit(train), jaxemf.baselines.popular(train)
    ours, popular = (jaxemf.evaluate(each, test, metrics="ndcg")["ndcg"] for each in models)
    assert ours > 0.97 * popular  # two ratings each say next to nothing personal


def test_attributions_sum_to_the_served_score(model):
    lists = model.recommend(TRAIN.users[:30], n=5, explain="structured")
    for user, score, why in lists[["user", "score", "explanation"]].itertuples(index=False):
        shares = why.attribution.shares
        baseline = why.attribution.baseline
        assert baseline > 0
        assert baseline + sum(each.share for each in shares) == pytest.approx(score, abs=3e-5)
        assert len(shares) == TRAIN.user_counts[TRAIN.users.get_loc(user)]


def test_attributions_still_sum_where_one_factor_dwarfs_the_rest():
    random = np.random.default_rng(0)
    data = clicks(*np.nonzero(random.random((1500, 400)) < 0.9))
    scorer = jaxemf.train(losses.blend, data).ranker.scorer
    users = np.arange(10)
    shares, baselines = scorer.contributions(users, users)
    served = scorer.rows(users).diagonal()
    np.testing.assert_allclose(shares.sum(axis=1) + baselines, served, rtol=1e-4)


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
    pd.testing.assert_frame_equal(loaded.report["graphs"], model.report["graphs"])


def test_clicks_get_lists_and_no_ratings_and_a_seed_repeats():
    frame = TRAIN.to_frame()
    data = clicks(frame["user"], frame["item"])
    one, other = jaxemf.fit(data, seed=3), jaxemf.fit(data, seed=3)
    pd.testing.assert_frame_equal(one.recommend(explain=False), other.recommend(explain=False))
    assert set(one.report["validation"]) == {"ndcg"}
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
    model = jaxemf.fit(data, quick=True)
    assert model.recommend([0, 40_001], n=1, explain=False)["item"].tolist() == [0, 40_001]


def test_a_lack_of_memory_refuses_a_model_rather_than_change_it(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 100 * sum(TRAIN.shape))
    with pytest.raises(LimitError):
        jaxemf.fit(TRAIN)


def test_bad_arguments_are_named():
    with pytest.raises(DataError, match="expected a Dataset"):
        jaxemf.fit(TRAIN.to_frame())
    with pytest.raises(SettingError, match="seed"):
        jaxemf.fit(TRAIN, seed=-1)
    with pytest.raises(SettingError, match="user_neighbors"):
        jaxemf.fit(TRAIN, graphs={"user_neighbours": {"k": 5}})


def test_it_beats_the_best_peers_on_movielens_100k(real_data):
    train, test = datasets.load_split("ml-100k", real_data / "ml-100k")
    scores = jaxemf.evaluate(jaxemf.fit(train), test, metrics=["rmse", "ndcg"])
    assert scores["rmse"] < 0.99 * 0.9175
    assert scores["ndcg"] > 1.03 * 0.468


def test_shares_sum_to_the_score_where_strong_factors_meet_a_long_tail(real_data):
    data = datasets.load("ml-latest-small", real_data / "ml-latest-small")
    scorer = jaxemf.train(losses.blend, data).ranker.scorer
    users = np.arange(len(data.users))
    scores = scorer.rows(users)
    shares, baselines = scorer.contributions(users, scores.argmax(1))
    np.testing.assert_allclose(shares.astype(float).sum(1) + baselines, scores.max(1), rtol=1e-4)


@pytest.mark.parametrize(("like", "dislike"), [(1, -1), (1, 0), (5, 1)])
def test_a_dislike_does_not_pull_up_what_a_like_would(like, dislike):
    frame = datasets.generate(300, 200, 9000).to_frame()
    frame["rating"] = np.where(frame["rating"] >= 4, like, dislike)
    model = jaxemf.train(losses.blend, Dataset.from_frames(frame))
    items = frame["item"].value_counts().index[:3]
    up, down = (model.recommend_for(dict.fromkeys(items, value), 200) for value in (like, dislike))
    assert not {*up["item"][:10]} & {*down["item"][:10]}
    assert (
        down.set_index("item")["score"][up["item"][:10]] < model.ranker.scorer.mix.baseline.max()
    ).all()


def test_copies_of_users_do_not_change_what_is_chosen():
    data = datasets.generate(300, 200, 9000)
    frame = data.to_frame()
    copies = frame[frame["user"] <= 100].sample(frac=0.97, random_state=0)
    doubled = pd.concat([frame, copies.assign(user=copies["user"] + 1000)])
    plain, copied = (
        jaxemf.fit(Dataset.from_frames(rows), quick=True).report for rows in (frame, doubled)
    )
    assert copied["validation"] == pytest.approx(plain["validation"], rel=0.15)


def test_similar_items_follow_who_chose_them_and_not_bulk_orders():
    rows = [(user, item, 1) for user in range(9) for item in ("cup", "saucer")]
    rows += [(9, "cup", 500), (9, "rug", 500), (10, "rug", 1)]
    model = jaxemf.fit(Dataset.from_frames(pd.DataFrame(rows, columns=["user", "item", "qty"])))
    assert model.similar_items("cup")["item"].tolist() == ["saucer", "rug"]
