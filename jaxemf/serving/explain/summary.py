"""The best one or two reasons for each pair, as a short text."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg.lookup import values_at
from jaxemf.serving.explain.style import SHORT, Findings
from jaxemf.serving.explain.wording import Wording


class Summary(NamedTuple):
    """For each pair: whether evidence speaks, its text, and [pairs, 2] of the items named."""

    supported: np.ndarray
    texts: list[str]
    named: np.ndarray


def summarize(
    found: dict[str, Findings], guess: Findings | None, shares: sp.csr_array | None, words: Wording
) -> Summary:
    """The best reason that names the user's own items, and then the strongest of the others.

    Without evidence, the text is the `guess` from the shares of the score, if there is one.
    """
    styles = list(found.values())
    strengths, pairs = np.array([one.strengths for one in styles]), np.arange(len(styles[0][0]))
    supported, names = strengths.any(0), np.array([one.named is not None for one in styles])
    personal, others = strengths.copy(), strengths.copy()
    personal[~names] = others[names] = 0
    others[[name == "phrases" for name in found]] *= ~personal.any(0)  # titles would show it
    for row, one in zip(personal, styles, strict=True):
        if one.named is not None and shares is not None:  # by what its items added to the score
            added = (values_at(shares, pairs[:, None], one.named) * (one.named >= 0)).sum(1)
            np.copyto(row, np.maximum(added, 1e-30), where=(row > 0) & np.isfinite(row))
    first = np.where(personal.any(0), personal.argmax(0), others.argmax(0))
    others[first, pairs] = 0
    first[~supported], second = -1, np.where(others.any(0), others.argmax(0), -1)
    if guess:
        first[~supported & (guess.strengths > 0)] = len(styles)

    texts, named = np.full((2, len(pairs)), "", object), np.full((len(pairs), 2), -1)
    for number, one in enumerate([*styles, guess] if guess else styles):
        for row, choice in zip(texts, (first, second), strict=True):
            if len(chosen := np.flatnonzero(choice == number)):
                row[chosen] = np.array(one.briefs(chosen), object)
        if one.named is not None:
            named[first == number] = one.named[first == number]
    texts[0, first < 0], space = words.say("no_evidence"), words.templates["space"]
    joined = [
        a + space + b if b and len(a) + len(b) < SHORT else a
        for a, b in zip(*texts.tolist(), strict=True)
    ]
    return Summary(supported, joined, named)
