"""A program that takes an accelerator's branches on two CPU devices, and lowers what it called."""

import importlib
import json
import pkgutil
import tempfile
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
from jax.sharding import Mesh

import jaxemf
from jaxemf import graphs, losses, machine, runtime
from jaxemf.linalg import lookup
from jaxemf.solvers import newton, sgd
from tests.devices import work
from tests.serving.models import made_up

CALLS, OPTIONS = {}, []
STEPS = ("sgd._visit", "sgd._around_ring", "sgd._rebound", "newton._sweep", "descent._step")


def name_of(kernel):
    return f"{kernel.pure.__module__.rpartition('.')[2]}.{kernel.__name__}"


def every_kernel():
    names = [module.name for module in pkgutil.walk_packages(jaxemf.__path__, "jaxemf.")]
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    members = [member for module in modules for member in vars(module).values()]
    return {name_of(member) for member in members if isinstance(member, runtime.Kernel)}


def record(kernel, *args, call=runtime.Kernel.__call__, **kwargs):
    """Keep one outermost call for each program that a kernel compiles."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        static = [leaf for leaf in leaves if not isinstance(leaf, jax.Array | np.ndarray | float)]
        CALLS.setdefault((kernel, structure, *static), (args, kwargs))
    return call(kernel, *args, **kwargs)


def note_options(function, *args, jit=jax.jit, **options):
    OPTIONS.append(options.get("compiler_options"))
    return jit(function, *args, **options)


def plain(params, arrays, hyper):
    dots = (params.users[arrays.users] * params.items[arrays.items]).sum(1)
    return ((arrays.ratings - dots) ** 2).sum()


def dot(params, arrays, users, items):
    return (params.users[users] * params.items[items]).sum(1)


def use_every_feature(mesh):
    data, brief = work.TRAIN, {"rank": work.RANK, "epochs": 1}
    with work.dense_products(), mock.patch.object(lookup, "PAIRS_PER_STEP", 1):
        graphs.user_neighbors(data, mesh=mesh).at(data.user_rows, data.item_rows)
        graphs.tag_explainability(data).dense()
    made_up(data).recommend(explain=False, explainability=0.5, mesh=mesh)
    with mock.patch.object(runtime, "ACCELERATOR", runtime.ACCELERATOR._replace(host_scores=0)):
        made_up(data).recommend(explain=False)
    with tempfile.TemporaryDirectory() as folder:
        for _ in ("write", "resume"):
            model = work.train("table terms", mesh, epochs=1, checkpoint=f"{folder}/run")
    work.train("newton", mesh, epochs=1)
    with mock.patch.object(newton.Newton, "spread", lambda own, *_: replace(own, threads=2)):
        work.train("newton", None, epochs=1)
    jaxemf.train(plain, data, init=model.params, mesh=mesh, **brief)
    jaxemf.train(plain, data, **brief)
    jaxemf.sweep(losses.mf, data, {"beta": [0.01, 0.02, 0.04, 0.08]}, mesh=mesh, **brief)
    jaxemf.optimize(losses.mf, model.params, jaxemf.prepare(losses.mf, data), epochs=1)
    jaxemf.train(losses.ranking, data, solver="spectral", **brief)
    small = jaxemf.datasets.generate(users=20, items=15, ratings=100)
    jaxemf.check_gradients(losses.mf, jaxemf.gradients.mf, small)
    jaxemf.fit(small, mesh=mesh).recommend_for({small.items[0]: 5})
    jaxemf.train(losses.ebpr, small, init=jaxemf.train(losses.bpr, small, **brief).params, **brief)
    jaxemf.train(losses.mf, small, predict=dot, **brief).recommend(explain=False)
    jaxemf.train(
        lambda params, arrays, _: (params.users.mean() * arrays.ratings).sum(), small, **brief
    )


def lower(kernel, args, kwargs):
    """What the call's program for CUDA and TPU holds, and the most that it takes from the host."""
    leaves = jax.tree.leaves((args, kwargs))
    with jax.enable_x64(kernel.pure.__module__.endswith("check")):
        exported = jax.export.export(kernel.compiled, platforms=["cuda", "tpu"])(*args, **kwargs)
    text, uploaded = exported.mlir_module(), 0
    if name_of(kernel) in (*STEPS, "run._mapped") and args[2] != "init":
        dynamic = leaves[len(leaves) - len(exported.in_avals) :]
        read = [dynamic[index] for index in exported.module_kept_var_idx]
        uploaded = max((leaf.size for leaf in read if isinstance(leaf, np.ndarray)), default=0)
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    return {
        "kernel": name_of(kernel),
        "platforms": exported.platforms,
        "callback": "callback" in text,
        "rounded": [line for line in products if "HIGHEST" not in line],
        "uploaded": uploaded,
    }


if __name__ == "__main__":
    runtime.on_cpu, machine.core_count = lambda: False, lambda: 4
    runtime.Kernel.__call__, jax.jit = record, note_options
    with work.calls(sgd._visit) as visits:
        found = {"sgd": work.results(["sgd"], None)["sgd"], "programs": visits.call_count}
    found |= work.results(["table terms", "newton", "sweep", "neighbors"], None)
    use_every_feature(Mesh(jax.devices(), "x"))
    found["lowered"] = [lower(key[0], *call) for key, call in list(CALLS.items())]
    print(json.dumps(found | {"kernels": sorted(every_kernel()), "options": OPTIONS}))
