"""Small inputs that ask for too much are refused, by what this process may really use."""

import gzip
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from jaxemf import machine

GIB = 2**30
SCRIPT = """
import resource, numpy as np, scipy.sparse as sp, jaxemf
from jaxemf import Dataset, datasets, losses, split
small = datasets.generate(30, 30, 300)
crowd = Dataset.from_frames({"user": np.arange(200_000), "item": 1, "rating": 3})
resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, -1))
for call in (
    lambda: Dataset.from_files("far.xlsx"),
    lambda: Dataset.from_files("bomb.gz"),
    lambda: Dataset.from_files("long.parquet"),
    lambda: Dataset.from_frames(sp.coo_array(([4.0], ([10**9], [1])))),
    lambda: jaxemf.sweep(losses.mf, small, {"seed": range(10**9)}),
    lambda: jaxemf.compare({"mf": losses.mf}, small, seeds=10**9),
    lambda: split.k_fold(small, 10**9),
    lambda: datasets.generate(10**6, 10**6, 10**8),
    lambda: jaxemf.train(losses.mf, crowd, rank=2000),
):
    try:
        call()
    except jaxemf.errors.JaxemfError as error:
        print(error)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets a limit that only Linux enforces")
def test_what_cannot_fit_under_ulimit_is_refused_within_a_gigabyte(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["user", "item"])
    book.active["XFD1048576"] = " "
    book.save(tmp_path / "far.xlsx")
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"1,1\n" * 2**22) * 64)
    ids = pa.DictionaryArray.from_arrays([0] * 10**6, ["x" * 50_000])
    table = pa.table({"user": ids, "item": ids})
    pyarrow.parquet.write_table(table, tmp_path / "long.parquet", store_schema=False)
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    *refusals, peak = run.stdout.splitlines() or [run.stderr]
    assert (len(refusals), run.returncode) == (9, 0), run.stderr
    assert int(peak) * 1024 < 10**9


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/memory.max": GIB,
                "pod/memory.current": GIB - 100,
                "pod/memory.stat": "anon 5\ninactive_file 20",
                "pod/job/memory.max": "max",
                "pod/job/cpu.max": "50000 100000",
                "cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            {
                "memory/memory.limit_in_bytes": GIB,
                "memory/memory.usage_in_bytes": GIB - 100,
                "memory/memory.stat": "total_inactive_file 20",
                "cpu,cpuacct/cpu.cfs_quota_us": 100000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_a_containers_limits_bind(tmp_path, monkeypatch, membership, files):
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    assert (machine.available_memory(), machine.core_count()) == (120, 1)
