"""The layouts in which the named data sets are published."""

import csv
import dataclasses
import html
import io
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from jaxemf.data.dataset import Dataset
from jaxemf.data.reading import values
from jaxemf.data.reading.cells import Cells
from jaxemf.data.reading.delimited import parse
from jaxemf.data.reading.files import decode, reading, unpack, visible_members
from jaxemf.data.reading.table import read_table
from jaxemf.errors import DataError


class Source:
    """The files of a data set, in a folder or anywhere in a zip."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_dir():
            names = sorted(file.name for file in path.iterdir())
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = visible_members(archive)
        else:
            raise DataError(f"{path} is not a folder or a whole zip file. Give the path of one.")
        self.members = names

    def find(self, *names: str) -> str | None:
        """The first of these files that is there, gzipped or not."""
        for name in names:
            found = [one for one in self.members if PurePosixPath(one).name in (name, f"{name}.gz")]
            if found:
                return found[0]
        return None

    def text(self, *names: str) -> tuple[str, str]:
        """The text of the first of these files, and its name for messages."""
        member = self.find(*names)
        if member is None:
            raise DataError(f"{self.path} has no {names[0]}. Give the data set's folder or zip.")
        name = str(self.path / member)
        with reading(name):
            if self.path.is_dir():
                with (self.path / member).open("rb") as file:
                    return decode(unpack(file, name)), name
            with zipfile.ZipFile(self.path) as archive:
                return decode(unpack(archive.open(member), name)), name

    def cells(self, *names: str) -> Cells:
        """The first of these files, through the table reader."""
        return parse(*self.text(*names), {})


def movielens_100k(source: Source, ratings: Cells | None = None) -> Dataset:
    """u.data, with titles and genre flags in u.item."""
    films, names = source.cells("u.item"), source.cells("u.genre").frame[0]
    flags = films.frame.set_index(0).iloc[:, 4:].set_axis(names, axis=1).stack()
    genres = flags[flags == "1"].index.to_frame(index=False, name=["item", "genre"])
    genres = _like(films, genres[genres["genre"] != "unknown"])
    return _films(ratings or source.cells("u.data"), (1, 5), None, genres, films)


def movielens_100k_split(source: Source, name: str) -> tuple[Dataset, int]:
    """The rows of a published split, training rows first, and the number of those."""
    base, test = source.cells(f"{name}.base"), source.cells(f"{name}.test")
    return movielens_100k(source, _like(base, pd.concat([base.frame, test.frame]))), len(base)


def movielens(source: Source, lowest: float) -> Dataset:
    """The .dat files of 1M and 10M, or the .csv files of later releases."""
    ratings = source.cells("ratings.csv", "ratings.dat", "ratings.tsv")
    films = source.cells("movies.csv", "movies.dat")
    films = _like(films, films.frame.set_axis(["item", "title", "genres"], axis=1))
    genres = films.frame.assign(genre=films.frame["genres"].str.split("|")).explode("genre")
    genres = genres.loc[genres["genre"] != "(no genres listed)", ["item", "genre"]]
    tags = source.cells("tags.csv", "tags.dat") if source.find("tags.csv", "tags.dat") else None
    return _films(ratings, (lowest, 5), tags, _like(films, genres), films)


def hetrec_movielens(source: Source) -> Dataset:
    """Ratings, each user's tags, and genres, directors and actors where present."""
    ratings = source.cells("user_ratedmovies-timestamps.dat", "user_ratedmovies.dat")
    if "date_year" in ratings.frame:
        parts = ratings.frame.filter(like="date_").rename(columns=lambda name: name[5:])
        ratings = _like(ratings, ratings.frame.assign(date=pd.to_datetime(parts.astype(int))))
    tags = _named_tags(source, "user_taggedmovies-timestamps.dat", "user_taggedmovies.dat")
    films = source.cells("movies.dat")
    years = (" (" + films.frame["year"] + ")").where(films.frame["year"].str.isdigit(), "")
    films = _like(films, films.frame.assign(title=films.frame["title"] + years))
    features = [
        source.cells(file).frame.rename(columns={column: "feature"}).assign(kind=kind)
        for file, column, kind in (
            ("movie_genres.dat", "genre", "genre"),
            ("movie_directors.dat", "directorName", "director"),
            ("movie_actors.dat", "actorName", "actor"),
        )
        if source.find(file)
    ]
    people = _like(films, pd.concat(features)) if features else None
    return _films(ratings, (0.5, 5), tags, people, films)


def hetrec_lastfm(source: Source) -> Dataset:
    """Play counts, each user's tags, and the artists' names."""
    plays, artists = source.cells("user_artists.dat"), source.cells("artists.dat")
    tags = _named_tags(source, "user_taggedartists.dat", "user_taggedartists-timestamps.dat")
    return Dataset.from_frames(plays, tags, items=artists, feedback="counts", noun="artist")


def book_crossing(source: Source) -> Dataset:
    """The original files, where 0 means "not rated", or the cleaned subset's."""
    original = source.find("BX-Book-Ratings.csv")
    table = read_table(source.cells("BX-Book-Ratings.csv", "book_ratings.dat"), "ratings")
    unrated = values.numbers(table, "rating") == 0
    data = Dataset.from_frames(
        table.where(~unrated), scale=(1, 10), duplicates="latest", noun="book"
    ).noting("rows with 0 for not rated", unrated)
    file = "BX-Books.csv" if original else "items_info.dat"
    if not source.find(file):
        return data

    text, name = source.text(file)
    if original:  # a few rows have stray quotes, so split on the whole of ";"
        text = text.replace("\t", " ").replace('";"', "\t").replace('\\"', '"')
        text = re.sub(r'(?m)^"', "", text)
    else:  # the subset turned every semicolon into a tab, those inside values too
        text = re.sub(r"(&amp|&lt|&gt)\t|\t(?= )", r"\1;", text)
    books = pd.read_csv(
        io.StringIO(text), sep="\t", dtype=str, na_filter=False, quoting=csv.QUOTE_NONE,
        usecols=range(5 if original else 6), index_col=False,
    )  # fmt: skip
    books = books.set_axis(["item", *books.columns[1:]], axis=1).drop_duplicates("item")
    rated = books["item"].str.strip().isin(data.items.astype(str)).to_numpy()
    data, books = data.noting("books with no rating", ~rated), books[rated].map(html.unescape)
    aligned = books["Year-Of-Publication"].str.isdigit().to_numpy()
    makers = books.loc[aligned, ["item", "Book-Author", "Publisher"]]
    data = data.noting("books whose author and publisher are garbled", ~aligned)
    cells = Cells(name, books[["item", "Book-Title"]], untyped=True)
    tags = makers.melt("item", value_name="tag")
    return data.with_side(_like(cells, tags), _like(cells, makers), cells)


def _films(ratings: Cells, scale: Any, tags: Cells | None, features: Any, films: Cells) -> Dataset:
    if tags is None:  # a release without tags: its genres serve
        tags = _like(features, features.frame.rename(columns={"genre": "tag"}))
    return Dataset.from_frames(ratings, tags, features, films, scale, noun="film")


def _named_tags(source: Source, *files: str) -> Cells:
    applied, words = source.cells(*files), source.cells("tags.dat").frame
    names = applied.frame["tagID"].map(words.set_index(words.columns[0]).iloc[:, 0])
    return _like(applied, applied.frame.assign(tag=names))


def _like(cells: Cells, frame: pd.DataFrame) -> Cells:
    return dataclasses.replace(cells, frame=frame)
