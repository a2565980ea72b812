"""Users' text, made safe to print."""

import re

# Terminal controls, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


def plain(value: object) -> str:
    """A title, tag or id as one printable line."""
    return _CONTROLS.sub(" ", str(value))


def visible(text: str) -> str:
    """`text` on one line, with every control character spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
