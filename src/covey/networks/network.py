"""The network of a whole team, which prepares the agents' inputs and runs their torsos.

The layers themselves are in `torsos.py`, `communication.py` and `factory.py`.
"""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey import kernels
from covey.core.errors import InputError
from covey.core.rollout import TimeStep, blank_timestep
from covey.core.spec import Bytes, Continuous, Discrete, Entities, EnvSpec, ObservationSpec, Vector
from covey.maths.averages import Shards
from covey.maths.batching import Tree, one_step, select, take
from covey.networks.communication import TalkingTorso, receive
from covey.networks.config import NetworkConfig
from covey.networks.encoders import as_numbers
from covey.networks.factory import FactoryTorso
from covey.networks.lru import ComplexState, Decay
from covey.networks.normaliser import RunningNormaliser
from covey.networks.torsos import ActionHead, EntityTorso, Head, Inputs, Torso

Outputs = dict[str, Float[Array, "*batch agent item"]]
"""The output of each of a network's heads, by the head's name."""
AnyTorso = Torso | EntityTorso | FactoryTorso


class Network(eqx.Module):
    """The network of a team of agents, with shared or separate weights.

    Its memory (the hidden state) is a pytree whose leaves begin with the axes [env, agent].

    Attributes:
        scalers: The running statistics of each part of the observation, or None for a part that is
            not standardised.
        body: The torso that all agents share. Without parameter sharing, it holds one torso for
            each agent, stacked on the first axis of every weight.
        config: The network's settings.
        spec: The spec of the environment that the network was built for.
        shapes: The name of each head, and the shape of its output for one agent.
        scales_mean: Whether the outputs "mean" and "log_std" are scaled to the actions' bounds.
    """

    scalers: list[RunningNormaliser | None]
    body: AnyTorso
    config: NetworkConfig = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)
    scales_mean: bool = eqx.field(static=True)

    def __init__(
        self, config: NetworkConfig, spec: EnvSpec, heads: Mapping[str, Head], key: PRNGKeyArray
    ) -> None:
        if spec.freezes_memory:
            _check_turn_based_inputs(config)
        if spec.turns:
            config.refuse("communication", reason="this game is played in turns")
        self.config = config
        self.spec = spec
        self.shapes = tuple((name, head.shape) for name, head in heads.items())
        self.scales_mean = config.scale_actions and isinstance(heads.get("mean"), ActionHead)
        layouts = jax.tree.leaves(spec.observation)
        self.scalers = [_make_scaler(config, spec, layout) for layout in layouts]

        torso_class = _torso_class(config)
        example = take(self._torso_inputs(blank_timestep(spec)), jnp.newaxis)

        def make_torso(key: PRNGKeyArray) -> AnyTorso:
            return torso_class(config, spec, heads, example, key)

        if config.shared:
            self.body = make_torso(key)
        else:
            self.body = jax.vmap(make_torso)(jax.random.split(key, spec.agents))

    @property
    def sees_team(self) -> bool:
        """Whether this is a user's network that takes all its agents' observations at once."""
        return isinstance(self.body, FactoryTorso) and self.body.sees_team

    def initial_memory(self, envs: int) -> Any:
        """Return every agent's hidden state at the start of an episode, in `envs` environments."""
        torso = self.body if self.config.shared else take(self.body, 0)
        batch = (envs, self.spec.agents)
        return jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, batch + leaf.shape), torso.initial()
        )

    def __call__(
        self, memory: Any, timestep: TimeStep
    ) -> tuple[Any, dict[str, Float[Array, "time env agent ..."]]]:
        """Run over steps with the axes [time, env]. Return the last memory and all the outputs.

        A `memory` of None stands for the initial memory. The memory is reset at every step that
        begins an episode.
        """
        if memory is None:
            memory = self.initial_memory(envs=timestep.first.shape[1])
        is_recurrent = bool(jax.tree.leaves(memory))
        if self.spec.freezes_memory and is_recurrent:
            return self._run_in_turns(memory, timestep)
        return self._run(memory, timestep)

    def step(self, memory: Any, timestep: TimeStep) -> tuple[Any, Outputs]:
        """Run for one step, which has no time axis. Return the next memory and the outputs."""
        return one_step(self, memory, timestep)

    def observe(self, timestep: TimeStep, shards: Shards) -> "Network":
        """Return the network with its running statistics updated by what living agents saw."""
        if isinstance(self.body, EntityTorso):
            inputs = self._torso_inputs(timestep)
            observe = partial(EntityTorso.observe, shards=shards)
            if self.config.shared:
                inputs, alive = _agents_as_rows((inputs, timestep.alive), env_axis=1)
                torso = observe(self.body, inputs, alive)
            else:
                torso = jax.vmap(observe, in_axes=(0, 2, 2))(self.body, inputs, timestep.alive)
            return eqx.tree_at(lambda network: network.body, self, torso)

        parts = jax.tree.leaves(timestep.observation)
        scalers = [
            None if scaler is None else scaler.observe(part, timestep.alive, shards)
            for scaler, part in zip(self.scalers, parts, strict=True)
        ]
        return eqx.tree_at(lambda network: network.scalers, self, scalers)

    def _run(self, memory: Any, timestep: TimeStep) -> tuple[Any, dict[str, Array]]:
        if isinstance(self.body, FactoryTorso):  # A user's network chooses its own precision.
            return self._run_in(None, memory, timestep)
        if self.config.precision == "bfloat16" and kernels.is_fused():
            # A CPU's kernels take float32 arrays, and round only the factors of their products.
            with kernels.bfloat16_products(True):
                return self._run_in("float32", memory, timestep)
        return self._run_in(self.config.precision, memory, timestep)

    def _run_in(
        self, dtype: str | None, memory: Any, timestep: TimeStep
    ) -> tuple[Any, dict[str, Array]]:
        torso = self.body
        inputs = self._torso_inputs(timestep)
        if dtype is not None:
            torso, memory, inputs = _cast_floats((torso, memory, inputs), dtype)

        if isinstance(torso, TalkingTorso):
            memory, speech = self._each_agent(TalkingTorso.speak, torso, memory, inputs)
            heard = receive(speech, timestep, self.spec)
            to_listen = (speech.features, heard, inputs.first)
            memory, outputs = self._each_agent(TalkingTorso.listen, torso, memory, to_listen)
            outputs["message"] = jnp.where(timestep.alive[..., None], speech.message, 0)
        elif isinstance(torso, FactoryTorso) and torso.sees_team:
            memory, outputs = torso(memory, inputs, timestep.hearing())
        else:
            memory, outputs = self._each_agent(operator.call, torso, memory, inputs)

        head_shapes = dict(self.shapes)
        outputs = {
            name: output.reshape(*timestep.alive.shape, *head_shapes.get(name, (-1,)))
            for name, output in outputs.items()
        }
        memory, outputs = _cast_floats((memory, outputs), "float32")
        if self.scales_mean:
            ranges = _action_ranges(self.spec, timestep)
            outputs["mean"] = ranges.middle + ranges.half_width * outputs["mean"]
            if "log_std" in outputs:
                outputs["log_std"] = outputs["log_std"] + jnp.log(ranges.half_width)
        return memory, outputs

    def _each_agent(
        self, method: Callable[..., Any], torso: AnyTorso, memory: Any, inputs: Any
    ) -> tuple[Any, Any]:
        """Call `method(torso, memory, inputs)` for each agent, on arrays with an agent axis."""
        if not self.config.shared:
            # The agent axis is axis 0 of the weights, 1 of the memory, and 2 of the sequences.
            return jax.vmap(method, in_axes=(0, 1, 2), out_axes=(1, 2))(torso, memory, inputs)
        time, envs, agents = jax.tree.leaves(inputs)[0].shape[:3]
        memory = _agents_as_rows(memory, env_axis=0)
        memory, outputs = method(torso, memory, _agents_as_rows(inputs, env_axis=1))
        memory = jax.tree.map(lambda x: x.reshape(envs, agents, *x.shape[1:]), memory)
        outputs = jax.tree.map(lambda x: x.reshape(time, envs, agents, *x.shape[2:]), outputs)
        return memory, outputs

    def _run_in_turns(self, memory: Any, timestep: TimeStep) -> tuple[Any, dict[str, Array]]:
        """Run step by step, and leave an agent's memory unchanged while it waits for its turn."""
        agents = timestep.alive.shape[-1]  # The time step may hold only some of the team.
        initial_memory = take(self.initial_memory(1), np.s_[:, :agents])

        def step(memory: Any, current: TimeStep) -> tuple[Any, Any]:
            assert current.waiting is not None
            next_memory, outputs = one_step(self._run, memory, current)
            frozen_memory = select(current.first, initial_memory, memory)
            return select(current.waiting, frozen_memory, next_memory), outputs

        return jax.lax.scan(step, memory, timestep)

    def _torso_inputs(self, timestep: TimeStep) -> Inputs:
        """Return the standardised observation and the extra inputs, with their agent axis."""
        config = self.config
        spec = self.spec
        batch = timestep.alive.shape
        first = jnp.broadcast_to(timestep.first[..., None], batch)
        parts = jax.tree.leaves(jax.tree.map(as_numbers, spec.observation, timestep.observation))
        parts = [
            part if scaler is None else scaler(part)
            for scaler, part in zip(self.scalers, parts, strict=True)
        ]

        extra_inputs = [jnp.zeros((*batch, 0))]  # With this, there is always an array to join.
        if config.agent_id and config.shared and spec.agents > 1 and not config.reads_entities:
            seat = jnp.arange(spec.agents) if timestep.seat is None else timestep.seat
            extra_inputs.append(jax.nn.one_hot(jnp.broadcast_to(seat, batch), spec.agents))
        if config.previous_action:
            action = timestep.previous_action
            if not isinstance(spec.actions, Continuous):
                action = jax.nn.one_hot(action, spec.actions.choices)
            elif config.scale_actions:
                ranges = _action_ranges(spec, timestep)
                action = jnp.clip(action, ranges.low, ranges.high)
                action = (action - ranges.middle) / ranges.half_width
            extra_inputs.append(jnp.where(first[..., None], 0, action.reshape(*batch, -1)))
        if config.previous_reward:
            extra_inputs.append(timestep.previous_reward[..., None])
        if spec.freezes_memory:
            extra_inputs.append(jnp.float32(timestep.waiting)[..., None])
        return Inputs(parts, jnp.concatenate(extra_inputs, axis=-1), first)


