"""MAT and Sable compute the same outputs in acting and in training, and see what they should."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import close, quickly, roll, slow, start, trainer_for

import covey
from covey import Continuous, InputError, MultiDiscrete, Step, extend
from covey.algorithms.mat.attention import EpisodePosition, Retention, retain
from covey.algorithms.mat.blocks import rms_norm
from covey.algorithms.mat.config import RetentionConfig

AS_IN_MAVA = {"feedforward": False, "normalise_outputs": True, "step_encoding": False}
BRIEF = {"shards": 1, "eval": {"points": 1}, "log": {"points": 1}}


class Crowd:
    """A task in which episodes end at random, and agents die at random."""

    def __init__(self, agents, actions):
        self.spec = toys.spec(agents, 3, actions, horizon=9, team_reward="sum")

    def reset(self, key):
        agents = self.spec.agents
        return jnp.ones(agents, bool), Step(jax.random.normal(key, (agents, 3)))

    def step(self, key, alive, actions):
        keys = jax.random.split(key, 3)
        alive &= (jax.random.uniform(keys[0], alive.shape) > 0.1).at[-1].set(True)
        ends = jax.random.uniform(keys[1]) < 0.15
        return alive, self.reset(keys[2])[1]._replace(reward=1.0, alive=alive, terminated=ends)


@pytest.mark.parametrize(
    ("preset", "agents", "actions", "options"),
    [
        ("sable", 5, Continuous(2, ((0, -5),) * 4 + ((1, 2),), 9), {}),
        ("mat", 3, MultiDiscrete((3, 2)), {}),
        slow("sable", 4, 4, AS_IN_MAVA),
        slow("sable", 1, 4, {}),
        slow("sable", 40, 3, {}),
        slow("mat", 12, Continuous(2, 0, 1000), {"feedforward": False, "normalise_outputs": True}),
    ],
)
def test_the_ratio_is_one_and_both_forms_agree_across_resets_and_rollouts(
    preset, agents, actions, options
):
    blocks = {"width": 16, "count": 2, "heads": 2} | options
    trainer = trainer_for(preset, Crowd(agents, actions), blocks=blocks, num_envs=4)
    state, rng = start(trainer), np.random.default_rng(0)
    perturbed = jax.tree.map(lambda x: x + 0.1 * rng.random(x.shape, "f4"), state.learner.model)
    learner = state.learner._replace(model=perturbed)
    rollout, _ = roll(trainer, roll(trainer, state._replace(learner=learner), 12)[1], 12)
    seen, begun = rollout.timestep, extend.take(rollout.carry, 0)[0]
    assert (
        seen.first[1:].any() and not seen.first[0].all() and (agents == 1 or not seen.alive.all())
    )

    memory, outputs = quickly(lambda x: x(begun, seen, rollout.action), perturbed.actor)
    close(extend.assess(outputs, seen, rollout.action)[0], np.squeeze(rollout.extras[0]), 2e-3)
    close(outputs["value"], np.squeeze(rollout.extras[1]), 2e-3)
    jax.tree.map(lambda a, b: close(a, np.squeeze(b), 2e-3), memory, rollout.last_carry[0])


@pytest.mark.parametrize(
    ("causal", "expected"), [(False, [7, 7, 15.5, 15.5, 48, 48]), (True, [5, 7, 7.5, 15.5, 16, 48])]
)
def test_retention_matches_worked_values(causal, expected):
    """Two agents write 1 and 2, then 4 and 8, and then, in a new episode, 16 and 32.

    The state S starts at 8, and the decay κ is ½.
    """
    v = jnp.array([1.0, 2, 4, 8, 16, 32])
    for chunks in (1, 3):
        values, first = v.reshape(chunks, 1, 1, -1, 1), jnp.arange(3).reshape(chunks, 1, -1) == 2
        ones = jnp.ones_like(values)
        memory, read = retain(jnp.full((1,) * 4, 8.0), ones, ones, values, first, (0.5,), causal)
        close(read.ravel(), expected)
        close(memory, 48)


def test_the_rms_norm_matches_worked_values():
    close(rms_norm(jnp.array([[1.0, 7], [-2, -2]])), [[0.2, 1.4], [-1, -1]])


@pytest.mark.parametrize("step_encoding", [False, True])
def test_retention_knows_the_step_only_with_its_encoding(step_encoding):
    retention = Retention(RetentionConfig(width=4, step_encoding=step_encoding), jax.random.key(0))
    token = jnp.arange(4.0)[None]

    def read(age):
        position = EpisodePosition(jnp.array([False]), jnp.array([age]))
        return retention.decode_agent(retention.initial(1), token, token, position, 0)[1]

    assert np.array_equal(read(1), read(5)) != step_encoding


class Copy:
    """The first agent's only legal action is a bit that nobody sees. The second should copy it."""

    spec = toys.spec(agents=2, horizon=1)

    def reset(self, key):
        bit = jax.random.randint(key, (), 0, 2)
        return (), Step(
            jnp.zeros((2, 1)), legal=jnp.stack([jnp.arange(2) == bit, jnp.ones(2, bool)])
        )

    def step(self, key, state, actions):
        return (), self.reset(key)[1]._replace(reward=actions[0] == actions[1], terminated=True)


class Relay:
    """The first agent alone sees a bit, at step 0. The second names it at step 3."""

    spec = toys.spec(agents=2, observation=2, horizon=4)

    def reset(self, key):
        bit = jax.random.randint(key, (), 0, 2)
        return (bit, 0), Step(jnp.array([[2.0 * bit - 1, 0], [0, 0]]))

    def step(self, key, state, actions):
        bit, time = state
        seen, reward = jnp.array([[0.0, time + 1]] * 2), (time == 3) & (actions[1] == bit)
        return (bit, time + 1), Step(seen, reward, terminated=time == 3)


@pytest.mark.parametrize(
    ("preset", "task", "earned"),
    [
        slow("mat", Copy, 1),
        slow("sable", Copy, 1),
        slow("mappo", Copy, 0.5),
        slow("sable", Relay, 1),
        slow("mat", Relay, 0.5),
        slow("mappo", Relay, 0.5),
    ],
)
def test_only_the_decoder_sees_teammates_actions_and_only_sable_remembers(preset, task, earned):
    small = {} if preset == "mappo" else {"blocks": {"width": 16}, "lr": 3e-3}
    steps = 1e4 if task is Copy else 6e4
    run = covey.train(
        preset, ["eval.greedy=true"], env=task(), total_steps=steps, algo=small, **BRIEF
    )
    close(run.result["return"], earned, 0.03)
    if preset != "mappo":
        with pytest.raises(InputError, match="needs the observations of all its 2 agents"):
            covey.crossplay(run, partners=run, env=task())
        with pytest.raises(InputError, match="needs the observations of all its 2 agents"):
            run.evaluate(["env.team_reward=opposed"], env=task(), against="random")
