"""Cutting a data set down to its well-known users, items and tags."""

import dataclasses

import numpy as np

from jaxemf.data import side
from jaxemf.data.dataset import Dataset
from jaxemf.data.events import pair_keys
from jaxemf.errors import DataError, check_count


def filter_counts(
    data: Dataset,
    *,
    user_ratings: int = 0,
    item_ratings: int = 0,
    user_tags: int = 0,
    item_tags: int = 0,
    tag_users: int = 0,
    tag_items: int = 0,
    repeat: bool = False,
) -> Dataset:
    """Keep what has at least these counts, and shrink the vocabularies to it.

    Items left with no rating go too, as do users with no rating or tag.
    Filter before splitting. All counts of one call
    are taken on its input; chain calls for a filter in steps.

    Args:
        user_ratings, item_ratings: ratings by a user, and of an item.
        user_tags, item_tags: distinct tags applied by a user, and to an item.
        tag_users, tag_items: distinct users who applied a tag, and items that have it.
        repeat: go on until every count holds in the result, which gives the k-core.
    """
    least = {
        "user_ratings": user_ratings,
        "item_ratings": item_ratings,
        "user_tags": user_tags,
        "item_tags": item_tags,
        "tag_users": tag_users,
        "tag_items": tag_items,
    }
    for name, count in least.items():
        check_count(name, count, 0)
    if (user_tags or tag_users) and not (data.taggings.users >= 0).any():
        raise DataError(
            "user_tags and tag_users need tags that say who applied them. Give the tags a user "
            "column, or leave those counts at 0."
        )
    while True:
        before, data = data, _filter_once(data, least)
        if not repeat or (len(data), len(data.taggings.tags)) == (
            len(before),
            len(before.taggings.tags),
        ):
            return data


def _filter_once(data: Dataset, least: dict[str, int]) -> Dataset:
    item, tag, user, _ = data.taggings
    users = data.user_counts >= least["user_ratings"]
    users &= _distinct(user, tag, len(users)) >= least["user_tags"]
    items = data.item_counts >= least["item_ratings"]
    items &= _distinct(item, tag, len(items)) >= least["item_tags"]
    tags = _distinct(tag, user, len(data.tags)) >= least["tag_users"]
    tags &= _distinct(tag, item, len(tags)) >= least["tag_items"]
    keep = users[data.user_rows] & items[data.item_rows]
    if not keep.any():
        asked = ", ".join(f"{name}={count}" for name, count in least.items() if count)
        raise DataError(f"no rating is left with {asked}. Lower the counts.")

    kept = data.take(keep).noting("ratings filtered out", ~keep)
    rated_by, rated = kept.user_counts > 0, kept.item_counts > 0
    # Only a bound on users takes their tags away: a tagger may have no ratings at all.
    stays = tags[tag] & rated[item] & np.append(users, True)[user]
    users = rated_by | np.isin(np.arange(len(users)), user[stays])
    tags = np.bincount(tag[stays], minlength=len(tags)) > 0
    taggings = data.taggings._replace(tags=_new_rows(tags)[tag]).where(stays)
    kept = dataclasses.replace(kept, tags=data.tags[tags], taggings=taggings, is_part=data.is_part)
    kept = side.with_users(kept, data.users[users], _new_rows(users))
    kept = side.with_items(kept, data.items[rated], _new_rows(rated))
    used = kept.item_features.sum(axis=0) > 0
    return dataclasses.replace(
        kept,
        features=kept.features[used],
        feature_kinds=kept.feature_kinds[used],
        item_features=kept.item_features[:, used],
    )


def _distinct(owners: np.ndarray, things: np.ndarray, size: int) -> np.ndarray:
    known = (owners >= 0) & (things >= 0)
    return np.bincount(np.unique(pair_keys(owners[known], things[known])) >> 32, minlength=size)


def _new_rows(keep: np.ndarray) -> np.ndarray:
    return np.where(keep, np.cumsum(keep) - 1, -1).astype(np.int32)
