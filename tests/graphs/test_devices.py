import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxemf import graphs, runtime
from jaxemf.graphs import correlation, factor, nearest, neighbors
from tests.graphs.worlds import world

TILE, PANEL = np.zeros((256, 128), np.int8), np.zeros((128, 128), np.int8)
INTS, FLOATS = np.zeros(256, np.int32), np.zeros(256, np.float32)
CALLS = [
    (factor.multiply, (TILE.astype("f"), PANEL.astype("f")), {}),
    (nearest.nearest_in_panel, (TILE, INTS, PANEL, FLOATS[:128]), {"k": 5}),
    (neighbors.count_marked, (TILE.astype("i"), TILE.astype("i"), INTS, INTS), {}),
    (
        correlation.pearson_by_cell,
        (FLOATS, FLOATS, INTS, INTS, INTS > 0, 0.05),
        {"leave_out": True},
    ),
]

ON_A_MESH = """
import jax, numpy as np
from jaxemf import graphs
from jaxemf.graphs import factor
from tests.graphs.worlds import dataset

assert jax.device_count() == 4
random = np.random.default_rng(0)
shape = 1100, 90
data = dataset(np.where(random.random(shape) < 0.2, random.integers(0, 3, shape), np.nan))
factor.SPARSE_STEP, factor.PANEL_BYTES = 1e9, 128 * 640
for builder, mesh in [
    (graphs.user_neighbors, jax.make_mesh((4,), ("rows",))),
    (graphs.item_neighbors, jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))),
]:
    spread, alone = builder(data, k=7, mesh=mesh), builder(data, k=7)
    np.testing.assert_array_equal(spread.neighbors, alone.neighbors)
    assert spread.recipe == alone.recipe
"""


def test_every_kernel_is_listed():
    names = [module.name for module in pkgutil.iter_modules(graphs.__path__, "jaxemf.graphs.")]
    members = [value for name in names for value in vars(importlib.import_module(name)).values()]
    kernels = {member for member in members if isinstance(member, runtime.Kernel)}
    assert kernels == {kernel for kernel, *_ in CALLS}


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    ("kernel", "arguments", "static"), CALLS, ids=[c[0].__name__ for c in CALLS]
)
def test_lowers(kernel, arguments, static, platform):
    jitted = jax.jit(kernel.pure, **kernel.jit_options)
    text = jax.export.export(jitted, platforms=[platform])(*arguments, **static).mlir_module()
    assert "callback" not in text
    assert ("dot_general" in text) == ("HIGHEST" in text)


def test_an_accelerators_schedule_gives_the_same_graph(monkeypatch):
    wanted = graphs.user_neighbors(world().data, k=10)
    monkeypatch.setattr(factor, "SPARSE_STEP", 1e9)
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    for kernel in (factor.multiply, nearest.nearest_in_panel):  # keep these compilations apart
        monkeypatch.setitem(vars(kernel), "compiled", jax.jit(kernel.pure, **kernel.jit_options))
    graph = graphs.user_neighbors(world().data, k=10)
    np.testing.assert_array_equal(graph.neighbors, wanted.neighbors)
    np.testing.assert_array_equal(graph.dense(), wanted.dense())


@pytest.mark.parametrize("name", ["user_neighbors", "tag_explainability"])
def test_float64_mode_gives_the_same_graph(name, path):
    data, pairs = world().data, np.indices((40, 30))
    wanted = graphs.BUILDERS[name](data).at(*pairs)
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(graphs.BUILDERS[name](data).at(*pairs), wanted, atol=1e-6)


def test_four_devices_find_the_same_neighbors():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", ON_A_MESH],
        env=os.environ | flags,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
