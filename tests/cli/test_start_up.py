"""What makes the command start soon: lazy imports, and programs that are kept between processes."""

import ast
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import ENVIRONMENT, TINY, finish, launch, outputs

import covey

SOURCE = Path(covey.__file__).parent


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("--help", 0), ("list", 0), ("train qmix algo.lrr=1", 2), ("train ppo env.id=sprad", 2)],
)
def test_help_lists_and_errors_do_not_wait_for_jax(arguments, code):
    _, imports = finish(launch(*arguments.split(), PYTHONPROFILEIMPORTTIME="1"), code)
    assert "covey.cli.commands" in imports
    assert " jax\n" not in imports


def test_type_checkers_see_the_names_that_python_does():
    imports = ast.walk(ast.parse((SOURCE / "__init__.pyi").read_text()))
    declared = [node.asname for node in imports if isinstance(node, ast.alias) and node.asname]
    assert sorted(declared) == sorted([*covey.__all__, "envs"])
    assert all(getattr(covey, name) for name in declared)


@pytest.mark.slow
def test_a_kept_program_is_used_until_it_is_damaged_or_the_code_is_edited(tmp_path):
    shutil.copytree(SOURCE, "covey")  # `python -m` looks in the working folder first.
    time.sleep(1.5)  # Files as new as a process are taken to have been edited under it.
    changes = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}

    def train(out, *more):
        command = [sys.executable, "-m", "covey", "train", *TINY, "total_steps=2000", *more]
        done = subprocess.run(
            [*command, "--out", out],
            env=os.environ | ENVIRONMENT | changes,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return "covey_train_shard" in done.stderr, outputs(out)

    traced, first = train("first")
    assert traced
    assert train("kept") == (False, first)

    traced, faster = train("another rate", "algo.lr=0.01")  # JAX's own cache has its programs.
    assert traced
    assert faster != first
    assert train("that rate again", "algo.lr=0.01") == (False, faster)

    for entry in Path("cache/covey/programs").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert train("damaged") == train("damaged again") == (True, first)

    with Path("covey/envs/spread.py").open("a") as file:
        file.write(
            "\nSpread.step = lambda *a, step=Spread.step: "
            "((r := step(*a))[0], r[1]._replace(reward=r[1].reward * 0))\n"
        )
    assert train("edited")[0]
    assert covey.load_run("edited").result["return"] == 0
    time.sleep(1.5)
    train("traced or not, as the edit may have seemed to come after the start")
    assert not train("kept again")[0]


def test_a_documented_module_is_reached_from_a_bare_import():
    code = "import covey; covey.Env; covey.envs.games.cee.safe_plan_return"
    subprocess.run([sys.executable, "-c", f"{code}; assert not hasattr(covey, 'tran')"], check=True)
