"""The network of a team: a body for every agent, and what the bodies are fed."""

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.rollout import TimeStep, blank_timestep
from covey.core.spec import Bytes, Continuous, Discrete, Entities, EnvSpec, Vector
from covey.maths.averages import Shards
from covey.maths.batching import Tree, one_step, select, take
from covey.networks.config import NetworkConfig
from covey.networks.encoders import as_numbers
from covey.networks.normaliser import RunningNormaliser
from covey.networks.torsos import ActionHead, EntityTorso, Head, Inputs, Torso

Outputs = dict[str, Float[Array, "*batch agent item"]]


class Network(eqx.Module):
    """A body for all agents, or one for each (stacked on a leading axis), and input statistics.

    Its memory is a pytree whose leaves begin with the axes [env, agent].
    """

    scalers: list[RunningNormaliser | None]
    body: Torso | EntityTorso
    config: NetworkConfig = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    scales_mean: bool = eqx.field(static=True)

    def __init__(
        self, config: NetworkConfig, spec: EnvSpec, heads: Mapping[str, Head], key: PRNGKeyArray
    ) -> None:
        self.config, self.spec = config, spec
        for name in ("previous_action", "previous_reward") if spec.freezes_memory else ():
            if getattr(config, name):
                raise InputError(
                    f"algo.network.{name}: in a turn-based game the step before a move is another "
                    "agent's. Turn it off, and put what is needed in the observation."
                )
        self.shapes = tuple((name, head.shape) for name, head in heads.items())
        self.scales_mean = config.scale_actions and isinstance(heads.get("mean"), ActionHead)
        # A transformer standardises its own inputs, alike in every row.
        kind = EntityTorso if config.reads_entities else Torso
        standardise = config.standardise and kind is Torso
        self.scalers = [
            RunningNormaliser.identity(*part.shape, agents=None if config.shared else spec.agents)
            if standardise and isinstance(part, Vector | Entities) and not isinstance(part, Bytes)
            else None
            for part in jax.tree.leaves(spec.observation)
        ]
        example = take(_inputs(config, spec, self.scalers, blank_timestep(spec)), None)
        if config.shared:
            self.body = kind(config, spec, heads, example, key)
        else:
            keys = jax.random.split(key, spec.agents)
            self.body = jax.vmap(lambda k: kind(config, spec, heads, example, k))(keys)

    def initial_memory(self, envs: int) -> Any:
        state = (self.body if self.config.shared else take(self.body, 0)).initial()
        batch = (envs, self.spec.agents)
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, batch + leaf.shape), state)

    def __call__(
        self, memory: Any, timestep: TimeStep
    ) -> tuple[Any, dict[str, Float[Array, "time env agent ..."]]]:
        """Run over time steps with batch axes [time, env]: the last memory, and every output.

        A `memory` of None is the initial one.
        """
        memory = self.initial_memory(timestep.first.shape[1]) if memory is None else memory
        if not (self.spec.freezes_memory and jax.tree.leaves(memory)):
            return self._run(memory, timestep)
        fresh = take(self.initial_memory(1), np.s_[:, : timestep.alive.shape[-1]])

        def turn(memory: Any, now: TimeStep) -> tuple[Any, Any]:
            later, outputs = one_step(self._run, memory, now)
            return select(now.waiting, select(now.first, fresh, memory), later), outputs  # type: ignore[arg-type]

        return jax.lax.scan(turn, memory, timestep)

    def _run(self, memory: Any, timestep: TimeStep) -> tuple[Any, dict[str, Array]]:
        inputs = _inputs(self.config, self.spec, self.scalers, timestep)
        body, memory, inputs = _cast((self.body, memory, inputs), self.config.precision)
        batch = timestep.alive.shape
        if self.config.shared:
            memory, outputs = body(_merge(memory, 0), _merge(inputs, 1))
            memory = jax.tree.map(lambda leaf: leaf.reshape(batch[1:] + leaf.shape[1:]), memory)
        else:
            each_agent = jax.vmap(operator.call, in_axes=(0, 1, 2), out_axes=(1, 2))
            memory, outputs = each_agent(body, memory, inputs)
        shapes = dict(self.shapes)
        outputs = {name: x.reshape(batch + shapes.get(name, (-1,))) for name, x in outputs.items()}
        memory, outputs = _cast((memory, outputs), "float32")
        if self.scales_mean:
            middle, half, _, _ = _ranges(self.spec, timestep)
            outputs["mean"] = middle + half * outputs["mean"]
            outputs |= (
                {"log_std": outputs["log_std"] + jnp.log(half)} if "log_std" in outputs else {}
            )
        return memory, outputs

    step = one_step

    def observe(self, timestep: TimeStep, shards: Shards) -> "Network":
        """Update the input statistics with what living agents saw."""
        if isinstance(self.body, EntityTorso):
            seen = (_inputs(self.config, self.spec, self.scalers, timestep), timestep.alive)
            observe = partial(EntityTorso.observe, shards=shards)
            if self.config.shared:
                body = observe(self.body, *_merge(seen, 1))
            else:
                body = jax.vmap(observe, in_axes=(0, 2, 2))(self.body, *seen)
            return eqx.tree_at(lambda network: network.body, self, body)
        scalers = [
            scaler and scaler.observe(part, timestep.alive, shards)
            for scaler, part in zip(
                self.scalers, jax.tree.leaves(timestep.observation), strict=True
            )
        ]
        return eqx.tree_at(lambda network: network.scalers, self, scalers)


