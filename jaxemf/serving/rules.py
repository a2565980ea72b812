"""A request's rules for its lists: what may be listed, what is boosted, and how much of a kind."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.data.dataset import Dataset
from jaxemf.data.ids import as_index, rows_of
from jaxemf.data.reading.options import Options
from jaxemf.data.reading.reader import read_pairs
from jaxemf.data.timeline import HORIZONS
from jaxemf.errors import SettingError, check_count, check_names
from jaxemf.graphs.building import check_switch


@dataclasses.dataclass(frozen=True)
class Rules:
    """How to choose the lists of one request; see `Model.recommend`.

    Attributes:
        allowed, boosts: a mask over the items, and a factor for each.
        denied: the request's people × items, an entry for each item that one must not get.
        caps: items × labels, the most items with that label that a list may hold.
    """

    allowed: np.ndarray
    denied: sp.csr_array | None = None
    boosts: np.ndarray | None = None
    caps: sp.csr_array | None = None
    explainable_only: bool = False
    explainability: float = 0.0
    graph: Any = "user_neighbors"
    mesh: Mesh | None = None
    repeat: bool = False
    horizon: str | None = None

    def __post_init__(self) -> None:
        check_switch("repeat", self.repeat)
        check_names("horizon", [self.horizon or "any"], HORIZONS)
        weight = self.explainability
        if not isinstance(weight, numbers.Real) or not 0 <= weight < math.inf:
            raise SettingError(
                f"explainability must be a number from 0 up, not {weight!r}. Try 0.5 or 1."
            )
        runtime.check_mesh(self.mesh)

    @classmethod
    def read(
        cls, data: Dataset, options: Mapping[str, Any], people: Any = None, at: Any = None
    ) -> Rules:
        """From the `OPTIONS` of a request for the ids `people`, or for those `at` some rows."""
        check_names("option", options, OPTIONS)
        rest = dict(options)
        allow, deny, boost, at_most = (rest.pop(name, None) for name in OPTIONS[:4])
        is_personal = isinstance(deny, Mapping) or len(getattr(deny, "columns", ())) > 1
        is_personal &= people is not None
        allowed = np.full(len(data.items), allow is None)
        for ids, value in ((allow, True), (None if is_personal else deny, False)):
            if ids is not None:
                rows = rows_of(data.items, _one_column(ids), "item", "new")
                allowed[rows[rows >= 0]] = value
        denied = _denied(data, people, deny) if is_personal else None
        denied = denied if denied is None else denied[np.arange(len(people)) if at is None else at]
        return cls(allowed, denied, _boosts(data, boost), _caps(data, at_most), **rest)

    def capped(self, items: np.ndarray, n: int) -> np.ndarray:
        """[lists, n]: the places in longer lists of the first items that fit the caps; -1 pads."""
        assert self.caps is not None
        places, caps = np.full((len(items), n), -1), self.caps
        starts, labels, most = caps.indptr, caps.indices, caps.data
        for row, listed in zip(places, items, strict=True):
            held, is_full, left = np.zeros(caps.shape[1], int), set[int](), n
            for place, (item, start, end) in enumerate(
                zip(
                    listed.tolist(),
                    starts[listed].tolist(),
                    starts[listed + 1].tolist(),
                    strict=True,
                )
            ):
                if item < 0 or not left:
                    break
                if is_full.isdisjoint((own := labels[start:end]).tolist()):
                    held[own] += 1
                    is_full.update(own[held[own] >= most[start:end]].tolist())
                    row[n - left], left = place, left - 1
        return places


OPTIONS = ("allow", "deny", "boost", "at_most", *(f.name for f in dataclasses.fields(Rules)[4:]))


def _one_column(ids: Any) -> Any:
    if isinstance(ids, os.PathLike | Mapping) or hasattr(ids, "columns"):
        raise SettingError(
            "a list of items holds ids. Pass a table's column, such as table['item']."
        )
    return ids


def _denied(data: Dataset, people: pd.Index, deny: Any) -> sp.csr_array:
    """A row for each of the `people`, and an empty one for row -1."""
    distinct = people.unique()
    if isinstance(deny, Mapping):
        lists = [rows_of(data.items, ids, "item", "new") for ids in deny.values()]
        whose = rows_of(distinct, list(deny), "user", "new").repeat(list(map(len, lists)))
        items = np.concatenate([np.zeros(0, int), *lists])
    else:
        pairs = read_pairs(deny, distinct, data.items, Options())
        whose = rows_of(distinct, pairs["user"], "user", "new")
        items = rows_of(data.items, pairs["item"], "item", "new")
    known = (whose >= 0) & (items >= 0)
    entries = np.ones(known.sum(), np.float32), (whose[known], items[known])
    denied = sp.csr_array(entries, (len(distinct) + 1, len(data.items)))
    return denied[np.append(distinct.get_indexer(people), -1)]


def _boosts(data: Dataset, boost: Any) -> np.ndarray | None:
    if boost is None:
        return None
    if not isinstance(boost, Mapping | pd.Series):
        raise SettingError(f"boost maps items to factors, as in {{42: 1.5}}, not {boost!r:.80}.")
    boost, boosts = dict(boost.items()), np.ones(len(data.items) + 1, np.float32)
    for item, factor in boost.items():
        if not isinstance(factor, numbers.Real) or not 1e-9 <= float(factor) <= 1e9:
            raise SettingError(
                f"the boost of item {item!r} must be a factor above 0, such as 1.5 or 0.5, not "
                f"{factor!r}. To leave the item out, use deny."
            )
    boosts[rows_of(data.items, as_index(boost), "item", "new")] = list(boost.values())
    return boosts[:-1]


def _caps(data: Dataset, at_most: Any) -> sp.csr_array | None:
    if at_most is None or at_most == {}:
        return None
    if not isinstance(at_most, Mapping):
        raise SettingError(
            f"at_most maps kinds of feature to counts, as in {{'genre': 2}}, not {at_most!r}."
        )
    tables = []
    for name, most in at_most.items():
        kind = str(name).lower()
        check_names(
            "kind of feature",
            [kind],
            {*data.feature_kinds.unique(), *["tag"] * bool(len(data.tags))},
        )
        columns = np.flatnonzero(data.feature_kinds == kind)
        labels = data.item_features[:, columns] if len(columns) else data.tag_counts
        tables.append((labels > 0) * check_count(f"at_most[{name!r}]", most))
    return sp.hstack(tables, format="csr")
