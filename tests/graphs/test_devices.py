import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxemf import graphs, runtime
from jaxemf.linalg import product, tiled
from tests.graphs.worlds import world

ON_A_MESH = """
import jax, numpy as np
from jaxemf import graphs, runtime
from jaxemf.linalg import product
from tests.graphs.worlds import dataset

assert jax.device_count() == 4
random = np.random.default_rng(0)
shape = 1100, 90
data = dataset(np.where(random.random(shape) < 0.2, random.integers(0, 3, shape), np.nan))
product.SPARSE_STEP, runtime.CPU = 1e9, runtime.CPU._replace(panel_bytes=90 * 640)
for builder, mesh in [
    (graphs.user_neighbors, jax.make_mesh((4,), ("rows",))),
    (graphs.item_neighbors, jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))),
]:
    spread, alone = builder(data, k=7, mesh=mesh), builder(data, k=7)
    np.testing.assert_array_equal(spread.neighbors, alone.neighbors)
    assert spread.recipe == alone.recipe
"""


def test_an_accelerators_schedule_gives_the_same_graph(monkeypatch):
    wanted = graphs.user_neighbors(world().data, k=10)
    monkeypatch.setattr(product, "SPARSE_STEP", 1e9)
    monkeypatch.setattr(runtime, "on_cpu", lambda: False)
    for kernel in (product.multiply, tiled.compare):  # keep these compilations apart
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
