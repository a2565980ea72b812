"""Scores from a loss's own `predict` function."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np
import scipy.sparse as sp
from jax.extend.core import jaxpr_as_fun

from jaxemf import runtime
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet, Links
from jaxemf.linalg import blocks
from jaxemf.objectives.arrays import Arrays
from jaxemf.objectives.identity import fingerprint, shapes
from jaxemf.objectives.objective import Predict
from jaxemf.serving.scorers.scorer import FoldIn, Scorer

_SCORES = 2**20  # at a time, since a prediction may hold a vector for each
_PROOF = 64


@dataclasses.dataclass(frozen=True)
class Program:
    """`predict` as it was when traced, for one pair, so that a later edit changes no model.

    Attributes:
        call: `(the leaves of params, arrays, user, item) -> [score]`.
        structure: of the params.
    """

    digest: str
    call: Callable[..., Any] = dataclasses.field(compare=False)
    predict: Predict = dataclasses.field(compare=False)
    structure: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, predict: Predict, params: Any, arrays: Arrays) -> Program:
        """For parameters and arrays of these shapes."""
        runtime.require_jax()
        given, row = shapes((params, for_predict(arrays))), jax.ShapeDtypeStruct((), np.int32)
        three = jax.ShapeDtypeStruct((3,), np.int32)
        found = jax.eval_shape(lambda *at: predict(*at), *given, three, three)
        if getattr(found, "shape", None) != (3,):
            raise SettingError(
                f"predict must give one score for each pair, but for 3 users and 3 items it gave "
                f"{getattr(found, 'shape', found)}. Sum the product of their rows over axis 1."
            )

        def one(params: Any, arrays: Arrays, user: jax.Array, item: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                return predict(params, arrays, user[None], item[None]).reshape(())

        traced = jaxpr_as_fun(jax.make_jaxpr(one)(*given, row, row))

        def call(*arguments: Any) -> Any:
            return traced(*jax.tree.leaves(arguments))

        return cls(fingerprint(call, *given, row, row), call, predict, jax.tree.structure(params))


def for_predict(arrays: Arrays) -> Arrays:
    """`arrays` without the parts that only solvers read."""
    return arrays.replace(cells={}, layout=None, unrated=None)


@runtime.kernel(static_argnums=0)
def _scores(program: Program, tables: Any, arrays: Arrays, users: Any, items: Any) -> jax.Array:
    """Of pairs, or if `users` is a column, of each with every item. Shared work is done once."""

    def one(user: jax.Array, item: jax.Array) -> jax.Array:
        return program.call(tables, arrays, user, item)[0]

    if users.ndim == 1:
        return jax.vmap(one)(users, items)
    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(users[:, 0], items)


@dataclasses.dataclass(eq=False, repr=False)
class Predicted(Scorer):
    """score = offset + span · predict(params, arrays, user, item).

    Attributes:
        tables: the leaves of the params.
        scale: the offset and the span.
        places: each user's row in the params and the arrays.
        proof: a few predictions, by which to tell this `predict` from another.
        program: None after loading, until `bind` is called.
    """

    kind: ClassVar[str] = "predicted"
    records: ClassVar[dict[str, type]] = {"arrays": Arrays, "links": Links}
    tables: list[np.ndarray]
    arrays: Arrays
    scale: tuple[float, float]
    places: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray
    proof: np.ndarray | None = None
    program: Program | None = dataclasses.field(default=None, metadata={"saved": False})

    def __post_init__(self) -> None:
        self.arrays = for_predict(self.arrays)
        if self.proof is None:
            self.proof = self.prove()

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        size = min(_SCORES, max(64, 1 << (len(users) - 1).bit_length()))  # few shapes
        scores, places = np.empty(len(users), np.float32), self.places[users]
        for span in blocks.slices(len(users), size):
            pairs = np.resize(places[span], size), np.resize(items[span], size)
            scores[span] = self._run(*pairs)[: len(scores[span])]
        return self._checked(scores, self.known_users[users] & self.known_items[items])

    def rows(self, users: np.ndarray) -> np.ndarray:
        items = np.arange(len(self.known_items))
        size = 1 << max(_SCORES // len(items), 1).bit_length() - 1 if len(users) > 1 else 1
        size = min(size, 1 << (len(self.places) - 1).bit_length())
        scores, places = np.empty((len(users), len(items)), np.float32), self.places[users]
        for span in blocks.slices(len(users), size):
            column = np.resize(places[span], (size, 1))
            scores[span] = self._run(column, items)[: len(scores[span])]
        return self._checked(scores, self.known_users[users, None] & self.known_items)

    def for_histories(self, histories: sp.csr_array, graphs: GraphSet, fold_in: FoldIn) -> Scorer:
        return fold_in()

    def of_users(self, rows: np.ndarray) -> Predicted:
        kept = {"places": self.places[rows], "known_users": self.known_users[rows]}
        return dataclasses.replace(self, **kept)

    def fits(self, users: int, items: int) -> bool:
        inside = (self.places >= 0) & (self.places < len(self.arrays.user_counts))
        return (
            super().fits(users, items)
            and (inside.shape, len(self.arrays.item_counts)) == ((users,), items)
            and bool(inside.all())
        )

    def bind(self, predict: Predict, structure: Any) -> None:
        """Take up the function again, if it still gives the `proof`."""
        if structure.num_leaves != len(self.tables):
            raise SettingError(
                f"this model has {len(self.tables)} arrays of parameters, and init has "
                f"{structure.num_leaves}. Pass the init that it was trained from."
            )
        self.program = Program.of(predict, structure.unflatten(self.tables), self.arrays)
        if not np.allclose(
            self.prove(), np.asarray(self.proof), rtol=1e-3, atol=1e-4, equal_nan=True
        ):
            raise SettingError(
                "predict does not give this model's predictions. Pass the one that it was trained "
                "with, and restore any helper or global that it reads."
            )

    def require_unedited(self) -> None:
        """Refuse to call `predict` anew if it has changed since it was traced."""
        self.prove()
        program: Any = self.program
        if (
            Program.of(program.predict, program.structure.unflatten(self.tables), self.arrays)
            != program
        ):
            raise SettingError(
                "predict has changed since this model was trained, as when a helper or a global "
                "that it reads is redefined. Restore that, or train again."
            )

    def prove(self) -> np.ndarray:
        """What `proof` holds."""
        some = np.linspace(0, len(self.arrays.users) - 1, _PROOF).astype(int)
        return self._run(self.arrays.users[some], self.arrays.items[some])

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if program := self.program:
            state["program"] = cloudpickle.dumps((program.predict, program.structure))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["program"]:
            self.bind(*pickle.loads(state["program"]))

    @cached_property
    def _placed(self) -> Any:
        return runtime.place((self.tables, self.arrays), None)

    def _run(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if self.program is None:
            raise SettingError(
                "this model scores through a function of your own, and a model file holds no "
                "code. Pass it when you load the model: jaxemf.load(path, predict=...)."
            )
        found = _scores(self.program, *self._placed, users.astype(np.int32), items.astype(np.int32))
        return np.float32(self.scale[0]) + np.float32(self.scale[1]) * np.asarray(found, np.float32)

    @staticmethod
    def _checked(scores: np.ndarray, known: np.ndarray) -> np.ndarray:
        if (np.isnan(scores) & known).any():
            raise SettingError(
                "predict gave NaN for a user and an item that both have ratings. Look for a "
                "division by zero, or a root or logarithm of a negative number."
            )
        return scores


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Joined(Scorer):
    """People who were placed in batches: those from `bounds[n]` on are the rows of `parts[n]`."""

    parts: list[Predicted]
    bounds: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = np.empty(len(users), np.float32)
        for part, chosen, rows in self._by_part(users):
            scores[chosen] = part.at(rows, items[chosen])
        return scores

    def rows(self, users: np.ndarray) -> np.ndarray:
        scores = np.empty((len(users), len(self.known_items)), np.float32)
        for part, chosen, rows in self._by_part(users):
            scores[chosen] = part.rows(rows)
        return scores

    def _by_part(self, users: np.ndarray) -> Iterator[tuple[Predicted, np.ndarray, np.ndarray]]:
        parts = np.searchsorted(self.bounds, users, "right") - 1
        for n in np.unique(parts):
            yield self.parts[n], parts == n, users[parts == n] - self.bounds[n]
