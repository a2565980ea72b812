"""Tags, features and titles: reading them into a data set's vocabularies."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.ids import extend, locate
from jaxemf.data.reading import columns as roles
from jaxemf.data.reading import values
from jaxemf.data.reading.cells import Cells
from jaxemf.errors import DataError

if TYPE_CHECKING:
    from jaxemf.data.dataset import Dataset


class Taggings(NamedTuple):
    """Tag applications as rows of the vocabularies; `users` is -1 where the tagger is unknown."""

    items: np.ndarray
    tags: np.ndarray
    users: np.ndarray
    counts: np.ndarray

    def where(self, keep: np.ndarray) -> Taggings:
        """The applications under a mask."""
        return Taggings(*(column[keep] for column in self))


def no_side_fields(items: int) -> dict[str, Any]:
    """The fields of a `Dataset` that has no tags, features or titles."""
    rows, names = np.zeros(0, np.int32), pd.Index([], dtype="str")
    return {
        "tags": names,
        "taggings": Taggings(rows, rows, rows, np.zeros(0, np.float32)),
        "features": names,
        "feature_kinds": names,
        "item_features": sp.csr_array((items, 0), dtype=np.float32),
        "titles": None,
    }


def with_tags(data: Dataset, table: Cells) -> Dataset:
    """Replace the tags. Applications are summed and sorted, so row order does not matter."""
    if data.is_part and "user" in table:
        raise DataError(
            f"{table.source} says who tagged, and this data set is part of a split, so tags on "
            "held-out pairs would reach training. Attach the tags first and split afterward."
        )
    codes, words = table.words("tag")
    counts = values.numbers(table, "count") if "count" in table else np.ones(len(table))
    if (counts < 0).any():
        table.refuse(counts < 0, "count", ", below zero. Correct it or remove the row.")
    keep = (codes >= 0) & (counts > 0)
    data, table = data.noting("tag rows with no tag or a count of 0", ~keep), table.where(keep)
    tag_rows, tags = pd.factorize(words.str.lower()[codes[keep]], sort=True)
    data, item_rows = _admit(data, table, "item")
    user_rows = np.full(len(table), -1)
    if "user" in table:
        data, user_rows = _admit(data, table, "user")
    summed = pd.Series(counts[keep]).groupby([item_rows, tag_rows, user_rows]).sum()
    items, tag_rows, users = (summed.index.get_level_values(n).to_numpy(np.int32) for n in range(3))
    taggings = Taggings(items, tag_rows, users, summed.to_numpy(np.float32))
    return dataclasses.replace(data, tags=tags, taggings=taggings)


def with_features(data: Dataset, table: Cells) -> Dataset:
    """Replace the features. A name under two kinds, actor and director, is two features."""
    data, item_rows = _admit(data, table, "item")
    if "feature" in table and "kind" in table:
        kinds = _text(table, "kind").fillna("feature")
        cells = pd.DataFrame({"kind": kinds, "name": _text(table, "feature")})
    else:
        cells = pd.concat([_one_kind(table, at, kind) for at, kind in _kind_columns(table)])
    cells = cells.dropna()
    data = data.noting("feature rows with no feature", ~np.isin(range(len(table)), cells.index))
    cells = cells.sort_values("name")  # of several spellings, the capitalized one comes first
    groups = cells["name"].groupby([cells["kind"].str.lower(), cells["name"].str.lower()])
    first = groups.first()
    kinds, names = first.index.get_level_values(0).rename(None), pd.Index(first.array)
    where = item_rows[cells.index], groups.ngroup().to_numpy(np.int32)
    matrix = sp.csr_array((np.ones(len(cells), bool), where), (len(data.items), len(names)))
    return dataclasses.replace(
        data, features=names, feature_kinds=kinds, item_features=matrix.astype(np.float32)
    )


def with_titles(data: Dataset, table: Cells) -> Dataset:
    """Replace the titles. A title alone does not add an item."""
    codes, ids = table.ids("item")
    rows = _known_rows(data.items, ids, table, "item")[codes]
    named = pd.DataFrame({"row": rows, "title": _text(table, "title")})[rows >= 0].dropna()
    named = named.drop_duplicates()
    if (again := named.index[named["row"].duplicated()]).size:
        advice = ", which has another title further up. Keep one title for each item."
        table.refuse(np.isin(range(len(table)), again), "item", advice)
    titles = np.full(len(data.items), None, object)
    titles[named["row"]] = named["title"].to_numpy(object)
    data = data.noting("titles of items that are in no other table", rows < 0)
    return dataclasses.replace(data, titles=titles)


def with_users(data: Dataset, users: pd.Index, moved: np.ndarray) -> Dataset:
    """Change the user vocabulary. `moved` is each old user's new row; -1 only if it is unused."""
    taggers = np.append(moved, np.int32(-1))[data.taggings.users]
    taggings = data.taggings._replace(users=taggers)
    return dataclasses.replace(
        data, users=users, user_rows=moved[data.user_rows], taggings=taggings
    )


