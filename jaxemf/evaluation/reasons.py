"""How many listed items have a reason, and how faithful the reasons are.

Faithfulness follows Baklanov et al. (SIGIR 2025): "score_kept" is their DEL, "still_listed" their
POS and "cdcg" their CDCG, with the items that a reason names as the removed elements.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxemf.linalg import blocks
from jaxemf.serving.scorers.scorer import Scorer

if TYPE_CHECKING:
    from jaxemf.serving.model import Model
    from jaxemf.serving.rules import Rules

SUPPORT = ("supported", "supported_random")
FAITHFULNESS = ("score_kept", "still_listed", "cdcg")
_USERS, _PAIRS, _SCORES = 1000, 256, 2**23

Measured = dict[str, tuple[np.ndarray, np.ndarray]]  # users, and a value for each


def is_attributed(model: Model) -> bool:
    """Whether a score splits over the user's history."""
    return type(model.ranker.scorer).contributions is not Scorer.contributions


def measure(
    model: Model, users: np.ndarray, n: int, options: dict[str, Any], faithfulness: bool
) -> Measured:
    """Over a sample of these users. A metric that no pair has a value of is left out."""
    random, people, data = np.random.default_rng(0), model.people, model.data
    users = np.sort(random.permutation(users)[:_USERS])
    rules = model.rules(users, options)
    lists = people.top(users, n, rules)[0]
    drawn = random.choice(np.flatnonzero(data.item_counts), lists.shape)
    drawn[~np.isnan(people.explainer.own.at(users[:, None], drawn)) & (not rules.repeat)] = -1
    (owners, items), found = _pairs(users, lists), Measured()
    for name, (rows, columns) in zip(SUPPORT, ((owners, items), _pairs(users, drawn)), strict=True):
        if len(rows):
            found[name] = rows, people.explainer.speaks(rows, columns).astype(float)
    if faithfulness:
        some = np.sort(random.permutation(len(owners))[:_PAIRS])
        found |= _faithfulness(model, owners[some], items[some], n, rules)
    return found


def _pairs(users: np.ndarray, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return users[np.nonzero(lists >= 0)[0]], lists[lists >= 0]


def _faithfulness(
    model: Model, users: np.ndarray, items: np.ndarray, n: int, rules: Rules
) -> Measured:
    from jaxemf.serving.removal import standing

    people = model.people
    named = people.each(
        lambda *pairs: people.explainer.summarize(*pairs).named, users, items, rules
    )
    gone: list[list[int]] = [[] if rows is None else rows[rows >= 0].tolist() for rows in named]
    pairs = np.flatnonzero(list(map(len, gone)))
    if not len(pairs):
        return {}
    parts = []
    for span in blocks.slices(len(pairs), max(_SCORES // len(model.data.items), 1)):
        asked = people, users[pairs[span]], items[pairs[span]]
        before, _ = standing(*asked, [[]] * len(pairs[span]), rules)
        after, places = standing(*asked, [gone[at] for at in pairs[span]], rules)
        kept = 1 - (before - after) / np.maximum(abs(before), 1e-30)
        parts.append((kept, places <= n, 1 / np.log2(1 + places)))
    values = np.hstack(parts).astype(float)
    return {name: (users[pairs], row) for name, row in zip(FAITHFULNESS, values, strict=True)}
