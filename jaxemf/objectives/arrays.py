"""The two pytrees that every loss takes: its parameters and its data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxemf.errors import DataError
from jaxemf.objectives.sampling import Unrated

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


def is_biased(params: Any) -> bool:
    """Whether these are `Params` with biases. A pytree of the user's own never is."""
    return isinstance(params, Params) and params.user_bias is not None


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
        key: for `jax.random`. Every step of training gets a new one; `prepare` gives a fixed one.
        whole: the matrix of each graph that is also read once per rating.
        unrated: what `sampled_items` draws from, if the loss has a triple term.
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
    key: Any = None
    whole: dict[str, Any] = dataclasses.field(default_factory=dict)
    unrated: Any = None

    @property
    def sampled_items(self) -> jax.Array:
        """For each rating, the unrated item that a triple term sets against it under `key`."""
        if not isinstance(self.unrated, Unrated):
            raise DataError("these arrays were not prepared for a loss with a triple term.")
        return self.unrated.draw(self.key, self.users, self.items)

    def replace(self, **changes: Any) -> Arrays:
        """A copy with these fields changed."""
        if changes.get("key") is not None and changes["key"].shape == ():  # a typed key
            changes["key"] = jax.random.key_data(changes["key"])
        return dataclasses.replace(self, **changes)