def check_plays(trained: EnvSpec, offered: EnvSpec, config: NetworkConfig) -> None:
    """Refuse an environment that a network trained in another cannot act in."""

    def needs(spec: EnvSpec) -> dict[str, Any]:
        needed: dict[str, Any] = {"agents": spec.agents}
        needed |= {
            "observation": spec.observation,
            "actions": spec.actions,
            "turns": spec.freezes_memory,
        }
        if isinstance(spec.actions, Continuous) and not config.scale_actions:
            needed["actions"] = spec.actions.widest
        for part in jax.tree.leaves(spec.observation) if config.reads_entities else ():
            if isinstance(part, Entities):
                row = f"rows of {part.features} features, with presence in column {part.presence}"
                needed["observation"] = jax.tree.map(
                    lambda x, row=row: row if isinstance(x, Entities) else x, spec.observation
                )
                if part.targets and isinstance(spec.actions, Discrete):
                    needed["actions"] = f"{spec.actions.choices - len(part.targets)} and targets"
                if config.shared:
                    needed["agents"] = None
        return needed

    if config.reads_entities and not any(
        isinstance(part, Entities) for part in jax.tree.leaves(offered.observation)
    ):
        raise InputError(
            "env: the policy reads entities, and this observation has none. Use the environment's "
            "entity view: env.entities=true, or env.entity_view() from Python."
        )
    for (part, had), has in zip(needs(trained).items(), needs(offered).values(), strict=True):
        if had != has:
            hint = ", or train a transformer" if part == "agents" and config.shared else ""
            raise InputError(
                f"env: the policy was trained with {part} {had}, but this environment has {has}. "
                f"Choose one that matches{hint}."
            )


def _inputs(
    config: NetworkConfig,
    spec: EnvSpec,
    scalers: list[RunningNormaliser | None],
    timestep: TimeStep,
) -> Inputs:
    """A timestep as numbers, with the agent axis where a body has its rows."""
    batch = timestep.alive.shape
    first = jnp.broadcast_to(timestep.first[..., None], batch)
    parts = jax.tree.leaves(jax.tree.map(as_numbers, spec.observation, timestep.observation))
    parts = [scaler(part) if scaler else part for scaler, part in zip(scalers, parts, strict=True)]

    facts = [jnp.zeros((*batch, 0))]
    if config.agent_id and config.shared and spec.agents > 1 and not config.reads_entities:
        seat = jnp.arange(spec.agents) if timestep.seat is None else timestep.seat
        facts.append(jax.nn.one_hot(jnp.broadcast_to(seat, batch), spec.agents))
    if config.previous_action:
        action = timestep.previous_action
        if not isinstance(spec.actions, Continuous):
            action = jax.nn.one_hot(action, spec.actions.choices)
        elif config.scale_actions:
            middle, half, low, high = _ranges(spec, timestep)
            action = (jnp.clip(action, low, high) - middle) / half
        facts.append(jnp.where(first[..., None], 0, action.reshape(*batch, -1)))
    if config.previous_reward:
        facts.append(timestep.previous_reward[..., None])
    if spec.freezes_memory:
        facts.append(jnp.float32(timestep.waiting)[..., None])
    return Inputs(parts, jnp.concatenate(facts, axis=-1), first)


def _ranges(spec: EnvSpec, timestep: TimeStep) -> list[Any]:
    """The actions' middles, half widths and bounds, for the agents that `timestep` holds."""
    numbers = *spec.actions.scale, *spec.actions.bounds  # type: ignore[union-attr]
    seat = timestep.seat
    return [jnp.asarray(x)[seat] if x.ndim == 2 and seat is not None else x for x in numbers]


def _merge(tree: Tree, axis: int) -> Tree:
    """Join the env axis at `axis` with the agent axis after it."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, axis, axis + 2), tree)


def _cast(tree: Tree, dtype: str) -> Tree:
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree)