def networks_in(tree: Any) -> list[Network]:
    """Return all the networks in a policy or a model."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Network))
    return [node for node in nodes if isinstance(node, Network)]


def _torso_class(config: NetworkConfig) -> type[AnyTorso]:
    if config.factory is not None:
        return FactoryTorso
    if config.communicates:
        return TalkingTorso
    return EntityTorso if config.reads_entities else Torso


def _check_turn_based_inputs(config: NetworkConfig) -> None:
    for name in ("previous_action", "previous_reward"):
        if getattr(config, name):
            raise InputError(
                f"algo.network.{name}: in a turn-based game, the step before an agent's move "
                "belongs to another agent. Turn this setting off, and put what the agent needs in "
                "its observation."
            )


def _make_scaler(
    config: NetworkConfig, spec: EnvSpec, layout: ObservationSpec
) -> RunningNormaliser | None:
    """Return fresh statistics for one part of the observation, or None if it needs none."""
    # A transformer standardises its inputs itself, with the same statistics for every entity.
    if not config.standardise or config.reads_entities:
        return None
    if isinstance(layout, Bytes) or not isinstance(layout, Vector | Entities):
        return None
    return RunningNormaliser.identity(*layout.shape, agents=None if config.shared else spec.agents)


class _ActionRanges(NamedTuple):
    """The ranges of continuous actions. Each field broadcasts to the shape [agent, action]."""

    middle: Any
    half_width: Any
    low: Any
    high: Any


def _action_ranges(spec: EnvSpec, timestep: TimeStep) -> _ActionRanges:
    """Return the ranges of the continuous actions of the agents that `timestep` holds."""
    assert isinstance(spec.actions, Continuous)

    def for_these_agents(values: np.ndarray) -> Any:
        differs_by_agent = values.ndim == 2
        if differs_by_agent and timestep.seat is not None:
            return jnp.asarray(values)[timestep.seat]
        return values

    middle, half_width = spec.actions.scale
    low, high = spec.actions.bounds
    return jax.tree.map(for_these_agents, _ActionRanges(middle, half_width, low, high))


def _agents_as_rows(tree: Tree, env_axis: int) -> Tree:
    """Merge the env axis and the agent axis after it into the single "row" axis of a torso."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, env_axis, env_axis + 2), tree)


