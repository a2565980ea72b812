"""What every graph can do, and the algebra that builders write their equations in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike

from jaxemf import limits, machine, runtime, threads
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError
from jaxemf.linalg import blocks, traced
from jaxemf.linalg.blocks import Block
from jaxemf.linalg.links import FULL, Links
from jaxemf.linalg.lookup import Lookup, by_row, pair_dots
from jaxemf.linalg.product import Factor, matmul
from jaxemf.linalg.shapes import Positions, Values
from jaxemf.linalg.traced import is_traced, namespace, narrow

T = TypeVar("T")

ENTRIES_PER_STEP = 6  # a step of one pair's dot product costs as much as this many dense entries
_TRAINING_BYTES = 48  # for each stored entry, at a solver's peak
_SMALLER = "Keep fewer entries: set top_k, or raise theta, where the graph has one."


def above(values: ArrayLike, theta: ArrayLike) -> Any:
    """Whether each value is strictly above `theta`; the two broadcast.

    Both are rounded to float32, in which graphs are computed, so 3 of 10 is not above 0.3.
    """
    xp = jnp if isinstance(values, jax.Array) else namespace(theta)
    # XLA divides by way of a reciprocal, which can leave a share one rounding too high.
    margin = np.float32(1 + 2e-7 * (xp is jnp))
    return xp.asarray(values, np.float32) > xp.asarray(theta, np.float32) * margin


class Graph:
    """A matrix that answers for given pairs or rows without existing whole.

    Rows and columns are positions in `data.users`, `data.items`, `data.tags` or `data.features`.
    `at` and `rows` give NumPy arrays, or traced ones under `jit`, `vmap` and `grad`. A subclass
    sets `shape` and `axes` and defines `block`.

    Attributes:
        shape: the numbers of rows and columns.
        axes: what they stand for, such as ("users", "items").
        is_sparse: whether a table term gets `Links` rather than a dense array.
        source, recipe: the data that the graph was built from and, for a built-in graph, its
            builder's name and settings. None where unknown.
        states: the arrays that were costly to find, by label, for a saved model.
    """

    shape: tuple[int, int]
    axes: tuple[str, str]
    is_sparse = is_binary = False
    source: Dataset | None = None
    recipe: dict[str, Any] | None = None
    states: Mapping[str, Mapping[str, np.ndarray]] = MappingProxyType({})

    def block(self, rows: Positions) -> Block:
        """The given rows, as a dense or a CSR array. If `rows` is traced, as a dense JAX array."""
        raise NotImplementedError(f"{type(self).__name__} must define block(rows).")

    @property
    def is_traced(self) -> bool:
        """Whether the values depend on a setting that JAX is tracing."""
        return runtime.tracing() and is_traced(self.block(np.zeros(1, int)))

    def at(self, rows: ArrayLike, cols: ArrayLike) -> Any:
        """The value of each pair; `rows` and `cols` broadcast. A traced pair outside is NaN."""
        pairs = self._positions(rows, 0), self._positions(cols, 1)
        try:
            pairs = namespace(pairs).broadcast_arrays(*pairs)
        except ValueError:
            raise SettingError(
                f"at takes one column per row, but got the shapes {np.shape(rows)} and "
                f"{np.shape(cols)}. For every combination, pass rows[:, None]."
            ) from None
        if pairs[0].size == 0:
            return np.zeros(pairs[0].shape, np.float32)
        values = self._values(*(side.ravel() for side in pairs)).reshape(pairs[0].shape)
        if not is_traced(values):
            return narrow(values)
        return jnp.where(self._holds(pairs[0], 0) & self._holds(pairs[1], 1), values, jnp.nan)

    def rows(self, rows: ArrayLike) -> Any:
        """The given rows as an array of shape [len(rows), columns]."""
        wanted = self._positions(rows, 0).ravel()
        if len(wanted) > blocks.FEW_ROWS:
            self._require_dense(len(wanted), copies=1)
        if len(wanted) and (is_traced(wanted) or self.is_traced):
            values = traced.map_rows(self.block, wanted, max(self.shape))
            return jnp.where(self._holds(wanted, 0)[:, None], values, jnp.nan)
        return self._filled(np.empty((len(wanted), self.shape[1]), np.float32), wanted)

    def dense(self) -> Any:
        """The whole graph as an array. Raises `LimitError` if it would not fit."""
        return self.rows(np.arange(self.shape[0]))

    def sparse(self) -> Any:
        """The non-zero entries as a CSR array. Raises `LimitError` if they would not fit.

        A traced graph gives `Links`, which hold every entry that could be non-zero.
        """
        if self.is_traced:
            return self._links()
        parts, stored, done = [sp.csr_array((0, self.shape[1]), dtype=np.float32)], 0, 0
        for part in self.map_blocks(lambda _, block: blocks.tidy(block)):
            parts.append(part)
            stored, done = stored + part.nnz, done + part.shape[0]
            if stored > 16 * blocks.BLOCK_ENTRIES:  # enough seen to foretell the rest
                needed = 8 * stored * (2 * self.shape[0] / done - 1)
                limits.require_memory(needed, f"{self} as a sparse matrix", _SMALLER)
        return sp.vstack(parts, format="csr")

    def operand(self, either: bool = False) -> Links | jax.Array:
        """What a table term gets: `Links` for a sparse graph, a dense JAX array otherwise.

        If `either` will do, a sparse graph that is fairly full is dense too, which is faster.
        """
        is_full = either and not self.is_traced and FULL * _typical_row(self) > self.shape[1]
        if self.is_sparse and not is_full:
            return self._links() if self.is_traced else Links.of(sparse_for_training(self))
        self._require_dense(self.shape[0], copies=2)
        if self.is_traced:
            return jnp.asarray(self.dense(), float)
        table = self._filled(blocks.aligned(*self.shape), np.arange(self.shape[0]))
        return jax.device_put(table).astype(float)

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> Graph:
        """The same graph with new people as its rows, measured against the training users.

        Args:
            histories: new users × items, raw ratings. A stored 0 is a rating.
            exclude: per new user, a training row that may not be their neighbor, or -1.
        """
        if self.axes[0] != "users":
            raise SettingError(f"{self} has no row per user, so new users do not change it.")
        raise SettingError(
            f"{self} holds rows for the training users only. To serve new users, have its builder "
            "return a Graph that defines for_users."
        )

    def __matmul__(self, right: Matrix) -> Graph:
        """The product with a sparse `Matrix`. It is computed only a block of rows at a time."""
        return Product(self, right)

    def map(self, function: Callable[[Any], Any]) -> Graph:
        """The graph of `function` of each value, which must take 0 to 0."""
        return Mapped(self, function)

    def above(self, theta: ArrayLike) -> Graph:
        """The graph with 0 for each value that is not strictly above `theta`."""
        return self.map(lambda values: values * above(values, theta))

    def having(self, **attributes: Any) -> Self:
        """This graph, now with these attributes."""
        vars(self).update(attributes)
        return self

    def spans(self, rows: np.ndarray) -> list[slice]:
        """Cut `rows` into blocks of bounded memory."""
        if len(rows) <= blocks.FEW_ROWS:
            return [slice(0, len(rows))] if len(rows) else []
        widths, height = self._widths(rows), runtime.profile().tile_height
        if widths.mean() >= 1024 and widths.max() <= blocks.BLOCK_ENTRIES // 32:
            return blocks.slices(len(rows), height)  # wide rows go as whole tiles: no padding
        return blocks.spans(widths)

    def map_blocks(self, work: Callable[[np.ndarray, Block], T]) -> Iterator[T]:
        """`work(rows, block)` for each block of the graph, in order, a few at a time."""
        rows = np.arange(self.shape[0])
        runs = [rows[span] for span in self.spans(rows)]
        for batch in blocks.slices(len(runs), 8 * machine.core_count()):
            yield from threads.parallel(lambda run: work(run, self.block(run)), runs[batch])

    def __repr__(self) -> str:
        name = self.recipe["builder"] if self.recipe else "graph"
        return f"<{name} of {self.shape[0]:,} {self.axes[0]} × {self.shape[1]:,} {self.axes[1]}>"

    def _filled(self, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        def fill(span: slice) -> None:
            table[span] = blocks.densify(self.block(rows[span]))

        threads.parallel(fill, self.spans(rows))
        return table

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        """A bound on the entries that computing each row holds."""
        return np.minimum(self._reach(rows, np.ones(self.shape[1])), self.shape[1])

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Per row, a bound on the sum of `weights` over the columns of its non-zero entries."""
        return np.full(len(rows), weights.sum())

    def _values(self, rows: Positions, cols: Positions) -> Values:
        """`at`, for vectors of checked positions."""
        if is_traced(rows, cols) or self.is_traced:
            return traced.pick(self.block, self.shape, rows, cols)
        return self._on_host(np.asarray(rows), np.asarray(cols))

    def _on_host(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        def pick(run: np.ndarray, local: np.ndarray, cols: np.ndarray) -> np.ndarray:
            block = self.block(run)
            return Lookup(block if sp.issparse(block) else np.asarray(block)).at(local, cols)

        return by_row(pick, rows, cols, self.spans)

    def _links(self) -> Links:
        rows, cols = np.indices(self.shape, np.int32).reshape(2, -1)
        return Links(rows, cols, self.dense().ravel(), self.shape)

    def _holds(self, positions: Positions, axis: int) -> Any:
        return (positions >= 0) & (positions < self.shape[axis])

    def _positions(self, given: ArrayLike, axis: int) -> Any:
        positions, size, name = namespace(given).asarray(given), self.shape[axis], self.axes[axis]
        if positions.size == 0:
            return positions.astype(int)
        if positions.dtype.kind not in "iu":
            came = f"values of type {positions.dtype}"
        elif not is_traced(positions) and (positions.min() < 0 or positions.max() >= size):
            came = f"positions from {positions.min()} to {positions.max()}"
        else:
            return positions
        raise SettingError(
            f"{self} takes positions in data.{name}, from 0 to {size - 1}, but got {came}. "
            f"Map raw ids with data.{name}.get_indexer(ids)."
        )

    def _require_dense(self, n_rows: int, copies: int) -> None:
        what = f"A dense array of {n_rows:,} rows of {self}"
        limits.require_memory(4 * copies * n_rows * self.shape[1], what, _SMALLER)


def sparse_for_training(graph: Graph) -> sp.csr_array:
    """`graph.sparse()`, if there is also room for a solver's copies of its entries."""

    def require(entries: float) -> None:
        what = f"Training on about {entries:,.0f} entries of {graph}"
        limits.require_memory(_TRAINING_BYTES * entries, what, _SMALLER)

    require(_typical_row(graph) * graph.shape[0])  # mostly settles it before the graph is built
    entries = graph.sparse()
    require(entries.nnz)
    return entries


def mean_row(graph: Graph) -> float:
    """About how many entries that are not 0 a row has on average."""
    runs = np.linspace(0, graph.shape[0] - 1, 8 * blocks.FEW_ROWS).astype(int).reshape(8, -1)
    return sum(np.count_nonzero(graph.rows(some)) for some in runs) / runs.size


def _typical_row(graph: Graph) -> float:
    """How many entries a row has that are not 0."""
    some = np.linspace(0, graph.shape[0] - 1, blocks.FEW_ROWS).astype(int)
    return np.median(np.count_nonzero(graph.rows(some), axis=1))


class Matrix(Graph):
    """A graph that is held whole.

    Args:
        matrix: a NumPy, SciPy or JAX matrix, or `Links`.
        axes: what its rows and columns stand for, such as ("users", "items").
        is_binary: whether it holds only 0 and 1. Two such multiply as integers, which is faster.
    """

    def __init__(self, matrix: Block, axes: tuple[str, str], is_binary: bool = False) -> None:
        self._given, self.shape, self.axes, self.is_binary = matrix, matrix.shape, axes, is_binary
        self.is_sparse = blocks.is_sparse(matrix)
        self._factors: dict[bool, Factor] = {}

    @cached_property
    def matrix(self) -> Block:
        """The values; if sparse and on the host, by rows."""
        return sp.csr_array(self._given) if sp.issparse(self._given) else self._given

    @cached_property
    def T(self) -> Matrix:
        return Matrix(self._given.T, self.axes[::-1], self.is_binary)

    @property
    def is_traced(self) -> bool:
        return is_traced(self._given)

    def block(self, rows: Positions) -> Block:
        return blocks.take_rows(self.matrix, rows)

    def sparse(self) -> Any:
        return self._links() if self.is_traced else blocks.tidy(self.matrix)

    def factor(self, small_integers: bool) -> Factor:
        """This matrix as the right-hand side of products, which share what it prepares."""
        if small_integers not in self._factors:
            as_given = blocks.is_sparse(self._given) or self.is_traced
            matrix = self._given if as_given else blocks.nonzero(np.asarray(self._given))
            self._factors[small_integers] = Factor(matrix, small_integers)
        return self._factors[small_integers]

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not sp.issparse(self._given):
            return super()._reach(rows, weights)
        return blocks.reach(self.matrix, rows, weights)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.matrix)

    def _on_host(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._lookup.at(rows, cols)

    def _links(self) -> Links:
        return self._given if isinstance(self._given, Links) else super()._links()


class Product(Graph):
    """left @ right. The left is any graph, so that a chain of products never exists whole."""

    def __init__(self, left: Graph, right: Matrix) -> None:
        if not isinstance(right, Matrix) or left.shape[1] != right.shape[0]:
            raise SettingError(
                f"{left} @ needs a graphs.Matrix of {left.shape[1]:,} rows, not {right}."
            )
        self.left, self.right = left, right.factor(left.is_binary and right.is_binary)
        self.shape, self.axes = (left.shape[0], right.shape[1]), (left.axes[0], right.axes[1])

    @property
    def is_traced(self) -> bool:
        return self.left.is_traced or is_traced(self.right.given)

    def block(self, rows: Positions) -> Block:
        return matmul(self.left.block(rows), self.right)

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.left._reach(rows, blocks.pattern(self.right.matrix) @ weights)

    def _widths(self, rows: np.ndarray) -> np.ndarray:
        own = np.minimum(self.left._reach(rows, self.right.lengths), self.shape[1])
        return own + self.left._widths(rows)

    def _on_host(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        if self._blocks_are_cheaper(rows, cols):
            return super()._on_host(rows, cols)

        def dots(run: np.ndarray, local: np.ndarray, cols: np.ndarray) -> np.ndarray:
            return pair_dots(Lookup(self.left.block(run)), self.right.columns, local, cols)

        return by_row(dots, rows, cols, self.left.spans)

    def _blocks_are_cheaper(self, rows: np.ndarray, cols: np.ndarray) -> bool:
        """Whether whole rows cost less than a dot product per pair, going by a sample of those."""
        distinct, stride = np.flatnonzero(np.bincount(rows)), len(rows) // 1000 + 1
        if len(distinct) <= blocks.FEW_ROWS:
            return True
        sizes = blocks.lengths(self.right.columns.matrix)[cols[::stride]]
        steps = (np.minimum(self.left._widths(rows[::stride]), sizes).mean() + 2) * len(rows)
        widths = self._widths(distinct)
        is_dense = 32 * widths.mean() > self.shape[1]
        return widths.sum() <= steps * ENTRIES_PER_STEP / (1 if is_dense else 6)


class Mapped(Graph):
    """`function` of each value of another graph, which is all that a traced threshold traces."""

    def __init__(self, graph: Graph, function: Callable[[Any], Any]) -> None:
        self.graph, self.shape, self.axes = graph, graph.shape, graph.axes
        self.is_sparse, self._given = graph.is_sparse, function
        self._reach, self._widths = graph._reach, graph._widths  # type: ignore[method-assign]
        zero = self._function(np.zeros(1, np.float32))
        self._traces = is_traced(zero)
        if not self._traces and zero.any():
            raise SettingError(
                f"the function given to map must take 0 to 0, since it never sees the zeros "
                f"of {graph}, but gives {zero[0]:g}. Subtract that."
            )

    @property
    def is_traced(self) -> bool:
        return self._traces or self.graph.is_traced

    def block(self, rows: Positions) -> Block:
        block = blocks.apply(self._function, self.graph.block(rows))
        return blocks.densify(block) if is_traced(block) else block

    def _function(self, values: Any) -> Any:
        if is_traced(values):
            return self._given(values)
        with jax.ensure_compile_time_eval():  # it may be written in jnp, and called under `jit`
            found = self._given(values)
        return narrow(found)

    def _values(self, rows: Positions, cols: Positions) -> Values:
        return self._function(self.graph._values(rows, cols))

    def _links(self) -> Links:
        return Links.of(blocks.apply(self._function, self.graph.sparse()))
