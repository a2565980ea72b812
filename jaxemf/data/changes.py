"""A data set after further rows have come, or people have left."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data import side
from jaxemf.data.contents import Contents, Data, Taggings, fields_of
from jaxemf.data.events import Events
from jaxemf.data.ids import TEXT, extend, locate, parse_ids, rows_of
from jaxemf.data.reading.options import Options
from jaxemf.data.reading.reader import open_changes, read_table
from jaxemf.errors import DataError

_READERS = {"tags": side.with_tags, "features": side.with_features, "items": side.with_titles}


def with_events(data: Data, more: Contents, events: Events, policy: str | None) -> Data:
    """`data` with these events, which are over the vocabularies of `more`."""
    counts, (low, high) = data.feedback == "counts", np.array(data.bounds, np.float32).tolist()
    if not counts and more.feedback == "counts":
        raise DataError("the new rows have no ratings, and the old ones have. Add a rating column.")
    if not counts and not ((low <= events.values) & (events.values <= high)).all():
        raise DataError(f"the new ratings lie outside {low:g} to {high:g}. Put them on that scale.")
    if data.timestamps is not None and events.timestamps is None:
        raise DataError(
            "the new rows have no times, and the old ones have. Add a timestamp column."
        )
    data = _admit(_admit(data, "user", more.users), "item", more.items)
    users, items = locate(data.users, more.users), locate(data.items, more.items)
    old, new = data.events, events._replace(users=users[events.users], items=items[events.items])
    times = None
    if old.timestamps is not None:
        keys = [pd.MultiIndex.from_arrays(e[:4]) for e in (new, old.where(old.among(new)))]
        again = keys[0].isin(keys[1])
        data, new = data.noting("rows that were there already", again), new.where(~again)
        times = np.append(old.timestamps, new.timestamps)  # type: ignore[arg-type]
    policy = policy or (old.policy if data.log else "sum" if counts else "latest")
    users, items, values = map(np.append, old[:3], new[:3])
    both = Events(users, items, values, times, policy)
    if policy == "error" and both.has_repeats():
        raise DataError("the new rows repeat a pair. Say what that means: duplicates='latest'.")
    for reason, count in more.dropped.items():
        data = data.noting(reason, count)
    return _not_empty(dataclasses.replace(data, **fields_of(*both.settle(counts))))


def with_side(data: Data, tables: Mapping[str, Any], options: Options) -> Data:
    """`data` with further side tables, by their kinds. All their items join."""
    for kind, source in tables.items():
        if table := open_changes(source, kind, options):
            table = read_table(table, kind, options)
            for role in table.positions.keys() & {"user", "item"}:
                data = _admit(data, role, table.ids(role)[1])
            nothing: Any = side.no_side_fields(len(data.items)) | {
                "titles": None,
                "descriptions": None,
            }
            more = _READERS[kind](
                dataclasses.replace(data, **nothing, is_part=False), table, options
            )
            data = with_side_of(dataclasses.replace(data, dropped=more.dropped), more)
    return data


def with_side_of(data: Data, more: Contents, replace: bool = True) -> Data:
    """`data` with the side data of `more`, whose ids it knows. Texts may only fill gaps."""
    items, texts = locate(data.items, more.items), {}
    for name in ("titles", "descriptions"):
        if (given := getattr(more, name)) is not None:
            old, new = pd.Series(getattr(data, name), dtype=object), pd.Series(given, items, object)
            both = (new.combine_first(old) if replace else old.combine_first(new)).reindex(
                range(len(data.items))
            )
            texts[name] = both.astype(object).where(both.notna(), None).to_numpy()
    data = dataclasses.replace(data, **texts)
    data = _with_tags(data, more, items) if len(more.tags) else data
    return _with_features(data, more, items) if len(more.features) else data


def without_users(data: Data, rows: np.ndarray) -> Data:
    """`data` without these users, and without the tags that only they had used."""
    stays = np.ones(len(data.users) + 1, bool)  # the last is for an unknown tagger
    stays[rows] = False
    log = data.log and data.log.where(stays[data.log.users])
    data = dataclasses.replace(data, **fields_of(data.rated.where(stays[data.user_rows]), log))
    data = with_taggings(data, data.taggings.where(stays[data.taggings.users]))
    moved = (np.cumsum(stays[:-1]) - 1).astype(np.int32)
    return _not_empty(side.with_users(data, data.users[stays[:-1]], moved))


def with_taggings(data: Data, taggings: Taggings) -> Data:
    """`data` with only these applications, summed, and only the tags that they use."""
    used, tags = np.unique(taggings.tags, return_inverse=True)
    summed = pd.Series(taggings.counts).groupby([taggings.items, tags, taggings.users]).sum()
    keys = (summed.index.get_level_values(n).to_numpy(np.int32) for n in range(3))
    taggings = Taggings(*keys, summed.to_numpy(np.float32))  # type: ignore[call-arg]
    return dataclasses.replace(data, tags=data.tags[used], taggings=taggings)


def _with_tags(data: Data, more: Contents, items: np.ndarray) -> Data:
    tags, old_rows, new_rows = extend(data.tags, more.tags)
    old, new = data.taggings, more.taggings
    users = np.append(locate(data.users, more.users), np.int32(-1))[new.users]
    new = Taggings(items[new.items], new_rows[new.tags], users, new.counts)
    both = Taggings(*map(np.append, old._replace(tags=old_rows[old.tags]), new))
    both = both.where(~pd.MultiIndex.from_arrays(both[:3]).duplicated(keep="last"))
    return with_taggings(dataclasses.replace(data, tags=tags), both)


def _with_features(data: Data, more: Contents, items: np.ndarray) -> Data:
    def frame(source: Contents, rows: np.ndarray) -> pd.DataFrame:
        at, columns = source.item_features.tocoo().coords
        names = source.features[columns]
        kinds = source.feature_kinds[columns]
        return pd.DataFrame(
            {"item": rows[at], "kind": kinds, "name": names, "key": names.str.lower()}
        )

    old, new = frame(data, np.arange(len(data.items))), frame(more, items)
    old_kinds, new_kinds = (pd.MultiIndex.from_frame(part[["item", "kind"]]) for part in (old, new))
    both = pd.concat([old[~old_kinds.isin(new_kinds)], new])
    groups = both.groupby(["kind", "key"])
    first, where = groups["name"].first(), (both["item"].to_numpy(), groups.ngroup().to_numpy())
    matrix = sp.csr_array((np.ones(len(both), np.float32), where), (len(data.items), len(first)))
    kinds = pd.Index(first.index.get_level_values(0), TEXT).rename(None)
    return dataclasses.replace(
        data, features=pd.Index(first.array), feature_kinds=kinds, item_features=matrix
    )


def _admit(data: Data, role: str, ids: pd.Index) -> Data:
    """Add ids to a vocabulary. One of another type would turn all of them into text."""
    index, change = (
        (data.users, side.with_users) if role == "user" else (data.items, side.with_items)
    )
    if (rows_of(index, parse_ids(index, ids), role, "new") >= 0).all():
        return data
    return change(data, *extend(index, ids)[:2])


def _not_empty(data: Data) -> Data:
    if not len(data):
        raise DataError("that would leave no rows to learn from. Delete the model instead.")
    return data
