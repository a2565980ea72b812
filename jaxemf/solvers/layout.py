"""The order in which solvers visit the ratings. It depends on the data alone.

Users and items are each dealt into B blocks of equal load. One side, the owners, has each row's
ratings in a block cut into chunks, and a tile is a stack of chunks: the owner's vector is read
once per chunk, and a tile stays in cache. All tiles have one shape, so one program serves them.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime, threads
from jaxemf.errors import LimitError
from jaxemf.limits import MAX_PAIRS
from jaxemf.objectives.arrays import Arrays

_STATIC = {"static": True}
_WIDTHS = (1, 2, 4, 8)
_CHUNK_COST = 1.5  # of moving an owner's row, in ratings
_DEVICE_STEPS = 128  # per epoch; with half as many, the busiest rows converge more slowly
_LEAST_STEPS = 64  # per epoch, so that small data converge too


class Dealt(NamedTuple):
    """One side's rows, dealt into blocks of equal size that are stored end to end."""

    rows: Any  # the row at each position; padding repeats row 0
    positions: Any  # the position of each row


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layout:
    """Chunks of ratings, indexed [owners' block, others' block, tile, chunk].

    Attributes:
        order: the ratings, sorted so that each chunk is a run.
        starts, sizes: each chunk's run in `order`.
        owners: the position of each chunk's owner.
        by_item: whether the owners are the items.
    """

    order: Any
    starts: Any
    sizes: Any
    owners: Any
    users: Dealt
    items: Dealt
    width: int = dataclasses.field(metadata=_STATIC)
    by_item: bool = dataclasses.field(metadata=_STATIC)

    def orient(self, users: Any, items: Any) -> tuple[Any, Any]:
        """(users, items) as (owners, others), and back."""
        return (items, users) if self.by_item else (users, items)


def block_count(ratings: int, devices: int = 1) -> int:
    """B: more blocks let more cores work, and cost padding. A mesh needs one for each device."""
    blocks = 2 ** sum(ratings >= size for size in (20_000, 400_000, 4_000_000, 40_000_000))
    return blocks if blocks % devices == 0 else devices


def _deal(counts: np.ndarray, blocks: int) -> Dealt:
    """Deal rows from the busiest down, back and forth, so that blocks get equal loads."""
    size = -(-len(counts) // blocks)
    turn, block = np.divmod(np.arange(len(counts), dtype=np.int32), blocks)
    positions = np.empty(len(counts), np.int32)
    positions[np.argsort(-counts, kind="stable")] = (
        np.where(turn % 2, blocks - 1 - block, block) * size + turn
    )
    rows = np.zeros(blocks * size, np.int32)
    rows[positions] = np.arange(len(counts))
    return Dealt(rows, positions)


def _cost(counts: np.ndarray, blocks: int, width: int) -> float:
    """About what an epoch costs, in ratings, if these rows own chunks of this width."""
    runs = np.minimum(counts, blocks)
    chunks = np.maximum(runs, (counts + runs * (width - 1) / 2) / width).sum()
    return chunks * (width + _CHUNK_COST)


def lay_out(arrays: Arrays, devices: int = 1, by_user: bool = False) -> Layout:
    """Plan the tiles of host `arrays`, in time and memory that follow the number of ratings.

    `by_user` makes the users the owners, as triple terms need; otherwise the cheaper side is.
    """
    if len(arrays.ratings) > MAX_PAIRS:
        raise LimitError(
            f"{len(arrays.ratings):,} pairs are above the limit of {MAX_PAIRS:,}. Train on fewer."
        )
    blocks = block_count(len(arrays.ratings), devices)
    counts, rows = (arrays.user_counts, arrays.item_counts), (arrays.users, arrays.items)
    sides = (0,) if by_user else (0, 1)
    _, by_item, width = min((_cost(counts[s], blocks, w), s, w) for s in sides for w in _WIDTHS)
    dealt = [_deal(side, blocks) for side in counts]
    own, other = by_item, 1 - by_item
    order, bounds = _sort(dealt[own], rows[own], dealt[other], rows[other], blocks)

    chunks = -(-np.diff(bounds) // width).reshape(blocks, -1, blocks)
    # The chunks of one owners' block, if all were full: a shape that similar data share.
    full = len(order) // (blocks * width)
    if (device := runtime.profile()).threaded:
        # A mesh's extra blocks must not crowd a row's ratings into fewer tiles.
        height = full * block_count(len(order)) // _LEAST_STEPS
        height = int(np.clip(height, 1, device.solver_tile // width))
    else:  # few, large steps
        height = min(full // _DEVICE_STEPS + 1, device.solver_tile // width)
    steps = -(-int(chunks.sum(1).max()) // height)
    # A row's chunks go to different tiles, whose order is then shuffled.
    turn = np.random.default_rng(0).permutation(steps)
    places = (turn[None] * height + np.arange(height)[:, None]).ravel()
    tables = np.zeros((3, blocks, blocks, steps * height), np.int32)
    starts, sizes, owners = tables
    for a, b in np.ndindex(blocks, blocks):
        count = chunks[a, :, b]
        owner = np.repeat(np.arange(len(count)) + a * len(count), count)
        nth = np.arange(len(owner)) - np.repeat(np.cumsum(count) - count, count)
        start, where = bounds[owner * blocks + b] + nth * width, places[: len(owner)]
        starts[a, b, where], owners[a, b, where] = start, owner
        sizes[a, b, where] = np.minimum(bounds[owner * blocks + b + 1] - start, width)
    starts, sizes, owners = tables.reshape(3, blocks, blocks, steps, height)
    return Layout(order, starts, sizes, owners, dealt[0], dealt[1], width, bool(by_item))


def _sort(
    own: Dealt, own_rows: np.ndarray, other: Dealt, other_rows: np.ndarray, blocks: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ratings by owner and then other, and where each (owner, others' block) run begins."""
    block_of, offset = np.divmod(own.positions, len(own.rows) // blocks)
    block_of = block_of.astype(np.min_scalar_type(blocks)).take(own_rows)

    def sort(block: int) -> tuple[np.ndarray, np.ndarray]:
        ratings = np.flatnonzero(block_of == block)
        columns = other.positions.take(other_rows.take(ratings))
        runs = columns // np.int32(len(other.rows) // blocks)
        runs += (offset * blocks).take(own_rows.take(ratings))
        shape = len(other.rows), len(own.rows)
        entries = sp.coo_array((ratings.astype(np.int32), (columns, runs)), shape=shape)
        entries.has_canonical_format = True  # pairs are distinct, so two counting sorts suffice
        by_run = entries.tocsr().tocsc()
        return by_run.data, np.diff(by_run.indptr)

    orders, lengths = zip(*threads.parallel(sort, range(blocks)), strict=True)
    return np.concatenate(orders), np.concatenate([[0], *lengths]).cumsum(dtype=np.int32)
