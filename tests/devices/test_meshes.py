import signal
import socket

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

import jaxemf
from jaxemf import graphs, losses
from jaxemf.errors import SettingError
from tests.devices import launch, work
from tests.devices.joined import LAST_EPOCH, LOOPBACK
from tests.serving.models import made_up

pytestmark = pytest.mark.exhaustive

MESHES = ["4", "2x2", "3", "2 processes"]


def pair(*arguments):
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    return [launch.start("tests.devices.joined", port, me, *arguments) for me in (0, 1)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def killed(folder):
    return launch.finish(*pair(folder, "die"))


@pytest.fixture(scope="module")
def joined(folder, killed):
    return launch.reports(*pair(folder))


@pytest.fixture(scope="module")
def simulated():
    return launch.reports(launch.start("tests.devices.simulated", devices=4))[0]


@pytest.fixture(params=MESHES)
def found(request):
    if request.param == "2 processes":
        return request.getfixturevalue("joined")[1]
    return request.getfixturevalue("simulated")[request.param]


@pytest.mark.parametrize("job", [*work.LOSSES, "sweep"])
def test_rmse_is_that_of_one_device(found, alone, job):
    assert np.max(alone[job]) < 0.9 * work.TEST.ratings.std()
    assert found[job] == pytest.approx(alone[job], abs=work.TOLERANCE)


@pytest.mark.parametrize("job", ["neighbors", "lists"])
def test_neighbors_and_lists_are_those_of_one_device(found, alone, job):
    assert found[job] == alone[job]


def test_data_per_device_falls_with_the_device_count(alone, joined, simulated):
    held = np.array([run["bytes"] for run in (alone, joined[0], simulated["4"])])
    assert (np.diff(held, axis=0) < 0).all()
    assert held[-1, 0] < 0.45 * held[0, 0]


def test_train_and_sweep_hand_their_mesh_on(simulated):
    assert simulated["in use"] == [4, 4, 4]


def test_both_processes_reach_the_same_results_over_loopback(joined):
    assert joined[0] | {"bytes": 0, "refusals": 0} == joined[1] | {"bytes": 0, "refusals": 0}
    assert joined[0]["addresses"] == [LOOPBACK]


def test_only_the_first_process_saves_the_model(joined, folder):
    assert [path.name for path in folder.glob("model*")] == ["model-0"]
    assert jaxemf.load(folder / "model-0").params.users.tolist() == joined[1]["resumed"][0]


def test_a_killed_process_makes_the_other_exit_with_an_error(killed):
    (code, _, errors), (killed_code, _, _) = killed
    assert killed_code == -signal.SIGKILL
    assert code != 0
    assert "JaxRuntimeError" in errors or "Terminating process" in errors


def test_the_last_checkpoint_resumes_to_the_same_result(joined):
    # The kill may come before the first process has gathered that epoch's tables.
    assert joined[0]["epochs after resuming"] in (30 - LAST_EPOCH, 34 - LAST_EPOCH)
    assert joined[0]["resumed"] == joined[0]["unbroken"]


def test_processes_that_differ_are_refused(joined):
    for seed, data, checkpoint in (report["refusals"] for report in joined):
        assert "different ratings or settings" in seed
        assert "different ratings or settings" in data
        assert "different checkpoints" in checkpoint


@pytest.mark.parametrize(
    "call",
    [
        lambda mesh: jaxemf.train(losses.mf, work.TRAIN, mesh=mesh),
        lambda mesh: jaxemf.sweep(losses.mf, work.TRAIN, {"beta": [0.1]}, mesh=mesh),
        lambda mesh: graphs.item_neighbors(work.TRAIN, mesh=mesh),
        lambda mesh: made_up(work.TRAIN).recommend(mesh=mesh),
    ],
    ids=["train", "sweep", "neighbors", "recommend"],
)
def test_a_bad_mesh_is_refused(call):
    for mesh in (4, 0, "gpu", jax.devices(), Mesh(jax.devices(), "x").abstract_mesh):
        with pytest.raises(SettingError, match=r"must be a jax.sharding.Mesh.*Mesh\(jax.devices"):
            call(mesh)
    with pytest.raises(SettingError, match="holds a device twice"):
        call(Mesh(jax.devices()[:1] * 2, "x"))


def test_fit_on_four_devices_is_as_accurate_as_on_one(simulated):
    (ndcg, rmse, on_devices), one = simulated["fit"], work.fitted(None)
    assert on_devices
    assert [ndcg, rmse] == pytest.approx(one[:2], rel=0.01)
