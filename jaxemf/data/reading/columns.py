"""Which column of a table plays which role."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from jaxemf.errors import DataError, check_names

Columns = Mapping[str, Any]

# For each kind of table, the roles that it must have and those that it may have.
ROLES = {
    "ratings": (("user", "item"), ("rating", "timestamp")),
    "pairs": (("user", "item"), ("rating",)),
    "tags": (("item", "tag"), ("user", "count")),
    "features": (("item", "feature"), ("kind",)),
    "items": (("item", "title"), ()),
}


def _with_ids(nouns: str) -> list[str]:
    words = nouns.split()
    spellings = ("{}id", "id{}", "{}ids", "{}idx", "{}key", "{}no", "{}", "{}s")
    return [spelling.format(word) for spelling in spellings for word in words]


COUNTS = "count counts plays playcount clicks views listens purchases quantity weight".split()  # noqa: SIM905
KINDS = "genre actor cast director author writer publisher category brand country".split()  # noqa: SIM905
_THINGS = "item movie film book product track song album anime game business article video artist"
_NAMES = {
    role: names.split() if isinstance(names, str) else names
    for role, names in {
        "user": [*_with_ids("user customer reviewer member visitor reader"), "uid", "username"],
        "item": [*_with_ids(_THINGS), "isbn", "asin", "sku", "iid"],
        "rating": " ".join(["rating ratings bookrating userrating stars overall score", *COUNTS]),
        "timestamp": "timestamp time datetime date ts unixtime unixreviewtime ratedat createdat",
        "tag": "tag tags tagname tagvalue keyword tagid",
        "count": "count tagcount tagweight weight",
        "feature": "feature features featurename value",
        "kind": "kind featurekind featuretype type",
        "title": "title booktitle movietitle itemtitle name itemname productname",
    }.items()
}


def plain(name: object) -> str:
    """A column's name without case, spaces, punctuation or a unit in brackets."""
    return re.sub(r"\(.*\)|[\W_]", "", str(name).lower())


def chosen_for(kind: str, columns: Columns | None) -> dict[str, Any]:
    """The part of a user's mapping that concerns one kind of table."""
    columns = columns or {}
    tables = set(ROLES) - {"pairs"}
    check_names("key of columns", columns, [*_NAMES, *tables])
    main = kind in ("ratings", "pairs")
    own = columns.get("ratings" if main else kind, {})
    check_names(f"column role for {kind}", own, sum(ROLES["ratings" if main else kind], ()))
    shared = {
        role: name
        for role, name in columns.items()
        if role in sum(ROLES[kind], ())
        and (main or role not in ("user", "item") or isinstance(name, str))
    }
    return {**shared, **own}


def names_known(cells: Iterable[object], chosen: Columns) -> int:
    """How many cells of a row are names of columns, usual or chosen."""
    kinds = (kind + ending for kind in KINDS for ending in ("", "s"))
    known = {"id", *kinds, *_spellings(_NAMES, chosen)}
    return len(known.intersection(map(plain, cells)))


def names_ids(cells: Iterable[object], chosen: Columns) -> bool:
    """Whether a row starts with a name for users or items. A later "book" could be a tag."""
    return plain(next(iter(cells))) in {"id", *_spellings(("user", "item"), chosen)}


def _spellings(roles: Iterable[str], chosen: Columns) -> list[str]:
    mapped = [plain(name) for name in chosen.values() if isinstance(name, str)]
    return [name for name in mapped if name] + [name for role in roles for name in _NAMES[role]]


def by_name(names: list[Any], kind: str, chosen: Columns, source: str) -> dict[str, int]:
    """The position of each role among named columns."""
    spelled, found = [plain(name) for name in names], {}
    for role, name in chosen.items():
        if name in names:
            found[role] = names.index(name)
        elif isinstance(name, int) and 0 <= name < len(names):
            found[role] = name
        elif name is not None and plain(name) in spelled:
            found[role] = spelled.index(plain(name))
        elif name is not None and (kind in ("ratings", "pairs") or role not in ("user", "item")):
            raise DataError(
                f"{source} has no column {name!r} to use as the {role}. Choose from: "
                f"{listed(names)}."
            )
    for role in sum(ROLES[kind], ()):
        if role in found or chosen.get(role, "") is None:
            continue
        usual = _NAMES[role]
        if role == "item":  # a side table's own key, or a title that serves as the id
            usual = [*usual, "title"] if kind in ("ratings", "pairs") else [*usual, "id", "title"]
        free = [None if at in found.values() else name for at, name in enumerate(spelled)]
        if name := next((name for name in usual if name in free), None):
            if free.count(name) > 1:
                raise DataError(
                    f"{source} has two columns named {names[free.index(name)]!r}. Rename one, or "
                    f"give the {role}'s position: columns={{{role!r}: {free.index(name)}}}."
                )
            found[role] = free.index(name)
    return found


def by_position(frame: pd.DataFrame, kind: str, chosen: Columns, source: str) -> dict[str, int]:
    """The position of each role among columns without names."""
    given = {role: at for role, at in chosen.items() if isinstance(at, int)}
    for role, at in given.items():
        if not 0 <= at < frame.shape[1]:
            raise DataError(
                f"{source} has no column {at} to use as the {role}. Count its "
                f"{frame.shape[1]} columns from 0."
            )
    order = _usual_order(frame.head(1000), kind)
    if set(ROLES[kind][0]) <= set(given) and (order is None or kind not in ("ratings", "pairs")):
        return given
    if order is None:
        table = "ratings" if kind == "pairs" else kind
        example = {role: at for at, role in enumerate(ROLES[kind][0])}
        raise DataError(
            f"{source} has no header, and its {frame.shape[1]} columns can be read in several "
            f"ways. Add a header, or give their positions: columns={{{table!r}: {example}}}."
        )
    free = [at for at in range(frame.shape[1]) if at not in given.values()]
    rest = [role for role in order if role not in given and chosen.get(role, "") is not None]
    return given | dict(zip(rest, free, strict=False))


def listed(names: Iterable[Any]) -> str:
    """Column names for a message."""
    return ", ".join(repr(name)[:40] for name in list(names)[:20])


def _usual_order(sample: pd.DataFrame, kind: str) -> tuple[str, ...] | None:
    width, order = sample.shape[1], sum(ROLES[kind], ())

    def all_match(at: int, pattern: str) -> bool:
        return bool(sample.iloc[:, at].astype(str).str.strip().str.fullmatch(pattern).all())

    moment = r"\d{9,}(\.\d*)?|\d+[-/.]\d+[-/.]\d+.*"
    if kind in ("ratings", "pairs") and width > 2 and all_match(2, moment):
        return ("user", "item", "timestamp", "rating")
    if kind in ("ratings", "pairs") and width > 3 and not all_match(3, moment):
        first = pd.to_numeric(sample.iloc[:, 0], errors="coerce")
        if width > 4 or (len(first) > 2 and (first.diff()[1:] == 1).all()):
            return None  # a dense matrix, or rows saved with their numbers in front
    if kind == "tags" and width > 2:
        if (width > 3 and all_match(3, moment)) or (
            all_match(1, r"\d+") and not all_match(2, r"\d+")
        ):
            return ("user", "item", "tag")  # as MovieLens writes them
        return order if width > 3 else None  # a third column could be users or counts
    if kind == "features" and width > 2 and sample.iloc[:, 0].is_unique:
        return None  # a row per item: the second column is likely its title
    return order
