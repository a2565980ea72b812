"""The jobs that every arrangement of devices must get right."""

import functools
from unittest import mock

import jax
import numpy as np

import jaxemf
from jaxemf import datasets, graphs, losses, machine, split, terms
from jaxemf.linalg import product
from jaxemf.linalg import split as split_product
from jaxemf.solvers.newton import Newton
from jaxemf.solvers.sgd import SGD
from tests.serving.models import made_up

TRAIN, TEST = split.per_user(datasets.generate(), 0.1, seed=0)
RANK, TOLERANCE = 32, 0.002
LOSSES = {
    "sgd": losses.emf_user,
    "table terms": losses.mf + terms.laplacian("smooth", 0.01, "tfidf_similarity"),
    "newton": losses.etimf,
}
# SciPy would take data this small, and no device would run.
dense_products = functools.partial(mock.patch.object, product, "SPARSE_STEP", 1e9)


def rmse(model):
    return jaxemf.evaluate(model, TEST, metrics=["rmse"])["rmse"]


def train(name, mesh, **options):
    return jaxemf.train(LOSSES[name], TRAIN, rank=RANK, mesh=mesh, **options)


def calls(kernel):
    """A context that records the kernel's calls."""
    return mock.patch.object(kernel, "compiled", wraps=kernel.compiled)


def _trained(name, mesh):
    return rmse(train(name, mesh))


def _sweep(mesh):
    grid = {"lam": [0.0, 0.02, 0.2, 0.5, 1.0]}
    result = jaxemf.sweep(losses.emf_user, TRAIN, grid, rank=RANK, mesh=mesh)
    return [*result.table["rmse"], rmse(result.best)]


def _neighbors(mesh):
    with dense_products():
        builders = graphs.user_neighbors, graphs.item_neighbors
        return [build(TRAIN, mesh=mesh).neighbors.tolist() for build in builders]


def _lists(mesh):
    return made_up(TRAIN).recommend(explain=False, mesh=mesh)["item"].tolist()


def fitted(mesh):
    """The NDCG and the RMSE of `fit`, and whether its products ran on the devices."""
    with calls(split_product._product) as products:
        scores = jaxemf.evaluate(jaxemf.fit(TRAIN, mesh=mesh), TEST, metrics=["ndcg", "rmse"])
    return [scores["ndcg"], scores["rmse"], products.called]


def _product_bytes(mesh):
    with calls(split_product._product) as product:
        split_product.split_product(TRAIN.matrix.T.tocsr(), TRAIN.matrix, mesh)
    return sum(t.addressable_shards[0].data.nbytes for t in jax.tree.leaves(product.call_args.args))


def _bytes(mesh):
    """For SGD and Newton, the most that one device holds while an epoch runs; and in a product."""

    def held():
        totals = dict.fromkeys(jax.local_devices(), 0)
        shards = [shard for array in jax.live_arrays() for shard in array.addressable_shards]
        buffers = {(s.device, s.data.unsafe_buffer_pointer()): s.data.nbytes for s in shards}
        for (device, _), size in buffers.items():
            totals[device] += size
        return np.array(list(totals.values()))

    def measure(name, solver):
        _earlier = jax.live_arrays()  # kept, so that none is freed in between
        before, step, seen = held(), solver.step, []

        def watched(*arguments):
            seen.append(int((held() - before).max()))
            return step(*arguments)

        with mock.patch.object(solver, "step", watched):
            train(name, mesh, epochs=1)
        return seen[0]

    with mock.patch.object(machine, "core_count", return_value=1):
        return [measure("sgd", SGD), measure("newton", Newton), _product_bytes(mesh)]


JOBS = {name: functools.partial(_trained, name) for name in LOSSES} | {
    "sweep": _sweep,
    "neighbors": _neighbors,
    "lists": _lists,
    "bytes": _bytes,
}


def results(names, mesh):
    return {name: JOBS[name](mesh) for name in names}
