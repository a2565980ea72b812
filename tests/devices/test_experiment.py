import numpy as np
import pytest

from experiments import devices
from jaxemf import runtime

pytestmark = pytest.mark.exhaustive

LISTS = np.arange(200).reshape(20, 10)
RESULTS = {"neighbors": LISTS, "training": 0.9, "sweep": np.array([0.9, 1.0]), "top 10": LISTS}


@pytest.mark.skipif(not runtime.on_cpu(), reason="there is an accelerator")
def test_without_an_accelerator_it_says_so_and_times_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["devices", "--ratings", "3000", "--cells", "2"])
    assert devices.main() == 0
    printed = capsys.readouterr().out
    assert "no accelerator, so nothing is compared" in printed
    assert all(job in printed for job in [*devices.CHECKS, "rating updates a second"])


@pytest.mark.parametrize(
    ("job", "wrong"),
    [
        ("neighbors", np.where(LISTS == 7, 8, LISTS)),
        ("training", 0.897),
        ("sweep", np.array([0.9, np.nan])),
        ("top 10", LISTS[::-1]),
    ],
)
def test_a_result_out_of_tolerance_is_reported(job, wrong):
    cpu = devices.Run("cpu", RESULTS, {}, 1.0)
    table = devices.compare(cpu, cpu._replace(results=RESULTS | {job: wrong}))
    assert table.index[~table["agrees"]].tolist() == [job]
