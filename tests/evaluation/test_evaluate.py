import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics as sklearn

from jaxemf import (
    Dataset,
    baselines,
    datasets,
    evaluate,
    explainability_curve,
    graphs,
    split,
)
from jaxemf.errors import DataError, SettingError
from jaxemf.evaluation.evaluate import FAITHFULNESS, METRICS
from tests.reference import metrics as reference

GAINS = {"binary": lambda r: r >= 4, "linear": lambda r: r, "exponential": lambda r: 2**r - 1}


def by_user(data):
    table = {}
    for user, item, rating in zip(data.user_rows, data.item_rows, data.ratings, strict=True):
        table.setdefault(user, {})[item] = float(rating)
    return table


def ordered(scores, offered, n):
    return {u: sorted(items, key=lambda i: (-scores[u, i], i))[:n] for u, items in offered.items()}


@pytest.fixture(scope="module")
def scores(factors):
    return 3.5 + factors[0].astype(float) @ factors[1].T


@pytest.fixture(scope="module")
def unseen(parts):
    warm = set(parts[0].item_rows)
    return {user: warm - seen.keys() for user, seen in by_user(parts[0]).items()}


def explainable(model, unseen, theta):
    seen, near = by_user(model.data), model.graphs.get("user_neighbors").neighbors
    return {
        user: {
            i for i in items if Fraction(sum(i in seen.get(v, ()) for v in near[user]), 10) > theta
        }
        for user, items in unseen.items()
    }


@pytest.mark.parametrize("gain", GAINS)
@pytest.mark.parametrize("candidates", ["unseen", "test"])
@pytest.mark.parametrize("n", [1, 3, 500])
def test_every_metric_equals_the_reference(model, parts, scores, unseen, n, candidates, gain):
    test, lists = parts[1], ordered(scores, unseen, n)
    guesses = scores[test.user_rows, test.item_rows].clip(1, 5)
    ranked = lists if candidates == "unseen" else ordered(scores, by_user(test), n)
    expected = {
        "rmse": reference.rmse(test.ratings, guesses),
        "mae": reference.mae(test.ratings, guesses),
        **reference.ranking(ranked, by_user(test), n, 4, GAINS[gain]),
        **reference.explainability(lists, explainable(model, unseen, Fraction(3, 10))),
        "coverage": reference.coverage(lists, len(test.items)),
    }
    found = evaluate(model, test, n, theta=0.3, candidates=candidates, gain=gain)
    del found["supported"], found["supported_random"]  # see test_reasons
    assert found == pytest.approx(expected, abs=1e-6)
    assert found["users_skipped"] > 0


def test_users_who_got_popular_items_are_counted(parts):
    train, test = parts
    cold = np.unique(test.user_rows[test.ratings >= 4])[:3]
    model = baselines.popular(train.take(~np.isin(train.user_rows, cold)))
    assert evaluate(model, test, metrics="ndcg")["users_fallback"] == 3


def test_tags_on_test_pairs_are_a_leak():
    whole = datasets.generate(users=80, items=60, ratings=1500)
    train, test = split.per_user(whole)
    leaky = Dataset.from_frames(
        train.to_frame(), whole.tags_frame(), whole.features_frame(), whole.titles_frame()
    )
    with pytest.raises(DataError, match=r"tags on \d+ of the test pairs.*without_tags_on"):
        evaluate(baselines.popular(leaky), test)
    mended = leaky.without_tags_on(test.to_frame())
    assert mended.tags_frame().equals(train.tags_frame())
    assert evaluate(baselines.popular(mended), test) == evaluate(baselines.popular(train), test)


def test_metrics_equal_scikit_learn(model, parts, scores):
    train, test = parts
    truth, keys = test.matrix.toarray(), np.where(train.matrix.toarray() > 0, -99, scores)
    users = (truth >= 4).any(1)
    truth, keys, liked = truth[users], keys[users], truth[users] >= 4
    listed = keys >= np.sort(keys, axis=1)[:, [-5]]
    guesses = scores[test.user_rows, test.item_rows].clip(1, 5)
    expected = {
        "rmse": sklearn.root_mean_squared_error(test.ratings, guesses),
        "mae": sklearn.mean_absolute_error(test.ratings, guesses),
        "ndcg": sklearn.ndcg_score(liked, keys, k=5),
        "precision": sklearn.precision_score(liked, listed, average="samples"),
        "recall": sklearn.recall_score(liked, listed, average="samples"),
    }
    found = evaluate(model, test, 5)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    graded = evaluate(model, test, 5, gain="linear")["ndcg"]
    assert graded == pytest.approx(sklearn.ndcg_score(truth, keys, k=5))
    whole = sklearn.average_precision_score(liked, keys, average="samples")
    assert evaluate(model, test, 60)["map"] == pytest.approx(whole)


def test_the_curve_equals_the_reference_in_any_block_size(model, scores, unseen, monkeypatch):
    monkeypatch.setattr("jaxemf.linalg.blocks.BLOCK_ENTRIES", 7 * 60)
    tenths, lists = [3, 0, 7, 10], ordered(scores, unseen, 10)
    curve = explainability_curve(model, [t / 10 for t in tenths])
    for tenth, row in zip(tenths, curve.to_dict("records"), strict=True):
        expected = reference.explainability(lists, explainable(model, unseen, Fraction(tenth, 10)))
        assert row == pytest.approx({"theta": tenth / 10, **expected})


