"""Forks, copies, threads and streams: what a server does to a model."""

import copy
import io
import os
import pickle
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
import threadpoolctl

import jaxemf
from jaxemf import datasets, losses, runtime, terms, threads

DATA = datasets.generate(60, 40, 900)
FORK = """
import os, signal, jaxemf
data = jaxemf.datasets.generate(2000, 1500, 40_000)
jaxemf.fit(data).save("fit")
fitted, trained = jaxemf.load("fit"), jaxemf.train(jaxemf.losses.mf, data, epochs=1)
calls = [fitted.recommend]
calls += lambda: fitted.recommend_for({1: 5}), lambda: trained.recommend(n=3, explain=False)
expected = [call() for call in calls]
if child := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(60)
print(*(call().equals(before) for call, before in zip(calls, expected)), flush=True)
for call in (lambda: trained.recommend_for({1: 5}), lambda: jaxemf.fit(data)):
    try:
        call()
    except jaxemf.errors.ForkError as error:
        print("spawn" in str(error), flush=True)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.exhaustive
def test_after_a_fork_serving_answers_or_names_the_remedy(tmp_path):
    run = subprocess.run([sys.executable, "-c", FORK], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout.split()) == (0, ["True"] * 5), run.stderr


@pytest.mark.parametrize("name", losses.BUILTIN)
def test_a_built_in_loss_is_itself_after_pickling(name):
    loss = losses.named(name)
    assert pickle.loads(pickle.dumps(loss)) is copy.deepcopy(loss) is loss


@pytest.mark.parametrize(
    "learn",
    [
        jaxemf.fit,
        lambda data: jaxemf.train(losses.ta_emf, data, graphs={"user_neighbors": {"k": 9}}),
        lambda data: jaxemf.train(
            losses.emf.replace(beta=0.1) + terms.ridge("more", 0.1),
            data,
            graphs={"user_neighbors": jaxemf.graphs.user_neighbors(data, k=9)},
        ),
    ],
)
@pytest.mark.slow
def test_a_model_that_has_served_can_be_copied(learn):
    model = learn(DATA)
    lists, newcomer = model.recommend(), model.recommend_for({1: 5, 2: 1})
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert other.rater is other.ranker or model.rater is not model.ranker
        assert other.recommend().equals(lists)
        assert other.recommend_for({1: 5, 2: 1}).equals(newcomer)


def test_threads_get_the_callers_jax_settings():
    def settings(_):
        return jax.numpy.zeros(()).dtype, jax.default_matmul_precision.value

    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        assert threads.parallel(settings, range(4)) == [(np.float64, "highest")] * 4
        data = datasets.generate(1500, 800, 140_000)  # enough for SGD to use threads
        assert jaxemf.train(losses.mf, data, rank=2, epochs=1).params.users.dtype == np.float64
    assert threads.parallel(settings, range(4)) == [(np.float32, None)] * 4


@pytest.mark.parametrize("option", [{"xla_retired": 1}, {"xla_cpu_scheduler_type": "RETIRED"}])
def test_an_option_that_xla_has_retired_is_dropped(monkeypatch, option):
    monkeypatch.setattr(runtime, "_CPU_OPTIONS", runtime._CPU_OPTIONS | option)
    assert runtime.Kernel(lambda x: x + 1, donate_argnums=0)(jax.numpy.ones(())) == 2
    assert "xla_cpu_prefer_vector_width" in runtime._CPU_OPTIONS


@pytest.mark.exhaustive
def test_optimized_programs_train_what_those_of_the_tests_do(tmp_path):
    script = """
import numpy, jaxemf
data = jaxemf.datasets.generate(60, 40, 900)
jobs = (32, "sgd"), (64, "newton")
models = [jaxemf.train(jaxemf.losses.emf_user, data, rank=r, solver=s) for r, s in jobs]
scores = [model.predict_rows(data.user_rows, data.item_rows) for model in models]
"""
    saving = [sys.executable, "-c", script + "numpy.save('scores', scores)"]
    subprocess.run(saving, check=True, cwd=tmp_path, env=os.environ | {"XLA_FLAGS": ""})
    exec(script, here := {})
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), here["scores"], atol=0.01)


@pytest.mark.skipif(not runtime.on_cpu(), reason="the options are a CPU's")
@pytest.mark.parametrize(
    ("flags", "kept"), [("", True), ("--xla_cpu_prefer_vector_width=256", False)]
)
def test_an_option_in_xla_flags_is_left_to_the_user(monkeypatch, flags, kept):
    one, kernel = jax.numpy.ones(()), runtime.Kernel(lambda x: x + 1)
    monkeypatch.setenv("XLA_FLAGS", flags)
    assert kernel(one) == 2
    assert ("xla_cpu_prefer_vector_width" in kernel.options) == kept


def test_overlapping_work_gives_blas_its_threads_back():
    def counts():
        return {
            each["num_threads"]
            for each in threadpoolctl.threadpool_info()
            if each["user_api"] == "blas"
        }

    entered, left = threading.Event(), threading.Event()

    def second():
        with threads.one_blas_thread():
            entered.set()
            left.wait()

    with threadpoolctl.threadpool_limits(2, "blas"):
        other = threading.Thread(target=second)
        with threads.one_blas_thread():
            other.start()
            entered.wait()
            during = counts()
        left.set()
        other.join()
        assert (during, counts()) == ({1}, {2})


@pytest.mark.parametrize("progress", [None, True])
def test_a_closed_stderr_does_not_lose_the_model(monkeypatch, progress):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.close()
    assert len(jaxemf.train(losses.mf, DATA, epochs=2, progress=progress).history) == 2
