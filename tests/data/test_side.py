"""Side tables: several values in a field, value columns, and product columns."""

import json

import pandas as pd
import polars as pl
import pytest

from jaxemf import Dataset
from jaxemf.errors import DataError
from tests.data.common import write

DATA = Dataset.from_frames([(1, 1, 5), (1, 2, 3), (2, 3, 4)])
LISTS = {1: ["Crime", "War"], 2: ["Crime", "War", "Short"], 3: ["Comedy"]}
PAIRS = {(item, name.lower()) for item, names in LISTS.items() for name in names}
SPELLINGS = {
    "pipes": "|".join,
    "commas": ", ".join,
    "semicolons": ";".join,
    "JSON": json.dumps,
    "Python": repr,
    "records": lambda names: json.dumps([{"id": 1, "name": name} for name in names]),
    "list": list,
}


def labels(data):
    frame = data.tags_frame() if len(data.tags) else data.features_frame()
    return {(item, name.lower()) for item, name in frame.iloc[:, :2].to_numpy()}


def kinds(data):
    return set(data.features_frame().itertuples(index=False, name=None))


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("table", "name"), [("tags", "tags"), ("features", "genre")])
def test_several_values_in_a_field(tmp_path, table, name, spelling):
    frame = pd.DataFrame({"item": list(LISTS), name: map(SPELLINGS[spelling], LISTS.values())})
    frame.to_parquet(tmp_path / "parquet")
    sources = frame, pl.from_pandas(frame), tmp_path / "parquet", write(tmp_path, frame.to_csv())
    for source in sources:
        assert labels(DATA.with_side(**{table: source})) == PAIRS


def test_the_mark_between_values_can_be_set(tmp_path):
    frame = pd.DataFrame({"item": list(LISTS), "genres": map("/".join, LISTS.values())})
    assert labels(DATA.with_side(features=frame, list_separator="/")) == PAIRS
    whole = DATA.with_side(features=frame.assign(genres="a|b"), list_separator={"features": ""})
    assert whole.features.tolist() == ["a|b"]
    rows = "".join(f"{item}\t{' '.join(names)}\n" for item, names in LISTS.items())
    recbole = write(tmp_path, f"item_id:token\tclass:token_seq\n{rows}")
    assert labels(DATA.with_side(features=recbole)) == PAIRS


def test_a_comma_inside_a_name_stays():
    names = ["Lee, Ann", "Ray, Ann", "Lee, Bo"]
    books = pd.DataFrame({"item": [1, 2, 3], "author": names})
    assert DATA.with_side(features=books).features.tolist() == sorted(names)


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (0.9, 0.02), ("yes", "no"), (True, False), (3, 0)])
@pytest.mark.parametrize(("table", "role"), [("tags", "tag"), ("features", "feature")])
def test_a_value_says_whether_a_label_applies(table, role, yes, no):
    names = {name for _, name in PAIRS}
    rows = [(item, name, yes if (item, name) in PAIRS else no) for item in LISTS for name in names]
    data = DATA.with_side(**{table: pd.DataFrame(rows, columns=["item", role, "value"])})
    assert (labels(data), sum(data.dropped.values())) == (PAIRS, 6)
    with pytest.raises(DataError, match="every item every"):
        DATA.with_side(**{table: pd.DataFrame(rows, columns=["item", role, "v"]).assign(v=0.5)})


def test_a_value_that_is_a_name_is_the_feature():
    rows = [(1, "color", "red"), (2, "color", "blue"), (1, "year", "1999"), (1, "waterproof", "0")]
    frame = pd.DataFrame([*rows, (2, "waterproof", "1")], columns=["id", "feature", "value"])
    assert kinds(DATA.with_side(features=frame)) == {
        (1, "red", "color"),
        (2, "blue", "color"),
        (1, "1999", "year"),
        (2, "waterproof", "feature"),
    }


def test_every_product_column_is_a_kind_or_is_reported():
    products = pd.DataFrame(
        {
            "item": [1, 2, 3],
            "title": ["Mug", "Jar", "Lamp"],
            "description": ["Holds tea.", None, "Gives light."],
            "Main Colour": ["blue", "NULL", "blue"],
            "Gift": [0, 1, 0],
            "price": [2.5, 3, 40],
            "url": "https://example.invalid/a",
        }
    )
    data = DATA.with_side(features=products)
    assert kinds(data) == {
        (1, "blue", "main colour"),
        (3, "blue", "main colour"),
        (2, "Gift", "feature"),
    }
    assert "unused = 'price', 'url'" in repr(data)
    for texts in (data, DATA.with_side(items=products), DATA.with_side(items=data.titles_frame())):
        assert texts.titles.tolist() == ["Mug", "Jar", "Lamp"]
        assert texts.descriptions.tolist() == ["Holds tea.", None, "Gives light."]
    priced = DATA.with_side(features=products, columns={"feature": ["price", "main colour"]})
    assert set(priced.feature_kinds) == {"price", "main colour"}


def test_unnamed_columns_are_not_guessed(tmp_path):
    for content, words in (
        ("1,al_ray,Al Ray,1\n1,bo,Bo,2\n", "several ways"),
        ("1,0,0\n0,1,0\n", "flags"),
    ):
        with pytest.raises(DataError, match=words):
            DATA.with_side(features=write(tmp_path, content))


def test_years_are_not_titles(tmp_path):
    films = write(tmp_path, "1,1981,Heat\n2,1982,Up\n")
    with pytest.raises(DataError, match="several ways"):
        DATA.with_side(items=films)
    named = DATA.with_side(items=films, columns={"items": {"item": 0, "title": 2}})
    assert named.titles.tolist() == ["Heat", "Up", None]
