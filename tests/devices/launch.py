"""Runs the programs of this folder in new processes, since JAX fixes its devices at start."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SECONDS = 300  # only so that a hang fails


def start(program, *arguments, devices=1):
    environment = {name: text for name, text in os.environ.items() if "_proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, "-m", program, *map(str, arguments)],
        env=environment,
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes):
    """The exit code, stdout and stderr of each process. None is left running."""
    try:
        with ThreadPoolExecutor() as readers:  # one that waits on a full pipe would stall the rest
            outputs = list(readers.map(lambda one: one.communicate(timeout=SECONDS), processes))
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *out) for process, out in zip(processes, outputs, strict=True)]


def reports(*processes):
    """The JSON that each process prints last."""
    ends = finish(*processes)
    for code, _, errors in ends:
        assert code == 0, errors
    return [json.loads(output.splitlines()[-1]) for _, output, _ in ends]
