"""`algo.network.memory_options` reaches a memory, and a wrong option is refused by name."""

import os
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from made_runs import untrained
from toys import close

import covey
from covey.config.loading import as_saved
from covey.core.errors import UntrustedError
from covey.networks.config import MEMORY_OPTIONS
from covey.networks.memories import make_memory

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
