"""The `covey` command, as real processes."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import TINY, covey, finish, launch, logged, outputs, wait_until

from covey.runs.checkpoints import Checkpoints


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command") / "a [bold] run"
    out, err = covey("train", *TINY, "--out", folder, "--json")
    return folder, json.loads(out), err


def test_train_and_eval_print_one_json_object(finished):
    folder, result, progress = finished
    assert str(folder) in progress and "100,000 steps" in progress
    assert (result["steps"], result["episodes"], result["episode_length"]) == (100_000, 40, 25)
    assert result["compile_seconds"] > 0 and result["steps_per_second"] > 0
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert any(Path(os.environ["XDG_CACHE_HOME"], "covey").rglob("*-cache"))
    assert json.loads(covey("eval", folder, "--json")[0])["returns"] == result["returns"]


def test_after_ctrl_c_sigterm_and_a_kill_the_run_ends_bit_identical(finished):
    process = launch("train", *TINY, "--out", "run")
    wait_until(process, lambda: logged("run") >= 5)
    process.send_signal(signal.SIGINT)
    assert "covey resume run" in finish(process, 130)[1]

    for number, code in ((signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)):
        enough, process = logged("run") + 10, launch("resume", "run")
        wait_until(process, lambda enough=enough: logged("run") >= enough)
        if number == signal.SIGKILL:
            process.send_signal(signal.SIGSTOP)
            assert "another process" in covey("resume", "run", code=2)[1]
        process.send_signal(number)
        finish(process, code)

    assert "Learning curve: run/curve.png" in covey("resume", "run")[0]
    assert outputs("run") == outputs(finished[0])


@pytest.mark.slow
def test_a_picture_that_cannot_be_written_does_not_cost_the_result(finished):
    shutil.copytree(finished[0], "run", ignore=shutil.ignore_patterns("curve.png"))
    Path("run/curve.png").mkdir()
    out, err = covey("resume", "run", "--json")
    assert json.loads(out)["steps"] == 100_000 and "A picture is left out" in err


def newest(folder):
    return max(Checkpoints(Path(folder, "checkpoints")).steps(), default=0)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file sizes")
def test_a_full_disk_stops_the_run_with_a_message_and_loses_only_unsaved_work(finished):
    import resource

    process = launch("train", *TINY, "--out", "run")
    wait_until(process, lambda: newest("run"))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
    saved = newest("run")
    assert "make room on the disk" in finish(process, 1)[1]
    assert newest("run") >= saved
    covey("resume", "run")
    assert outputs("run") == outputs(finished[0])


@pytest.mark.slow
def test_20_kills_at_random_moments_and_in_the_middle_of_checkpoints():
    settings = [*TINY, "total_steps=8e5"]  # Long enough to outlast them all.
    covey("train", *settings, "--out", "whole")
    rng, process = random.Random(0), launch("train", *settings, "--out", "run")
    wait_until(process, Path("run/config.yaml").exists)
    saved = start_up = 0
    for attempt in range(20):
        assert process.poll() is None
        process.kill()
        process.communicate()
        assert newest("run") >= saved
        saved = newest("run")
        stale, process = set(Path("run").glob("checkpoints/*")), launch("resume", "run")
        if attempt % 2:
            time.sleep(rng.uniform(0.3, 1.1) * start_up)
            continue
        began = time.time()
        wait_until(process, lambda stale=stale: set(Path("run").glob("checkpoints/*")) - stale)
        start_up = time.time() - began
        time.sleep(rng.uniform(0, 0.2))
    finish(process)
    assert saved > 0 and outputs("run") == outputs("whole")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("train algo.gama=1 --json", "algo.gamma"), ("eval nowhere", "not a run folder")],
)
def test_bad_input_exits_2_with_one_line(arguments, message):
    out, err = covey(*arguments.split(), code=2)
    assert out == "" and message in err and len(err.splitlines()) == 1


@pytest.mark.slow
def test_a_nan_exits_1_and_says_so():
    Path("noisy.py").write_text("from toys import Poisoned\nprint('hello')\n")
    out, err = covey("train", *TINY, "env.id=py:noisy:Poisoned", "--json", code=1)
    assert out == "" and "NaN" in err and "last good checkpoint" in err


def test_list_and_config():
    assert {"qmix/spread", "smax:NAME"} <= set(covey("list")[0].split())
    text, _ = finish(launch("config", "ppo", "algo.gamma=.5", PYTHONIOENCODING="cp1252"))
    assert re.search(r"  # The discount.*\n(  #.*\n)*  gamma: 0.5\n", text) and "λ" in text


def test_importing_covey_leaves_the_process_alone():
    script = (
        "import signal, covey, jax\n"
        "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler\n"
        "assert jax.config.jax_compilation_cache_dir is None\n"
        "covey.use_all_cores()\n"
        "print(jax.device_count('cpu'))"
    )
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    output = subprocess.check_output([sys.executable, "-c", script], env=clean)
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert int(output) == usable
