import gc
import os
import signal
from pathlib import Path
from unittest import mock

import jax
import pytest

from jaxemf.solvers import descent

# Compiling is most of a run, so LLVM optimizes nothing. An empty XLA_FLAGS tests what users run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Tracing is much of the rest: spare it pytest's deep stack, and collections of what JAX keeps.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 50, 100)


@pytest.fixture(scope="session", autouse=True)
def _optimize_adam():
    """`fit` takes enough of these steps to repay the optimizer."""
    jax.devices()  # XLA reads its flags once, here
    with mock.patch.dict(os.environ, XLA_FLAGS=""):
        _ = descent._step.compiled


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; tests that need it skip without it."""
    folder = os.environ.get("JAXEMF_DATA")
    if not folder:
        pytest.skip("set JAXEMF_DATA to a folder of real data sets to run this test")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _hear_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker("exhaustive")
