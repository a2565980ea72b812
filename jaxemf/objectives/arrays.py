"""The two pytrees that every loss takes: its parameters and its data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

Hyper = Mapping[str, Any]
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Params:
    """What training learns. Rows are in the order of `data.users` and `data.items`.

    Attributes:
        users: P, users × K.
        items: Q, items × K.
        user_bias, item_bias: one per row, both or neither. With them a prediction is
            `arrays.mean + user_bias[u] + item_bias[i] + p_u·q_i`.
        extras: any further arrays that a table term reads, by name.
    """

    users: Any
    items: Any
    user_bias: Any = None
    item_bias: Any = None
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)

    def replace(self, **changes: Any) -> Params:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Arrays:
    """A data set as a loss sees it. `jaxemf.prepare` builds one.

    Attributes:
        users, items, ratings: one entry per rating; ratings lie in [0, 1] if normalized.
        user_counts, item_counts: n_u and n_i.
        mean, lowest, highest: of `ratings`.
        graphs: by name. For a pair term, the graph's value at each rating; for a table term,
            the whole matrix, as an array or as sparse `graphs.Links`.
        cells: the `Arrays` of each stage that fits a graph's cells instead of the ratings.
        layout: the order in which solvers visit the ratings.
        biases: whether `jaxemf.initialize` starts biases too.
    """

    users: Any
    items: Any
    ratings: Any
    user_counts: Any
    item_counts: Any
    mean: Any
    lowest: Any
    highest: Any
    graphs: dict[str, Any] = dataclasses.field(default_factory=dict)
    cells: dict[str, Arrays] = dataclasses.field(default_factory=dict)
    layout: Any = None
    biases: bool = dataclasses.field(default=False, metadata=_STATIC)

    def replace(self, **changes: Any) -> Arrays:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)
