"""Whole sentences, on catalogs small enough to read."""

import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from jaxemf import Dataset
from jaxemf.graphs import GraphSet
from jaxemf.serving.explain import Explainer
from jaxemf.serving.explain.wording import plural


def build(theirs, mine, choices=None, **options):
    """User 0 rated only item 0. Each other user rated it alike, and gave item 1 one of `theirs`."""
    rows = [(user, 0, mine) for user in range(len(theirs) + 1)]
    rows += [(user, 1, rating) for user, rating in enumerate(theirs, 1)]
    data = Dataset.from_frames(pd.DataFrame(rows, columns=["user", "item", "rating"]), **options)
    return Explainer(data, GraphSet(data, choices))


def why(*args, **options):
    return build(*args, **options).explain([0], [1])[0]


@pytest.mark.parametrize(
    ("theirs", "options", "ending"),
    [
        ([5, 4, 1], {}, "rated this; 6 gave it 4 stars or more."),
        ([5, 4, 4], {"scale": (0.5, 5)}, "rated this; all gave it 4 stars or more."),
        ([5, 2], {"liked": 5}, "rated this; 3 gave it 5 stars."),
        ([9, 8], {"scale": (1, 10)}, "rated this; all gave it 8/10 or more."),
        ([1, 2], {"scale": (1, 5), "liked": 4}, "rated this; none gave it 4 stars or more."),
        ([-3, 6.7], {"scale": (-10, 10)}, "rated this; 3 gave it 6.7 or more."),
        ([1, 700], {"feedback": "counts"}, "chose this."),
        ([1, 700], {"feedback": "counts", "liked": 9}, "chose this; 3 chose it 9 times or more."),
    ],
)
def test_neighbor_wording_suits_the_scale(theirs, options, ending):
    n = 3 * len(theirs)
    assert (
        why(3 * theirs, 4, **options).neighbors.text
        == f"{n} of the {n} people most like you {ending}"
    )


def test_one_item_is_singular_and_four_people_are_not_described():
    assert str(why([4] * 4, 5, scale=(1, 5), noun="story")) == (
        "You rated 1 similar story: story 0 (5 stars)."
    )
    assert why([3], 2, feedback="counts").influence.text == "You chose 1 similar item: item 0."
    assert list(map(plural, ["story", "play", "class", "series"])) == [
        "stories",
        "plays",
        "classes",
        "series",
    ]


def test_dislikes_are_no_reason():
    features = pd.DataFrame({"item": [0, 1], "feature": "Ann Lee", "kind": "actor"})
    assert str(why([2] * 5, 1, scale=(1, 5), features=features)) == (
        "No evidence in the data speaks for this. "
        "5 of the 5 people most like you rated this; none gave it 4 stars or more."
    )


@pytest.mark.parametrize(
    ("kind", "clause"),
    [
        ("actor", "stars Ann Lee, as does"),
        ("Director", "is directed by Ann Lee, as is"),
        ("narrator", "has the narrator Ann Lee, as does"),
    ],
)
def test_any_kind_of_feature_is_worded(kind, clause):
    features = pd.DataFrame({"item": [0, 1], "feature": "Ann Lee", "kind": kind})
    found = why([2], 5, features=features, noun="film")
    assert found.semantic.text == f"It {clause} 1 film that you rated highly."


def test_a_rare_tag_comes_before_one_on_every_item():
    ratings = pd.DataFrame({"user": 0, "item": [0, 1, 2], "rating": 5})
    rows = [(item, "film") for item in range(9)] + [(item, "hit men") for item in (0, 1, 8)]
    data = Dataset.from_frames(ratings, pd.DataFrame(rows, columns=["item", "tag"]), scale=(1, 5))
    texts = Explainer(data, GraphSet(data)).texts([0, 0], [8, 7])
    assert texts == [
        'You like "hit men" and "film", two of its tags.',
        'You like "film", one of its tags.',
    ]


@pytest.mark.parametrize(
    ("theirs", "options"),
    [
        (np.linspace(1, 5, 30), {"liked": 3.7}),
        (np.arange(1, 31) ** 3, {"feedback": "counts", "liked": 50}),
    ],
)
def test_a_fine_scale_is_binned_with_an_edge_at_liked(theirs, options):
    bars = why(theirs, 4, **options).neighbors.histogram
    assert len(bars) <= 12
    assert [bar.count for bar in bars] == list(
        np.histogram(theirs, [b.rating for b in bars] + [np.inf])[0]
    )
    assert sum(bar.count for bar in bars if bar.liked) == sum(theirs >= options["liked"])


def test_a_graph_without_neighbor_lists_still_gets_true_counts():
    assert why([5, 4, 1, 1, 1], 4, {"user_neighbors": np.ones((6, 2))}).neighbors.liked == 2


def test_the_users_text_stays_text():
    odd = '<script>x</script>"><img src=x>{{ 7*7 }}\x1b[2J'
    explainer = build(
        [5, 1],
        5,
        items=pd.DataFrame({"item": [0, 1], "title": odd}),
        features=pd.DataFrame({"item": [0, 1], "feature": odd, "kind": odd}),
        noun=odd,
    )
    found = explainer.explain([0], [1], (sp.csr_array([[0.5, 0]]), np.zeros(1)))[0]
    elements, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: elements.add(tag), texts.append
    parser.feed(found._repr_html_())
    assert elements == {"div", "span", "b"}
    assert odd.replace("\x1b", " ") in texts
    assert {"EVIDENCE", "ATTRIBUTION"} <= set(texts)
    assert str(found).isprintable()


@pytest.mark.parametrize(
    "ids", [[2**62 + 1, 2**62 + 2], ["007", "NA"], pd.date_range("2020", periods=2)]
)
def test_json_keeps_raw_ids(ids):
    data = Dataset.from_frames(pd.DataFrame({"user": ids, "item": ids, "rating": [1, 5]}))
    found = json.loads(json.dumps(Explainer(data, GraphSet(data)).explain([0], [1])[0].to_dict()))
    expected = ids if isinstance(ids, list) else list(map(str, data.users))
    assert [found["user"], found["item"]] == expected
