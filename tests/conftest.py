"""The tests see four simulated CPU devices, and share compiled programs while they run."""

import gc
import os
import shutil
import tempfile

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)
# Compiling is most of the tests' time. The command's tests, in their own processes, optimise more.
if jax.__version__ == "0.10.2":  # XLA aborts on a flag that it no longer knows.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    )
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_disable_most_optimizations", True)
settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        os.environ["XDG_CACHE_HOME"] = cache = tempfile.mkdtemp(prefix="covey-tests-")
        os.environ["XDG_STATE_HOME"] = cache
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", f"{os.environ['XDG_CACHE_HOME']}/in-process")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
