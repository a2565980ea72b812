"""What a column of values is taken to mean."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxemf import Dataset
from jaxemf.errors import DataError
from tests.data.common import write

RNG = np.random.default_rng(0)
STARS = RNG.choice([1, 2, 3, 4, 5], 2000, p=[0.06, 0.11, 0.27, 0.34, 0.22])
PLAYS = np.ceil(RNG.lognormal(5, 1.5, 2000))
VISITS = RNG.geometric(0.7, 2000).clip(max=6)


def read(values, name="rating", **options):
    frame = pd.DataFrame({"user": np.arange(len(values)) + 20, "item": 7, name: values})
    return Dataset.from_frames(frame if name else frame.set_axis(range(3), axis=1), **options)


@pytest.mark.parametrize(
    ("values", "name", "feedback"),
    [
        (PLAYS, "", "counts"),
        (PLAYS, "rating", "counts"),
        (RNG.zipf(2, 2000), "", "counts"),
        (np.append(PLAYS, [-3, -40]), "", "counts"),
        (np.ones(30), "rating", "counts"),
        (STARS, "Hours", "counts"),
        (VISITS, "weight", "counts"),
        (VISITS, "rating", "ratings"),
        (STARS, "", "ratings"),
        (RNG.integers(0, 101, 2000), "", "ratings"),
        (RNG.normal(3, 1, 2000), "rating", "ratings"),
    ],
)
def test_values_and_names_tell_counts_from_ratings(values, name, feedback):
    assert read(values, name).feedback == feedback


def test_plays_in_a_sparse_matrix_are_counts():
    assert Dataset.from_frames(sp.csr_array(PLAYS.reshape(40, 50))).feedback == "counts"


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (VISITS, ""),
        (STARS, "weight"),
        (RNG.uniform(1, 900, 99), ""),
        (RNG.zipf(2, 2000).clip(max=60), "score"),
    ],
)
def test_where_they_cannot_tell_the_option_decides(values, name):
    with pytest.raises(DataError, match="feedback='ratings' or feedback='counts'"):
        read(values, name)
    assert read(values, name, feedback="counts").feedback == "counts"


@pytest.mark.parametrize("name", ["rating", ""])
@pytest.mark.parametrize("slips", [[55], [6], [10], [0], [-4], [44, 55, 45], [4000]])
def test_a_slip_never_moves_the_scale(slips, name):
    values = np.insert(STARS, 700, slips)
    with pytest.raises(DataError, match=rf"row 700.*is {slips[0]}, outside the scale 1 to 5"):
        read(values, name)
    assert len(read(values, name, scale=(-4, 4000))) == len(values)


@pytest.mark.parametrize(
    ("levels", "scale", "liked"),
    [
        ([2, 3, 4, 5], (1, 5), 4),
        ([1, 2.5, 4.5], (1, 5), 4),
        ([0.5, 1, 5], (0.5, 5), 3.875),
        ([6, 8, 10], (1, 10), 7.75),
        ([40, 70, 98], (0, 100), 75),
        ([0, 1], (0, 1), 0.75),
        ([-1, 1], (-1, 1), 0.5),
        ([-1, 0, 1], (-1, 1), 0.5),
        ([0, 1, 2, 3, 4, 5], (0, 5), 3.75),
        (np.linspace(-10, 10, 81), (-10, 10), 5),
    ],
)
def test_an_undeclared_scale_is_the_usual_one(levels, scale, liked):
    values = np.resize(levels, 18 if len(levels) == 3 else 810)
    data = read(values)
    assert (data.scale, data.liked, len(data)) == (scale, liked, len(values))


@pytest.mark.parametrize("code", [0, -1, 99])
def test_a_code_for_not_rated_is_asked_about(code):
    values = np.where(np.arange(2000) % 5 < 3, code, STARS)
    with pytest.raises(DataError, match=rf"not_rated={code}.*scale="):
        read(values)
    data = read(values, not_rated=code)
    assert (len(data), data.scale, *data.dropped.values()) == (800, (1, 5), 1200)
    assert len(read(values, scale=(min(code, 1), max(code, 5)))) == 2000


def test_words_and_blanks_can_mean_not_rated(tmp_path):
    path = write(tmp_path, "user,item,rating\n1,1,4\n1,2,\n2,1,N/A\n2,2,2\n")
    with pytest.raises(DataError, match="not_rated=''"):
        Dataset.from_files(path)
    assert Dataset.from_files(path, not_rated=["", "n/a"]).ratings.tolist() == [4, 2]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    values=st.lists(st.integers(-2, 12) | st.floats(-9, 4096, width=32), min_size=1, max_size=40),
    feedback=st.sampled_from([None, "ratings", "counts"]),
    scale=st.sampled_from([None, (-10, 5000)]),
    liked=st.sampled_from([None, 3]),
    kept=st.integers(1, 40),
)
def test_a_frame_that_we_wrote_reads_back_as_it_was(values, feedback, scale, liked, kept):
    try:
        data = read(values, feedback=feedback, scale=scale, liked=liked)
    except DataError:
        data = read(values, scale=(-10, 5000))
    data = data.take(np.arange(len(data)) < kept)
    again = Dataset.from_frames(data.to_frame())
    assert (again.feedback, again.scale, again.liked) == (data.feedback, data.scale, data.liked)
    assert again.ratings.tolist() == data.ratings.tolist()


def test_counts_stay_counts_through_a_file(tmp_path):
    read(STARS, "plays").to_frame().to_csv(tmp_path / "plays.csv", index=False)
    assert Dataset.from_files(tmp_path / "plays.csv").feedback == "counts"


def test_an_edited_frame_forgets_its_old_scale():
    frame = read(STARS, scale=(0, 10), liked=6).to_frame()
    data = Dataset.from_frames(frame.assign(rating=frame["rating"] / 5))
    assert (data.scale[1], data.declared_liked) == (1, None)
