"""The ratings copied out in a layout's order, and the loop that visits them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf import runtime
from jaxemf.linalg.blocks import padded_size
from jaxemf.objectives.arrays import Arrays
from jaxemf.objectives.formula import Formula
from jaxemf.solvers.layout import Layout

T = TypeVar("T")


class Tile(NamedTuple):
    """Chunks of ratings. Slots from `sizes` on are padding.

    For triple terms, `others` and the graphs that they read are twice as wide: each rated item's
    sampled one stands in the second half.
    """

    owners: Any  # [chunks]
    sizes: Any  # [chunks]
    others: Any  # [chunks, width]
    ratings: Any  # [chunks, width]
    graphs: dict[str, Any]  # each [chunks, width]
    clock: Any  # how many tiles its rows' blocks have had so far in the epoch

    @property
    def live(self) -> jax.Array:
        """Which slots hold a rating, or the sampled item of one."""
        return (np.arange(self.others.shape[1]) % self.ratings.shape[1])[None] < self.sizes[:, None]

    @property
    def rated(self) -> jax.Array:
        """Which slots hold a rating."""
        return jnp.arange(self.others.shape[1])[None] < self.sizes[:, None]


class Stack(NamedTuple):
    """Tiles along a leading axis.

    With a `count`, spare tiles may follow, so that another split of the same data finds its program
    compiled. Without one, the loop has a fixed length and can be differentiated.
    """

    tiles: Tile
    count: Any

    def fold(self, visit: Callable[[T, Tile], tuple[T, Any]], carry: T) -> tuple[T, jax.Array]:
        """`carry, loss = visit(carry, tile)` for each tile: the last carry, and the total loss."""
        if self.count is None:
            carry, losses = jax.lax.scan(visit, carry, self.tiles)
            return carry, losses.sum()

        def step(index: Any, so_far: tuple[T, jax.Array]) -> tuple[T, jax.Array]:
            carry, loss = visit(so_far[0], jax.tree.map(lambda table: table[index], self.tiles))
            return carry, so_far[1].at[index].set(loss)

        losses = jnp.zeros(len(self.tiles.sizes), self.tiles.ratings.dtype)
        carry, losses = jax.lax.fori_loop(np.uint32(0), self.count, step, (carry, losses))
        return carry, losses.sum()

    def with_sampled(self, formula: Formula, arrays: Arrays, dealt: bool) -> Stack:
        """These tiles of users, with the items that `arrays.key` samples.

        `dealt` tiles hold positions in the layout, and the others rows.
        """
        tiles, layout = self.tiles, arrays.layout
        users, items = tiles.owners[..., None].astype(np.int32), tiles.others.astype(np.int32)
        if dealt:
            users, items = layout.users.rows[users], layout.items.rows[items]
        items, graphs = formula.with_sampled(arrays, users, items, tiles.graphs)
        others = (layout.items.positions[items] if dealt else items).astype(np.uint32)
        return self._replace(tiles=tiles._replace(others=others, graphs=graphs))

    def deal(self, count: int) -> list[Stack]:
        """So many stacks of one shape, which between them hold each tile once."""
        room = -(-len(self.tiles.sizes) // count)

        def share(run: np.ndarray) -> Stack:
            chosen = np.pad(run, (0, room - len(run)))
            return Stack(jax.tree.map(lambda table: table[chosen], self.tiles), np.uint32(len(run)))

        return list(map(share, np.array_split(np.arange(self.count), count)))


def partner(group: Any, turn: Any, groups: int) -> Any:
    """The others' group that owners' `group` works on in this turn.

    With XOR, merging neighboring blocks into groups keeps the order in which each row meets its
    ratings, so the result is the same for any power of two of threads or devices.
    """
    return group ^ turn if groups.bit_count() == 1 else (group + turn) % groups


def stack(
    arrays: Arrays, graphs: list[str], groups: int, group: int, turn: int, spare: bool = True
) -> Stack:
    """The tiles that one of `groups` workers visits in one turn, indexed within its groups.

    Works on NumPy and on traced arrays alike. `spare` tiles let other data share the program.
    """
    layout: Layout = arrays.layout
    blocks, _, steps, _ = layout.starts.shape
    size = blocks // groups
    shift, offset = np.indices((size, size))
    own = group * size + offset
    other = partner(group, turn, groups) * size + partner(offset, shift, size)
    clock = ((turn * size + shift)[..., None] * steps + np.arange(steps)).astype(np.int32)
    threaded = runtime.profile().threaded
    # The blocks of a round share no row, so an accelerator takes them in one step.
    clock = (clock if threaded else clock[:, 0]).ravel()
    count = len(clock)
    order = np.arange(padded_size(count) if spare and not runtime.tracing() else count) % count

    def pick(table: Any) -> Any:
        picked = table[own, other] if threaded else table[own, other].swapaxes(1, 2)
        return picked.reshape(count, -1)[order]

    starts = pick(layout.starts)[..., None]
    slots = layout.order.take(starts + np.arange(layout.width)[None, None], mode="clip")
    slots = slots if runtime.tracing() else slots.astype(np.intp)  # or each `take` would convert
    own_side, other_side = layout.orient(layout.users, layout.items)
    other_rows = layout.orient(arrays.users, arrays.items)[1].take(slots)
    positions = (other_side.positions % (len(other_side.rows) // groups)).astype(np.uint32)
    tiles = Tile(
        owners=(pick(layout.owners) % (len(own_side.rows) // groups)).astype(np.uint32),
        sizes=pick(layout.sizes),
        others=positions.take(other_rows),
        ratings=arrays.ratings.take(slots),
        graphs={name: arrays.graphs[name].take(slots) for name in graphs},
        clock=clock[order],
    )
    return Stack(tiles, None if runtime.tracing() else np.uint32(count))
