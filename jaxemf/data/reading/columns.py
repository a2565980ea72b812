"""The names by which columns say what they hold."""

import re
from collections.abc import Iterable
from typing import Any

from jaxemf.data.reading.options import Columns
from jaxemf.errors import DataError, SettingError, check_names

# For each table, the roles that it must have and those that it may have.
ROLES = {
    "ratings": (("user", "item"), ("rating", "timestamp", "event", "title", "description")),
    "tags": (("item", "tag"), ("user", "count")),
    "features": (("item", "feature"), ("kind", "value")),
    "items": (("item", "title"), ("description",)),
}
# A name given for one of these roles may be missing from every table but this one.
_HOME = {"user": "ratings", "item": "ratings", "title": "items", "description": "items"}


def _names(words: str, *spellings: str) -> list[str]:
    return [spelling.format(word) for spelling in spellings or ["{}"] for word in words.split()]


_IDS = ("{}id", "id{}", "{}ids", "{}idx", "{}key", "{}no", "{}code", "{}number", "{}", "{}s")
_THINGS = "item movie film book product track song album anime game business article video artist"
_ACTS = "event order invoice purchase transaction sale review rating click visit view watch play"
_RATINGS = _names("rating ratings bookrating userrating myrating yourrating stars overall score")
COUNTS = [
    *_names("count counts quantity qty units hours minutes playtime hoursplayed clicked purchased"),
    *_names("play click view listen purchase visit order", "{}s", "{}count", "num{}s"),
    "weight",
]
KINDS = _names("genre actor cast director author writer publisher category brand country")
_WEIGHTS = _names("weight relevance score value confidence probability strength")
_NAMES = {
    "user": [*_names("user customer reviewer member visitor reader", *_IDS), "uid", "username"],
    "item": [*_names(_THINGS, *_IDS), *_names("parentasin asin isbn sku stockcode iid")],
    "rating": [*_RATINGS, *COUNTS],
    "timestamp": [
        *_names("timestamp time datetime date ts unixtime unixreviewtime ratedat createdat"),
        *_names(_ACTS, "{}timestamp", "{}datetime", "{}date"),
        *_names("eventtime ordertime purchasetime transactiontime daterated"),
    ],
    "event": _names(
        "event action behavior behaviour interaction activity", "{}type", "{}name", "{}"
    ),
    "tag": _names("tag tags tagname tagvalue keyword keywords tagid"),
    "count": ["count", "tagcount", "tagweight", *_WEIGHTS],
    "feature": _names("feature features featurename"),
    "kind": _names("kind featurekind featuretype type attribute property"),
    "value": [*_WEIGHTS, "count"],
    "title": ["title", *_names(_THINGS, "{}title"), "name", *_names("item product", "{}name")],
    "description": _names("description itemdescription productdescription overview synopsis plot"),
}


def plain(name: object) -> str:
    """A column's name without case, spaces, punctuation, a unit in brackets or RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$|\(.*\)|[\W_]", "", str(name).lower())


def names_of(role: str) -> list[str]:
    """The usual `plain` names of a role's column, the likeliest first."""
    return _NAMES[role]


def chosen_for(table: str, columns: Columns | None) -> dict[str, Any]:
    """The part of a user's mapping that concerns one table."""
    columns, roles = columns or {}, sum(ROLES[table], ())
    check_names("key of columns", columns, [*_NAMES, *ROLES])
    if not hasattr(own := columns.get(table, {}), "items"):
        raise SettingError(
            f"columns[{table!r}] maps roles to columns, such as 'item', not {own!r}."
        )
    check_names(f"column role for {table}", own, roles)
    shared = {
        role: name
        for role, name in columns.items()
        if role in roles
        and (table == "ratings" or role not in ("user", "item") or isinstance(name, str))
    }
    return {**shared, **own}


def spelled(table: str, **roles: Any) -> str:
    """The keyword that maps these roles, for a message. `...` is for the user to fill in."""
    inner = ", ".join(
        f"{role!r}: {'NAME' if at is ... else repr(at)}" for role, at in roles.items()
    )
    return f"columns={{{inner}}}" if table == "ratings" else f"columns={{{table!r}: {{{inner}}}}}"


def listed(names: Iterable[Any]) -> str:
    """Column names or values, for a message."""
    return ", ".join(repr(name)[:40] for name in list(names)[:20])


def names_known(fields: Iterable[object], chosen: Columns) -> int:
    """How many fields of a row are names of columns, usual or chosen."""
    known = {"id", *_names(" ".join(KINDS), "{}", "{}s"), *_spellings(_NAMES, chosen)}
    return len(known.intersection(map(plain, fields)))


def names_ids(field: object, chosen: Columns) -> bool:
    """Whether a field is a name for users or items."""
    return plain(field) in {"id", *_spellings(("user", "item"), chosen)}


def _spellings(roles: Iterable[str], chosen: Columns) -> list[str]:
    mapped = [plain(name) for name in chosen.values() if isinstance(name, str)]
    return [name for name in mapped if name] + [name for role in roles for name in _NAMES[role]]


def position(names: list[Any], name: Any) -> int | None:
    """The place of the column that a user gave by name or by position."""
    if name in names:
        return names.index(name)
    if isinstance(name, int):
        return name if 0 <= name < len(names) else None
    simple = [plain(one) for one in names]
    return simple.index(plain(name)) if plain(name) in simple else None


def by_name(names: list[Any], table: str, chosen: Columns, source: str) -> dict[str, int]:
    """The position of each role among named columns."""
    found = {}
    for role, name in chosen.items():
        if name is None or isinstance(name, list):  # several columns of features
            continue
        if (at := position(names, name)) is not None:
            found[role] = at
        elif table == _HOME.get(role, table):
            raise DataError(
                f"{source} has no column {name!r} to use as the {role}. Choose from: "
                f"{listed(names)}."
            )
    simple = [plain(name) for name in names]
    for role in sum(ROLES[table], ()):
        if role in found or not isinstance(chosen.get(role, ""), str):
            continue
        usual = _NAMES[role]
        if role == "item":  # a side table's own key, or a title that serves as the id
            usual = [*usual, "title"] if table == "ratings" else [*usual, "id", "title"]
        free = [None if at in found.values() else name for at, name in enumerate(simple)]
        if name := next((name for name in usual if name in free), None):
            if free.count(name) > 1:
                raise DataError(
                    f"{source} has two columns named {names[free.index(name)]!r}. Rename one, or "
                    f"give the {role}'s position, from 0: {spelled(table, **{role: ...})}."
                )
            found[role] = free.index(name)
    return found
