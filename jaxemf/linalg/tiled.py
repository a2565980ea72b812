"""The search that compares all rows with one another, a square tile at a time."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

from jaxemf import runtime, threads
from jaxemf.linalg import blocks
from jaxemf.linalg.product import Entries, Tiles, densified, multiply, pad, panel_width
from jaxemf.linalg.split import shares
from jaxemf.linalg.top import Lists, Shortlists, empty_lists, most_rows, strongest, without_own

LITTLE = 2**32  # multiplications that NumPy finishes before a kernel would have compiled
_SHALLOW = 1024  # of those, that selecting costs for each pair


class Side(NamedTuple):
    """Some rows in one fixed shape: as a tile on the left of a product, or as a panel."""

    ids: Any
    squared_norms: Any
    vectors: Any
    marks: Any = None


def closeness(dots: Any, squared_norms: Any) -> Any:
    """Ranks one query's candidates as the cosine does. With no root, equal cosines stay equal."""
    return dots * abs(dots) / squared_norms


@runtime.kernel(static_argnames=("k", "mesh"))
def compare(tile: Side, panel: Side, least: jax.Array, k: int | None, mesh: Mesh | None) -> Any:
    """The closeness of two sides' rows; 0 for a row and itself, or with under `least` marks shared.

    With no k, returns it as the tile's rows see it and as the panel's do. Otherwise returns each
    tile row's k largest non-zero values, and their ids.
    """

    def search(tile: Side, panel: Side, least: jax.Array) -> Any:
        tile = tile._replace(
            vectors=_dense(tile.vectors, panel.vectors), marks=_dense(tile.marks, panel.marks)
        )
        allowed = tile.ids[:, None] != panel.ids[None]
        if tile.marks is not None:
            allowed &= multiply.pure(tile.marks, panel.marks) >= least
        dots = jnp.where(allowed, multiply.pure(tile.vectors, panel.vectors), 0)
        ahead = closeness(dots, panel.squared_norms[None])
        if k is None:
            return ahead, closeness(dots, tile.squared_norms[:, None])
        places, values = strongest(ahead, k)
        found = values, panel.ids[places]
        return found if mesh is None else jax.lax.all_gather(found, mesh.axis_names, tiled=True)

    if mesh is not None:
        split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
        search = jax.shard_map(
            search, mesh=mesh, in_specs=(split, whole, whole), out_specs=whole, check_vma=False
        )
    return search(tile, panel, least)


def _dense(tile: Any, panel: Any) -> Any:
    """A device's share of a tile, if it came as its entries."""
    if not isinstance(tile, Entries) or tile.cols.ndim == 1:
        return tile
    return densified(Entries(*(part[0] for part in tile)), len(panel)).astype(panel.dtype)


def _at_once(vectors: Any, squared_norms: np.ndarray, k: int, marks: Any, least: int) -> Lists:
    """`nearest_in_tiles` in one product of NumPy's."""

    def products(matrix: sp.csr_array) -> np.ndarray:
        dense = matrix.astype(np.float32).toarray()
        return dense @ dense.T

    dots = products(vectors) if marks is None else products(vectors) * (products(marks) >= least)
    return strongest(without_own(closeness(dots, squared_norms), np.arange(len(dots))), k)


@runtime.untraced()
def nearest_in_tiles(
    vectors: sp.csr_array,
    squared_norms: np.ndarray,
    k: int,
    dtype: Any = np.float32,
    marks: sp.csr_array | None = None,
    least: int = 0,
    mesh: Mesh | None = None,
) -> Lists:
    """Each row's k closest other rows, and their `closeness`. The product is taken in `dtype`.

    Args:
        marks, least: a 0/1 matrix, and how many of its columns two rows must share to be close.
    """
    # A CPU selects several times faster on the host, where one tile serves both of its sides.
    on_host, sizes = mesh is None and runtime.profile().selects_on_host, blocks.lengths(vectors)
    order = np.flatnonzero(sizes if marks is None else sizes * (blocks.lengths(marks) >= least))
    if on_host and len(sizes) ** 2 * max(vectors.shape[1], _SHALLOW) <= LITTLE:
        return _at_once(vectors, squared_norms, k, marks, least)
    if on_host:  # longest first: a pair costs as many steps as its later row has entries
        order = order[np.argsort(-sizes[order], kind="stable")]
    factors = [(vectors, dtype)] if marks is None else [(vectors, dtype), (marks, np.int8)]
    column_bytes = sum(matrix.shape[1] * np.dtype(kind).itemsize for matrix, kind in factors)
    most = min(3 * runtime.profile().tile_height, most_rows(len(sizes)) // 2)
    width = panel_width(len(order), column_bytes, most)
    height = blocks.round_up(width, mesh.size if mesh else 1)
    tiles = [Tiles(matrix[order], height, kind, thin=on_host) for matrix, kind in factors]
    runs = blocks.slices(len(order), width)
    best = [Shortlists(height, len(sizes), k) for _ in runs]

    def side(run: int, size: int, matrices: list[Any]) -> Side:
        ids = pad(order[runs[run]], size, np.int32)
        return Side(ids, squared_norms[ids], *matrices)

    @functools.cache
    def placed(run: int) -> Side:
        """A tile goes to the devices once, as its entries."""
        devices = mesh.size if mesh else 1
        parts = [
            shares(m[order[runs[run]]], height // devices, devices, coarse=True) for m, _ in factors
        ]
        return runtime.place(side(run, height, parts), mesh, split=True)

    def meet(panel: Side, own: int, other: int) -> None:
        if on_host:
            tile = side(other, height, [each[runs[other]] for each in tiles])
            ahead, back = map(np.asarray, compare(tile, panel, np.float32(least), None, None))
            best[other].offer(ahead, np.asarray(panel.ids))
            if other != own:
                best[own].offer(back.T, tile.ids)
        else:
            found = compare(placed(other), panel, np.float32(least), min(k, width), mesh)
            best[other].offer(*map(np.asarray, found))

    for own, rows in enumerate(runs):
        panel = runtime.place(side(own, width, [each.panel(rows, width) for each in tiles]), mesh)
        # The devices of a mesh must meet their collectives in one order.
        each = threads.parallel if mesh is None else map
        list(each(functools.partial(meet, panel, own), range(own if on_host else 0, len(runs))))
    cols, values = empty_lists(len(sizes), k)
    for run, shortlists in zip(runs, best, strict=True):
        ids = order[run]
        cols[ids], values[ids] = (part[: len(ids)] for part in shortlists.lists())
    return cols, values
