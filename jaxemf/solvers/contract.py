"""What every solver is: a plan of the data, and pure `init`, `step` and `params` over a state."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
from jax.sharding import Mesh

from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.start import mask_rank, noise


class Cell(NamedTuple):
    """The numbers that one run is given. They are traced, so new values compile nothing."""

    hyper: Hyper
    rank: Any  # columns from here on stay zero
    learning_rate: Any = None  # None: derived from the loss


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Plan:
    """The data as a solver reads them, shared by all runs.

    Attributes:
        arrays: for table terms. Its layout keeps only the order of the rows.
        sample: a few ratings, at which to measure the pair terms' curvature.
        tiles: in the solver's own arrangement.
        visits: how many tiles hold a busy row's ratings.
    """

    arrays: Arrays
    sample: Arrays | None
    tiles: Any
    visits: int = dataclasses.field(default=1, metadata={"static": True})


@dataclasses.dataclass(frozen=True)
class Solver(abc.ABC):
    """A way to minimize `formula`. It is hashable, so that its methods compile once.

    Attributes:
        mesh: devices over which to shard the ratings.
        threads: how many cores one step may use. Only 1 can be traced.
    """

    formula: Formula
    mesh: Mesh | None = None
    threads: int = 1
    name: ClassVar[str]
    epochs: ClassVar[int]  # by default
    decays: ClassVar[bool] = False  # whether its steps shrink with `remaining`

    @abc.abstractmethod
    def plan(self, arrays: Arrays) -> Plan:
        """Arrange the data."""

    @abc.abstractmethod
    def init(self, plan: Plan, params: Params, cell: Cell) -> Any:
        """The state that starts from `params`."""

    @abc.abstractmethod
    def step(self, plan: Plan, state: Any, cell: Cell, remaining: Any) -> tuple[Any, jax.Array]:
        """One epoch, with this share of the run still to go: the new state and the loss.

        The old state may be consumed.
        """

    @abc.abstractmethod
    def params(self, plan: Plan, state: Any) -> Params:
        """The parameters in `state`."""

    def pack(self, state: Any) -> Any:
        """`state` in a form that does not depend on the number of threads."""
        return state

    def unpack(self, state: Any) -> Any:
        """The inverse of `pack`."""
        return state

    def trainable(self, change: Params, cell: Cell) -> Params:
        """`change`, with zeros for frozen tables and for columns past the rank."""
        frozen = {
            name: jax.tree.map(jax.numpy.zeros_like, getattr(change, name))
            for name in self.formula.frozen
        }
        return mask_rank(change, cell.rank).replace(**frozen)

    def probe(self, params: Params, cell: Cell) -> Params:
        """A fixed random direction in which to measure curvature."""
        tables, structure = jax.tree.flatten(params)
        random = [noise(0, 8 + n, t.shape).astype(t.dtype) for n, t in enumerate(tables)]
        return self.trainable(jax.tree.unflatten(structure, random), cell)


def slim(arrays: Arrays) -> Arrays:
    """`arrays` without the chunks of its layout, which tiles have replaced."""
    if arrays.layout is None:
        return arrays
    bare = dataclasses.replace(arrays.layout, order=None, starts=None, sizes=None, owners=None)
    return arrays.replace(layout=bare)