def with_items(data: Dataset, items: pd.Index, moved: np.ndarray) -> Dataset:
    """Change the item vocabulary. `moved` is each old item's new row; -1 only if it is unrated."""
    old = np.flatnonzero(moved >= 0).astype(np.int32)
    move = sp.csr_array(
        (np.ones(len(old), np.float32), (moved[old], old)), (len(items), len(moved))
    )
    titles = None
    if data.titles is not None:
        titles = np.full(len(items), None, object)
        titles[moved[old]] = data.titles[old]
    taggings = data.taggings._replace(items=moved[data.taggings.items])
    return dataclasses.replace(
        data,
        items=items,
        item_rows=moved[data.item_rows],
        taggings=taggings.where(taggings.items >= 0),
        item_features=(move @ data.item_features).sorted_indices(),
        titles=titles,
    )


def _admit(data: Dataset, table: Cells, role: str) -> tuple[Dataset, np.ndarray]:
    """Add a side table's users or items to the vocabulary, and find each row's."""
    codes, ids = table.ids(role, optional=role == "user")
    index, change = (data.users, with_users) if role == "user" else (data.items, with_items)
    if role == "user" and ids.empty:
        return data, codes
    rows = _known_rows(index, ids, table, role)
    if (rows < 0).any():
        index, moved, rows = extend(index, ids)
        data = change(data, index, moved)
    return data, np.append(rows, np.int32(-1))[codes]


def _known_rows(index: pd.Index, ids: pd.Index, table: Cells, role: str) -> np.ndarray:
    rows = locate(index, ids)
    if not (rows >= 0).any():
        spare = ", or leave its users out: columns={'tags': {'user': None}}" * (role == "user")
        raise DataError(
            f"{table.source} matches none of the {role}s in the ratings: it has "
            f"{roles.listed(ids[:3].tolist()) or 'no usable rows'} where they have "
            f"{roles.listed(index[:3].tolist())}. Use the same ids in both{spare}."
        )
    return rows


def _text(table: Cells, role: str) -> pd.Series:
    codes, words = table.words(role)
    return pd.Series(words.array.take(codes, allow_fill=True))


def _kind_columns(table: Cells) -> list[tuple[int, str]]:
    """Columns that are named for a kind of feature, such as "genres" or "directorName"."""
    if "feature" in table:
        return [(table.positions["feature"], "feature")]
    names = {at: roles.plain(table.frame.columns[at]) for at in table.unused}
    found = [
        (at, kind)
        for at, name in names.items()
        for kind in roles.KINDS
        if name.removeprefix("book") in (kind, f"{kind}s", f"{kind}name", f"{kind[:-1]}ies")
    ]
    if not found and len(names) == 1 and "title" not in names.values():
        return [(at, name.removesuffix("id") or "feature") for at, name in names.items()]
    if not found:
        raise DataError(
            f"{table.source} has no feature column among {roles.listed(table.frame.columns)}. "
            "Name it 'feature', or say which it is: columns={'feature': NAME}."
        )
    return found


def _one_kind(table: Cells, at: int, kind: str) -> pd.DataFrame:
    """A column of features of one kind, where "|" separates several in a cell."""
    cells = _text(dataclasses.replace(table, positions={kind: at}), kind)
    names = cells.str.split("|").explode().astype("str").str.strip()
    return pd.DataFrame({"kind": kind, "name": names.where(names != "")})
