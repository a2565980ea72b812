"""The library's remedies name Python keywords. On the command line they are options."""

import ast
import re
import shlex
from collections.abc import Iterator
from typing import Any

_FLAGS = {"columns": "column", "event_weights": "event-weight"}
_VALUE = r"""\{(?:[^{}]|\{[^{}]*\})*\}|\([^()]*\)|'[^']*'|"[^"]*"|-?\w+(?:\.\d+)?(?:e[-+]\d+)?"""
_KEYWORD = re.compile(
    r"\b(columns|duplicates|encoding|event_weights|feedback|list_separator|not_rated|path|scale|"
    rf"separator|solver|unknown)=({_VALUE})"
)


def as_options(message: str) -> str:
    """`message`, with each keyword argument spelled as it would be typed."""
    return _KEYWORD.sub(_typed, message)


def _typed(found: re.Match[str]) -> str:
    flag = "--" + _FLAGS.get(found[1], found[1].replace("_", "-"))
    try:
        tree = ast.parse(found[2], mode="eval").body
    except SyntaxError:
        return found[0]
    if isinstance(tree, ast.Tuple):
        return " ".join([flag, *map(ast.unparse, tree.elts)])
    return " ".join(f"{flag} {shlex.quote(text)}" for text in _arguments(tree))


def _arguments(node: Any, name: str = "") -> Iterator[str]:
    """A value as text; each entry of a dict as "name=value", and of a dict in it, "a.b=value"."""
    if isinstance(node, ast.Dict):
        for key, entry in zip(node.keys, node.values, strict=True):
            yield from _arguments(entry, f"{name}.{getattr(key, 'value', key)}".removeprefix("."))
    else:
        text = node.value if isinstance(node, ast.Constant) else ast.unparse(node)
        yield f"{name}=" * bool(name) + ("none" if text is None else str(text))
