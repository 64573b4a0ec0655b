"""The actor and the critics. Between them, actions are on a range of ±1."""

from dataclasses import replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.rollout import TimeStep, blank_timestep
from covey.core.spec import Continuous, EnvSpec, Vector
from covey.maths import choice
from covey.maths.averages import Shards
from covey.networks.config import NetworkConfig
from covey.networks.critics import VALUE_HEAD
from covey.networks.network import Network
from covey.networks.torsos import Head
from covey.policies.policy import PerAgent, Policy

Units = Float[Array, "*batch agent item"]

LEAST_LOG_STD, MOST_LOG_STD = -5.0, 2.0


def squash(outputs: dict[str, Array], noise: Units) -> tuple[Units, PerAgent]:
    """Actions a = tanh(μ + σ ε), for uniform `noise`, and their log-density."""
    span = MOST_LOG_STD - LEAST_LOG_STD
    mean, log_std = outputs["mean"], LEAST_LOG_STD + span * jax.nn.sigmoid(outputs["log_std"] + 0.5)
    x = choice.sample_gaussian(mean, log_std, noise)
    stretch = 2 * (np.log(2) - x - jax.nn.softplus(-2 * x))  # ln(1 − a²), also where a rounds to 1.
    return jnp.tanh(x), (choice.gaussian_log_density(mean, log_std, x) - stretch).sum(-1)


class SquashedPolicy(Policy):
    @staticmethod
    def new(config: NetworkConfig, spec: EnvSpec, key: PRNGKeyArray) -> Any:
        heads = dict.fromkeys(("mean", "log_std"), Head(spec.actions.shape, 0.01))
        return SquashedPolicy(Network(config, spec, heads, key), stochastic=True)

    def decide(self, memory: Any, timestep: TimeStep, noise: Array | None) -> tuple[Any, Array]:
        memory, outputs = self.network.step(memory, timestep)
        units = jnp.tanh(outputs["mean"]) if noise is None else squash(outputs, noise)[0]
        return memory, self.spec.actions.stretch(units)  # type: ignore[union-attr]


class Critics(eqx.Module):
    """ISAC's twins, which see an agent's own observation and action. They have no memory.

    Each is a `Network`, which is handed the action where it would take the previous one.
    """

    twins: list[Network]
    central: ClassVar[bool] = False

    def __init__(self, config: NetworkConfig, spec: EnvSpec, key: PRNGKeyArray) -> None:
        changes = {"memory": "none", "previous_action": True, "previous_reward": False}
        changes |= {"scale_actions": False, "agent_id": config.agent_id or self.central}
        config = config.model_copy(update=changes)
        blank = blank_timestep(spec)
        actions = Continuous(spec.actions.shape[0] * (spec.agents if self.central else 1))
        spec = replace(spec, actions=actions)
        if self.central:
            spec = replace(spec, observation=Vector(blank.global_state().size))
        self.twins = [Network(config, spec, VALUE_HEAD, key) for key in jax.random.split(key)]

    def __call__(self, timestep: TimeStep, units: Units) -> Float[Array, "2 *batch agent"]:
        # An agent just cut short is valued as if it played on, so its action counts.
        seen = self._view(timestep, jnp.where(timestep.valued()[..., None], units, 0))
        seen = seen._replace(first=jnp.zeros_like(seen.first))
        return jnp.stack([twin(None, seen)[1]["value"] for twin in self.twins])

    def observe(self, timestep: TimeStep, shards: Shards) -> "Critics":
        seen = self._view(timestep, timestep.previous_action)
        return eqx.tree_at(lambda x: x.twins, self, [x.observe(seen, shards) for x in self.twins])

    def _view(self, timestep: TimeStep, units: Units) -> TimeStep:
        return timestep._replace(previous_action=units)


class CentralCritics(Critics):
    """MASAC's, which see the global state and all actions. An agent's value sends gradients to
    its own action only."""

    central: ClassVar[bool] = True

    def _view(self, timestep: TimeStep, units: Units) -> TimeStep:
        own, everyone = np.eye(units.shape[-2], dtype=bool)[..., None], units[..., None, :, :]
        joint = jnp.where(own, everyone, jax.lax.stop_gradient(everyone))
        state = jnp.repeat(timestep.global_state()[..., None, :], len(own), axis=-2)
        return timestep._replace(observation=state, previous_action=jax.lax.collapse(joint, -2))
