"""The tests of the core and of export, on the newest Python and JAX, with no pins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from paths import ROOT

AREAS = [
    *("mathematics", "networks", "optimiser", "replay", "kernels", "collecting"),
    *("ppo", "q_learning", "settings", "command", "export", "onnx"),
]


def newest_python():
    """The one that NEWEST_PYTHON names, or else the newest on PATH if it is newer than 3.11."""
    if named := os.environ.get("NEWEST_PYTHON"):
        return named
    for minor in range(30, 11, -1):
        python = shutil.which(f"python3.{minor}")
        # A version manager may put a Python on PATH that refuses to run.
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    pytest.skip("Put Python 3.12 or later on PATH, or name it in NEWEST_PYTHON.")


@pytest.mark.slow
def test_the_core_and_export_pass_on_the_newest_python_and_jax(monkeypatch):
    for name in ("XLA_FLAGS", "PYTHONPATH", "PIP_CONSTRAINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ONNXRUNTIME_PYTHON", sys.executable)
    subprocess.run([newest_python(), "-m", "venv", "fresh"], check=True)
    python = Path("fresh/bin/python").absolute()
    Path("clone").mkdir()
    shutil.copytree(ROOT / "src", "clone/src", ignore=shutil.ignore_patterns("*.so", "*.egg-info"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "clone")
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "./clone[onnx]", "pytest", "hypothesis"], check=True)

    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    versions = "import sys, jax; print(sys.version, jax.__version__)"
    subprocess.run([python, "-c", versions], check=True)
    files = [next(ROOT.glob(f"tests/**/test_{area}.py")) for area in AREAS]
    subprocess.run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files], check=True)
    shutil.rmtree("fresh")
