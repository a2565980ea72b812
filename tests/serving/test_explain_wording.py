"""Whole sentences, on catalogs small enough to read."""

import json
import time
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from jaxemf import Dataset
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.serving.explain import Explainer
from jaxemf.serving.explain.templates import english, read_templates
from jaxemf.serving.explain.wording import plural, verb_of

DAY = 86_400


def build(theirs, mine, choices=None, templates=None, **options):
    """User 0 rated only item 0. Their like rated it too, and gave item 1 one of `theirs`.

    A hundred strangers each gave the worst rating to an item of their own.
    """
    rows = [(user, 0, mine) for user in range(len(theirs) + 1)]
    rows += [(user, 1, rating) for user, rating in enumerate(theirs, 1)]
    rows += [(n, n, min(*theirs, mine)) for n in range(100, 200)]
    data = Dataset.from_frames(pd.DataFrame(rows, columns=["user", "item", "rating"]), **options)
    return Explainer(GraphSet(data, choices), templates)


def why(*args, **options):
    return build(*args, **options).explain([0], [1])[0]


@pytest.mark.parametrize(
    ("theirs", "options", "ending"),
    [
        ([5, 4, 1], {}, "rated this; 6 gave it 4 stars or more."),
        ([5, 4, 4], {"scale": (0.5, 5)}, "rated this; 9 gave it 4 stars or more."),
        ([5, 5, 2], {"liked": 5, "scale": (1, 5)}, "rated this; 6 gave it 5 stars."),
        ([9, 8], {"scale": (1, 10)}, "rated this; 6 gave it 8/10 or more."),
        ([-3, 6.7, 6.7], {"scale": (-10, 10)}, "rated this; 6 gave it 6.7 or more."),
        ([1, 700], {"feedback": "counts"}, "chose this."),
        ([1, 700], {"feedback": "counts", "verb": "ordered"}, "ordered this."),
    ],
)
def test_neighbor_wording_suits_the_scale(theirs, options, ending):
    n = 3 * len(theirs)
    expected = f"{n} of the {n} people most like you {ending}"
    assert why(3 * theirs, 4, **options).neighbors.text == expected


def test_the_short_text_has_two_reasons_and_four_people_are_not_described():
    options = {"scale": (1, 5), "noun": "story"}
    assert str(why([4] * 5, 5, **options)) == (
        "Similar to story 0, which you liked. 5 of the 5 people most like you liked this."
    )
    assert why([4] * 4, 5, **options).full_text == (
        "You rated 1 story like this and liked 1: story 0 (5 stars)."
    )
    nouns = list(map(plural, ["story", "play", "class", "series"]))
    assert nouns == ["stories", "plays", "classes", "series"]


def test_nothing_that_speaks_against_an_item_is_a_reason():
    features = pd.DataFrame({"item": [0, 1], "feature": "Ann Lee", "kind": "actor"})
    found = why([2] * 20 + [5] * 6, 1, scale=(1, 5), features=features)
    assert found.text == found.full_text == "No evidence in the data speaks for this."


@pytest.mark.parametrize(
    ("kind", "clause"),
    [("actor", "stars"), ("Director", "is directed by"), ("narrator", "has the narrator")],
)
def test_any_kind_of_feature_is_worded(kind, clause):
    features = pd.DataFrame({"item": range(300), "feature": "Bo", "kind": kind})
    features.loc[:1, "feature"] = "Ann Lee"
    found = why([2], 5, features=features, noun="film", scale=(1, 5))
    assert found.semantic.text == f"It {clause} Ann Lee, like 1 film that you liked."


def test_a_catch_all_tag_is_no_reason_and_neither_are_common_words():
    ratings = pd.DataFrame({"user": 0, "item": [0, 1, 2], "rating": 5})
    rows = [(item, "film") for item in range(299)] + [(item, "hit men") for item in (0, 1, 8)]
    titles = pd.DataFrame({"item": range(299), "title": "The Grand Film"})
    titles.loc[[0, 9], "title"] = "The Water Bottle", "Red water bottle, large"
    tags = pd.DataFrame(rows, columns=["item", "tag"])
    data = Dataset.from_frames(ratings, tags, items=titles, scale=(1, 5))
    assert Explainer(GraphSet(data)).summarize([0, 0, 0], [8, 9, 7]).texts == [
        'It is tagged "hit men", like 2 items that you liked.',
        'Its name has "water bottle" in it, like 1 item that you liked.',
        "No evidence in the data speaks for this.",
    ]


@pytest.mark.parametrize(
    ("columns", "options", "verb"),
    [
        ("CustomerID StockCode Quantity", {}, "bought"),
        ("user item order_date", {}, "bought"),
        ("user artist plays", {}, "played"),
        ("user track_id", {}, "played"),
        ("user item", {"noun": "book"}, "read"),
        ("user movie review_date", {}, "watched"),
        ("user item", {}, "chose"),
        ("user book rating", {"feedback": "ratings"}, "liked"),
    ],
)
def test_the_verb_follows_the_data(columns, options, verb):
    frame = pd.DataFrame(dict.fromkeys(columns.split(), (1, 2)))
    assert verb_of(Dataset.from_frames(frame, **options)) == verb


