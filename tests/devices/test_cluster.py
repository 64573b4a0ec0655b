"""One run in two real processes, which talk over the loopback interface."""

import json
import signal
import socket
from pathlib import Path

import jax
import numpy as np
import pytest
from commands import TINY, covey, finish, launch, logged, wait_until

from covey import load_run

SHORT = [*TINY, "total_steps=16000", "eval.points=2", "log.points=20"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def pair(*arguments, slurm=False):
    """Launch the command as two processes of one cluster, and return both."""
    port = free_port()

    def variables(rank):
        if not slurm:
            address = f"127.0.0.1:{port}"
            return {"COVEY_PROCESSES": "2", "COVEY_PROCESS": rank, "COVEY_COORDINATOR": address}
        step = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
        task = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": rank, "SLURM_LOCALID": rank}
        return step | task | {"JAX_COORDINATOR_PORT": str(port)}

    return [
        launch(
            *(x.format(rank=rank) for x in arguments), JAX_NUM_CPU_DEVICES="1", **variables(rank)
        )
        for rank in "01"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2])
def test_two_processes_equal_one_with_two_devices_and_resume_after_one_is_killed(seeds):
    settings = [*SHORT, f"seeds={seeds}"]
    covey("train", *settings, "--out", "alone")

    both = pair("train", *settings, "--out", "run", slurm=True)
    wait_until(both[0], lambda: any(Path("run").glob("checkpoints/*[0-9]/manifest*")))
    assert logged("run") < 20 * seeds
    both[seeds - 1].kill()
    try:
        _, stderr = both[2 - seeds].communicate(timeout=60)  # The time that the docs state.
    finally:
        for process in both:
            process.kill()
    assert both[2 - seeds].returncode != 0 and "Traceback" not in stderr

    (out, progress), follower = map(finish, pair("resume", "run", "--json"))
    assert "16,000 steps" in progress and follower[0] == "" and "steps" not in follower[1]
    ours, theirs = load_run("run"), load_run("alone")
    assert json.loads(out)["returns"] == ours.result["returns"]
    assert len(ours.metrics()) == 20 * seeds

    def outcome(run):
        return run.metrics(), run.policy(seeds - 1), run.result["returns"]

    for a, b in zip(*(jax.tree.leaves(outcome(run)) for run in (ours, theirs)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_process_that_waits_for_another_says_so_and_can_be_stopped(number):
    address = f"127.0.0.1:{free_port()}"
    process = launch("train", COVEY_PROCESSES="2", COVEY_PROCESS="0", COVEY_COORDINATOR=address)
    assert any("Waiting for all 2 processes" in line for line in process.stderr)
    process.send_signal(number)
    finish(process, -number)


@pytest.mark.slow
def test_processes_with_different_commands_fail_with_a_message():
    for process in pair("train", *TINY, "seed={rank}", "--out", "run"):
        assert "COVEY_PROCESSES=1" in finish(process, 2)[1]
    assert not Path("run/config.yaml").exists()
