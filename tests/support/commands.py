"""Running the `covey` command as a real process."""

import os
import subprocess
import sys
import time
from pathlib import Path

from paths import ROOT, SUPPORT

PATHS = [str(SUPPORT), str(ROOT / "examples"), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": os.pathsep.join(PATHS)}
TINY = [
    *("vdn", "total_steps=1e5", "algo.num_envs=4", "algo.batch_size=4", "algo.replay.window=4"),
    *("algo.replay.capacity=2000", "algo.network.layers=[8]", "algo.network.memory_width=8"),
    *("eval.episodes=4", "log.checkpoint_seconds=0.1"),
]


def launch(*arguments, **environment):
    command = [sys.executable, "-m", "covey", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | ENVIRONMENT | environment, **pipes)


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == code, err
    assert "Traceback" not in err
    return out, err


def covey(*arguments, code=0):
    return finish(launch(*arguments), code)


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def logged(folder):
    log = Path(folder, "metrics.jsonl")
    return log.read_bytes().count(b"\n") if log.exists() else 0


def outputs(folder):
    files = sorted([*Path(folder).glob("policies/*/*"), Path(folder, "metrics.jsonl")])
    return [file.read_bytes() for file in files]