def teapots(ago):
    """Six people bought cups a day after a teapot. User 0 bought it `ago` days ago, and tea."""
    now, rows = time.time(), []
    for user in range(1, 7):
        rows += [(user, "teapot", now - 2 * DAY), (user, "cups", now - DAY)]
        rows += [(user + 10, "pen", now - 2 * DAY), (user + 10, "quill", now - DAY)]
    rows += [(user, f"old {user % 9}", now - (user % 9 + 99) * DAY) for user in range(100, 160)]
    rows += [(0, "teapot", now - ago * DAY)] + [(0, "tea", now - n * DAY) for n in (1, 30, 60)]
    frame = pd.DataFrame(rows, columns=["user", "item", "timestamp"]).assign(quantity=4)
    frame.loc[len(frame)] = 0, "tea", now, -1  # a return is no purchase
    data = Dataset.from_frames(frame.assign(title=frame["item"]))
    return Explainer(GraphSet(data)), data.items.get_indexer


@pytest.mark.parametrize(("ago", "when"), [(0, "today"), (3, "3 days ago"), (9, "last week")])
def test_time_and_repeats_speak(ago, when):
    explainer, rows = teapots(ago)
    cups, tea, ink = explainer.explain([0, 0, 0], rows(["cups", "tea", "quill"]))
    assert cups.sequel.text == f"6 people bought this soon after teapot, which you bought {when}."
    assert (cups.sequel.item, cups.sequel.people) == ("teapot", 6)
    assert tea.text.startswith("You bought this 3 times, most recently yesterday.")
    assert not ink.supported
    assert explainer.supported([0])[0, rows(["cups", "tea", "quill"])].tolist() == [
        True,
        True,
        False,
    ]


def test_an_old_time_is_a_date_and_a_position_is_none():
    words = teapots(0)[0].words
    assert [words.when(1_320_300_000), words.when(7)] == ["on 3 November 2011", "earlier"]


def test_every_sentence_can_be_translated(tmp_path):
    file = tmp_path / "de.toml"
    file.write_text(
        'noun = "Film"\ninfluence = "Ähnlich wie {titles}."\n'
        'neighbors = "{liked} von {people} mochten das."\ncard_influence = "Ihr Verlauf"',
        "utf-8-sig",
    )
    found = why([4] * 5, 5, None, read_templates(file), scale=(1, 5))
    assert found.text == "Ähnlich wie Film 0. 5 von 5 mochten das."
    assert "Ihr Verlauf" in found.to_html()
    blank = dict.fromkeys(english().keys() - {"months"}, "")
    found = build([4] * 5, 5, None, blank, scale=(1, 5)).explain([0], [1], ONE_SHARE)[0]
    assert found.text == found.full_text == ""


ONE_SHARE = sp.csr_array(([0.5], ([0], [0])), (1, 102)), np.zeros(1)


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        ({"influense": "x"}, "Did you mean 'influence'"),
        ({"influence": "{title}"}, "Did you mean 'titles'"),
        ({"influence": "{titles.__class__}"}, "unknown field"),
        ({"influence": "{titles:>99999999}"}, "unknown field"),
        ({"influence": "{"}, "stray brace"),
        ({"verb": 3}, "must be text"),
        ({"months": "Januar"}, "twelve"),
    ],
)
def test_a_bad_template_is_refused_at_once(templates, message):
    with pytest.raises(SettingError, match=message):
        read_templates(templates)


@pytest.mark.parametrize(
    ("theirs", "options"),
    [
        (np.linspace(3, 5, 30), {"liked": 3.7, "scale": (1, 5)}),
        (np.arange(1, 31) ** 3, {"feedback": "counts", "liked": 50}),
    ],
)
def test_a_fine_scale_is_binned_with_an_edge_at_liked(theirs, options):
    bars = why(theirs, 4, **options).neighbors.histogram
    assert len(bars) <= 12
    edges = [bar.rating for bar in bars] + [np.inf]
    assert [bar.count for bar in bars] == list(np.histogram(theirs, edges)[0])
    assert sum(bar.count for bar in bars if bar.liked) == sum(theirs >= options["liked"])


def test_a_graph_without_neighbor_lists_still_gets_true_counts():
    assert why([5] * 5 + [1], 4, {"user_neighbors": np.ones((107, 102))}).neighbors.liked == 5


def test_the_users_text_stays_text():
    odd = '<script>x</script>"><img src=x>{{ 7*7 }}{0}\x1b[2J'
    explainer = build(
        [5] * 5 + [1],
        5,
        items=pd.DataFrame({"item": [0, 1], "title": odd}),
        features=pd.DataFrame({"item": [0, 1], "feature": odd, "kind": odd}),
        noun=odd,
        verb=odd,
    )
    found = explainer.explain([0], [1], ONE_SHARE)[0]
    elements, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: elements.add(tag), texts.append
    parser.feed(found._repr_html_())
    assert elements == {"div", "span", "b"}
    assert odd.replace("\x1b", " ") in texts
    assert {"EVIDENCE", "ATTRIBUTION"} <= {text.split(" ")[0] for text in texts}
    assert found.full_text.isprintable()


@pytest.mark.parametrize(
    "ids", [[2**62 + 1, 2**62 + 2], ["007", "NA"], pd.date_range("2020", periods=2)]
)
def test_json_keeps_raw_ids(ids):
    data = Dataset.from_frames(pd.DataFrame({"user": ids, "item": ids, "rating": [1, 5]}))
    found = json.loads(json.dumps(Explainer(GraphSet(data)).explain([0], [1])[0].to_dict()))
    expected = ids if isinstance(ids, list) else list(map(str, data.users))
    assert [found["user"], found["item"]] == expected
