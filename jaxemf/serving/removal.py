"""What becomes of an item's score and place once some of a person's own items are gone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import values_at
from jaxemf.linalg.top import as_matrix, best_of
from jaxemf.serving.explain.explanation import Counterfactual
from jaxemf.serving.people import People
from jaxemf.serving.rules import Rules

_RIVALS = 30  # items past a list's end, that might take a place in it
_PLANNED, _TRIED = 256, 16  # removals that are chosen one by one; sets that are scored at once


def standing(
    users: People, rows: np.ndarray, items: np.ndarray, gone: Sequence[Sequence[int]], rules: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """The score and the place of each item, for a training user without those `gone` of theirs.

    The items that are gone stay unlisted, or they would push the others down by themselves.
    """
    lists = np.array(list(itertools.zip_longest(*gone, fillvalue=-1)), int).T.reshape(len(rows), -1)
    seen, events = users.histories[rows], users.explainer.own.events_of(rows)
    removed = as_matrix(lists, np.ones(lists.shape, bool), seen.shape[1])
    stays = ~values_at(removed, blocks.row_of(seen), seen.indices)
    starts = blocks.starts(blocks.row_sums(seen, stays).astype(int))
    histories = type(seen)((seen.data[stays], seen.indices[stays], starts), seen.shape)
    others = users.others(histories, events.where(~values_at(removed, *events[:2])), rows)

    places = np.arange(len(rows))
    scores = np.array(others.scorer.for_horizon(rules.horizon, rules.repeat).rows(places))
    own = scores[places, items]
    scores[~others.known[places]] = others.popular.rows(places[:1])
    bar = scores[places, items][:, None]
    scores[:, ~(rules.allowed & others.scorer.known_items)] = -np.inf
    if not rules.repeat:
        scores[blocks.row_of(seen), seen.indices] = -np.inf
    ahead = (scores > bar) | ((scores == bar) & (np.arange(seen.shape[1]) < items[:, None]))
    return own, 1 + ahead.sum(1)


def counterfactual(
    users: People, user: int, item: int, n: int, rules: Rules
) -> Counterfactual | None:
    """A few of the user's items without which `item` leaves their top `n`, if any are found."""

    def first_to_work(sets: list[list[int]]) -> tuple[list[int], int] | None:
        for start in range(0, len(sets), _TRIED):
            some = sets[start : start + _TRIED]
            places = standing(
                users, np.full(len(some), user), np.full(len(some), item), some, rules
            )[1]
            if (places > n).any():
                return some[(at := int((places > n).argmax()))], int(places[at])
        return None

    singles, order = _plan(users, user, item, n, rules)
    sizes = np.unique(np.geomspace(1, max(len(order), 1), 3 * _TRIED).round().astype(int))
    found = first_to_work([[one] for one in singles] + [order[:size] for size in sizes[1:]])
    if found is None:
        return None
    # The shares were only a guide, so drop what the set can do without, the least first.
    while len(gone := found[0]) > 1:
        spared = range(len(gone))[::-1][: 2 * _TRIED]
        if (smaller := first_to_work([gone[:at] + gone[at + 1 :] for at in spared])) is None:
            break
        found = smaller
    (gone, place), words = found, users.explainer.words
    text = words.say("counterfactual", titles=words.titles(gone[:3], len(gone[3:])), n=n)
    return Counterfactual(text, list(map(words.item, gone)), place)


def _plan(users: People, user: int, item: int, n: int, rules: Rules) -> tuple[list[int], list[int]]:
    """By the shares of the scores: the likeliest single items to remove, and an order for many."""
    scorer, own = (
        users.scorer.for_horizon(rules.horizon, rules.repeat),
        users.histories[[user]].indices,
    )
    listed = rules.allowed & scorer.known_items
    listed[own] &= rules.repeat
    best = best_of(scorer.rows(np.array([user]))[0], listed, n + _RIVALS)
    if item not in best[:n] or len(best) <= n or not len(own):
        return [], []
    best = np.append(item, best[best != item])
    made = scorer.contributions(np.full(len(best), user), best)
    assert made is not None
    shares = values_at(made[0], np.arange(len(best))[:, None], own)
    scores, left, order, singles = (
        shares.sum(1) + made[1],
        np.ones(len(own), bool),
        list[int](),
        own[:0],
    )
    for _ in range(min(len(own), _PLANNED)):
        after = scores[:, None] - shares
        margins = np.where(left, after[0] - np.partition(after[1:], -n, axis=0)[-n], np.inf)
        singles = singles if order else own[np.argsort(margins)[: _TRIED // 2]]
        order.append(pick := int(margins.argmin()))
        scores, left[pick] = after[:, pick], False
    order += [at for at in np.argsort(-shares[0]).tolist() if left[at]]
    return singles.tolist(), own[order].tolist()
