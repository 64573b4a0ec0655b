"""Tiny environments with known answers, and network parts that make their workings visible."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
import covey.extend
from covey import Continuous, Discrete, EnvSpec, MultiDiscrete, Step, Vector
from covey.learning.base import Clock
from covey.training.trainer import CollectorState


def spec(agents=1, observation=1, actions=2, horizon=100, team_reward="shared", state=None):
    return EnvSpec(
        agents=agents,
        observation=Vector(observation) if isinstance(observation, int) else observation,
        actions=Discrete(actions) if isinstance(actions, int) else actions,
        horizon=horizon,
        team_reward=team_reward,
        state=state and Vector(state),
    )


class Ticker:
    """Every agent sees the step count and gets `reward`. Each episode lasts `length` steps."""

    def __init__(self, length=3, ending="truncated", reward=1.0, agents=1, team_reward="shared"):
        self.length, self.ending, self.reward = length, ending, reward
        self.spec = spec(agents, horizon=length, team_reward=team_reward)

    def reset(self, key):
        return 0, Step(jnp.zeros((self.spec.agents, 1)))

    def step(self, key, time, actions):
        time = time + 1
        observation = jnp.full((self.spec.agents, 1), time, float)
        ends = {self.ending: time == self.length}
        return time, Step(observation, self.reward, metrics={"time": time}, **ends)


class Lottery:
    """Episodes last 1 step and pay 0, or last 10 and pay 1. The observation names the episode."""

    spec = spec(observation=2, horizon=10)

    def reset(self, key):
        ticket = jax.random.uniform(key)
        return (ticket, 0, key), Step(jnp.array([[ticket, 0]]))

    def step(self, key, state, actions):
        ticket, time = state[0], state[1] + 1
        ends = (ticket < 0.5) | (time == 10)
        return (ticket, time, key), Step(jnp.array([[ticket, time]]), time == 10, terminated=ends)


class TwoStep:
    """The two-step game of Rashid et al. (2018)."""

    spec = spec(agents=2, observation=3, horizon=2, state=3)

    def show(self, stage):
        state = jax.nn.one_hot(stage, 3)
        return Step(jnp.stack([state, state]), state=state)

    def reset(self, key):
        return 0, self.show(0)

    def step(self, key, stage, actions):
        payoffs = jnp.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])
        reward = payoffs[stage, actions[0], actions[1]]
        return 1 + actions[0], self.show(1 + actions[0])._replace(
            reward=reward, terminated=stage > 0
        )


class Recall:
    """A cue is shown once, and asked for three steps later. Guessing earns 0.5."""

    spec = spec(observation=2, horizon=4)

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, 0), Step(jnp.array([[2.0 * cue - 1, 0]]))

    def step(self, key, state, actions):
        cue, time = state
        reward = (time == 3) & (actions[0] == cue)
        return (cue, time + 1), Step(jnp.array([[0.0, time + 1]]), reward, terminated=time == 3)


class Match:
    """Each of two agents earns 1 for naming the number it sees, however oddly that is scaled."""

    def __init__(self, offset=0.0, scale=1.0, kind="discrete"):
        self.offset, self.scale, self.kind = offset, scale, kind
        actions = {"discrete": 3, "multi": MultiDiscrete((3, 2)), "continuous": Continuous(1, 0, 2)}
        self.spec = spec(agents=2, actions=actions[kind], horizon=1, team_reward="sum")

    def reset(self, key):
        number = jax.random.randint(key, (2,), 0, 3)
        return number, Step(self.offset + self.scale * number[:, None])

    def step(self, key, number, actions):
        if self.kind == "multi":
            reward = 0.5 * (actions[:, 0] == number) + 0.5 * (actions[:, 1] == number % 2)
        elif self.kind == "continuous":
            reward = 1 - jnp.abs(actions[:, 0] - number)
        else:
            reward = actions == number
        return number, Step(jnp.zeros((2, 1)), reward, terminated=True)


class Unequal:
    """The first agent has 3 of the 5 actions. An illegal one would pay it best."""

    spec = spec(agents=2, observation=11, actions=5, horizon=4, team_reward="sum")

    def show(self, key):
        observation = jax.random.normal(key, (2, 11)).at[0, 3:].set(0)
        return Step(observation, legal=jnp.arange(5) < jnp.array([[3], [5]]))

    def reset(self, key):
        return (), self.show(key)

    def step(self, key, state, actions):
        return (), self.show(key)._replace(reward=actions, metrics={"illegal": actions[0] > 2})


class Leaver:
    """Of 3 agents, the last leaves after 2 of 5 steps, with a last reward of −1."""

    spec = spec(agents=3, horizon=5, team_reward="sum")

    def reset(self, key):
        return 0, Step(jnp.zeros((3, 1)))

    def step(self, key, time, actions):
        time = time + 1
        reward, alive = jnp.array([0.0, 0, -1]) * (time == 2), jnp.array([True, True, time < 2])
        return time, Step(jnp.full((3, 1), time), reward, terminated=time == 5, alive=alive)


class Turns:
    """A, B and A move in turn. The team's rewards are 0, 1 and 0."""

    spec = spec(agents=2, horizon=3)

    def show(self, time):
        legal = jnp.stack([jnp.ones(2, bool), jnp.arange(2) == time % 2], axis=1)
        return Step(jnp.full((2, 1), time), legal=legal)

    def reset(self, key):
        return 0, self.show(0)

    def step(self, key, time, actions):
        return time + 1, self.show(time + 1)._replace(reward=time == 1, terminated=time == 2)


