"""What the three reproductions share: their options, a cache of finished pieces, and controls."""

import argparse
import dataclasses
import json
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import jaxemf
from jaxemf import Dataset, machine
from jaxemf.errors import DivergenceError

Row = dict[str, Any]
Rows = Iterable[Row]


class Case(NamedTuple):
    """A data set that a paper is run on. `about` says where it came from, and credits it."""

    key: str
    label: str
    about: str
    data: Dataset


def options(doc: str | None) -> argparse.ArgumentParser:
    """The options of every reproduction. Each adds those for its paper's own data."""
    parser = argparse.ArgumentParser(description=doc)
    add = parser.add_argument
    add("--data", type=Path, help="run the stand-ins in this folder; see experiments/sources.py")
    add("--quick", action="store_true", help="a short run on generated data")
    add("--runs", type=int, help="repetitions; 10, or 2 with --quick")
    add("--fit-runs", type=int, default=3, help="how many of them include jaxemf.fit")
    add(
        "--out",
        type=Path,
        help="for the page; experiments/papers/reports, or results/quick with --quick",
    )
    add("--cache", type=Path, default=Path("results/papers"), help="for finished pieces")
    add("--fresh", action="store_true", help="ignore finished pieces, as after a change of code")
    add("--minutes", type=float, default=np.inf, help="start no piece after this long")
    return parser


class Study:
    """Runs pieces of work, keeps their rows on disk, and adds up what they cost."""

    def __init__(self, name: str, parser: argparse.ArgumentParser, argv: list[str] | None) -> None:
        self.name, self.parser, self.args = name, parser, parser.parse_args(argv)
        self.quick: bool = self.args.quick
        self.runs: int = (2 if self.quick else 10) if self.args.runs is None else self.args.runs
        if self.runs < 2:
            parser.error(f"--runs is {self.runs}, but an interval needs at least 2.")
        self.fit_runs = min(self.args.fit_runs, self.runs)
        self.out: Path = self.args.out or Path(
            "results/quick" if self.quick else "experiments/papers/reports"
        )
        self.costs: list[Row] = []
        self._began = time.monotonic()

    def require(self, cases: list[Case]) -> list[Case]:
        """`cases`, unless the options named no data."""
        if not cases:
            self.parser.error("no data: give the paper's own, --data for stand-ins, or --quick.")
        return cases

    def piece(self, case: Case, name: str, work: Callable[..., Rows], *args: Any) -> pd.DataFrame:
        """The rows of `work(*args)`: from the cache if this piece has finished on these data."""
        data = case.data
        digest = zlib.crc32(data.item_rows.tobytes() + data.ratings.tobytes() + repr(data).encode())
        file = self.args.cache / self.name / f"{case.key}-{digest:08x}" / f"{name}.json"
        if file.exists() and not (self.quick or self.args.fresh):
            saved = json.loads(file.read_text())
        else:
            if time.monotonic() - self._began > 60 * self.args.minutes:
                sys.exit(f"Paused before {case.key} {name}. The same command goes on from there.")
            wall, cpu = time.monotonic(), time.process_time()
            saved = {"rows": list(work(*args))}
            saved |= {"wall": time.monotonic() - wall, "cpu": time.process_time() - cpu}
            saved["compilation_cache"] = bool(jax.config.jax_compilation_cache_dir)
            print(f"{case.key} {name}: {saved['wall']:.0f} s", file=sys.stderr)
            if not self.quick:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.with_suffix(".part").write_text(
                    json.dumps(saved, default=lambda value: value.tolist())
                )
                file.with_suffix(".part").replace(file)
        self.costs.append(saved)
        return pd.DataFrame(saved["rows"])

    def repeat(
        self, case: Case, name: str, work: Callable[[int], Rows], runs: int | None = None
    ) -> pd.DataFrame:
        """A piece for each seed, with the seed as a column."""
        seeds = range(self.runs if runs is None else runs)
        parts = [self.piece(case, f"{name}-{s}", work, s).assign(seed=s) for s in seeds]
        return pd.concat(parts or [pd.DataFrame()], ignore_index=True)


def attempt(loss: Any, data: Dataset, **settings: Any) -> jaxemf.Model | None:
    """`jaxemf.train`, or None if it diverges: under a paper's step size that is a result."""
    try:
        return jaxemf.train(loss, data, progress=False, **settings)
    except DivergenceError:
        return None


def scored(model: jaxemf.Model, test: Dataset, **keywords: Any) -> Row:
    """`jaxemf.evaluate`, with what its intervals need."""
    scores = jaxemf.evaluate(model, test, **keywords)
    return {**scores, "by_user": scores.by_user}


def curve(model: jaxemf.Model, test: Dataset, thetas: Iterable[float], graph: Any) -> Rows:
    """MEP, MER and xF at each theta, `scored`."""
    for theta in thetas:
        keywords = {"metrics": ["mep", "mer", "xf"], "graph": graph, "theta": theta}
        yield {"theta": theta, **scored(model, test, **keywords)}


def side_by_side(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map` on threads, since one Newton run uses one core."""
    with ThreadPoolExecutor(machine.core_count()) as pool:
        return list(pool.map(work, items))


def shuffled(data: Dataset, seed: int) -> Dataset:
    """The control: each item gets another item's whole set of tags, and of features."""
    order, tagged = np.random.default_rng(seed).permutation(len(data.items)), data.taggings
    taggings = tagged._replace(items=order[tagged.items].astype(np.int32))
    return dataclasses.replace(data, taggings=taggings, item_features=data.item_features[order])


def sample(data: Dataset, rows: np.ndarray, size: int) -> Dataset:
    """The ratings of `size` random users or items, given `data.user_rows` or `data.item_rows`."""
    chosen = np.random.default_rng(0).permutation(np.unique(rows))[:size]
    return jaxemf.split.filter_counts(data.take(np.isin(rows, chosen)))
