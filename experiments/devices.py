"""Check an accelerator's results against the CPU's, and time both.

    python -m experiments.devices [RATINGS_FILE]

Without a file the data are generated: `--ratings` of them, and at most 100,000 for the sweep.
The exit status is 1 if a result is out of tolerance.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import jaxemf
from jaxemf import Dataset, Params, datasets, graphs, losses, machine, runtime, split
from jaxemf.solvers.optimize import choose_stages
from jaxemf.training.job import Job

RANK, EPOCHS = 64, 30


class Run(NamedTuple):
    """What one device gave, by job."""

    device: str
    results: dict[str, Any]
    seconds: dict[str, tuple[float, float]]  # the first call, which compiles, and the second
    updates_per_second: float


def _share_missing(ours: np.ndarray, theirs: np.ndarray) -> float:
    return 1 - (ours[:, :, None] == theirs[:, None, :]).any(2).mean()


def _largest_gap(ours: Any, theirs: Any) -> float:
    return np.abs(np.subtract(ours, theirs)).max()


CHECKS = {
    "neighbors": ("share of neighbors that differ", _share_missing, 0.001),
    "training": ("gap in RMSE", _largest_gap, 0.002),
    "sweep": ("largest gap in a cell's RMSE", _largest_gap, 0.005),
    "top 10": ("share of listed items that differ", _share_missing, 0.001),
}


def _data(path: str | None, ratings: int) -> tuple[Dataset, Dataset]:
    if path:
        return split.per_user(Dataset.from_files(path), 0.1)
    side = int(ratings**0.5)
    return split.per_user(datasets.generate(8 * side, 3 * side, ratings), 0.1)


def _updates_per_second(job: Job, stages: Any, params: Params) -> float:
    """Of SGD's epochs alone, once the ratings are laid out and the programs compiled."""
    solver = stages[0].solver.spread(job.arrays, None)
    plan, settings = solver.plan(job.arrays), stages[0].settings(RANK)._replace(key=job.arrays.key)
    state, _ = jax.block_until_ready(
        solver.step(plan, solver.init(plan, params, settings), settings, 1.0)
    )
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        state, _ = jax.block_until_ready(solver.step(plan, state, settings, 1 - epoch / EPOCHS))
    return EPOCHS * len(job.data) / (time.perf_counter() - start)


def measure(path: str | None, ratings: int, cells: int) -> Run:
    """Do every job twice on the default device."""
    train, test = _data(path, ratings)
    small, held = (train, test) if path else _data(None, min(ratings, 100_000))
    grid = {"beta": np.geomspace(0.01, 0.2, cells).tolist()}
    # Lists come from fixed factors, so that they test the ranking and not the training.
    random = np.random.default_rng(0)
    params = Params(*(0.1 * random.standard_normal((n, RANK), np.float32) for n in train.shape))
    job = Job(losses.mf, train, graphs.GraphSet(train), True, False, [])
    stages = choose_stages(losses.mf, None, None, None, EPOCHS, None)
    fixed = job.model(params, stages)

    def rmse() -> float:
        model = jaxemf.train(losses.mf, train, rank=RANK, epochs=EPOCHS)
        return jaxemf.evaluate(model, test, metrics=["rmse"])["rmse"]

    def sweep() -> np.ndarray:
        result = jaxemf.sweep(losses.mf, small, grid, validation=held, rank=RANK, epochs=EPOCHS)
        return result.table["rmse"].to_numpy()

    jobs: dict[str, Callable[[], Any]] = {
        "neighbors": lambda: graphs.item_neighbors(train).neighbors,
        "training": rmse,
        "sweep": sweep,
        "top 10": lambda: fixed.top_rows(np.flatnonzero(train.user_counts), 10)[0],
    }
    results, seconds = {}, {}
    for name, work in jobs.items():
        start, _ = time.perf_counter(), work()
        middle, results[name] = time.perf_counter(), work()
        seconds[name] = middle - start, time.perf_counter() - middle
    device = f"CPU, {machine.core_count()} cores"
    device = device if runtime.on_cpu() else jax.devices()[0].device_kind
    return Run(device, results, seconds, _updates_per_second(job, stages, params))


def compare(cpu: Run, accelerator: Run) -> pd.DataFrame:
    """A row per job: how far the results are apart, and whether that is within tolerance."""
    rows = [
        (what, gap(cpu.results[name], accelerator.results[name]), tolerance)
        for name, (what, gap, tolerance) in CHECKS.items()
    ]
    table = pd.DataFrame(rows, list(CHECKS), ["measure", "found", "tolerance"])
    return table.assign(agrees=table["found"] <= table["tolerance"])


def _show(run: Run) -> None:
    table = pd.DataFrame(run.seconds, ["first call (s)", "second call (s)"]).T
    print(f"\n{run.device}\n{table.round(3)}")
    print(f"{run.updates_per_second:,.0f} rating updates a second at rank {RANK}", flush=True)


def _use_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="a file of ratings; by default, generated data")
    parser.add_argument("--ratings", type=int, default=10_000_000, help="how many to generate")
    parser.add_argument("--cells", type=int, default=1024, help="in the sweep")
    options = parser.parse_args()
    arguments = options.path, options.ratings, options.cells
    source = options.path or f"{options.ratings:,} generated ratings"
    print(f"{source}, a sweep of {options.cells:,} cells, JAX {jax.__version__}")
    if runtime.on_cpu():
        print("JAX finds no accelerator, so nothing is compared. Only the CPU is timed.")
        _show(measure(*arguments))
        return 0
    _show(accelerator := measure(*arguments))
    # A process compiles its kernels for one kind of device, so the CPU gets its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_cpu) as process:
        _show(cpu := process.submit(measure, *arguments).result())
    table = compare(cpu, accelerator)
    print(f"\n{table.to_string()}")
    return int(not table["agrees"].all())


if __name__ == "__main__":
    raise SystemExit(main())