class Bandit:
    """One of two arms pays. `restart` keeps which. What a pull paid is shown for one step only."""

    spec = spec(observation=3, horizon=2)

    def reset(self, key):
        return self.restart(key, (jax.random.randint(key, (), 0, 2), 0))

    def restart(self, key, state):
        return (state[0], 0), Step(jnp.zeros((1, 3)))

    def step(self, key, state, actions):
        arm, time = state
        paid = (time == 0) & (actions[0] == arm)
        shown = jnp.array([[1.0, actions[0], paid]]) * (time == 0)
        return (arm, time + 1), Step(shown, paid, terminated=time == 1)


class Poisoned(Ticker):
    """Pays NaN on its `length`-th step."""

    def step(self, key, time, actions):
        time, step = super().step(key, time, actions)
        return time, step._replace(reward=jnp.where(time == self.length, jnp.nan, 1.0))


class Counter(eqx.Module):
    """A memory that is 0 after a reset, adds 1 each step, and outputs the result."""

    width: int = eqx.field(static=True)

    def initial(self):
        return jnp.zeros(self.width)

    def __call__(self, count, inputs):
        return count + 1, count + 1


def counter(inputs, width, key):
    return Counter(width)


COUNTING = {"memory": "py:toys:counter", "memory_width": 1, "layers": [], "standardise": False}
LINEAR = {"memory": "none", "layers": [], "standardise": False, "agent_id": False}


def with_head(network, name, weight, bias=0.0):
    """Return the network with the last layer of one head set by hand."""
    layer = network.body.heads[name].layers[-1]
    new = jnp.full_like(layer.weight, jnp.array(weight)), jnp.full_like(layer.bias, jnp.array(bias))
    where = lambda n: (n.body.heads[name].layers[-1].weight, n.body.heads[name].layers[-1].bias)  # noqa: E731
    return eqx.tree_at(where, network, new)


def trainer_for(preset, env, **algo):
    return covey.Trainer(covey.load_experiment(preset, algo=algo), env)


def start(trainer, seed=0):
    return jax.jit(trainer.init)(jax.random.key(seed))


def roll(trainer, state, steps=None):
    """Collect the next rollout as training would. Return it, and the state that follows it."""

    def run(state):
        def act(*now):
            return trainer.learner.act(state.learner, *now, Clock(jnp.int32(0), jnp.int32(100)))

        (envs, carry, episodes), key = state.collector, jax.random.key(state.rollouts)
        length = steps or trainer.experiment.algo.rollout_steps
        envs, rollout = trainer.collector.collect(envs, act, carry, key, length, None)
        collector = CollectorState(envs, rollout.last_carry, episodes)
        return rollout, state._replace(collector=collector, rollouts=state.rollouts + 1)

    return quickly(run, state)


def quickly(function, *arguments):
    """Compile and call a function, which is quicker than running its operations one by one."""
    return jax.jit(function)(*arguments)


def slow(*values):
    """Mark a case of a parametrised test as one that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.squeeze(actual), expected, atol=tolerance, rtol=tolerance)


def same(a, b):
    jax.tree.map(np.testing.assert_array_equal, jax.tree.leaves(a), jax.tree.leaves(b))


class Forgetful(eqx.Module):
    """A GRU that clears itself after two steps: `Bandit`'s episode, but not its trial."""

    cell: eqx.nn.GRUCell

    def initial(self):
        return jnp.zeros(self.cell.hidden_size), jnp.zeros(())

    def __call__(self, state, inputs):
        hidden = self.cell(inputs, state[0] * (state[1] % 2))
        return (hidden, state[1] + 1), hidden


def forgetful(inputs, width, key):
    return Forgetful(eqx.nn.GRUCell(inputs, width, key=key))


class Matrix:
    """Two agents choose once, blind, and share `payoff(actions)`."""

    def __init__(self, payoff, actions):
        self.payoff, self.spec = payoff, spec(agents=2, actions=actions, horizon=1)

    def reset(self, key):
        return (), Step(jnp.ones((2, 1)))

    def step(self, key, state, actions):
        return (), Step(jnp.ones((2, 1)), self.payoff(actions), terminated=True)


def updated(trainer, state, count):
    """Return the state after `count` rollouts, and the metrics of the last rollout."""
    state, metrics = quickly(
        lambda state: jax.lax.scan(lambda s, _: trainer.update(s), state, length=count), state
    )
    return state, {name: mean.value for name, mean in covey.extend.take(metrics, -1).items()}
