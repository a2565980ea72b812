"""New people's ratings and graph rows, as the `Arrays` that the model's loss reads."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp

from jaxemf.errors import SettingError
from jaxemf.graphs import Graph, GraphSet, Links
from jaxemf.linalg import blocks
from jaxemf.objectives.arrays import Arrays
from jaxemf.objectives.objective import Objective
from jaxemf.objectives.sampling import Unrated
from jaxemf.solvers.prepare import graph_forms, rated_pairs, targets

_MOST_PEOPLE = 1000  # in a batch, since a dense graph between them holds their number squared


class Room(NamedTuple):
    """The shape of a batch. Filler takes up what its people leave, so that programs are reused."""

    users: int
    ratings: int


@dataclasses.dataclass(frozen=True)
class Newcomers:
    """People who come after training.

    Attributes:
        arrays: their ratings, and the graphs in which no row is a user's.
        per_rating: the values at their ratings of the graphs that are read so.
        by_user: the whole graphs that have a row per user. In one between users they have no links.
    """

    arrays: Arrays
    per_rating: dict[str, np.ndarray]
    by_user: dict[str, Graph]
    samples: bool

    @classmethod
    def of(
        cls,
        objective: Objective,
        settings: dict[str, Any],
        graphs: GraphSet,
        histories: sp.csr_array,
        exclude: Any,
    ) -> Newcomers:
        """The people whose raw ratings are the rows of `histories`; see `Graph.for_users`."""
        data, normalize = graphs.data, settings["normalize"]
        users, items = blocks.row_of(histories), histories.indices
        per_rating, by_user, whole = dict[str, Any](), dict[str, Graph](), dict[str, Any]()
        for name, graph, at_ratings, entire in graph_forms(
            objective, graphs, settings["plain_graphs"]
        ):
            if graph.axes == ("users", "users"):
                by_user[name] = graph
            elif "users" not in graph.axes:
                whole[name] = graph.operand()
            elif graph.axes[0] == "users":
                rows = graph.for_users(histories, exclude)
                per_rating |= {name: rows.at(users, items)} if at_ratings else {}
                by_user |= {name: rows} if entire else {}
            else:
                raise SettingError(
                    f"new people cannot be served, since the graph {name!r} has a column for each "
                    "user. Give the users its rows, and transpose it in the loss."
                )
        counts = blocks.lengths(histories), data.item_counts
        if len(data):
            trained = rated_pairs(users, items, targets(data.ratings, data, normalize), counts)
        else:
            ends = np.array(settings["targets"], jax.dtypes.canonicalize_dtype(float))
            trained = rated_pairs(users, items, ends, counts).replace(mean=ends[1])
        arrays = trained.replace(ratings=targets(histories.data, data, normalize), graphs=whole)
        return cls(arrays, per_rating, by_user, objective.formula.has_triples)

    def batches(self, ratings: int, people: int) -> Iterator[slice]:
        """Runs of at most so many people, with about so many ratings."""
        counts, people = self.arrays.user_counts, min(people, _MOST_PEOPLE)
        batch = np.cumsum(counts, dtype=int) // ratings + np.arange(len(counts)) // people
        bounds = np.flatnonzero(np.diff(batch, prepend=-1, append=-1)).tolist()
        return itertools.starmap(slice, itertools.pairwise(bounds))

    def room(self, people: slice) -> Room:
        """The least of a few shapes that holds these people."""
        users = _roomy(people.stop - people.start, 4)
        return Room(users, _roomy(int(self.arrays.user_counts[people].sum()) + users, 512))

    def batch(self, people: slice, room: Room, first: int = 0) -> Arrays:
        """These people from row `first` on. The other rows share the filler, so no count is 0."""
        everyone, count = self.arrays, people.stop - people.start
        span = slice(*np.searchsorted(everyone.users, [people.start, people.stop]))
        own, spare = everyone.users[span] - people.start, room.ratings - (span.stop - span.start)
        users = (
            np.append(own, np.resize(np.arange(count, room.users), spare)) + first
        ) % room.users
        is_rated = everyone.item_counts > 0

        def pad(values: np.ndarray, filler: Any) -> np.ndarray:
            return np.append(values[span], np.resize(filler, spare)).astype(values.dtype)

        per_rating = {name: pad(values, 0) for name, values in self.per_rating.items()}
        by_user = {name: _rows(g, people, room, first) for name, g in self.by_user.items()}
        unrated = None
        if self.samples:
            unrated = Unrated.of(own + first, everyone.items[span], room.users, is_rated)
            unrated = unrated._replace(gaps=np.resize(unrated.gaps, room.ratings))
        return everyone.replace(
            users=users.astype(np.int32),
            items=pad(everyone.items, np.flatnonzero(is_rated)),
            ratings=pad(everyone.ratings, everyone.mean),
            user_counts=np.bincount(users, minlength=room.users).astype(everyone.ratings.dtype),
            item_counts=np.maximum(everyone.item_counts, 1),
            graphs=everyone.graphs | by_user | per_rating,
            whole={name: by_user[name] for name in by_user.keys() & per_rating.keys()},
            unrated=unrated,
        )


def _rows(graph: Graph, people: slice, room: Room, first: int) -> Links | np.ndarray:
    """These people's rows of a graph, among rows of zeros."""
    rows = np.arange(people.start, people.stop)
    is_social = graph.axes[1] == "users"
    found = sp.coo_array((0, room.users)) if is_social else blocks.tidy(graph.block(rows)).tocoo()
    shape, spare = (room.users, found.shape[1]), _roomy(found.nnz, 512) - found.nnz
    if not graph.is_sparse:
        return sp.coo_array((found.data, (found.row + first, found.col)), shape, "f").toarray()
    rows, cols = (np.pad(index, (0, spare)).astype(np.int32) for index in found.coords)
    return Links(rows + first, cols, np.pad(found.data, (0, spare)).astype("f"), shape)


def _roomy(size: int, least: int) -> int:
    """The first of least, 4 × least, 16 × least, ... above `size`."""
    return least if least > size else _roomy(size, 4 * least)
