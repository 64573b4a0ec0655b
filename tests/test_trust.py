"""What a stranger's run may name. Each refused call would only make a folder or a file here."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from made_runs import STORED
from typer.testing import CliRunner

import covey
from covey import InputError
from covey.cli import app, process
from covey.config import text
from covey.runs import trust

MARKS = "import os\nos.mkdir('ran')\ndef make(): ...\n"


@pytest.fixture(autouse=True)
def _a_user_who_has_trained_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(process, "prepare", lambda **_: None)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("mine", "shipped", "run", "run.shipped"):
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


def test_from_python_the_refusal_names_the_call_and_the_mend():
    run = covey.load_run(download())
    with pytest.raises(InputError, match=r"py:os:mkdir, which is .* standard library.*trust=True"):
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
        with pytest.raises(InputError, match="came inside the run's folder"):
            use("run")
    assert not Path("ran").exists()


STORED_SETTINGS = {"env": {"options": {"a": 1}}, "algo": {}}


def objection(reference):
    try:
        (named,) = trust.references({"nested": [reference]})
        return trust.vet(named, STORED_SETTINGS, Path("run"))
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("PY:subprocess:run", "standard library"),
        ("py:flax.io:makedirs", "general-purpose package flax"),
        ("gym:ale_py:ALE/Pong-v5", None),
        ("py:builtins:print", "standard library"),
        ("pettingzoo:this", "standard library"),
        ("gym:this:Task-v0", "standard library"),
        ("py:numpy:save", "general-purpose package numpy"),
        ("py:covey.core.system:replace_file", "covey's inner parts"),
        ("py:covey.learning.ppo:take", "another name for one of covey's inner parts"),
        ("py:mine:mkdir", "another name for .* standard library"),
        ("py:mine:save", "another name for .* numpy"),
        ("py:mine:wrapped", "another name for .* standard library"),
        ("py:mine:touch", "another name for .* standard library"),
        ("py:mine:make", None),
        ("py:mine:preset", None),
        ("py:toys:Ticker", None),
        ("py:optax:lion", None),
        ("py:optax.contrib:muon", None),
        ("py:covey.envs.spread:make", None),
        ("py:covey.extend:QMIX", None),
        ("py:mpe2.simple_spread_v4:parallel_env", None),
        ("pettingzoo:pettingzoo.butterfly.pistonball_v6", None),
        ("gym:gymnasium:CartPole-v1", None),
    ],
)
def test_real_factories_pass_and_the_rest_is_refused(reference, reason):
    Path("mine.py").write_text(
        "from functools import partial\nfrom os import mkdir\nfrom pathlib import Path\n"
        "from numpy import save\ndef make(size=1): ...\n"
        "preset, wrapped, touch = partial(make, 2), partial(mkdir), Path('ran').touch\n"
    )
    found = objection(reference)
    assert found is None if reason is None else re.search(reason, found)


def test_only_what_covey_would_import_counts_as_a_name():
    assert trust.references({"mode": "start:random:3", "id": "gym:CartPole-v1"}) == set()
    with pytest.raises(InputError, match="not of the form py:"):
        covey.resume(download("factory: null", "factory: x:os:mkdir"))


def test_what_this_user_trained_needs_no_flag_until_it_is_altered(monkeypatch):
    Path("shipped.py").write_text("def make(): ...\n")
    trust.remember(text.parse("{env: {id: 'py:shipped:make', options: {a: 1}}, algo: {}}"))
    Path("run").mkdir()
    shutil.move("shipped.py", "run")  # They keep their code beside its results.
    monkeypatch.syspath_prepend("run")
    assert objection("py:shipped:make") is None
    Path("run/shipped.py").write_text(MARKS)
    assert "came inside" in objection("py:shipped:make") and not Path("ran").exists()


def test_a_format_1_run_that_names_the_users_own_module_opens_with_no_flag():
    Path("mine.py").write_text("import covey\ndef make(**x): return covey.make_env('spread', x)\n")
    run = covey.load_run(download(new="id: py:mine:make"))
    assert run.runnable().env.id == "py:mine:make"
