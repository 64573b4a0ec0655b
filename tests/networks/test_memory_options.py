"""`algo.network.memory_options` reaches a memory, and a wrong option is refused by name."""

import os
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from made_runs import untrained
from paths import FIXTURES
from toys import close

import covey
from covey.config.loading import as_saved
from covey.core.errors import UntrustedError
from covey.networks.config import MEMORY_OPTIONS
from covey.networks.memories import make_memory
from covey.training.warm_start import inherited_arrays

STEPPER = "py:test_memory_options:stepper"


class Stepper(eqx.Module):
    """A memory that adds `step` at each step, and outputs the total."""

    width: int = eqx.field(static=True)
    step: float = eqx.field(static=True)

    def initial(self):
        return jnp.zeros(self.width)

    def __call__(self, total, inputs):
        return total + self.step, total + self.step


def stepper(inputs, width, key, step: float, signs=(1,)):
    return Stepper(width, step * signs[0])


def settings(memory, *options):
    return [f"algo.network.memory={memory}", *(f"algo.network.memory_options.{x}" for x in options)]


def test_a_factory_gets_the_options_as_keywords():
    experiment = covey.load_experiment("ppo", settings(STEPPER, "step=2e-1", "signs=[-1]"))
    network = experiment.algo.network
    assert hash(network) == hash(as_saved(experiment).algo.network)
    memory = make_memory(STEPPER, 1, 1, jax.random.key(0), network.memory_options)
    _, outputs = memory(jnp.zeros((1, 1)), jnp.zeros((2, 1, 1)), jnp.zeros((2, 1), bool))
    close(outputs, [-0.2, -0.4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["stepp=1"], "memory_options.stepp: unknown option. Did you mean 'step'?"),
        (["step=1", "width=3"], "memory_options.width: covey passes this argument itself"),
        (["step=fast"], "memory_options.step: should be a number"),
        ([], "memory_options: missing a required argument: 'step'"),
    ],
)
def test_a_factorys_wrong_option_is_refused_before_anything_is_written(options, message):
    with pytest.raises(covey.InputError, match=re.escape(f"algo.network.{message}")):
        covey.train(covey.load_experiment("ppo", settings(STEPPER, *options)), out="run")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("memory", "option", "message"),
    [
        ("gru", "heads=2", "heads: this is not an option of algo.network.memory=gru. It has none"),
        ("none", "heads=2", "heads: this is not an option of algo.network.memory=none"),
        ("lru", "state=2", "state: this is not an option of algo.network.memory=lru. Did you mean"),
        ("lru", "states=many", "states: should be a valid integer"),
        ("lru", "max_radius=1", "max_radius: should be less than"),
        ("lru", "max_radius=0.5", "min_radius: 0.9 is above max_radius (0.5)"),
        ("gtrxl", "heads=5", "heads: 5 does not divide algo.network.memory_width (64)"),
        ("gtrxl", "context=0", "context: should be greater than or equal to 1"),
    ],
)
def test_a_built_in_memorys_wrong_option_is_refused_with_the_settings(memory, option, message):
    with pytest.raises(covey.InputError, match=re.escape(f"algo.network.memory_options.{message}")):
        covey.load_experiment("ppo", settings(memory, option))


def test_only_the_options_that_were_set_are_stored_and_they_have_their_types():
    experiment = as_saved(covey.load_experiment("ppo", settings("lru", "states=1e1")))
    assert repr(experiment.algo.network.memory_options) == "{'states': 10}"


def test_the_defaults_that_stored_runs_rely_on_are_unchanged():
    assert {name: options().model_dump() for name, options in MEMORY_OPTIONS.items()} == {
        "lru": {"states": None, "min_radius": 0.9, "max_radius": 0.999, "max_phase": 2 * jnp.pi},
        "gtrxl": {"context": 16, "heads": 4, "inner_width": None, "gate_bias": 2},
    }


def test_a_stored_run_needs_trust_again_once_its_options_are_changed():
    run = untrained("run", " ".join(["ppo", *settings(STEPPER, "step=0.125")]))
    run.policy()
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("step: 0.125", "step: 0.375"))
    with pytest.raises(UntrustedError):
        covey.load_run("run").policy()


class WeightsAcceptedError(Exception):
    """Ends a run once `init_from` has been read, which saves compiling the run."""


def start_from(run, changes, monkeypatch, weights="final"):
    """Return normally if a run with these changes to its settings accepts the weights of `run`."""

    def inherit_and_stop(*arguments):
        assert inherited_arrays(*arguments)
        raise WeightsAcceptedError

    monkeypatch.setattr("covey.training.warm_start.inherited_arrays", inherit_and_stop)
    with pytest.raises(WeightsAcceptedError):
        covey.train(run.experiment, changes, init_from=run.path, init_weights=weights, out="tuned")


@pytest.mark.parametrize(
    ("memory", "stored", "changed", "advice"),
    [
        ("gtrxl", [], "context=4", "memory_options.context=16."),
        (STEPPER, ["step=1"], "step=2", "memory_options={'step': 1}."),
    ],
)
def test_init_from_refuses_other_options(memory, stored, changed, advice, monkeypatch):
    run = untrained("run", " ".join(["ppo", *settings(memory, *stored)]))
    with pytest.raises(covey.InputError, match=re.escape(f"Set algo.network.{advice}")):
        start_from(run, settings(memory, changed), monkeypatch)


def test_init_from_accepts_an_option_that_is_set_to_its_default(monkeypatch):
    run = untrained("run", "ppo algo.network.memory=gtrxl")
    start_from(run, settings("gtrxl", "context=16"), monkeypatch)


@pytest.mark.parametrize("name", ["format-1/mappo", "format-2/team"])
def test_init_from_accepts_a_run_that_was_stored_without_options(name, monkeypatch):
    assert "memory_options" not in (FIXTURES / name / "config.yaml").read_text()
    start_from(covey.load_run(FIXTURES / name), [], monkeypatch, weights="all")
