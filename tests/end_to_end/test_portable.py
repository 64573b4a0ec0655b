"""Windows and macOS: nothing that they lack is used outside core/system.py.

On Linux, the commands run with support/without_posix. Elsewhere they run on the system as it is.
"""

import ast
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from paths import SUPPORT
from without_posix.sitecustomize import MODULES, NAMES, POPEN_OPTIONS

import covey
from covey.core import system

SOURCE = Path(covey.__file__).parent


def unportable(source):
    """The lines that need POSIX, or that read or write text in the locale's encoding."""
    for node in ast.walk(ast.parse(source)):
        found = False
        if isinstance(node, ast.Import):
            found = any(alias.name in MODULES for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = NAMES.get(node.module, "").split()
            found = node.module in MODULES or any(alias.name in names for alias in node.names)
        elif isinstance(node, ast.Attribute):
            module = getattr(node.value, "id", None)
            found = node.attr in [*NAMES.get(module, "").split(), "symlink", "symlink_to"]
        elif isinstance(node, ast.keyword):
            found = node.arg in POPEN_OPTIONS
        elif isinstance(node, ast.Constant):
            found = str(node.value).startswith(
                ("/bin/", "/dev/", "/proc/", "/sys/", "/tmp", "/usr/")
            )
        elif isinstance(node, ast.Call):
            found = uses_the_locale(node)
        if found:
            yield node.lineno


def uses_the_locale(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", None))
    keywords = {keyword.arg for keyword in call.keywords}
    if "encoding" in keywords:
        return False
    if name == "read_text":
        return not call.args
    if name == "write_text":
        return len(call.args) == 1
    if name in ("open", "fdopen"):
        constants = [x.value for x in call.args if isinstance(x, ast.Constant)]
        return bool({"r", "w", "a", "r+", "w+", "x"} & {*constants}) or (
            isinstance(call.func, ast.Name) and len(call.args) == 1
        )
    return name in ("run", "Popen", "check_output") and "text" in keywords


def test_only_one_module_uses_what_some_systems_lack():
    faults = [
        f"{file.relative_to(SOURCE)}:{line}"
        for file in SOURCE.rglob("*.py")
        if file != Path(system.__file__)
        for line in unportable(file.read_bytes())
    ]
    assert not faults


@pytest.mark.parametrize(
    "line",
    [
        "import resource",
        "from os import pread",
        "signal.SIGHUP",
        "Popen(x, pass_fds=[3])",
        "run(['/bin/sh'])",
        "path.read_text()",
        "path.open('w')",
        "open(path)",
    ],
)
def test_the_scan_finds_each_kind(line):
    assert list(unportable(line)) == [1]


def test_a_rename_waits_for_a_reader_only_where_windows_says_that_there_is_one(monkeypatch):
    in_use = PermissionError()
    in_use.winerror = 32
    errors = [in_use, in_use, PermissionError()]
    replace = Path.replace

    def refusing(source, target):
        if errors:
            raise errors.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(PermissionError):
        system.replace_file(Path("file"), b"first")
    system.replace_file(Path("file"), b"second")
    assert Path("file").read_bytes() == b"second"


def start(script, *arguments):
    paths = [SUPPORT / "without_posix", SUPPORT, SOURCE.parent]
    Path("temporary").mkdir(exist_ok=True)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONIOENCODING": "cp1252",
        "PYTHONWARNDEFAULTENCODING": "1",
        "TMPDIR": os.path.abspath("temporary"),
    }
    if sys.platform == "linux":
        environment["COVEY_KERNELS"] = "reference"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", script, *arguments], env=environment, **pipes)


def finish(process, given=b""):
    try:
        out, err = process.communicate(given, timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, err.decode(errors="replace")
    return out.decode()


WORKER = """
import os, sys, cloudpickle, numpy
from covey.envs.python.processes import Workers

def stuck():
    import itertools, os, subprocess
    assert not hasattr(os, "pread") or sys.platform != "linux"
    simulator = subprocess.Popen([sys.executable, "-Ic", "import time; time.sleep(600)"])
    os.mkdir(f"pids-{os.getpid()}-{simulator.pid}")
    sum(itertools.repeat(1))  # This never releases the interpreter's lock.

def crash():
    os.abort()

class Fault:
    def __reduce__(self):
        return globals()[sys.argv[1]], ()

workers = Workers(1, "Environment")
recipe = cloudpickle.dumps(Fault())
workers.ask("describe", numpy.arange(1), [recipe], None, timeout=float(sys.argv[2]))
"""


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stuck_processes(parent):
    wait_until(lambda: any(Path().glob("pids-*")) or parent.poll() is not None)
    assert parent.poll() is None, parent.stderr.read().decode(errors="replace")
    return [int(pid) for pid in next(Path().glob("pids-*")).name.split("-")[1:]]


def test_a_stuck_worker_and_its_simulator_end_when_the_parent_is_killed():
    with start(WORKER, "stuck", "600") as parent:
        try:
            pids = stuck_processes(parent)
        finally:
            # On Windows, a virtual environment's python.exe starts the real one as its child.
            real = psutil.Process(parent.pid).children() if system.WINDOWS else []
            for process in [*real, parent]:
                process.kill()
    wait_until(lambda: all(map(gone, pids)) and not os.listdir("temporary"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "timeout", "word"), [("stuck", "10", "hung"), ("crash", "600", "died")]
)
def test_a_hang_or_a_crash_is_reported_with_its_place(fault, timeout, word):
    report = start(WORKER, fault, timeout).communicate(timeout=240)[1].decode()
    message = report.partition("EnvError: ")[2]
    assert message.startswith(f"Environment 0 {word}")
    assert f"in {fault}" in message
    assert not os.listdir("temporary")


COMMANDS = """
import json, sys, traceback
from covey.cli import main
failed = []
for arguments in json.loads(sys.argv.pop()):
    sys.argv[1:] = arguments
    try:
        main()
    except BaseException as error:
        if getattr(error, "code", 1):
            traceback.print_exc(-6)
            failed.append(arguments)
sys.exit(f"These failed: {failed}" if failed else 0)
"""


def run_commands(*lines, given=b""):
    return finish(start(COMMANDS, json.dumps([line.split() for line in lines])), given)


def test_the_commands_that_need_no_jax():
    out = run_commands("--help", "list", "config ppo")
    assert "Usage: covey" in out and "gym:NAME" in out and "total_steps" in out


@pytest.mark.slow
def test_every_other_command():
    tiny = "algo.network.layers=[8] algo.network.memory_width=8 algo.num_envs=4"
    tiny += " algo.rollout_steps=8 eval.points=1 eval.episodes=2 total_steps=64"
    cartpole = f"ppo env.id=gym:CartPole-v1 {tiny}"
    out = run_commands(
        "check gym:CartPole-v1 --seconds 0.2",
        f"train {cartpole} --out 走る",
        "resume 走る total_steps=128",
        "resume 走る total_steps=192",
        "eval 走る",
        "video 走る --steps 3 --observations",
        "export 走る --out policy.onnx",
        "plot 走る",
        "report 走る --no-episodes",
        f"study {cartpole} seeds=1",
        f"sweep {cartpole} algo.lr=1e-3,2e-3 --trials 1",
        f"train ppo env.id=kuhn {tiny} seeds=2 --out kuhn",
        "crossplay kuhn --episodes 2",
        "play kuhn --json",
        given=b"0\n" * 3,
    )
    assert "走る" in out and json.loads(out.splitlines()[-1])["return"] in (-1, 1, -2, 2)
    assert covey.load_run("走る").result["steps"] == 192
    assert sorted(os.listdir("走る/checkpoints")) == ["128", "192"]
    for name in ["走る/curve.png", "走る/episode.gif", "policy.onnx", "curves.png", "report.html"]:
        assert Path(name).stat().st_size
    assert Path("runs/study/report.html").exists() and Path("runs/sweep/best.yaml").exists()
