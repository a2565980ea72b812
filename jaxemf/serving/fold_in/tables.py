"""Which of a model's arrays have a row per user, and whether its code lets others take those rows.

A user's own function may close over the training users, or take a mean over the ratings. Either
would give new people a wrong answer in silence, so it is tried on a few training users first.
"""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf.errors import SettingError
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.objective import Predict
from jaxemf.serving.fold_in.newcomers import Newcomers, Room

_MOST_GUESSES = 256  # where other tables happen to be as long as the users'


@dataclasses.dataclass(frozen=True)
class Tables:
    """What new people need of a model's parameters.

    Attributes:
        structure: of the parameters.
        by_user: for each leaf, whether it has a row per user.
        room: the shape that a batch must have, if its loss needs the one that it trained with.
    """

    structure: Any
    by_user: tuple[bool, ...]
    room: Room | None = None

    @classmethod
    def of_params(cls, params: Params) -> Tables:
        """The users' factors and biases, and no others."""
        marks = jax.tree.map(lambda _: False, params)
        marks = marks.replace(users=True, user_bias=None if params.user_bias is None else True)
        return cls(jax.tree.structure(params), tuple(jax.tree.leaves(marks)))

    def map(self, function: Any, params: Any) -> Any:
        """`params`, with `function` of each table of the users."""
        leaves = zip(jax.tree.leaves(params), self.by_user, strict=True)
        return self.structure.unflatten([function(t) if own else t for t, own in leaves])

    def own(self, params: Any) -> list[Any]:
        """The tables of the users."""
        return list(itertools.compress(jax.tree.leaves(params), self.by_user))

    def start(self, params: Any, people: int, users: int) -> Any:
        """`params` for so many `users`, of whom the first are typical and the rest are trained."""

        def resized(table: np.ndarray) -> np.ndarray:
            rows = np.resize(table, (users, *table.shape[1:]))
            rows[:people] = table.mean(0)
            return rows

        return self.map(resized, params)

    def pack(self, params: Any) -> Params:
        """All of a user's numbers as one row of factors, so that Newton can solve for it."""
        rows = np.concatenate([table.reshape(len(table), -1) for table in self.own(params)], 1)
        rest = jax.tree.leaves(self.map(lambda table: table[:0], params))
        return Params(rows, rows[:0], extras={"rest": rest})

    def unpack(self, packed: Params) -> Any:
        """The inverse of `pack`."""
        columns, end = packed.users, 0

        def table(empty: Any) -> Any:
            nonlocal end
            start, end = end, end + int(np.prod(empty.shape[1:]))
            return columns[:, start:end].reshape(-1, *empty.shape[1:])

        return self.map(table, packed.extras["rest"])


def examine(
    formula: Formula,
    predict: Predict | None,
    params: Any,
    hyper: Hyper,
    sample: Newcomers,
    trained: Room,
) -> Tables:
    """The `Tables` of a model with code of the user's own, from a `sample` of its users."""
    people = slice(0, len(sample.arrays.user_counts))
    ratings = len(sample.arrays.ratings)
    # Triple terms sample by row, and are known to treat all rows alike.
    formula = dataclasses.replace(formula, terms=tuple(t for t in formula.terms if not t.sampled))

    @jax.jit
    def behavior(params: Any, arrays: Arrays) -> Any:
        """The loss's gradient, and the predictions of one item for each rating's user."""
        pairs = arrays.users[:ratings], jnp.full(ratings, arrays.items[0])
        scores = predict(params, arrays, *pairs) if predict else jnp.zeros(ratings)
        return jax.grad(formula)(params, arrays, hyper), scores

    def of_people(tables: Tables, room: Room, first: int = 0) -> np.ndarray:
        """A row for each of the sample, when they stand from row `first` on."""
        start = tables.start(params, people.stop, room.users)
        start = tables.map(lambda table: np.roll(table, first, 0), start)
        slopes, scores = jax.device_get(behavior(start, sample.batch(people, room, first)))
        own = [np.roll(table, -first, 0)[people] for table in tables.own(slopes)]
        firsts = np.searchsorted(sample.arrays.users, np.arange(people.stop))
        return np.column_stack([scores[firsts], *(t.reshape(people.stop, -1) for t in own)])

    def is_same(one: np.ndarray, other: np.ndarray) -> bool:
        return bool(
            (abs(one - other).max(0) <= 1e-3 * abs(one).max(0) + 1e-7 * abs(one).max()).all()
        )

    candidates = [
        (True, False) if t.shape[:1] == (trained.users,) else (False,)
        for t in jax.tree.leaves(params)
    ]
    for by_user in itertools.islice(itertools.product(*candidates), _MOST_GUESSES):
        tables = Tables(jax.tree.structure(params), by_user)
        usual = of_people(tables, trained)
        if not np.isfinite(usual).all():
            raise _impossible("its loss is not finite for someone with no links to other users")
        if is_same(usual, of_people(tables, trained, first=1)):
            break
    else:
        raise _impossible(
            "its code knows users by their row. Keep users on the first axis of their tables, and "
            "read the data from `arrays` and not from a global"
        )
    if len(usual) > 1 and is_same(usual, usual[:1]):
        raise _impossible("nothing in its loss ties a user to their ratings")
    try:
        is_free = is_same(usual, of_people(tables, sample.room(people)))
    except (TypeError, ValueError, AssertionError):  # it has closed over a size
        is_free = False
    return tables if is_free else dataclasses.replace(tables, room=trained)


def _impossible(cause: str) -> SettingError:
    return SettingError(
        f"this model cannot serve new people, since {cause}. Or train again with their ratings."
    )
