"""Tiled, stratified stochastic gradient descent.

Workers hold disjoint groups of users and of items, so no update is lost and every run gives the
same result. Table terms are replaced once per epoch by a bound that treats each row alone (see
`bounds.py`), and each of a row's ratings carries an equal share of it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf import machine, runtime, threads
from jaxemf.linalg.traced import namespace
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.start import reach
from jaxemf.runtime import Kernel, kernel
from jaxemf.solvers import bounds, ring
from jaxemf.solvers import derivatives as d
from jaxemf.solvers.contract import Plan, Settings, Solver
from jaxemf.solvers.derivatives import Side
from jaxemf.solvers.tiles import Stack, Tile, partner, stack

_SLOWING = 0.001  # a row with 1 / this many ratings takes steps √2 times smaller
_RARE = 20  # an item with this many ratings takes half steps
_MOST_AT_ONCE = 8  # ratings of one row in a tile: a whole chunk
_CROWD = 5  # a row with more ratings than this in every tile takes smaller steps
_STRIDE = 0.14  # the two sides' steps add up, and (_MOST_AT_ONCE + _CROWD) times this is below 2
_GROWTH = 3  # of a row's squared length, that the steps allow for
_FIRST_TURNS = 3  # of the bound's power iteration, so that the first bound holds too
_MARGIN_STRIDE = 0.05  # of one row, that a typical triple adds to another at the start


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schedule:
    """How a pass goes through the tiles. Data that differ in the first four share a program."""

    blocks: jax.Array | np.number
    steps: jax.Array | np.number  # tiles in a block
    every: jax.Array | np.number  # the loss is summed on one tile in so many
    tally: jax.Array | np.number  # and multiplied by this
    by_item: bool = dataclasses.field(metadata={"static": True})
    sampled: bool = dataclasses.field(metadata={"static": True})  # whether `every` is above 1


class Rows(NamedTuple):
    """A group of one side's rows, in the layout's order, with all that updating them takes."""

    values: Side
    steps: Side
    counts: jax.Array
    pull: Side | None = None  # the table terms' gradient, per rating, is pull + stiffness * value
    stiffness: Side | None = None


class State(NamedTuple):
    groups: tuple[Any, ...]  # the owners' Rows and the others', for each thread
    shell: Params  # the extras, and empty tables of the true width
    probe: Any  # see bounds.Bound; None without table terms
    room: Any  # the squared length of a row up to which the steps are safe


@dataclasses.dataclass(frozen=True)
class SGD(Solver):
    """Steps shrink with a row's number of ratings, and decay linearly to zero."""

    name: ClassVar[str] = "sgd"
    has_rate: ClassVar[bool] = True
    epochs: ClassVar[int] = 30
    decays: ClassVar[bool] = True

    def threads_for(self, arrays: Arrays) -> int:
        return min(len(arrays.layout.starts), 2 ** (machine.core_count().bit_length() - 1))

    def plan(self, arrays: Arrays) -> Plan:
        graphs, turns = self.formula.pair_graphs, range(self.threads)

        def arrange(group: int) -> list[Stack]:
            return [jax.device_put(stack(arrays, graphs, self.threads, group, t)) for t in turns]

        arranged = (
            ring.shard_tiles(arrays, graphs, self.mesh)
            if self.mesh
            else threads.parallel(arrange, turns)
        )
        sizes = arrays.layout.sizes
        every = max(1, int(len(arrays.ratings) // runtime.profile().tallied))
        tally = len(arrays.ratings) / sizes[:, :, ::every].sum().astype(arrays.ratings.dtype)
        blocks, steps = np.int32(len(sizes)), np.int32(sizes.shape[2])
        schedule = Schedule(blocks, steps, np.int32(every), tally, arrays.layout.by_item, every > 1)
        return Plan(*self.upload(arrays), (arranged, schedule))

    def init(self, plan: Plan, params: Params, settings: Settings) -> State:
        arrays = plan.arrays
        steps, room, probe = _init(
            self, plan._replace(tiles=(None, plan.tiles[1])), params, settings
        )
        rows = list(map(Rows, d.sides(params), steps, (arrays.user_counts, arrays.item_counts)))
        state = _moving(_deal, self, arrays.layout, rows, params, probe, room)
        state = state if self.mesh or runtime.tracing() else jax.device_put(state)
        if not self.formula.table_terms:
            return state

        def turn(probe: Params) -> Params:
            return self._bounded(arrays, state._replace(probe=probe), settings)[0].probe

        probe = runtime.repeat(turn, state.probe, _FIRST_TURNS)
        return self._bounded(arrays, state._replace(probe=probe), settings)[0]

    def _bounded(self, arrays: Arrays, state: State, settings: Settings) -> tuple[State, Any]:
        """Without its old bound, every state shares one program."""
        bare = tuple(tuple(Rows(*rows[:3]) for rows in group) for group in state.groups)
        return _bound(self, arrays, state._replace(groups=bare), settings)

    def step(
        self, plan: Plan, state: State, settings: Settings, remaining: Any
    ) -> tuple[State, Any]:
        graphs = plan.arrays.graphs if self.formula.transform else {}
        decay, (tiles, schedule) = (
            (remaining, settings.pace) if self.decays else (1.0, 0.0),
            plan.tiles,
        )
        shared = settings.hyper, plan.arrays.mean, graphs, decay, schedule
        if self.formula.has_triples:
            tiles = [[_with_sampled(self.formula, plan.arrays, tiles[0][0], settings.key)]]
        if self.mesh:
            rows, loss = _around_ring(self, state.groups[0], tiles, shared)
            state = state._replace(groups=(rows,))
        else:
            owners, others = (list(side) for side in zip(*state.groups, strict=True))

            def work(group: int, turn: int) -> Any:
                far = partner(group, turn, self.threads)
                rows, own_tiles = (owners[group], others[far]), tiles[group][turn]
                (owners[group], others[far]), loss = _visit(self, rows, own_tiles, shared)
                return loss if self.threads == 1 else float(loss)

            groups = range(self.threads)
            losses = [threads.parallel(work, groups, [turn] * self.threads) for turn in groups]
            state = state._replace(groups=tuple(zip(owners, others, strict=True)))
            loss = sum(part for turn in losses for part in turn) if groups[1:] else losses[0][0]
        if self.formula.table_terms:
            state, value = self._bounded(plan.arrays, state, settings)
            loss = loss + value if runtime.tracing() else float(loss) + float(value)
        return state, loss

    def params(self, plan: Plan, state: State) -> Params:
        return _moving(_params, self, plan.arrays.layout, state)

    def pack(self, state: State) -> State:
        joined = jax.tree.map(lambda *parts: namespace(parts).concatenate(parts), *state.groups)
        return state._replace(groups=(joined,))

    def unpack(self, state: State) -> State:
        (rows,) = state.groups
        if self.mesh:
            return state._replace(groups=(ring.shard_rows(rows, self.mesh),))

        def group(index: int) -> Any:
            return jax.tree.map(lambda t: namespace(t).split(t, self.threads)[index], rows)

        return state._replace(groups=tuple(group(index) for index in range(self.threads)))


@dataclasses.dataclass(frozen=True)
class ConstantSGD(SGD):
    """The papers' procedure: one step size for every row and every epoch."""

    name: ClassVar[str] = "constant_sgd"
    decays: ClassVar[bool] = False


def _step_sizes(solver: SGD, plan: Plan, params: Params, settings: Settings) -> Sequence[Side]:
    """Each row's step. The default is a share of the one that would fit a rating at once."""
    arrays, biased, some = plan.arrays, params.user_bias is not None, plan.sample
    norm, schedule = jnp.maximum(reach(arrays, biased), _longest(params)), plan.tiles[1]
    for vectors in d.partners(solver.formula, params, some) if solver.formula.transform else ():
        norm = jnp.maximum(norm, (vectors**2).sum(1).max())
    rate, samples = settings.learning_rate, solver.formula.has_triples
    if rate is None:
        pairs = solver.formula.pairs(params, some)
        bend = d.curvature(solver.formula, pairs, settings.hyper)
        sharpest = (bend.fit * norm + bend.ridge).max()
        if samples:  # a margin has no target to reach, so rows grow until a ridge stops them
            slope = d.slopes(solver.formula, pairs, settings.hyper)[1]["dot"]
            sharpest = jnp.maximum(sharpest, _STRIDE / _MARGIN_STRIDE * jnp.abs(slope).mean())
        rate = _STRIDE / jnp.where(sharpest > 0, sharpest, 1)

    def side(counts: jax.Array, factors: str, bias: str) -> Side:
        # A row that fills a tile would take many steps from one stale gradient.
        visits = schedule.blocks * schedule.steps
        step = rate * jnp.minimum(1, _CROWD * visits / jnp.maximum(counts, 1))
        bias_step = step
        if solver.decays:
            step = jnp.minimum(step, rate / jnp.sqrt(1 + _SLOWING * counts))
            # A bias meets 1 where factors meet a vector of this norm, and it settles sooner.
            bias_step = step * norm / (3 * jnp.sqrt(1 + counts / 15))
            if factors == "items" and not samples:
                # Else an item with one good rating would top every list.
                step *= counts / (counts + _RARE)
        shrinking = (
            settings.hyper["bias_ridge"] * _MOST_AT_ONCE / jnp.maximum(counts, _MOST_AT_ONCE)
        )
        bias_step /= 1 + bias_step * shrinking
        frozen = solver.formula.frozen
        return Side(step * (factors not in frozen), bias_step * (bias not in frozen))

    users = side(arrays.user_counts, "users", "user_bias")
    items = side(arrays.item_counts + (samples and arrays.item_counts.mean()), "items", "item_bias")
    return [steps if biased else steps._replace(bias=None) for steps in (users, items)]


def _longest(params: Params) -> jax.Array:
    """The largest squared length of a row."""
    return jnp.concatenate([(table**2).sum(1) for table in (params.users, params.items)]).max()


def _arrange(solver: SGD, layout: Any, per_side: Sequence[Any]) -> tuple[Any, Any]:
    """Tables for (users, items) in the layout's order and width, as (owners, others)."""
    dealt = d.gather(per_side[0], layout.users.rows), d.gather(per_side[1], layout.items.rows)
    return layout.orient(*(dealt if solver.formula.transform else jax.tree.map(d.widen, dealt)))


@kernel(static_argnums=0)
def _init(solver: SGD, plan: Plan, params: Params, settings: Settings) -> Any:
    """The steps, the `room` and the `probe` that a run starts with."""
    room = _GROWTH * jnp.maximum(_longest(params), reach(plan.arrays, params.user_bias is not None))
    probe = bounds.first_probe(solver, params, settings) if solver.formula.table_terms else None
    return _step_sizes(solver, plan, params, settings), room, probe


def _moving(work: Kernel, solver: SGD, *arguments: Any) -> Any:
    """`work` that only moves rows. On a CPU, NumPy is done before it would have compiled."""
    if runtime.tracing() or solver.mesh or not runtime.on_cpu():
        return work(solver, *arguments)
    return work.pure(solver, *jax.tree.map(np.asarray, arguments))


@kernel(static_argnums=0)
def _deal(solver: SGD, layout: Any, rows: Any, params: Params, probe: Any, room: Any) -> State:
    shell = Params(params.users[:0], params.items[:0], extras=params.extras)
    return solver.unpack(State((_arrange(solver, layout, rows),), shell, probe, room))


@kernel(static_argnums=0)
def _params(solver: SGD, layout: Any, state: State) -> Params:
    users, items = layout.orient(*solver.pack(state).groups[0])
    dealt = (users, layout.users), (items, layout.items)
    tables = [d.gather(rows.values, side.positions) for rows, side in dealt]
    width = state.shell.users.shape[1]
    params = d.with_sides(state.shell, *(t._replace(factors=t.factors[:, :width]) for t in tables))
    return ring.replicate(params, solver.mesh)


@kernel(static_argnums=0)
def _bound(solver: SGD, arrays: Arrays, state: State, settings: Settings) -> tuple[State, Any]:
    """The state with the table terms bounded around it, and their value."""
    params, state = _params(solver, arrays.layout, state), solver.pack(state)
    bound = bounds.bound(solver, arrays, params, settings, state.probe)
    fields = bound.params, bound.pull, bound.stiffness
    moved = _arrange(solver, arrays.layout, list(zip(*map(d.sides, fields), strict=True)))
    adapts = solver.decays and not solver.formula.has_triples
    # Table terms may draw rows far out, where the ratings bend the loss more sharply.
    room = jnp.maximum(state.room, _longest(bound.least) * adapts)
    slower = functools.partial(jnp.multiply, state.room / room)
    rows = tuple(
        Rows(values, jax.tree.map(slower, old.steps), old.counts, pull, stiffness)
        for old, (values, pull, stiffness) in zip(state.groups[0], moved, strict=True)
    )
    shell = state.shell.replace(extras=bound.params.extras)
    return solver.unpack(State((rows,), shell, bound.probe, room)), bound.value


@kernel(static_argnums=0)
def _with_sampled(formula: Formula, arrays: Arrays, tiles: Stack, key: Any) -> Stack:
    return tiles.with_sampled(formula, arrays.replace(key=key), dealt=True)


def _update(
    rows: Rows, index: Any, times: Any, values: Side, gradient: Side, decay: Any, visits: Any
) -> Rows:
    """Step the rows at `index`, each of which holds `times` ratings in this one of its `visits`."""

    def move(table: Any, value: Any, slope: Any, step: Any, *bound: Any) -> jax.Array:
        step = step * decay
        if bound:
            pull, stiffness = bound
            slope += d.per_row(times, value) * (pull + d.per_row(stiffness, value) * value)
            at_once = jnp.maximum(_MOST_AT_ONCE, 2 * d.gather(rows.counts, index) / visits)
            step /= 1 + step * stiffness * at_once
        return table.at[index].add(-d.per_row(step, slope) * slope, **d.IN_BOUNDS)

    known = (rows.steps,) if rows.pull is None else (rows.steps, rows.pull, rows.stiffness)
    moved = jax.tree.map(move, rows.values, values, gradient, *d.gather(known, index))
    return rows._replace(values=moved)


@kernel(static_argnums=0, donate_argnums=1)
def _visit(
    solver: SGD, rows: Any, tiles: Stack, shared: Any
) -> tuple[tuple[Rows, Rows], jax.Array]:
    """One pass over tiles whose rows all lie in this group of owners and this group of others."""
    (hyper, mean, graphs, (remaining, pace), schedule), by_item = shared, shared[-1].by_item
    visits = schedule.blocks * schedule.steps
    tick = pace / visits

    def scored(values: tuple[Side, Side]) -> tuple[Side, Side]:
        users = values[by_item]
        users = users._replace(factors=solver.formula.user_vectors(users.factors, graphs))
        return (values[0], users) if by_item else (users, values[1])

    def step(rows: tuple[Rows, Rows], tile: Tile) -> tuple[Any, jax.Array]:
        # The step stays whole for about one epoch, and then falls to zero.
        (own, other), decay = rows, jnp.minimum(1, (1 + pace) * (remaining - tick * tile.clock))
        values = d.gather(own.values, tile.owners), d.gather(other.values, tile.others)
        vectors, pull = jax.vjp(scored, values)
        counts = own.counts, other.counts
        at = solver.formula, hyper, tile, vectors, counts, mean, by_item
        loss, slopes = d.tile_gradients(*at)
        if schedule.sampled:  # the loss above is then compiled away
            tallied = jax.lax.rem(jax.lax.rem(tile.clock, schedule.steps), schedule.every) == 0
            nothing = jnp.zeros_like(loss)
            loss = jax.lax.cond(tallied, lambda: d.tile_gradients(*at)[0], lambda: nothing)
        (slopes,) = pull(slopes)
        own = _update(own, tile.owners, tile.sizes, values[0], slopes[0], decay, visits)
        return (
            own,
            _update(other, tile.others, tile.rated, values[1], slopes[1], decay, visits),
        ), loss

    rows, loss = tiles.fold(step, rows)
    return rows, schedule.tally * loss


@kernel(static_argnums=0, donate_argnums=1)
def _around_ring(solver: SGD, rows: Any, tiles: Stack, shared: Any) -> Any:
    assert solver.mesh is not None
    return ring.rotate(lambda *args: _visit(solver, *args), solver.mesh, rows, tiles, shared)
