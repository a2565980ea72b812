"""What every solver is: a plan of the data, and pure `init`, `step` and `params` over a state."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.identity import sealed
from jaxemf.objectives.sampling import noise
from jaxemf.objectives.start import mask_rank
from jaxemf.solvers.derivatives import sample


class Settings(NamedTuple):
    """The numbers that one run is given. They are traced, so new values compile nothing."""

    hyper: Hyper
    rank: Any  # columns from here on stay zero
    learning_rate: Any = None  # None: derived from the loss
    pace: Any = 0.0  # the share of the run that one epoch is
    key: Any = None  # of this epoch, for `arrays.key`


class Plan(NamedTuple):
    """The data as a solver reads them, shared by all runs.

    Attributes:
        arrays: for table terms. Its layout keeps only the order of the rows.
        sample: a few ratings, at which to measure the pair terms' curvature.
        tiles: in the solver's own arrangement.
    """

    arrays: Arrays
    sample: Any
    tiles: Any


@dataclasses.dataclass(frozen=True)
class Solver(abc.ABC):
    """A way to minimize `formula`. It is hashable, so that its methods compile once.

    Attributes:
        mesh: devices over which to shard the ratings.
        threads: the shares of one step, which run at once. Only 1 can be traced.
        seal: the fingerprint of any code of the user's that it runs, beside the loss.
    """

    formula: Formula
    mesh: Mesh | None = None
    threads: int = 1
    seal: str = ""
    name: ClassVar[str]
    epochs: ClassVar[int]  # by default
    has_rate: ClassVar[bool] = False  # whether it takes a learning rate
    decays: ClassVar[bool] = False  # whether its steps shrink with `remaining`

    def spread(self, arrays: Arrays, mesh: Mesh | None) -> Solver:
        """This solver, set to use a mesh, or else the cores of a CPU."""
        if self.formula.has_triples:  # a sampled item may lie in any worker's share
            return self
        threads = self.threads_for(arrays) if mesh is None and runtime.profile().threaded else 1
        return dataclasses.replace(self, mesh=mesh, threads=threads)

    def sealed(self, params: Params, arrays: Arrays, hyper: Hyper) -> Solver:
        """This solver, compiled again if the user's code now computes something else."""
        return dataclasses.replace(self, formula=sealed(self.formula, params, arrays, hyper))

    def threads_for(self, arrays: Arrays) -> int:
        """Into how many shares to cut a step on these data."""
        return 1

    @abc.abstractmethod
    def plan(self, arrays: Arrays) -> Plan:
        """Arrange the data."""

    @abc.abstractmethod
    def init(self, plan: Plan, params: Params, settings: Settings) -> Any:
        """The state that starts from `params`."""

    @abc.abstractmethod
    def step(
        self, plan: Plan, state: Any, settings: Settings, remaining: Any
    ) -> tuple[Any, jax.Array]:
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

    def upload(self, arrays: Arrays) -> tuple[Arrays, Arrays | None]:
        """A plan's arrays and its sample, with what every epoch reads put on the devices once.

        Where tiles hold the ratings, their columns stay on the host: a copy would undo a mesh's
        sharding, and gain nothing on a CPU. A kernel uploads only the arguments that it reads.
        """
        formula, layout = self.formula, arrays.layout
        tiled = formula.pair_terms and (
            self.mesh or runtime.profile().threaded or not formula.table_terms
        )
        fields = ["user_counts", "item_counts", "mean", "lowest", "highest"]
        fields += [] if tiled else ["users", "items", "ratings"]
        per_rating = [name for name, g in arrays.graphs.items() if getattr(g, "ndim", 2) == 1]
        kept = per_rating if tiled else formula.pair_graphs
        fields += ["whole", "unrated"]
        moved, graphs = runtime.place(
            (
                {name: getattr(arrays, name) for name in fields},
                {name: graph for name, graph in arrays.graphs.items() if name not in kept},
            ),
            self.mesh,
        )
        arrays, some = arrays.replace(graphs=arrays.graphs | graphs), None
        if layout is not None:  # tiles replace its chunks
            layout = dataclasses.replace(layout, order=None, starts=None, sizes=None, owners=None)
        if formula.pair_terms:
            some = sample(arrays, formula.pair_graphs)
            read = {name: some.graphs[name] for name in (*graphs, *formula.pair_graphs)}
            shared = ("user_counts", "item_counts", "whole", "unrated")
            some = some.replace(graphs=read, cells={}, **{name: moved[name] for name in shared})
        layout, some = runtime.place((layout, some), self.mesh)
        return arrays.replace(layout=layout, **moved), some

    def trainable(self, change: Any, settings: Settings) -> Any:
        """`change`, with zeros for frozen tables and for columns past the rank."""
        if not isinstance(change, Params):
            return change
        frozen = {
            name: jax.tree.map(jax.numpy.zeros_like, getattr(change, name))
            for name in self.formula.frozen
        }
        return mask_rank(change, settings.rank).replace(**frozen)

    def probe(self, params: Params, settings: Settings) -> Params:
        """A fixed random direction in which to measure curvature."""
        tables, structure = jax.tree.flatten(params)
        random = [noise(0, 8 + n, t.shape).astype(t.dtype) for n, t in enumerate(tables)]
        return self.trainable(jax.tree.unflatten(structure, random), settings)
