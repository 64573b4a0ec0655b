"""The agents' turns, and then the critic's."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.happo.config import HAPPOConfig
from covey.algorithms.mappo import MAPPO
from covey.algorithms.ppo.learner import PPOSamples, PPOState, policy_terms
from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.learning.base import Clock, Workload
from covey.maths import losses
from covey.maths.averages import Mean, Metrics, Shards, masked_mean, single
from covey.maths.batching import take, total
from covey.networks.critics import central
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser
from covey.policies.policy import assess, head_entropy


class Handover(NamedTuple):
    """What one agent's turn hands to the next.

    Attributes:
        factor: M, the product of the ratios of those who have had theirs.
    """

    actor: Network
    optimisers: Any
    factor: Float[Array, "time env 1"]


class TeamCritic(eqx.Module):
    """One value for the whole team: a critic that is run for the first seat only."""

    inner: Any

    def initial_memory(self, envs: int) -> Any:
        return take(self.inner.initial_memory(envs), np.s_[:, :1])

    def __call__(self, memory: Any, timestep: TimeStep) -> tuple[Any, dict[str, Array]]:
        memory, outputs = self.inner(memory, self._view(timestep))
        return memory, {"value": jnp.broadcast_to(outputs["value"], timestep.alive.shape)}

    def observe(self, timestep: TimeStep, shards: Shards) -> "TeamCritic":
        return TeamCritic(self.inner.observe(self._view(timestep), shards))

    def _view(self, timestep: TimeStep) -> TimeStep:
        one = timestep._replace(state=timestep.global_state()).of_seats((0,))
        always = jnp.ones_like(one.alive)
        return central(self.inner, one._replace(alive=always, waiting=~always))


class HAPPO(MAPPO):
    Config = HAPPOConfig

    def __init__(self, config: HAPPOConfig, spec: EnvSpec, shards: Shards) -> None:
        super().__init__(config, spec, shards)
        self.require_team()

    def make_critic(self, key: PRNGKeyArray) -> Any:
        unnamed = dict.fromkeys(("agent_id", "previous_action", "previous_reward"), False)
        network = self.config.network.model_copy(update={"shared": True, **unnamed})
        config = self.config.model_copy(update={"network": network})
        return TeamCritic(MAPPO(config, self.spec).make_critic(key))

    def init(self, key: PRNGKeyArray) -> PPOState:
        state = super().init(key)
        own = self.optimiser.init(_of_agent(state.model.actor, 0))
        actors = jax.tree.map(lambda x: jnp.stack([x] * self.spec.agents), own)
        return state._replace(
            optimiser=(actors, self.optimiser.init(state.model._replace(actor=None))),  # type: ignore[arg-type]
            value_scaler=state.value_scaler and RunningNormaliser.identity(),
        )

    def workload(self) -> Workload:
        work = super().workload()
        return work._replace(updates=work.updates * (self.spec.agents + 1))

    def fit(
        self,
        state: PPOState,
        start: Any,
        samples: PPOSamples,
        key: PRNGKeyArray,
        clock: Clock,
    ) -> tuple[PPOState, Metrics]:
        keys, acting = jax.random.split(key, self.spec.agents + 2), samples.timestep.deciding()
        advantage = losses.standardise(samples.advantage, acting, self.shards)
        samples = samples._replace(advantage=advantage)
        # Each shard has keys of its own, and all must take the agents in one order.
        order = jnp.argsort(self.shards.sum(jax.random.uniform(keys[0], [self.spec.agents])))
        first = Handover(state.model.actor, state.optimiser[0], jnp.ones_like(advantage[..., :1]))  # type: ignore[index]
        turn = partial(self._turn, start[0], samples, clock)
        last, metrics = jax.lax.scan(turn, first, (order, keys[2:]))

        rest, optimiser, more = self.descend(
            partial(
                self._critic_loss, state._replace(model=state.model._replace(actor=last.actor))
            ),
            state.model._replace(actor=None),  # type: ignore[arg-type]
            state.optimiser[1],  # type: ignore[index]
            (start, samples),
            keys[1],
            clock,
        )
        more = more | {"critic_grad_norm": more["grad_norm"]}
        model, optimiser = rest._replace(actor=last.actor), (last.optimisers, optimiser)
        return state._replace(model=model, optimiser=optimiser), more | total(metrics)

    def _turn(
        self,
        start: Any,
        samples: PPOSamples,
        clock: Clock,
        before: Handover,
        plan: tuple[Int[Array, ""], PRNGKeyArray],
    ) -> tuple[Handover, Metrics]:
        """One agent runs all its epochs, and then puts its ratio into the factor."""
        agent, key = plan
        start, seen = take(start, np.s_[:, agent, None]), _seen_by(samples.timestep, agent)
        own = (samples.action, samples.log_probability, samples.advantage)
        action, old, advantage = take(own, np.s_[:, :, agent, None])
        actor, optimiser, metrics = self.descend(
            self._actor_loss,
            _of_agent(before.actor, agent),
            take(before.optimisers, agent),
            (start, (seen, action, old, before.factor * advantage)),
            key,
            clock,
        )
        new, _ = assess(actor(start, seen)[1], seen, action)
        later = Handover(
            jax.tree.map(lambda all_, one: all_.at[agent].set(one[0]), before.actor, actor),
            jax.tree.map(lambda all_, one: all_.at[agent].set(one), before.optimisers, optimiser),
            before.factor * jnp.where(seen.deciding(), jnp.exp(new - old), 1),
        )
        largest = self.shards.max(before.factor.max())
        return later, metrics | {"factor_max": single(largest)}

    def _actor_loss(self, actor: Network, start: Any, steps: tuple) -> tuple[Mean, Metrics]:
        (seen, action, old, advantage), config = steps, self.config
        new, entropy = assess(outputs := actor(start, seen)[1], seen, action)
        metrics = policy_terms(new - old, entropy, advantage, seen.deciding(), config.clip)
        assert config.entropy_weight is not None  # Making the learner fills it in.
        total = metrics["policy_loss"].total - config.entropy_weight * metrics["entropy"].total
        loss = Mean(total, metrics["entropy"].weight)
        return loss, metrics | head_entropy(outputs, seen)

    def _critic_loss(
        self, state: PPOState, rest: Any, start: Any, samples: PPOSamples
    ) -> tuple[Mean, Metrics]:
        state = state._replace(model=rest._replace(actor=state.model.actor))
        outputs, config = self.outputs(state, start, samples), self.config
        errors = losses.clipped_value_loss(
            outputs["value"], samples.value, samples.target, config.value_clip
        )
        error = masked_mean(errors, samples.timestep.alive)
        loss = error._replace(total=config.value_weight * error.total)
        return self.with_aux(loss, {"value_loss": error, "loss": loss}, state, samples, outputs)


def _of_agent(actor: Network, agent: Any) -> Network:
    return take(actor, (agent, None))


def _seen_by(timestep: TimeStep, agent: Int[Array, ""]) -> TimeStep:
    own = timestep.for_acting().map_agents(lambda x: x[:, :, agent, None])
    return own._replace(seat=jnp.full(own.alive.shape, agent))
