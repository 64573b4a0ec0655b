"""The count of a policy's trainable weights."""

import json

import jax
import pytest
import toys

import covey
from covey.training.parameters import count_parameters

NETWORK = {"memory": "none", "layers": [4], "agent_id": False, "layer_norm": False}


def count(preset, env, **settings):
    trainer = covey.Trainer(covey.load_experiment(preset, **settings), env)
    policy = jax.eval_shape(lambda: trainer.policy(trainer.fresh_state(jax.random.key(0), 0)))
    return count_parameters(policy, trainer.plan)


@pytest.mark.parametrize("preset", ["ppo", "mappo", "qmix"])
def test_statistics_critics_mixers_and_targets_are_not_counted(preset):
    """Spread's agents see 18 numbers and have 5 actions."""
    network = NETWORK | {"head_layers": [], "previous_action": False}
    one_agent = (18 * 4 + 4) + (4 * 5 + 5)
    if preset == "ppo":  # Its value is one more output of the same network.
        one_agent += 4 + 1
    assert count(preset, None, algo={"network": network}) == one_agent
    assert count(preset, None, algo={"network": network | {"shared": False}}) == 3 * one_agent


def test_a_run_records_the_count_for_one_seed():
    settings = {"algo": {"network": NETWORK, "num_envs": 8, "rollout_steps": 2}}
    brief = {"total_steps": 16, "seeds": 3, "shards": 2, "eval": {"points": 1, "episodes": 2}}
    run = covey.train("ppo", env=toys.Ticker(), out="run", **settings, **brief)
    record = json.loads((run.path / "run.json").read_text())
    assert record["parameters"] == run.result["parameters"]
    assert record["parameters"] == count("ppo", toys.Ticker(), **settings)
