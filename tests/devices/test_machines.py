"""Limits on memory and cores, several processes and GPUs, and the oldest dependencies."""

import os
import re
import resource
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
from paths import ROOT

from covey import InputError
from covey.cli import backend
from covey.core import system
from covey.envs.config import EnvConfig
from covey.envs.python.vector_env import VectorEnv
from covey.planning.task import make_task
from covey.training.memory_estimate import check_fits

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def fake_mesh(*stats, platform="gpu"):
    """Return a fake mesh with these local memory statistics, and one device of another process."""
    local = [SimpleNamespace(platform=platform, memory_stats=lambda x=x: x) for x in stats]
    devices = np.array([*local, SimpleNamespace(platform=platform)])
    return SimpleNamespace(seeds=1, grid=SimpleNamespace(local_devices=local, devices=devices))


def test_each_process_checks_only_its_share_of_memory_on_its_local_gpus(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    for stats in ({"bytes_limit": 600}, None, {}):
        check_fits({"Lower it": 1000}, fake_mesh(stats))
    with pytest.raises(
        InputError, match=r"500 bytes of memory, and there are 400.*COVEY_MEMORY_GB"
    ):
        check_fits({"Lower it": 1000}, fake_mesh({"bytes_limit": 400}))
    monkeypatch.setenv("COVEY_MEMORY_GB", "1e0")
    check_fits({"Lower it": 1000}, fake_mesh({"bytes_limit": 400}))


@pytest.mark.parametrize(
    ("cgroups", "limits"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "5000",
                "job/step/memory.max": "max",
                "job/step/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "5000",
                "cpu/job/cpu.cfs_quota_us": "100000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_containers_or_a_jobs_limits_are_honoured(cgroups, limits, monkeypatch):
    for name, content in (limits | {"cgroups": cgroups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content + "\n")
    monkeypatch.setattr(system, "CGROUP_ROOT", Path())
    monkeypatch.setattr(system, "PROCESS_CGROUPS", Path("cgroups"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert (system.memory_bytes(), system.cores()) == (5000, 1)


def test_a_limit_on_the_address_space_is_honoured(monkeypatch):
    limit = psutil.Process().memory_info().vms + 10**9
    limits = {resource.RLIMIT_AS: limit}
    monkeypatch.setattr(
        resource, "getrlimit", lambda x: (limits.get(x, resource.RLIM_INFINITY),) * 2
    )
    assert 0.8e9 < system.memory_bytes() < 1.2e9


def test_workers_keep_jax_off_the_gpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda,cpu")
    with closing(VectorEnv(make_task(EnvConfig(id="gym:CartPole-v1")), 1)) as envs:
        (worker,) = envs._workers._processes
        assert psutil.Process(worker.popen.pid).environ()["JAX_PLATFORMS"] == "cpu"


@pytest.mark.parametrize(("visible", "expected"), [("3", [0]), ("0,1,2,3", None)])
def test_a_slurm_task_with_one_gpu_takes_that_one(visible, expected, monkeypatch):
    received = {}
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: received.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(backend.signal, "signal", lambda *_: None)
    backend.join_cluster()
    assert received.get("local_device_ids") == expected


def test_every_python_can_build_and_old_gpus_have_an_extra():
    from packaging.requirements import Requirement

    needs = list(map(Requirement, PROJECT["build-system"]["requires"]))
    (jaxlib,) = (
        x for x in needs if x.name == "jaxlib" and x.marker.evaluate({"python_version": "3.15"})
    )
    assert "0.12.0" in jaxlib.specifier
    assert PROJECT["project"]["optional-dependencies"]["cuda12"] == ["jax[cuda12]"]


@pytest.mark.slow
def test_the_lowest_declared_versions_train_resume_sweep_and_report():
    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    project = PROJECT["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["sweep"]
    shutil.copytree(ROOT, "clone", ignore=shutil.ignore_patterns(".*", "*.so", "tests", "runs/*"))
    run(sys.executable, "-m", "venv", "fresh")
    run(
        "fresh/bin/pip", "install", "--quiet", "./clone", *(re.sub(">=", "==", x) for x in declared)
    )
    brief = ["vdn/spread-fast", "total_steps=2e4", "eval.points=2"]
    run("fresh/bin/covey", "train", *brief, "--out", "run")
    assert '"steps": 4' in run("fresh/bin/covey", "resume", "run", "total_steps=4e4", "--json")
    run("fresh/bin/covey", "report", "run")
    assert "data:image/gif" in Path("report.html").read_text("utf-8")
    run("fresh/bin/covey", "export", "run")
    assert "best.yaml" in run("fresh/bin/covey", "sweep", *brief, "algo.lr=1e-3,2e-3")
    shutil.rmtree("fresh")
