"""Blocks of rows of bounded size, and small operations on CSR arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf.linalg.links import Links
from jaxemf.linalg.shapes import Positions
from jaxemf.linalg.traced import is_traced, take

Block: TypeAlias = Any  # [rows, columns]: a NumPy or CSR array; if traced, a JAX array or `Links`

BLOCK_ENTRIES = 2**21  # of a result, per thread
FEW_ROWS = 16  # up to here a request never waits for the compiler


def round_up(size: int, multiple: int) -> int:
    """The least positive multiple that holds `size`."""
    return max(-(-size // multiple), 1) * multiple


def padded_size(size: int) -> int:
    """`size` rounded up by at most an eighth, or to 32s, so that like sizes share a compilation."""
    return round_up(size, 2 ** max(size.bit_length() - 4, 5))


def aligned(height: int, width: int) -> np.ndarray:
    """An empty float32 table that starts at a multiple of 64 bytes: a CPU device won't copy it."""
    room = np.empty(height * width + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: height * width].reshape(height, width)


def slices(size: int, step: int) -> list[slice]:
    """Cut range(size) into runs of `step`."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def spans(costs: np.ndarray, budget: int | None = None) -> list[slice]:
    """Cut positions into runs that each cost at most `budget`, or hold a single position."""
    totals = np.concatenate([[0], np.cumsum(costs + 1)])
    runs, start = [], 0
    while start < len(costs):
        fits = np.searchsorted(totals, totals[start] + (budget or BLOCK_ENTRIES), "right") - 1
        runs.append(slice(start, max(int(fits), start + 1)))
        start = runs[-1].stop
    return runs


def lengths(matrix: sp.csr_array) -> np.ndarray:
    """Matrix entries in each row."""
    return np.diff(matrix.indptr).astype(np.int64)


def starts(sizes: np.ndarray) -> np.ndarray:
    """Where rows of these lengths start, and the last one ends, in the smallest index type."""
    totals = np.concatenate([[0], np.cumsum(sizes)])
    return totals.astype(sp.get_index_dtype(maxval=totals[-1]))


def row_of(matrix: sp.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), lengths(matrix))


def positions(matrix: sp.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the entries of these rows are stored, end to end, and how many each row has."""
    firsts = matrix.indptr[rows]
    sizes = matrix.indptr[rows + 1] - firsts
    return np.arange(sizes.sum()) + (firsts - sizes.cumsum() + sizes).repeat(sizes), sizes


def row_sums(matrix: sp.csr_array, values: Any) -> Any:
    """Sum `values`, one per stored entry, over each row; on the host, in float64."""
    if is_traced(values):
        return refill(matrix, values).sum(1)
    sums, filled = np.zeros(matrix.shape[0]), lengths(matrix) > 0
    sums[filled] = np.add.reduceat(values, matrix.indptr[:-1][filled], dtype=np.float64)
    return sums


def refill(matrix: sp.csr_array, values: Any) -> Any:
    """The same entries with other values: a matrix that shares its indices, or traced `Links`."""
    if is_traced(values):
        return Links(row_of(matrix), matrix.indices, values, matrix.shape)
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def take_rows(matrix: Block, rows: Positions) -> Block:
    """`matrix[rows]`. It is dense if either is traced."""
    if sp.issparse(matrix) and not is_traced(rows):
        return matrix[rows]
    return Links.of(matrix).toarray(rows) if is_sparse(matrix) else take(matrix, rows)


def apply(function: Callable[..., Any], *blocks: Block) -> Block:
    """`function` of each entry. Sparse blocks must store the same entries, and 0 must give 0."""
    first = blocks[0]
    if isinstance(first, Links):
        return dataclasses.replace(first, values=function(*(block.values for block in blocks)))
    if sp.issparse(first):
        return refill(first, function(*(block.data for block in blocks)))
    return function(*blocks)


def without(block: Block, other: Block) -> Any:
    """The block, dense, with 0 wherever `other` is not 0; on the host, in place."""
    values = densify(block)
    if is_traced(other):
        return values * (other == 0)
    values = np.ascontiguousarray(values)
    values[row_of(other), other.indices] = 0
    return values


def is_sparse(block: Block) -> bool:
    return isinstance(block, Links) or sp.issparse(block)


def pattern(matrix: sp.csr_array) -> sp.csr_array:
    """1 in every stored entry, a stored 0 included."""
    return refill(matrix, np.ones(matrix.nnz, np.float32))


def unit_rows(vectors: Block) -> Block:
    """Sparse rows of length 1, whose products are cosines. On the host no entry may be 0."""
    if isinstance(vectors, Links):
        squares = apply(jnp.square, vectors).sum(1)
        return apply(
            lambda v: v / jnp.sqrt(jnp.where(squares > 0, squares, 1))[vectors.rows], vectors
        )
    scaled = np.empty(vectors.nnz, np.float32)
    for rows in spans(lengths(vectors)):
        part = vectors[rows]
        norms = np.sqrt(row_sums(part, np.square(part.data, dtype=np.float64)))
        first = vectors.indptr[rows.start]
        scaled[first : first + part.nnz] = part.data / np.repeat(norms, lengths(part))
    return refill(vectors, scaled)


def reach(matrix: sp.csr_array, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each of `rows`, the sum of `weights` over the columns that it stores."""
    return np.concatenate(
        [pattern(matrix[rows[run]]) @ weights for run in spans(lengths(matrix)[rows])]
    )


def nonzero(block: Any) -> sp.csr_array:
    """A float32 copy that stores only the non-zero entries, with the smallest index type."""
    if sp.issparse(block):
        entries = sp.csr_array(block, dtype=np.float32, copy=True)
        entries.eliminate_zeros()
        index = sp.get_index_dtype(maxval=max(entries.nnz, *entries.shape))
        entries.indices, entries.indptr = sp.safely_cast_index_arrays(entries, index)
        return entries
    entries = np.flatnonzero(block != 0)  # several times faster than SciPy's route
    firsts = np.arange(block.shape[0] + 1) * block.shape[1]
    sizes = np.diff(np.searchsorted(entries, firsts))
    cols = (entries - np.repeat(firsts[:-1], sizes)).astype(np.int32)
    return sp.csr_array((block.ravel()[entries], cols, starts(sizes)), block.shape, np.float32)


def tidy(block: Block) -> sp.csr_array:
    """`nonzero` with sorted indices. A fairly full block sorts fastest by way of a dense array."""
    entries = nonzero(densify(block) if 8 * block.size > block.shape[0] * block.shape[1] else block)
    entries.sort_indices()
    return entries


def densify(block: Block) -> Any:
    """The block as a dense array."""
    return block.toarray() if is_sparse(block) else block
