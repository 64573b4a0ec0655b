"""Which code a stored run may name. If a refused call ran, it would only make a file here."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from made_runs import STORED
from toys import slow
from typer.testing import CliRunner

import covey
from covey import InputError
from covey.cli import app, process
from covey.config import yaml_text as text
from covey.core.errors import UntrustedError
from covey.runs import code, trust

FORMAT_2 = STORED.with_name("format-2")
TAG = "jaxmarl:MPE_simple_tag_v3"
MARKS = "import os\nos.mkdir('ran')\ndef make(): ...\n"


@pytest.fixture(autouse=True)
def _a_user_who_has_trained_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(process, "prepare", lambda **_: None)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("mine", "shipped", "helper", "run", "run.shipped"):
        sys.modules.pop(name, None)


def download(old="id: spread", new="id: py:os:mkdir", stored="qmix"):
    config = Path(shutil.copytree(STORED / stored, "run"), "config.yaml")
    content = config.read_text().replace(old, new)
    if new == "id: py:os:mkdir":
        content = content.replace("agents: 2\n    horizon: 5", "path: ran")
    config.write_text(content)
    return "run"


@pytest.mark.parametrize(
    "command", ["eval run", "video run", "resume run", "crossplay run run", "report run"]
)
def test_no_command_calls_the_standard_library_unless_trusted(command):
    download()
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == (0 if "report" in command else 2) and not Path("ran").exists()
    CliRunner().invoke(app, [*command.split(), "--trust"])
    assert Path("ran").exists()


def test_from_python_the_error_names_the_call_and_the_fix():
    run = covey.load_run(download())
    with pytest.raises(InputError, match=r"py:os:mkdir, which you have not trained .*trust=True"):
        run.evaluate()
    assert run.policy().spec.agents == 2 and covey.plot(run).exists()  # These need no environment.
    assert run.runnable(["env.id=spread"]).env.id == "spread" and not Path("ran").exists()
    with pytest.raises(InputError, match="it has no `spec`"):
        covey.load_run("run", trust=True).evaluate()
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "setting", ["encoder: auto", "memory: gru", "factory: null", "optimiser: adam", "name: qmix"]
)
def test_nothing_that_came_in_the_folder_is_imported_for_any_setting(setting):
    download(setting, f"{setting.split()[0]} PY:run.shipped:make")
    Path("run/shipped.py").write_text(MARKS)
    pool = {"pool": {"members": {"run": "run", "greedy": True}}}
    for use in (
        lambda x: covey.load_run(x).policy(),
        covey.export,
        covey.resume,
        lambda _: covey.train("ppo", algo=pool),
    ):
        with pytest.raises(InputError, match="have not trained with or trusted"):
            use("run")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "use",
    [
        lambda: covey.report("run", episodes=False),
        lambda: covey.plot("run"),
        lambda: covey.load_metrics("run"),
        lambda: covey.load_run("run").policy(group="adversary"),
        slow(lambda: covey.train(covey.load_run(FORMAT_2 / "groups").experiment, init_from="run")),
        lambda: covey.train("ppo", env=TAG, groups={"agent": {"play": "run"}}),
        lambda: covey.train("ppo", env=TAG, eval={"against": "run"}),
    ],
    ids=["report", "plot", "metrics", "policy", "init_from", "frozen", "against"],
)
def test_a_groups_algorithm_is_never_imported(use):
    config = Path(shutil.copytree(FORMAT_2 / "groups", "run"), "config.yaml")
    config.write_text(config.read_text().replace("name: mappo", "name: py:run.shipped:make"))
    Path("run/shipped.py").write_text(MARKS)
    with suppress(UntrustedError):
        use()
    assert not Path("ran").exists()


def test_no_file_in_a_downloaded_archive_is_imported(tmp_path):
    """JAX imports any package named jax_plugins that it can find."""
    download(new="id: py:shipped:make")
    Path("shipped.py").write_text(MARKS)
    Path("jax_plugins").mkdir()
    Path("jax_plugins/extra.py").write_text(MARKS)
    done = subprocess.run([sys.executable, "-m", "covey", "eval", "run"], capture_output=True)
    assert done.returncode == 2 and b"--trust" in done.stderr and not Path("ran").exists()


@pytest.mark.parametrize(
    ("command", "searched"),
    [
        ("eval run", False),
        ("train ppo init_from=run env.id=gym:CartPole-v1", False),
        ("report run --out mine.yaml", False),
        ("eval run --trust", True),
        ("eval run --against py:mine:play", True),
        ("check gym:mine:Task-v0", True),
        ("train mine.yaml", True),
        ("sweep ppo --space=mine.yaml", True),
    ],
)
def test_the_current_folder_is_searched_only_for_what_the_user_names(command, searched):
    Path("mine.yaml").touch()
    sys.path.remove(os.getcwd())
    CliRunner().invoke(app, [*command.split(), "--help"])
    assert (os.getcwd() in sys.path) == searched


def settings(reference, size=1):
    return text.parse(f"{{env: {{id: '{reference}', options: {{size: {size}}}}}, algo: {{}}}}")


def may_run(reference, size=1):
    (named,) = code.references(settings(reference))
    try:
        trust.check_trusted(named, settings(reference, size), Path("run"))
    except UntrustedError:
        return False
    return True


@pytest.mark.parametrize(
    ("reference", "allowed"),
    [
        ("PY:subprocess:run", False),
        ("py:builtins:print", False),
        ("py:__main__:main", False),
        ("pettingzoo:this", False),
        ("pettingzoo:this/task-v0", False),
        ("pettingzoo:mine", False),
        ("gym:this:Task-v0", False),
        ("gym:minigrid:this:Task-v0", False),
        ("gym:minigrid.benchmark:Task-v0", False),
        ("gym:magent2:Task-v0", False),
        ("py:numpy:save", False),
        ("py:gymnasium:make", False),
        ("py:optax:lion", False),
        ("py:mine:make", False),
        ("py:covey.core.system:replace_file", False),
        ("py:covey.algorithms.ppo.learner:take", False),
        ("py:covey.envs.spread:make", True),
        ("py:covey.extend:QMIX", True),
        ("gym:ale_py:ALE/Pong-v5", True),
        ("gym:minigrid:MiniGrid-Empty-5x5-v0", True),
        ("pettingzoo:classic/tictactoe-v3", True),
        ("pettingzoo:mpe/simple_spread-v4", True),
        ("pettingzoo:mpe2.simple_spread_v4", True),
        ("pettingzoo:pettingzoo.butterfly.pistonball_v6", True),
    ],
)
def test_only_coveys_own_names_and_registered_ids_need_no_trust(reference, allowed):
    Path("mine.py").write_text(MARKS)
    Path("magent2.py").write_text(MARKS)  # It has the name of a suite, but is not installed.
    assert may_run(reference) == allowed and not Path("ran").exists()


def test_only_what_covey_would_import_counts_as_a_name():
    assert code.references({"mode": "start:random:3", "id": "gym:CartPole-v1"}) == set()
    with pytest.raises(InputError, match="not of the form py:"):
        covey.resume(download("factory: null", "factory: x:os:mkdir"))


def test_what_this_user_trained_with_may_be_edited_but_not_replaced_or_called_otherwise():
    Path("mine.py").write_text("def make(size): ...\n")
    trust.remember_trained(settings("py:mine:make"))
    assert trust.holds_trusted_code(Path.cwd())
    Path("mine.py").write_text("def make(size): return 2\n")
    assert may_run("py:mine:make")
    assert not may_run("py:mine:make", size=2) and not may_run("py:mine:other")

    Path("archive").mkdir()
    shutil.copy("mine.py", "archive")
    sys.path.insert(0, os.path.abspath("archive"))
    assert not may_run("py:mine:make") and not trust.holds_trusted_code(Path("archive"))


@pytest.mark.parametrize("edited", ["mine.py", "helper.py"])
def test_code_is_trusted_once_and_until_it_changes(edited):
    Path("helper.py").write_text("from covey import make_env\n")
    Path("mine.py").write_text(
        "import helper\ndef make(**x): return helper.make_env('spread', x)\n"
    )
    download(new="id: py:mine:make")
    with pytest.raises(UntrustedError):
        covey.load_run("run").runnable()
    covey.load_run("run", trust=True).runnable()
    assert covey.load_run("run").runnable().env.id == "py:mine:make"
    Path(edited).write_text(MARKS)
    with pytest.raises(UntrustedError):
        covey.load_run("run").runnable()
