"""The options that name users and items, one by one or in files, and the rules of a list."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxemf.cli import console, reading
from jaxemf.cli.options import Shared, pairs, repeatable, value
from jaxemf.errors import DataError

Given = Mapping[str, Any]

USERS: Shared = {"user_file": Annotated[Path | None, Option(help="A table of users.")]}
ITEMS: Shared = {
    "allow": repeatable("--allow", "ID", "List only these items."),
    "allow_file": Annotated[Path | None, Option(help="A table of those, such as a stock list.")],
    "deny": repeatable("--deny", "ID", "Never list these items."),
    "deny_file": Annotated[Path | None, Option(help="A table of those, or of user, item.")],
}
LISTS: Shared = {
    "boost": repeatable("--boost", "ID=FACTOR", "Have an item's score count for more, or less."),
    "boost_file": Annotated[Path | None, Option(help="A table of item, boost.")],
    "at_most": repeatable("--at-most", "KIND=N", "As in genre=2: items that may share a genre."),
}


def users(data: Any, typed: list[str] | None, file: Path | None, given: Given, new: bool) -> Any:
    """The users that were named, or else all. Unless they may be `new`, they must be known."""
    from jaxemf.data.ids import parse_ids, rows_of

    if not (typed or file):
        return data.users
    ids = parse_ids(
        data.users,
        [*(typed or ()), *(_column(_table(file, "user", given), "user") if file else ())],
    )
    rows_of(data.users, ids, "user", "new" if new else "raise")  # refused before any output
    return ids


def keywords(data: Any, given: Given) -> dict[str, Any]:
    """The library's `allow`, `deny`, `boost` and `at_most`, as far as they were given."""
    import pandas as pd

    from jaxemf.data.ids import parse_ids, rows_of

    found: dict[str, Any] = {name: list(given[name]) for name in ("allow", "deny") if given[name]}
    personal = None
    for name in ("allow", "deny"):
        if file := given[f"{name}_file"]:
            table = _table(file, "item", given)
            if table is None:
                if name == "allow":
                    raise DataError(
                        f"{file} is empty, so nothing could be listed. Export it again."
                    )
            elif name == "deny" and "user" in table and "boost" in given:
                personal = pd.DataFrame({role: _column(table, role) for role in ("user", "item")})
            elif "user" in table or (
                name == "deny" and len(table.names) > 1 and not table.has_header
            ):
                raise DataError(
                    f"{table.source} should be a list of items. Only `recommend --deny-file` takes "
                    "pairs, under the header user,item."
                )
            else:
                found[name] = [*found.get(name, ()), *_column(table, "item")]
    found = {name: parse_ids(data.items, ids) for name, ids in found.items()}
    if personal is not None:  # and what nobody may get is not allowed
        denied = found.pop("deny", data.items[:0])
        rows_of(data.items, denied, "item", "new")
        found |= {"deny": personal, "allow": found.get("allow", data.items).difference(denied)}
    if given.get("boost") or given.get("boost_file"):
        boosts = _boosts(given) | {i: value(f) for i, f in pairs("--boost", given["boost"]).items()}
        found["boost"] = dict(
            zip(parse_ids(data.items, list(boosts)), boosts.values(), strict=True)
        )
    if given.get("at_most"):
        found["at_most"] = {k: value(n) for k, n in pairs("--at-most", given["at_most"]).items()}
    return found


def _boosts(given: Given) -> dict[Any, Any]:
    from jaxemf.data.reading import columns, values

    if not (table := given["boost_file"] and _table(given["boost_file"], "item", given)):
        return {}
    at = columns.position(table.names, "boost")
    if at is None and len(table.unused) != 1:
        raise DataError(f"{table.source} needs a column of factors. Name it 'boost'.")
    factors = values.numbers(table.with_roles(boost=table.unused[0] if at is None else at), "boost")
    return dict(zip(_column(table, "item"), factors.tolist(), strict=True))


def _table(file: Path, role: str, given: Given) -> Any:
    from jaxemf.data.reading.options import Options
    from jaxemf.data.reading.reader import read_list

    with console.table(file) as path:
        return read_list(path, role, Options(**reading.keywords(given, reading.TABLE)))


def _column(table: Any, role: str) -> list[Any]:
    from jaxemf.data.ids import without_points

    if table is None:
        return []
    codes, ids = table.ids(role)
    if (codes < 0).any():
        table.refuse(codes < 0, role, ". Fill it in or remove the row.")
    return (without_points(ids) if table.untyped else ids)[codes].tolist()