def _cast_floats(tree: Tree, dtype: str) -> Tree:
    """Cast the floating-point arrays, apart from those of an LRU that must stay in float32."""

    def stays_float32(node: Any) -> bool:
        return isinstance(node, Decay | ComplexState)

    def cast(node: Any) -> Any:
        return node.astype(dtype) if eqx.is_inexact_array(node) else node

    return jax.tree.map(cast, tree, is_leaf=stays_float32)


def check_env_compatible(trained: EnvSpec, offered: EnvSpec, config: NetworkConfig) -> None:
    """Raise an error if a network that was `trained` in one environment cannot act in another."""
    if config.reads_entities and not _entity_parts(offered):
        raise InputError(
            "env: the policy reads entities, and this observation has none. Use the environment's "
            "entity view: env.entities=true, or env.entity_view() from Python."
        )
    required = _requirements(trained, config)
    available = _requirements(offered, config)
    for name in required:
        if required[name] != available[name]:
            hint = ", or train a transformer" if name == "agents" and config.shared else ""
            raise InputError(
                f"env: the policy was trained with {name} {required[name]}, but this environment "
                f"has {available[name]}. Choose an environment that matches{hint}."
            )


def _requirements(spec: EnvSpec, config: NetworkConfig) -> dict[str, Any]:
    """Return the properties of an environment that a network's weights depend on."""
    requirements: dict[str, Any] = {
        "agents": spec.agents,
        "observation": spec.observation,
        "actions": spec.actions,
        "turns": spec.freezes_memory,
    }
    if isinstance(spec.actions, Continuous) and not config.scale_actions:
        requirements["actions"] = spec.actions.widest
    if not config.reads_entities:
        return requirements

    # A transformer accepts any number of entities and targets, and of agents that share weights.
    def without_entity_count(layout: ObservationSpec) -> Any:
        if not isinstance(layout, Entities):
            return layout
        return f"rows of {layout.features} features, with presence in column {layout.presence}"

    requirements["observation"] = jax.tree.map(without_entity_count, spec.observation)
    for entities in _entity_parts(spec):
        if entities.targets and isinstance(spec.actions, Discrete):
            untargeted_choices = spec.actions.choices - len(entities.targets)
            requirements["actions"] = f"{untargeted_choices} and targets"
    if config.shared:
        requirements["agents"] = None
    return requirements


def _entity_parts(spec: EnvSpec) -> list[Entities]:
    return [part for part in jax.tree.leaves(spec.observation) if isinstance(part, Entities)]
