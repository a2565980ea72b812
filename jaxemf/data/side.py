"""Tags, features and titles: reading them into a data set's vocabularies."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.contents import Data, Taggings
from jaxemf.data.ids import TEXT, extend, locate
from jaxemf.data.reading import columns, labels
from jaxemf.data.reading.options import Options
from jaxemf.data.reading.reader import read_table
from jaxemf.data.reading.table import Table
from jaxemf.data.summary import having_read
from jaxemf.errors import DataError

_LONGEST_TITLE = 100  # characters; longer descriptions do not stand in for titles


def no_side_fields(items: int) -> dict[str, Any]:
    """The fields of a `Dataset` that has no tags or features."""
    rows, names = np.zeros(0, np.int32), pd.Index([], dtype=TEXT)
    return {
        "tags": names,
        "taggings": Taggings(rows, rows, rows, np.zeros(0, np.float32)),
        "features": names,
        "feature_kinds": names,
        "item_features": sp.csr_array((items, 0), dtype=np.float32),
    }


def with_tags(data: Data, source: Any, options: Options) -> Data:
    """Replace the tags. Applications are summed and sorted, so row order does not matter."""
    table = _read(source, "tags", options)
    if data.is_part and "user" in table:
        raise DataError(
            f"{table.source} says who tagged, and this data set is part of a split, so tags on "
            "held-out pairs would reach training. Attach the tags first and split afterward."
        )
    table, found = labels.tags(table, options.of("tags", "list_separator"))
    tag_rows, tags = pd.factorize(pd.Index(found["name"].str.lower().array), sort=True)
    data, item_rows = _admit(data, table, "item")
    user_rows = np.full(len(table), -1)
    if "user" in table:
        data, user_rows = _admit(data, table, "user")
    keys = [item_rows[found["row"]], tag_rows, user_rows[found["row"]]]
    summed = found["count"].groupby(keys).sum()
    items, tag_rows, users = (summed.index.get_level_values(n).to_numpy(np.int32) for n in range(3))
    taggings = Taggings(items, tag_rows, users, summed.to_numpy(np.float32))
    return having_read(dataclasses.replace(data, tags=tags, taggings=taggings), "tags", table)


def with_features(data: Data, source: Any, options: Options) -> Data:
    """Replace the features. A name under two kinds, actor and director, is two features."""
    table = _read(source, "features", options)
    chosen = columns.chosen_for("features", options.columns).get("feature")
    data, _ = _admit(data, table, "item")  # an item with no feature is still in the catalog
    catalog = table
    table, found = labels.features(table, chosen, options.of("features", "list_separator"))
    data, item_rows = _admit(data, table, "item")
    found = found.sort_values("name")  # of several spellings, the capitalized one comes first
    groups = found["name"].groupby([found["kind"].str.lower(), found["name"].str.lower()])
    first = groups.first()
    kinds, names = (
        pd.Index(first.index.get_level_values(0), TEXT).rename(None),
        pd.Index(first.array),
    )
    where = item_rows[found["row"]], groups.ngroup().to_numpy(np.int32)
    matrix = sp.csr_array((np.ones(len(found), bool), where), (len(data.items), len(names)))
    data = dataclasses.replace(
        data, features=names, feature_kinds=kinds, item_features=matrix.astype(np.float32)
    )
    # A catalog with a row for each item often names them too.
    spare = [name if at in table.unused else None for at, name in enumerate(table.names)]
    texts = columns.by_name(spare, "items", {"item": None}, table.source)
    if texts and data.titles is None and len(catalog.ids("item")[1]) == len(catalog):
        data, table = _with_texts(data, catalog.with_roles(**texts)), table.with_roles(**texts)
    return having_read(data, "features", table)


def with_titles(data: Data, source: Any, options: Options) -> Data:
    """Replace the titles and descriptions. A title alone does not add an item."""
    table = _read(source, "items", options)
    codes, ids = table.ids("item")
    unknown = _known_rows(data.items, ids, table, "item")[codes] < 0
    table = table.without(unknown, "titles of items that are in no other table")
    return having_read(_with_texts(data, table), "items", table)


def _with_texts(data: Data, table: Table) -> Data:
    codes, ids = table.ids("item")
    rows, texts = locate(data.items, ids)[codes], {}
    for role in table.positions.keys() & {"title", "description"}:
        named = pd.DataFrame({"row": rows, "text": table.text(role)}).dropna().drop_duplicates()
        if (again := named.index[named["row"].duplicated()]).size:
            advice = f", which has another {role} further up. Keep one {role} for each item."
            table.refuse(np.isin(range(len(table)), again), "item", advice)
        texts[role] = np.full(len(data.items), None, object)
        texts[role][named["row"]] = named["text"].to_numpy(object)
    if "title" not in texts and table.text("description").str.len().median() <= _LONGEST_TITLE:
        texts = {"title": texts["description"]}
    titles = texts.get("title", data.titles)
    return dataclasses.replace(data, titles=titles, descriptions=texts.get("description"))


def with_users(data: Data, users: pd.Index, moved: np.ndarray) -> Data:
    """Change the user vocabulary. `moved` is each old user's new row; -1 only if it is unused."""
    taggings = data.taggings._replace(users=np.append(moved, np.int32(-1))[data.taggings.users])
    log = data.log and data.log._replace(users=moved[data.log.users])
    return dataclasses.replace(
        data, users=users, user_rows=moved[data.user_rows], taggings=taggings, log=log
    )


