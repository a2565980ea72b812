"""What a trained model computes: a score for a user row and an item row."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.data.events import Events
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.objectives.identity import is_shipped

FoldIn = Callable[[], "Scorer"]
SCORERS: dict[str, Any] = {}  # and their records, by their names in a file
_GATHERED = 2**17  # numbers gathered at a time, so that they stay in cache
_HEAD = 2048  # items that are tried first in a catalog several times as large


class Scorer(abc.ABC):
    """Scores over integer rows, on the raw scale and unclipped.

    A subclass is a dataclass that defines `at` and `rows`. If it also sets `kind`, it is saved
    field by field under that name, and loads wherever the class is defined. Its fields may be
    arrays, CSR matrices, plain values, other scorers, and the dataclasses in `records`.

    Attributes:
        known_users, known_items: False for a cold row, whose scores mean nothing.
    """

    kind: ClassVar[str]
    records: ClassVar[dict[str, type]] = {}
    known_users: np.ndarray
    known_items: np.ndarray

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            for name, record in {cls.kind: cls, **cls.records}.items():
                taken = SCORERS.get(name, record)  # a notebook may define a class again
                if taken is not record and (is_shipped(taken) or taken.__name__ != record.__name__):
                    raise SettingError(f"the kind {name!r} is taken. Give {cls.__name__} another.")
                SCORERS[name] = record

    @abc.abstractmethod
    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of each (user, item) pair."""

    @abc.abstractmethod
    def rows(self, users: np.ndarray) -> np.ndarray:
        """These users' scores for every item: [users, items], float32."""

    def at_times(self, users: np.ndarray, items: np.ndarray, times: np.ndarray) -> np.ndarray:
        """`at`, for pairs at these times, in seconds since 1970."""
        return self.at(users, items)

    @property
    def table(self) -> np.ndarray | None:
        """[items, width], such that `rows(users)` is `vectors(users) @ table.T`.

        Top-N for many users does that product on the device. None if there is no such table.
        """
        return None

    def vectors(self, users: np.ndarray) -> np.ndarray:
        """What multiplies `table` for these users: [users, width]."""
        raise NotImplementedError

    def heads(self) -> Iterable[Head]:
        """Ever larger sets of items to try first, if the scores of the others have a bound."""
        return ()

    @property
    def item_factors(self) -> np.ndarray | None:
        """[items, K], if their cosines say which items are alike."""
        return None

    def for_many(self, people: int) -> Scorer:
        """The same scores, in the form that is fastest for a request about so many people."""
        return self

    def contributions(
        self, users: np.ndarray, items: np.ndarray
    ) -> tuple[sp.csr_array, np.ndarray] | None:
        """What each of the user's own ratings added to each pair's score, and the rest.

        A [pairs, items] matrix and a baseline per pair, which sum to `at(users, items)`. None
        unless the score is linear in the user's history.
        """
        return None

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        """A scorer whose users are the rows of `histories`, which holds raw ratings.

        `fold_in()` trains factors for these people, and gives the scorer of those alone.
        """
        raise SettingError(f"{type(self).__name__} must define for_histories to serve new people.")

    def for_events(
        self, events: Events, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn
    ) -> Scorer:
        """`for_histories`, given also the events behind them, with any times and repeats."""
        return self.for_histories(histories, graphs, fold_in)

    def for_horizon(self, horizon: str | None, repeat: bool) -> Scorer:
        """The scores for one kind of list; see `Model.recommend`."""
        return self

    def of_users(self, rows: np.ndarray) -> Scorer:
        """The scorer of only these users; the others are cold. Saving asks."""
        raise SettingError(
            f"{type(self).__name__} must define of_users, to be saved without the people whose "
            "ratings were taken out of its data."
        )

    def without_people(self, chosen: sp.csr_array) -> Scorer:
        """A scorer with no users, for `for_histories`. `chosen` is 1 for each training pair."""
        raise SettingError(
            f"people=False cannot tell which of {type(self).__name__}'s numbers belong to people. "
            "Save this model whole, or use fit or a loss of factors."
        )

    def fits(self, users: int, items: int) -> bool:
        """Whether the arrays suit a data set of this shape. Loading asks."""
        masks = self.known_users, self.known_items
        return [(mask.shape, mask.dtype) for mask in masks] == [((users,), bool), ((items,), bool)]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factors(Scorer):
    """score = users[u] · items[i] + user_offsets[u] + item_offsets[i]."""

    kind: ClassVar[str] = "factors"
    users: np.ndarray
    items: np.ndarray
    user_offsets: np.ndarray
    item_offsets: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = (self.user_offsets[users] + self.item_offsets[items]).astype(np.float32)
        step = _GATHERED // max(1, self.users.shape[1])
        for start in range(0, len(scores), step):
            part = slice(start, start + step)
            left, right = self.users.take(users[part], 0), self.items.take(items[part], 0)
            scores[part] += np.einsum("nk,nk->n", left, right)
        return scores

    def rows(self, users: np.ndarray) -> np.ndarray:
        return self.vectors(users) @ self.table.T

    @property
    def item_factors(self) -> np.ndarray:
        return self.items

    @cached_property
    def table(self) -> np.ndarray:
        columns = self.items, self.item_offsets[:, None], np.ones((len(self.items), 1))
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def vectors(self, users: np.ndarray) -> np.ndarray:
        columns = self.users[users], np.ones((len(users), 1)), self.user_offsets[users, None]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def heads(self) -> Iterable[Head]:
        return [self._longest] if len(self.items) >= 4 * _HEAD else []

    @cached_property
    def _longest(self) -> Head:
        norms = np.sqrt(np.einsum("ik,ik->i", self.items, self.items))
        usual = np.linalg.norm(self.users[:: len(self.users) // 1000 + 1], axis=1).mean()
        best, rest = np.split(np.argpartition(-usual * norms - self.item_offsets, _HEAD), [_HEAD])
        best.sort()
        few = dataclasses.replace(
            self, items=self.items[best], item_offsets=self.item_offsets[best]
        )
        places = np.full(len(norms), -1, np.int32)
        places[best] = np.arange(_HEAD)
        bound = partial(few._bound, norms[rest].max(), self.item_offsets[rest].max())
        return Head(few, best, places, bound)

    def _bound(self, norm: float, offset: float, users: np.ndarray) -> np.ndarray:
        """For items up to this norm and offset, by p·q ≤ ‖p‖‖q‖, with room for rounding."""
        reach, own = np.linalg.norm(self.users[users], axis=1) * norm, self.user_offsets[users]
        return reach + own + offset + 1e-5 * (reach + abs(own) + abs(offset))

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        return fold_in()

    def of_users(self, rows: np.ndarray) -> Factors:
        names = "users", "user_offsets", "known_users"
        return dataclasses.replace(self, **{name: getattr(self, name)[rows] for name in names})

    def without_people(self, chosen: sp.csr_array) -> Factors:
        shared = self.known_items & (chosen.sum(0) != 1)  # else its row is one person's, scaled
        nobody = self.of_users(np.zeros(0, int))
        return dataclasses.replace(nobody, items=self.items * shared[:, None], known_items=shared)

    def fits(self, users: int, items: int) -> bool:
        tables = self.users, self.items, self.user_offsets, self.item_offsets
        rank = self.users.shape[-1]
        return (
            super().fits(users, items)
            and [table.shape for table in tables]
            == [(users, rank), (items, rank), (users,), (items,)]
            and all(np.isfinite(table).all() for table in tables)
        )


class Head(NamedTuple):
    """The few items that hold most lists whole.

    Attributes:
        scorer: scores these items alone.
        items, places: their rows, in order; and each row's place among them, or -1.
        bound: user rows → a score that no other item reaches; inf where it is no use to try.
    """

    scorer: Scorer
    items: np.ndarray
    places: np.ndarray
    bound: Callable[[np.ndarray], np.ndarray]