def test_a_thin_graph_is_counted_without_its_zeros(model, scores, unseen):
    random = np.random.default_rng(0)
    thin = random.normal(size=model.data.shape) * (random.random(model.data.shape) < 0.02)
    curve = explainability_curve(model, [-0.5, 0, 0.5], sp.csr_array(thin))
    for row in curve.to_dict("records"):
        theta = row.pop("theta")
        sets = {u: {i for i in items if thin[u, i] > theta} for u, items in unseen.items()}
        assert row == pytest.approx(reference.explainability(ordered(scores, unseen, 10), sets))
        assert row["mer"] > 0


def test_any_graph_serves_and_the_dial_raises_mep(model, parts):
    by_name = explainability_curve(model, [0, 2], graph="semantic")
    built = graphs.semantic(parts[0])
    for graph in (graphs.semantic, built, built.dense()):
        pd.testing.assert_frame_equal(explainability_curve(model, [0, 2], graph), by_name)
    plain, dialed = (evaluate(model, parts[1], theta=0.3, explainability=w) for w in (0, 3))
    assert dialed["mep"] > plain["mep"] + 0.1


def test_one_metric_computes_nothing_else(parts, factors, model, monkeypatch):
    everything = evaluate(model, parts[1])
    for name in METRICS[: -len(FAITHFULNESS)]:
        assert evaluate(model, parts[1], metrics=name)[name] == everything[name]
    fresh = baselines.from_factors(parts[0], *factors, mean=3.5)
    fresh.graphs = None
    assert set(evaluate(fresh, parts[1], metrics=["ndcg"])) == {
        "ndcg",
        "users_scored",
        "users_skipped",
    }
    monkeypatch.setattr(fresh, "top_rows", None)
    assert evaluate(fresh, parts[1], metrics=("rmse",)) == {"rmse": everything["rmse"]}


def test_the_result_names_its_settings(model, parts):
    found = evaluate(model, parts[1], 5, candidates="test", gain="linear", scale="unit")
    assert (found.candidates, found.gain, found.scale) == ("test", "linear", "unit")
    assert found["rmse"] == pytest.approx(evaluate(model, parts[1])["rmse"] / (5 - 1))
    assert f"{found['ndcg']:.4f}  top 5 of test items, linear gain" in str(found)
    assert json.loads(json.dumps(found)) == found


def test_a_dataset_a_frame_and_a_file_agree(model, parts, tmp_path):
    frame = parts[1].to_frame().sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "test.csv", index=False)
    for test in (frame, Dataset.from_frames(frame), tmp_path / "test.csv"):
        assert evaluate(model, test) == pytest.approx(evaluate(model, parts[1]))


def frame(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating"][: len(rows[0])])


@pytest.fixture
def tiny():
    rows = ("a", "x", 5), ("b", "x", 5), ("b", "y", 5), ("c", "x", 4), ("c", "y", 4), ("c", "z", 0)
    return Dataset.from_frames(frame(*rows), liked=4)


@pytest.mark.parametrize(("candidates", "last"), [("unseen", 1 / np.log2(4)), ("test", 1)])
def test_unknown_ids_are_scored_and_kept_apart(tiny, candidates, last):
    test = frame(("a", "y", 5), ("a", "new", 5), ("p", "x", 5), ("q", "z", 5), ("r", "y", 1))
    found = evaluate(baselines.popular(tiny), test, candidates=candidates)
    # An unknown item is missed among the unseen items, and comes last among the test items.
    first = 1 / (1 + 1 / np.log2(3)) if candidates == "unseen" else 1
    assert found["ndcg"] == pytest.approx((first + 1 + last) / 3)
    assert (found["users_scored"], found["users_skipped"]) == (3, 1)
    model = baselines.biases(tiny)
    guesses = model.predict(test.user, test.item, unknown="fallback")
    assert evaluate(model, test)["rmse"] == pytest.approx(reference.rmse(test.rating, guesses))


def test_metrics_that_do_not_apply_are_left_out_or_refused(tiny):
    clicks = Dataset.from_frames(tiny.to_frame()[["user", "item"]])
    cases = [
        (baselines.popular(tiny), frame(("a", "y", 5)), "rmse", "predicts no ratings"),
        (baselines.biases(clicks), frame(("a", "y")), "mae", "predicts no ratings"),
        (baselines.biases(tiny), frame(("a", "y")), "rmse", "have no ratings"),
        (baselines.biases(tiny), frame(("a", "y", 1)), "ndcg", "no test rating is 4 or more"),
    ]
    for model, test, name, message in cases:
        found = evaluate(model, test)
        assert name not in found
        assert found.get("hit_rate", 1) == 1
        with pytest.raises(DataError, match=message):
            evaluate(model, test, metrics=[name])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "y", 5), ("c", "z", 0)], "trained on 1 of the 2 .* user 'c' and item 'z'.* leak"),
        ([("a", "y", 5), ("a", "y", 4)], "user a rated item y already.*model.data.read"),
        ([("x", "a", 5)], "knows no user and no item"),
    ],
)
def test_bad_test_rows_are_refused(tiny, rows, message):
    with pytest.raises(DataError, match=message):
        evaluate(baselines.biases(tiny), frame(*rows), metrics="rmse")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["ndgc"]}, "Did you mean 'ndcg'"),
        ({"candidates": "all"}, "unknown candidate set"),
        ({"gain": "graded"}, "unknown gain"),
        ({"scale": (1, 5)}, "unknown scale"),
        ({"n": 0}, "n must be"),
        ({"theta": float("nan")}, "finite number"),
        ({"theta": [0, 1]}, "explainability_curve"),
        ({"graph": "tag_cooccurrence"}, "users × items"),
        ({"metric": "rmse"}, "Did you mean 'metrics'"),
        ({"candidates": "test", "explainable_only": True}, "no meaning"),
    ],
)
def test_bad_settings_are_refused(model, parts, options, message):
    with pytest.raises(SettingError, match=message):
        evaluate(model, parts[1], **options)
