"""A program that is one of two processes joined over loopback: PORT PROCESS FOLDER [die]."""

import functools
import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import jax
import psutil
from jax.sharding import Mesh
from jaxlib import _jax

from jaxemf.errors import SettingError

LOOPBACK, LAST_EPOCH = "127.0.0.1", 12


def join(port, process):
    # JAX has no setting for where the CPU's collectives listen; it would use the host's name.
    collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname=LOOPBACK)
    jax.distributed.initialize(
        f"{LOOPBACK}:{port}",
        num_processes=2,
        process_id=process,
        coordinator_bind_address=f"{LOOPBACK}:{port}",
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=10 if "die" in sys.argv else 100,
        shutdown_timeout_seconds=30,
    )
    with mock.patch.object(_jax, "make_gloo_tcp_collectives", collectives):
        return Mesh(jax.devices(), "x")


def die_in_training(mesh, folder):
    """Process 1 is killed once it has finished `LAST_EPOCH`."""
    from jaxemf.training.checkpoint import Checkpoint
    from tests.devices import work

    def save_or_die(file, notes, tables, save=Checkpoint.save):
        if notes["epoch"] == LAST_EPOCH and jax.process_index() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        save(file, notes, tables)

    with mock.patch.object(Checkpoint, "save", save_or_die):
        work.train("sgd", mesh, checkpoint=folder / "run", checkpoint_every=4)


def refusal(call):
    try:
        call()
    except SettingError as error:
        return str(error)
    return "accepted"


def do_jobs(mesh, folder):
    """Resume the run that was killed, and then do every job."""
    import jaxemf
    from jaxemf.solvers import sgd
    from tests.devices import work

    me, found = jax.process_index(), {}
    found["refusals"] = [
        refusal(lambda: work.train("sgd", mesh, seed=me)),
        refusal(lambda: jaxemf.train(work.LOSSES["sgd"], (work.TRAIN, work.TEST)[me], mesh=mesh)),
        refusal(lambda: work.train("sgd", mesh, checkpoint=folder / ("run", "unshared")[me])),
    ]
    with work.calls(sgd._around_ring) as epochs:
        resumed = work.train("sgd", mesh, checkpoint=folder / "run", checkpoint_every=4)
    resumed.save(folder / f"model-{me}")
    found["epochs after resuming"] = epochs.call_count
    found["resumed"], found["unbroken"] = (
        [model.params.users.tolist(), model.params.items.tolist(), model.history["loss"].tolist()]
        for model in (resumed, work.train("sgd", mesh))
    )
    found |= work.results(work.JOBS, mesh)
    links = getattr(
        psutil.Process(), "connections" if psutil.version_info < (6,) else "net_connections"
    )
    ends = [end for link in links() for end in (link.laddr, link.raddr)]
    found["addresses"] = sorted({end.ip.removeprefix("::ffff:") for end in ends if end})
    print(json.dumps(found))


if __name__ == "__main__":
    task = die_in_training if "die" in sys.argv else do_jobs
    task(join(int(sys.argv[1]), int(sys.argv[2])), Path(sys.argv[3]))
