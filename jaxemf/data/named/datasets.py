"""Named data sets: a generated catalog, MovieLens, HetRec and Book-Crossing.

The published ones are for research use; see each one's README for its terms and citation.
"""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.data.named import published
from jaxemf.data.named.generated import generate
from jaxemf.errors import DataError, SettingError, check_names

__all__ = ["NAMES", "generate", "load", "load_split"]

_HOST = "https://files.grouplens.org/datasets/"


class _Release(NamedTuple):
    read: Callable[[published.Source], Dataset]
    archive: str | None = None
    checksum: str | None = None


_HALF_STARS = functools.partial(published.movielens, lowest=0.5, encoding="utf-8")
_RELEASES = {
    "ml-100k": _Release(
        published.movielens_100k,
        "movielens/ml-100k.zip",
        "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    ),
    "ml-latest-small": _Release(
        _HALF_STARS,
        "movielens/ml-latest-small.zip",
        "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    ),
    "ml-1m": _Release(
        functools.partial(published.movielens, lowest=1, encoding="latin-1"),
        "movielens/ml-1m.zip",
        "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    ),
    "ml-10m": _Release(_HALF_STARS, "movielens/ml-10m.zip", "md5:ce571fd55effeba0271552578f2648bd"),
    "ml-20m": _Release(
        _HALF_STARS,
        "movielens/ml-20m.zip",
        "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    ),
    "ml-25m": _Release(
        _HALF_STARS,
        "movielens/ml-25m.zip",
        "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    ),
    "hetrec-movielens": _Release(
        published.hetrec_movielens,
        "hetrec2011/hetrec2011-movielens-2k-v2.zip",
        "6f03917faa2a2914a4f100a130f4fd40412785b0629950ef72e605406c91f52e",
    ),
    "hetrec-lastfm": _Release(
        published.hetrec_lastfm,
        "hetrec2011/hetrec2011-lastfm-2k.zip",
        "md5:296d61afe4e8632b173fc2dd3be20ce2",
    ),
    "book-crossing": _Release(published.book_crossing),
}
NAMES = ("generated", *_RELEASES)


def load(name: str, path: str | os.PathLike[str] | None = None) -> Dataset:
    """Load one of `NAMES`, with its tags, features and titles. Ratings keep the file's order.

    Args:
        path: the data set's folder or zip. None downloads it, checks it against its checksum,
            and keeps it in the user's cache folder, or in `JAXEMF_CACHE` if that is set.
    """
    check_names("data set", [name], NAMES)
    if name != "generated":
        return _RELEASES[name].read(_source(name, path))
    if path is not None:
        raise SettingError(f"the generated data set has no files, so leave out the path {path}.")
    return generate()


def load_split(
    name: str, path: str | os.PathLike[str] | None = None, split: str = "u1"
) -> tuple[Dataset, Dataset]:
    """A published (train, test) split, with one vocabulary: u1 to u5, ua or ub of "ml-100k"."""
    check_names("data set with published splits", [name], ["ml-100k"])
    check_names("split", [split], [f"u{label}" for label in "12345ab"])
    data, trained = published.movielens_100k_split(_source(name, path), split)
    in_training = np.arange(len(data)) < trained
    return dataclasses.replace(data.take(in_training), horizon="any"), data.take(~in_training)


def _source(name: str, path: str | os.PathLike[str] | None) -> published.Source:
    return published.Source(_download(name) if path is None else Path(path).expanduser())


def _download(name: str) -> Path:
    _, archive, checksum = _RELEASES[name]
    if archive is None:
        raise DataError(
            f"{name} has no download that jaxemf can verify. Get it yourself, and give the path of "
            "its folder or zip."
        )
    import pooch

    cache = os.environ.get("JAXEMF_CACHE") or pooch.os_cache("jaxemf")
    try:
        return Path(pooch.retrieve(_HOST + archive, checksum, Path(archive).name, cache))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise DataError(
            f"could not download {_HOST}{archive} to {cache} ({cause}), and kept nothing. Try "
            "again, or get it yourself and give its path."
        ) from error
