import numpy as np
import pytest

from tests.devices import launch, work

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def found():
    return launch.reports(launch.start("tests.devices.accelerated", devices=2))[0]


def test_every_kernel_lowers_for_cuda_and_tpu(found):
    """A new kernel fails here until `accelerated.use_every_feature` calls it."""
    assert sorted({call["kernel"] for call in found["lowered"]}) == found["kernels"]
    assert all(call["platforms"] == ["cuda", "tpu"] for call in found["lowered"])


def test_no_kernel_calls_the_host_or_rounds_a_product(found):
    assert [call for call in found["lowered"] if call["callback"] or call["rounded"]] == []


def test_an_epoch_uploads_only_its_settings(found):
    assert 0 < max(call["uploaded"] for call in found["lowered"]) < 10


def test_an_epoch_of_sgd_is_one_program(found):
    assert found["programs"] == 30


def test_no_compiler_option_is_passed(found):
    assert len(found["options"]) >= len(found["kernels"])
    assert not any(found["options"])


@pytest.mark.parametrize("job", [*work.LOSSES, "sweep"])
def test_large_tiles_reach_the_rmse_of_small_ones(found, alone, job):
    gap = np.subtract(found[job], alone[job])
    assert -0.005 < gap.min() <= gap.max() < work.TOLERANCE


def test_neighbors_are_the_same(found, alone):
    assert found["neighbors"] == alone["neighbors"]
