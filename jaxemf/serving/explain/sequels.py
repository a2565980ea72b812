"""Which items people go on to after which, more often than chance would have it."""

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.data import timeline
from jaxemf.data.dataset import Dataset
from jaxemf.data.events import pair_keys
from jaxemf.graphs import GraphSet
from jaxemf.linalg import blocks
from jaxemf.linalg.top import as_matrix, strongest
from jaxemf.serving.explain.style import FEWEST_PEOPLE

_WINDOW, _BULK = 10, 200  # visits that count as soon; items in a visit that is left out
_NEWEST, _MOST = 0.15, 2**18  # the share of the visits that is looked at, and the most choices
_KEPT = 100  # links from one item


def sequels(graphs: GraphSet) -> sp.csr_array:
    """Items × items: how many people first liked the column's item soon after the row's."""
    found = graphs.remembered("sequels", lambda: _find(graphs.data))
    size = len(graphs.data.items)
    return sp.csr_array((found["people"], (found["before"], found["after"])), (size, size))


def _find(data: Dataset) -> dict[str, np.ndarray]:
    size = len(data.items)
    links = sp.coo_array((size, size), dtype=np.float32)
    if timeline.has_order(data):
        before, firsts = _steps(data)
        leads, follows = before @ blocks.lengths(firsts), before.sum(0) @ firsts
        chances = follows / max(leads.sum(), 1)

        def block(rows: slice) -> sp.csr_array:
            people = before[rows] @ firsts
            expected = leads[rows][blocks.row_of(people)] * chances[people.indices]
            people.data *= (people.data >= FEWEST_PEOPLE) & (people.data > expected)
            return as_matrix(*strongest(people, _KEPT), size)

        links = sp.vstack(threads.parallel(block, blocks.spans(leads + _KEPT))).tocoo()
    return {"before": links.row, "after": links.col, "people": links.data}


def _steps(data: Dataset) -> tuple[sp.csr_array, sp.csr_array]:
    """For the newest visits: items × visits of what came soon before, and their first choices."""
    events = data.events
    if data.ratings.min() < data.liked:
        events = events.where(events.among(data.rated.where(data.ratings >= data.liked)))
    found = timeline.Visits.of(events, len(data.items), data.feedback == "counts")
    (chosen, users, times), visit = found, blocks.row_of(found.items)
    is_first = np.zeros(chosen.nnz, np.float32)
    is_first[np.unique(pair_keys(users[visit], chosen.indices), return_index=True)[1]] = 1
    is_small, newest = blocks.lengths(chosen) <= _BULK, np.argsort(-times, kind="stable")
    if len(times) and found.has_calendar:
        newest = newest[times[newest] >= np.quantile(times, 1 - _NEWEST)]
    newest = newest[is_small[newest]]
    newest = newest[blocks.lengths(chosen)[newest].cumsum() <= _MOST]
    earlier = newest[:, None] - np.arange(1, _WINDOW + 1)
    counted = (earlier >= 0) & (users[earlier.clip(0)] == users[newest, None])
    earlier = np.where(counted & is_small[earlier.clip(0)], earlier, -1)
    before = as_matrix(earlier, np.ones(earlier.shape, np.float32), len(users)) @ chosen
    firsts = blocks.nonzero(blocks.refill(chosen, is_first)[newest])
    return sp.csr_array(blocks.pattern(before).T), firsts
