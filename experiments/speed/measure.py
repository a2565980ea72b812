"""One measurement, in a process of its own: `python -m experiments.speed.measure JSON`."""

import json
import re
import resource
import sys
import time
from pathlib import Path

import jaxemf
from experiments.speed.calls import CALLS, saved
from experiments.speed.inputs import Input
from experiments.speed.races import RACES, Elapsed
from jaxemf.errors import LimitError

_WARM_SECONDS = 1  # spent on repeats; a longer call is repeated once, and a very long one never
LONG = 4


def timed(call):
    start = time.perf_counter()
    result = call()
    return float(result) if isinstance(result, Elapsed) else time.perf_counter() - start, result


def measure(call, judge=None, repeat=None):
    """The first call's seconds, the median of later ones, the peak memory and the quality.

    Unless `repeat` says, a long call is not repeated.
    """
    cold, result = timed(call)
    repeat = cold < LONG if repeat is None else repeat
    # On Linux. getrusage would report the parent process's peak, if that was higher.
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    peak = max(peak, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    found = {"cold": cold, "peak": peak, "quality": judge(result) if judge else ""}
    del result
    warm, start = [], time.perf_counter()
    while repeat and time.perf_counter() - start < _WARM_SECONDS and len(warm) < 99:
        warm.append(timed(call)[0])
    return found | ({"warm": sorted(warm)[len(warm) // 2]} if warm else {})


def main(scratch, name, job, entrant=None):
    source = Input(name, scratch)
    if job == "model":
        saved(source, entrant)
        return {}
    _ = source.parts, jaxemf.train, jaxemf.sweep, jaxemf.fit  # imports have their own row
    if entrant:
        race = RACES[job]
        return measure(*race.entrants[entrant](source), repeat=race.compared == "warm")
    try:
        # The serving rows need this model, so keep it.
        keep = (lambda model: model.save(source.folder / "fit.jaxemf")) if job == "fit" else None
        return measure(CALLS[job](source), keep)
    except LimitError:
        return {"note": "refused"}


if __name__ == "__main__":
    print(json.dumps(main(*json.loads(sys.argv[1]))))
