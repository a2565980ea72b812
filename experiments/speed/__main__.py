"""Time every public call, and race the peers, each in a new process; print Markdown tables.

    python -m experiments.speed FOLDER [--tables races calls commands] [--only TEXT] [--inputs ...]

Run it on an idle machine. Results are kept in the scratch folder, so that a run can be resumed.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.speed.calls import CALLS, COMMANDS
from experiments.speed.inputs import BUILDERS, Input
from experiments.speed.measure import LONG
from experiments.speed.races import RACES

ROOT = Path(__file__).parents[2]
PACKAGES = "jaxemf", "jax", "cornac", "implicit", "cmfrec", "scikit-surprise", "libmf", "myfm"


def installed(entrant):
    """Whether this entrant of a race can run here."""
    library = entrant.partition(",")[0].lower()
    return library == "mf" or importlib.util.find_spec(library) is not None


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{float(f'{seconds:.2g}') * 1000:g} ms"


def cell(found):
    if "note" in found:
        return found["note"]
    times = " / ".join(duration(found[key]) for key in ("cold", "warm") if key in found)
    return f"{times}, {found['peak'] / 2**30:.1f} GB" if "peak" in found else times


def quality(found):
    return f" ({found['quality']})" if found["quality"] else ""


class Benchmark:
    def __init__(self, options):
        self.options, self.scratch = options, options.scratch.resolve()
        self.file = self.scratch / f"results-{importlib.metadata.version('jax')}.json"
        self.results = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.redone = set()

    def wanted(self, jobs):
        return [job for job in jobs if re.search(self.options.only, job)]

    def kept(self, key, work):
        label = json.dumps(key)
        if self.options.kept:
            return self.results.get(label, {"note": "not run"})
        if label not in self.results or (self.options.again and label not in self.redone):
            Input(key[0], self.scratch).build(self.options.folder)
            try:
                self.results[label] = work()
            except subprocess.TimeoutExpired:
                self.results[label] = {"note": f"over {self.options.limit} s"}
            self.redone.add(label)
            self.file.write_text(json.dumps(self.results))
            print(*key, self.results[label], file=sys.stderr)
        return self.results[label]

    def python(self, arguments, folder=ROOT, limit=None, **environment):
        options = {"check": True, "stdout": subprocess.PIPE, "cwd": folder, "timeout": limit}
        return subprocess.run(
            [sys.executable, "-W", "ignore", *arguments], env=os.environ | environment, **options
        )

    def process(self, *key, limit=None, **environment):
        arguments = ["-m", "experiments.speed.measure", json.dumps([str(self.scratch), *key])]
        return json.loads(
            self.python(arguments, ROOT, limit, **environment).stdout.splitlines()[-1]
        )

    def call(self, name, job):
        def work():
            kind, _, serving = job.partition(": ")
            if serving and not (Input(name, self.scratch).folder / f"{kind}.jaxemf").exists():
                self.process(name, "model", kind)
            return self.process(name, job, limit=self.options.limit)

        return self.kept((name, job), work)

    def command(self, name, job):
        def work():
            if not (Input(name, self.scratch).folder / "fit.jaxemf").exists():
                self.process(name, "model", "fit")
            arguments = COMMANDS[job] if job == "import" else ["-m", "jaxemf", *COMMANDS[job]]
            folder, times = Input(name, self.scratch).folder, {}
            with tempfile.TemporaryDirectory() as cache:  # of compiled programs: empty, then full
                for key in ("cold", "warm"):
                    start = time.perf_counter()
                    self.python(arguments, folder, self.options.limit, JAXEMF_CACHE=cache)
                    times[key] = time.perf_counter() - start
                    if times[key] > LONG:
                        break
            return times

        return self.kept((name, job), work)

    def grid(self, title, jobs, measure):
        names = self.options.inputs
        print(f"\n| {title} |", *(f"{name} |" for name in names))
        print("|---" * (1 + len(names)) + "|")
        for job in self.wanted(jobs):
            print(f"| {job} |", *(f"{cell(measure(name, job))} |" for name in names), flush=True)

    def calls(self):
        self.grid("Call: cold / warm, peak", CALLS, self.call)

    def commands(self):
        self.grid("Command: empty / full cache", COMMANDS, self.command)

    def race(self, job):
        """Each entrant's fastest round. They take turns, so that a slow spell hits them all."""
        race = RACES[job]
        rounds = {entrant: [] for entrant in filter(installed, race.entrants)}
        for _ in range(self.options.rounds):
            for entrant, found in rounds.items():
                # The peers' own threads would fight those of BLAS.
                threads = {} if entrant in ("jaxemf", "mf") else {"OPENBLAS_NUM_THREADS": "1"}
                found.append(self.process(race.input, job, entrant, **threads))
        return {
            entrant: min(found, key=lambda one: one[race.compared])
            for entrant, found in rounds.items()
        }

    def races(self):
        print("\n| Job | jaxemf: cold / warm, peak | Peer | Ratio |\n" + "|---" * 4 + "|")
        for job in self.wanted(RACES):
            name, compared, _ = RACES[job]
            found = dict(self.kept((name, job), lambda job=job: self.race(job)))
            if "note" in found:
                continue
            ours, fastest = found.pop("jaxemf"), {}
            for entrant in sorted(found, key=lambda entrant: found[entrant][compared]):
                fastest.setdefault(entrant.partition(",")[0], entrant)
            left = f"{job} | {cell(ours)}{quality(ours)}"
            for entrant in fastest.values():
                seconds = found[entrant][compared]
                peer = f"{entrant} {duration(seconds)}{quality(found[entrant])}"
                ratio = seconds / ours[compared]
                print(f"| {left} | {peer} | **{ratio:.3g}×** {compared} |", flush=True)
                left = "|"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="see experiments/sources.py")
    parser.add_argument("--tables", nargs="+", default=["races", "calls", "commands"])
    parser.add_argument(
        "--inputs", nargs="+", choices=BUILDERS, default=["100K", "10M", "sparse 1M"]
    )
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--limit", type=int, default=180, help="seconds for one call's process")
    parser.add_argument("--rounds", type=int, default=3, help="processes per entrant of a race")
    parser.add_argument("--scratch", type=Path, default=ROOT / "results" / "speed")
    parser.add_argument("--again", action="store_true", help="measure even what has been kept")
    parser.add_argument("--kept", action="store_true", help="only print what has been kept")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    present = {package.name: package.version for package in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {present[name]}" for name in PACKAGES if name in present)
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}")
    benchmark = Benchmark(options)
    for table in options.tables:
        getattr(benchmark, table)()


if __name__ == "__main__":
    main()
