"""A program that does the jobs on meshes of four simulated devices, and prints the results."""

import json

import jax
from jax.sharding import Mesh

import jaxemf
from jaxemf.linalg import tiled
from jaxemf.solvers import sgd
from tests.devices import work


def meshes_in_use(mesh):
    """The size of the mesh on which train and sweep found neighbors, and sweep refit its best."""
    with work.dense_products(), work.calls(tiled.compare) as search:
        work.train("sgd", mesh, epochs=1)
        trained = search.call_args.args[-1].size
        grid = {"lam": [0.0, 0.02, 0.2, 0.5, 1.0]}
        result = jaxemf.sweep(work.LOSSES["sgd"], work.TRAIN, grid, rank=work.RANK, mesh=mesh)
        swept = search.call_args.args[-1].size
        with work.calls(sgd._around_ring) as epoch:
            assert result.best.data is work.TRAIN
    return [trained, swept, epoch.call_args.args[0].mesh.size]


if __name__ == "__main__":
    line, square = Mesh(jax.devices(), "x"), jax.make_mesh((2, 2), ("a", "b"))
    found = {"4": work.results(work.JOBS, line), "in use": meshes_in_use(line)}
    found["fit"] = work.fitted(line)
    with jax.set_mesh(square):
        found["2x2"] = work.results(work.JOBS, square)
    found["3"] = work.results(work.JOBS, Mesh(jax.devices()[1:], "x"))
    print(json.dumps(found))
