"""From a Dataset to the integer arrays and graph values that a loss reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.graphs import BUILDERS, Graph, GraphSet
from jaxemf.graphs.graph import mean_row, sparse_for_training
from jaxemf.linalg import blocks
from jaxemf.objectives.arrays import Arrays
from jaxemf.objectives.objective import Loss, Objective, as_objective
from jaxemf.objectives.sampling import Unrated, step_key
from jaxemf.solvers.layout import lay_out

MOST_CELLS = 2**24
_BIPARTITE = ("users", "items")


def prepare(
    loss: Loss,
    data: Dataset,
    *,
    normalize: bool = True,
    biases: bool = False,
    graphs: Mapping[str, Any] | None = None,
) -> Arrays:
    """The arrays on which `loss(params, arrays, hyper)` and `optimize` work.

    Args:
        normalize: map ratings to [0, 1] by `data.scale`, and counts by their logarithm.
        biases: have `initialize` start biases too.
        graphs: by name: a dict of settings, a builder, or a built graph. A plain function gets
            each of these, and a users × items graph as one value per rating.
    """
    objective = as_objective(loss)
    chosen = choose_graphs(objective, data, graphs)
    extra = list(graphs or ())
    return jax.device_put(host_arrays(objective, data, chosen, normalize, biases, extra))


def choose_graphs(objective: Objective, data: Dataset, graphs: Any) -> GraphSet:
    """Check the data and the names of the graphs; nothing is built yet."""
    if not isinstance(data, Dataset):
        raise DataError(
            f"expected a Dataset, not a {type(data).__name__}. Build one with "
            "Dataset.from_frames or Dataset.from_files."
        )
    if not len(data):
        raise DataError("there are no ratings to train on. Check the filters and the split.")
    if graphs is not None and not isinstance(graphs, Mapping):
        raise SettingError(f"graphs maps names to settings, builders or graphs, not {graphs!r}.")
    if not objective.plain:
        own = [name for stage in objective.stages for name in stage.builders]
        check_names("graph", graphs or (), {*BUILDERS, *own})
    return GraphSet(data, graphs)


def rating_scale(data: Dataset, normalize: bool) -> tuple[float, float]:
    """(offset, span) such that a raw rating is offset + span * what the loss sees."""
    low, high = data.scale
    return (low, high - low or 1.0) if normalize and data.feedback == "ratings" else (0.0, 1.0)


def targets(ratings: np.ndarray, data: Dataset, normalize: bool) -> np.ndarray:
    """Raw ratings on the scale that a loss trained on `data` sees."""
    ratings = ratings.astype(jax.dtypes.canonicalize_dtype(float), copy=False)
    if normalize and data.feedback == "counts":  # they span orders of magnitude
        return np.log1p(ratings) / (float(np.log1p(data.scale[1])) or 1.0)
    offset, span = rating_scale(data, normalize)
    return (ratings - offset) / span


def rated_pairs(users: Any, items: Any, ratings: Any, counts: tuple[Any, Any]) -> Arrays:
    """Arrays without graphs or a layout."""
    return Arrays(
        users.astype(np.int32, copy=False),
        items.astype(np.int32, copy=False),
        ratings,
        user_counts=counts[0].astype(ratings.dtype),
        item_counts=counts[1].astype(ratings.dtype),
        mean=ratings.mean(dtype=float).astype(ratings.dtype),
        lowest=ratings.min(),
        highest=ratings.max(),
        key=step_key(0, 0),
    )


def host_arrays(
    objective: Objective,
    data: Dataset,
    graphs: GraphSet,
    normalize: bool,
    biases: bool,
    extra: list[str],
    devices: int = 1,
    mesh: Any = None,
) -> Arrays:
    """`prepare`, with one entry per rating left on the host. A plain function gets `extra` too.

    The layout suits this many `devices`, and neighbors are found on `mesh`.
    """
    counts = data.user_counts, data.item_counts
    ratings = targets(data.ratings, data, normalize)
    parts: dict[Any, Arrays] = {None: rated_pairs(data.user_rows, data.item_rows, ratings, counts)}
    in_pairs = {name for stage in objective.stages for name in stage.formula.pair_graphs}
    for stage in objective.stages:
        if stage.pairs and stage.pairs not in parts:
            parts[stage.pairs] = _cells(graphs.get(stage.pairs, stage.builders.get(stage.pairs)))
        arrays = parts[stage.pairs].replace(biases=biases)
        for name, graph, at_ratings, entire in graph_forms(stage, graphs, extra, mesh):
            if at_ratings:
                arrays.graphs[name] = graph.at(arrays.users, arrays.items).astype(ratings.dtype)
            if entire:
                operand = graph.operand(_takes_either(objective, name))
                (arrays.whole if name in in_pairs else arrays.graphs)[name] = operand
        if arrays.layout is None and stage.formula.pair_terms:
            samples = any(s.formula.has_triples for s in objective.stages if s.pairs == stage.pairs)
            arrays = arrays.replace(layout=lay_out(arrays, devices, by_user=samples))
        if stage.formula.has_triples:
            rated = arrays.users, arrays.items, len(arrays.user_counts), arrays.item_counts > 0
            arrays = arrays.replace(unrated=Unrated.of(*rated))
        parts[stage.pairs] = arrays
    return parts.pop(None).replace(cells=parts, biases=biases)


def graph_forms(
    stage: Objective, graphs: GraphSet, extra: list[str], mesh: Any = None
) -> Iterator[tuple[str, Graph, bool, bool]]:
    """Each graph that a stage reads: its name, itself, whether at the ratings, whether whole."""
    formula = stage.formula
    whole = {name for term in formula.table_terms for name, _ in term.graphs}
    whole |= {*formula.triple_graphs, *(stage.graphs.keys() - {stage.pairs})}
    # Sorted, since the processes of a mesh must build the graphs in one order.
    for name in sorted({*formula.pair_graphs, *whole, *(extra if stage.plain else ())}):
        graph, in_pairs = (
            graphs.get(name, stage.builders.get(name), mesh),
            name in formula.pair_graphs,
        )
        if in_pairs and graph.shape != graphs.data.shape:
            raise SettingError(
                f"a pair term reads users × items graphs, and {name!r} is {graph}. Read it in a "
                "table term instead."
            )
        at_ratings = in_pairs or (name not in whole and graph.axes == _BIPARTITE)
        yield name, graph, at_ratings, name in whole or not at_ratings


def _takes_either(objective: Objective, name: str) -> bool:
    """Whether no term minds if this graph is dense or sparse."""
    terms = [t for stage in objective.stages for t in stage.terms if name in dict(t.graphs)]
    return bool(terms) and all(term.per_pair or term.scored for term in terms)


def _cells(graph: Graph) -> Arrays:
    """A graph's non-zero cells, divided by their maximum, as if they were ratings.

    Past `MOST_CELLS`, a uniform sample of them.
    """
    support = getattr(graph, "support", None) if graph.is_traced else graph
    if support is None:
        raise SettingError(
            f"a stage fits the non-zero entries of {graph}, and a traced setting would change "
            "which those are. Give theta as a number, and 0 if anything else is traced."
        )
    is_small = mean_row(support) * graph.shape[0] <= MOST_CELLS
    cells = sparse_for_training(support) if is_small else _sample(support)
    if not cells.nnz:
        raise DataError(f"{graph} has no cell above its theta to fit. Lower theta.")
    counts = np.diff(cells.indptr), np.bincount(cells.indices, minlength=cells.shape[1])
    users = np.repeat(np.arange(cells.shape[0], dtype=np.int32), counts[0])
    values = graph.at(users, cells.indices) if graph.is_traced else cells.data
    values = values.astype(jax.dtypes.canonicalize_dtype(float), copy=False)
    return rated_pairs(users, cells.indices, values / abs(values).max(), counts)


def _sample(graph: Graph) -> sp.csr_array:
    """The graph's values at random places, the same number in each row."""
    (height, width), each = graph.shape, max(MOST_CELLS // 2 // graph.shape[0], 1)

    def part(rows: slice) -> sp.csr_array:
        count, random = rows.stop - rows.start, np.random.default_rng(rows.start)
        places = np.arange(count).repeat(each), random.integers(width, size=count * each)
        drawn = sp.csr_array((np.ones(count * each, bool), places), (count, width))
        values = graph.at(blocks.row_of(drawn) + rows.start, drawn.indices)
        return blocks.nonzero(blocks.refill(drawn, values))

    runs = blocks.slices(height, blocks.BLOCK_ENTRIES // each + 1)
    return sp.vstack(list(map(part, runs)), format="csr")