def with_items(data: Data, items: pd.Index, moved: np.ndarray) -> Data:
    """Change the item vocabulary. `moved` is each old item's new row; -1 only if it is unrated."""
    old = np.flatnonzero(moved >= 0).astype(np.int32)
    move = sp.csr_array(
        (np.ones(len(old), np.float32), (moved[old], old)), (len(items), len(moved))
    )

    def follow(texts: np.ndarray | None) -> np.ndarray | None:
        if texts is None:
            return None
        placed = np.full(len(items), None, object)
        placed[moved[old]] = texts[old]
        return placed

    taggings = data.taggings._replace(items=moved[data.taggings.items])
    return dataclasses.replace(
        data,
        items=items,
        item_rows=moved[data.item_rows],
        log=data.log and data.log._replace(items=moved[data.log.items]),
        taggings=taggings.where(taggings.items >= 0),
        item_features=(move @ data.item_features).sorted_indices(),
        titles=follow(data.titles),
        descriptions=follow(data.descriptions),
    )


def _read(source: Any, kind: str, options: Options) -> Table:
    table = read_table(source, kind, options)
    return table.without(table.ids("item")[0] < 0, "rows with no item")


def _admit(data: Data, table: Table, role: str) -> tuple[Data, np.ndarray]:
    """Add a side table's users or items to the vocabulary, and find each row's."""
    codes, ids = table.ids(role)
    index, change = (data.users, with_users) if role == "user" else (data.items, with_items)
    if ids.empty:
        return data, codes
    rows = _known_rows(index, ids, table, role)
    if (rows < 0).any():
        index, moved, rows = extend(index, ids)
        data = change(data, index, moved)
    return data, np.append(rows, np.int32(-1))[codes]


def _known_rows(index: pd.Index, ids: pd.Index, table: Table, role: str) -> np.ndarray:
    rows = locate(index, ids)
    if not (rows >= 0).any():
        spare = f", or leave its users out: {columns.spelled('tags', user=None)}" * (role == "user")
        if table.untyped and not table.has_header:
            spare += ". If that is more than one column, say what parts them: separator=MARK"
        raise DataError(
            f"{table.source} matches none of the {role}s in the ratings: it has "
            f"{columns.listed(ids[:3].tolist())} where they have "
            f"{columns.listed(index[:3].tolist())}. Use the same ids in both{spare}."
        )
    return rows
