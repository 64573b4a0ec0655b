"""The actor and the twin critics of SAC.

The actor's outputs and the critics' inputs are "unit actions", which lie in [−1, 1]. They are
scaled to the environment's bounds only when the policy acts.
"""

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

UnitActions = Float[Array, "*batch agent item"]

LOG_STD_MIN = -5.0
LOG_STD_MAX = 2.0


def squash(outputs: dict[str, Array], noise: UnitActions) -> tuple[UnitActions, PerAgent]:
    """Sample the actions a = tanh(μ + σ ε) from uniform `noise`. Return a and ln π(a).

    The sample is differentiable with respect to μ and σ (the reparameterisation trick).
    """
    mean = outputs["mean"]
    # A sigmoid keeps ln σ within its bounds. The offset makes σ about 0.5 when the output is 0.
    log_std = LOG_STD_MIN + (LOG_STD_MAX - LOG_STD_MIN) * jax.nn.sigmoid(outputs["log_std"] + 0.5)
    unsquashed = choice.sample_gaussian(mean, log_std, noise)
    # This is ln(1 − a²), the log-derivative of tanh, in a form that is finite when a rounds to 1.
    log_jacobian = 2 * (np.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))
    action = jnp.tanh(unsquashed)
    log_density = choice.gaussian_log_density(mean, log_std, unsquashed) - log_jacobian
    return action, log_density.sum(-1)


class SquashedPolicy(Policy):
    """A Gaussian policy whose samples are squashed by tanh, and scaled to the actions' bounds."""

    @staticmethod
    def new(config: NetworkConfig, spec: EnvSpec, key: PRNGKeyArray) -> Any:
        """Return an untrained policy."""
        head = Head(spec.actions.shape, gain=0.01)
        network = Network(config, spec, {"mean": head, "log_std": head}, key)
        return SquashedPolicy(network, stochastic=True)

    def decide(self, memory: Any, timestep: TimeStep, noise: Array | None) -> tuple[Any, Array]:
        memory, outputs = self.network.step(memory, timestep)
        if noise is None:
            unit_action = jnp.tanh(outputs["mean"])
        else:
            unit_action, _ = squash(outputs, noise)
        return memory, self.spec.actions.stretch(unit_action)  # type: ignore[union-attr]


class Critics(eqx.Module):
    """ISAC's twin Q-networks, which see one agent's observation and action, and have no memory.

    Each twin is an ordinary `Network`. It gets the action to evaluate through the input that
    otherwise holds the previous action.
    """

    twins: list[Network]
    centralised: ClassVar[bool] = False

    def __init__(self, config: NetworkConfig, spec: EnvSpec, key: PRNGKeyArray) -> None:
        changes = {
            "memory": "none",
            "previous_action": True,
            "previous_reward": False,
            "scale_actions": False,  # Unit actions are already scaled.
            # All of a centralised critic's other inputs are the same for every agent.
            "agent_id": config.agent_id or self.centralised,
        }
        config = config.model_copy(update=changes)
        action_size = spec.actions.shape[0]
        if self.centralised:
            state = Vector(blank_timestep(spec).global_state().size)
            spec = replace(spec, observation=state, actions=Continuous(action_size * spec.agents))
        else:
            spec = replace(spec, actions=Continuous(action_size))
        twin_keys = jax.random.split(key)
        self.twins = [Network(config, spec, VALUE_HEAD, twin_key) for twin_key in twin_keys]

    def __call__(self, timestep: TimeStep, action: UnitActions) -> Float[Array, "2 *batch agent"]:
        """Return both twins' Q-values for each agent's action."""
        # A dead agent's action is zeroed. An agent that has just been truncated is valued as if it
        # played on, so its action counts.
        action = jnp.where(timestep.has_value()[..., None], action, 0)
        inputs = self._critic_inputs(timestep, action)
        # A `Network` would zero its action input at the first step of an episode.
        inputs = inputs._replace(first=jnp.zeros_like(inputs.first))
        q_values = []
        for twin in self.twins:
            _, outputs = twin(None, inputs)
            q_values.append(outputs["value"])
        return jnp.stack(q_values)

    def observe(self, timestep: TimeStep, shards: Shards) -> "Critics":
        """Return the critics with the running statistics of their observations updated."""
        inputs = self._critic_inputs(timestep, timestep.previous_action)
        twins = [twin.observe(inputs, shards) for twin in self.twins]
        return eqx.tree_at(lambda critics: critics.twins, self, twins)

    def _critic_inputs(self, timestep: TimeStep, action: UnitActions) -> TimeStep:
        return timestep._replace(previous_action=action)


class CentralCritics(Critics):
    """MASAC's twin Q-networks, which see the global state and the actions of all the agents.

    The gradient of an agent's Q-value reaches only that agent's action.
    """

    centralised: ClassVar[bool] = True

    def _critic_inputs(self, timestep: TimeStep, action: UnitActions) -> TimeStep:
        agents = action.shape[-2]
        # These arrays broadcast to [*batch, agent that is valued, agent that acts, item].
        is_same_agent = np.eye(agents, dtype=bool)[..., None]
        all_actions = action[..., None, :, :]
        joint_action = jnp.where(is_same_agent, all_actions, jax.lax.stop_gradient(all_actions))
        state = jnp.repeat(timestep.global_state()[..., None, :], agents, axis=-2)
        joint_action = jax.lax.collapse(joint_action, -2)
        return timestep._replace(observation=state, previous_action=joint_action)
