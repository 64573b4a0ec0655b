"""A trained network, with the rule that turns its outputs into actions."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from covey.core import choice
from covey.core.batching import take
from covey.core.errors import InputError
from covey.core.rollout import Percept, blank_percept, perceive
from covey.core.spec import EnvSpec
from covey.core.step import Observation, Step
from covey.networks.network import Network

Outputs = dict[str, Float[Array, "*batch agent item"]]
Noise = Float[Array, "*batch agent item"]
Action = Shaped[Array, "*batch agent item"]


def draw_noise(key: PRNGKeyArray, spec: EnvSpec, *batch: int) -> Noise:
    """One uniform number for each choice that each agent makes."""
    return jax.random.uniform(key, (*batch, spec.agents, *spec.actions.shape))


def choose(outputs: Outputs, legal: choice.Legal | None, noise: Noise | None) -> Action:
    """Sample from a network's "scores", or "mean" and "log_std". With no noise, take the best."""
    if legal is None:
        mean, log_std = outputs["mean"], outputs["log_std"]
        return mean if noise is None else choice.sample_gaussian(mean, log_std, noise)
    if noise is None:
        return choice.greedy(outputs["scores"], legal)
    return choice.sample(jnp.exp(choice.log_softmax(outputs["scores"], legal)), noise)


class PolicyMemory(NamedTuple):
    """What a policy carries from one call of `act` to the next."""

    network: Any
    previous_action: Shaped[Array, "agent ..."]
    first: Bool[Array, ""]


class Policy(eqx.Module):
    """A team's behaviour. It needs no trainer and no environment.

    Attributes:
        stochastic: The outputs are a distribution to sample (PPO), not values (Q-learning).
    """

    network: Network
    stochastic: bool = eqx.field(static=True)

    @property
    def spec(self) -> EnvSpec:
        """The environment that the policy was made for."""
        return self.network.spec

    def initial_memory(self) -> PolicyMemory:
        """The memory with which to begin each episode."""
        blank = blank_percept(self.spec)
        return PolicyMemory(self.network.initial_memory(1), blank.previous_action, blank.first)

    def act(
        self,
        observation: Observation,
        memory: PolicyMemory,
        *,
        legal: Bool[ArrayLike, "agent ... choice"] | None = None,
        key: PRNGKeyArray | None = None,
        reward: Float[ArrayLike, "#agent"] | None = None,
    ) -> tuple[Shaped[Array, "agent ..."], PolicyMemory]:
        """The team's actions, and the memory for the next step. Arrays have the agent axis first.

        Args:
            legal: The actions allowed now. By default all are.
            key: With a key, a PPO policy samples; without, it takes its likeliest action.
                A Q-learning policy is always greedy.
            reward: The last step's rewards (0 at first), for a policy that was trained to see them.
        """
        if reward is None and self.network.config.previous_reward:
            raise InputError("This policy sees its last reward: pass reward= (0 on a first step).")
        observation = jax.tree.map(lambda _, x: jnp.asarray(x), self.spec.observation, observation)
        _check_shapes(self.spec, observation, legal)
        step = Step(observation, legal=None if legal is None else jnp.asarray(legal))
        return _act(self, step, memory, jnp.float32(0 if reward is None else reward), key)

    def decide(self, memory: Any, percept: Percept, noise: Noise | None) -> tuple[Any, Action]:
        """One step in many copies of an environment: the next memory, and the actions."""
        memory, outputs = self.network.step(memory, percept)
        return memory, choose(outputs, percept.legal, noise if self.stochastic else None)


@jax.jit
def _act(
    policy: Policy, step: Step, memory: PolicyMemory, reward: Array, key: PRNGKeyArray | None
) -> tuple[Action, PolicyMemory]:
    percept = perceive(policy.spec, step)._replace(
        previous_action=memory.previous_action,
        previous_reward=jnp.broadcast_to(reward, policy.spec.agents),
        first=memory.first,
    )
    noise = None if key is None else draw_noise(key, policy.spec, 1)
    network_memory, actions = policy.decide(memory.network, take(percept, None), noise)
    actions = choice.bounded(actions[0], policy.spec.actions)
    return actions, PolicyMemory(network_memory, actions, jnp.array(False))


def _check_shapes(spec: EnvSpec, observation: Observation, legal: ArrayLike | None) -> None:
    expected = jax.tree.map(lambda layout: (spec.agents, *layout.shape), spec.observation)
    found = jax.tree.map(jnp.shape, observation)
    if found != expected:
        raise InputError(f"observation: expected shape {expected}, agents first, not {found}.")
    mask = (spec.agents, *spec.actions.shape, getattr(spec.actions, "choices", 0))
    if legal is not None and jnp.asarray(legal).shape != mask:
        raise InputError(f"legal: expected shape {mask}, not {jnp.asarray(legal).shape}.")
