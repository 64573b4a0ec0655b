"""The network of MAT and Sable: an encoder of the team's observations, and a decoder of actions.

The decoder is autoregressive over the agents, as a language model is over words. When acting, it
chooses one agent's action at a time, given the actions of the agents before. In training the
actions are known, so one causal pass computes every agent's distribution (teacher forcing).
"""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.algorithms.mat.attention import EpisodePosition, Token, Tokens
from covey.algorithms.mat.blocks import (
    BlockType,
    Feedforward,
    TeamBlock,
    initial_states,
    map_mixers,
    run_blocks,
)
from covey.core.rollout import TimeStep
from covey.core.spec import Continuous, EnvSpec
from covey.kernels.reference import layer_norm
from covey.maths.averages import Shards
from covey.maths.batching import take
from covey.networks.layers import Dense
from covey.networks.network import Network, Outputs
from covey.networks.torsos import Head
from covey.policies.policy import AbstractPolicy, Action, choose, policy_heads


class TeamMemory(NamedTuple):
    """The hidden state of a `TeamNetwork`.

    Attributes:
        embedder: The hidden state of the embedder, if the settings give it a memory.
        encoder: The retention state of each mixer of each encoder block. Attention's is None.
        decoder: The same for the decoder.
        age: The number of steps that each environment's episode has had.
    """

    embedder: Any
    encoder: list[Any]
    decoder: list[Any]
    age: Int[Array, " env"]


class TeamNetwork(eqx.Module):
    """The encoder and the decoder.

    Inside the decoder, continuous actions are scaled so that their bounds are −1 and 1.

    Attributes:
        embedder: The network that turns each agent's observation into a token.
        encoder: The blocks in which the observations' tokens read each other.
        value: The head that computes each agent's value from its encoded observation.
        action_embedder: The layer that turns the preceding agent's action into a token.
        decoder: The blocks that combine the actions' tokens with the encoded observations.
        head: The head that computes the logits, or the mean of continuous actions.
        log_std: The log standard deviation of continuous actions, or None for discrete ones.
    """

    embedder: Network
    encoder: list[TeamBlock]
    value: Feedforward
    action_embedder: Dense
    decoder: list[TeamBlock]
    head: Feedforward
    log_std: Float[Array, " item"] | None

    def __init__(
        self, block_type: BlockType, config: Any, spec: EnvSpec, key: PRNGKeyArray
    ) -> None:
        blocks = config.blocks
        width = blocks.width
        keys = iter(jax.random.split(key, 4 + 2 * blocks.count))
        action_head = "mean" if isinstance(spec.actions, Continuous) else "scores"
        action_size = math.prod(policy_heads(spec)[action_head].shape)

        embedding_head = {"embedding": Head((width,), gain=1.0)}
        self.embedder = Network(config.network, spec, embedding_head, next(keys))
        self.encoder = [
            TeamBlock(block_type, blocks, next(keys), is_decoder=False) for _ in range(blocks.count)
        ]
        self.decoder = [
            TeamBlock(block_type, blocks, next(keys), is_decoder=True) for _ in range(blocks.count)
        ]
        normalised = blocks.normalise_outputs
        value_gain = 0.01 if normalised else 1.0
        self.value = Feedforward(width, 1, next(keys), value_gain, normalised=normalised)
        self.action_embedder = Dense(action_size + 1, width, next(keys))  # See `_action_features`.
        self.head = Feedforward(width, action_size, next(keys), gain=0.01, normalised=normalised)
        self.log_std = jnp.zeros(action_size) if isinstance(spec.actions, Continuous) else None

    @property
    def spec(self) -> EnvSpec:
        return self.embedder.spec

    def initial_memory(self, envs: int) -> TeamMemory:
        return TeamMemory(
            embedder=self.embedder.initial_memory(envs),
            encoder=initial_states(self.encoder, envs),
            decoder=initial_states(self.decoder, envs),
            age=jnp.zeros(envs, int),
        )

    def observe(self, timestep: TimeStep, shards: Shards) -> "TeamNetwork":
        """Return the network with the running statistics of the observations updated."""
        embedder = self.embedder.observe(timestep, shards)
        return eqx.tree_at(lambda network: network.embedder, self, embedder)

    def __call__(
        self, memory: TeamMemory, timestep: TimeStep, actions: Action | None = None
    ) -> tuple[TeamMemory, Outputs]:
        """Run over steps with the axes [time, env]. Return the last memory and the outputs.

        The outputs hold each agent's value. If the `actions` that were taken are given, the outputs
        also hold each agent's action distribution, given the actions of the agents before it.
        """
        memory, encoded, position = self._encode(memory, timestep)
        outputs = {"value": self.value(encoded)[..., 0]}
        if actions is None:
            return memory, outputs

        if self._is_continuous:
            middle, half_width = self._action_scale
            actions = (actions - middle) / half_width
        # Shift the actions by one agent, so that each agent gets the preceding agent's action.
        features = self._action_features(actions, timestep.moving())
        start = jnp.broadcast_to(self._no_action, features[:, :, :1].shape)
        tokens = self._embed_action(jnp.concatenate([start, features[:, :, :-1]], axis=2))

        def mix_causally(mixer: Any, state: Any, tokens: Tokens, source: Tokens) -> tuple:
            return mixer(state, tokens, source, position, present=None)

        states, tokens = run_blocks(self.decoder, mix_causally, memory.decoder, tokens, encoded)
        distribution = self._in_env_units(self._distribution(tokens))
        return memory._replace(decoder=states), outputs | distribution

    def act(
        self, memory: TeamMemory, timestep: TimeStep, noise: Array | None
    ) -> tuple[TeamMemory, Action, Outputs]:
        """Choose the actions of one step, agent by agent. With no `noise`, choose greedily.

        Returns:
            The next memory, the actions, and the values and distributions that `__call__` gives.
        """
        envs, agents = timestep.alive.shape
        memory, encoded, position = self._encode(memory, take(timestep, jnp.newaxis))
        encoded = encoded[0]
        position = take(position, 0)

        caches = map_mixers(
            lambda mixer, state: mixer.begin_step(state, position, agents),
            self.decoder,
            memory.decoder,
        )
        start = jnp.broadcast_to(self._no_action, (envs, len(self._no_action)))
        seats = jnp.arange(agents)
        agent_inputs = _swap_env_and_agent((encoded, timestep.legal, noise, timestep.moving()))
        (caches, _), decisions = jax.lax.scan(
            partial(self._decode_agent, position), (caches, start), (seats, agent_inputs)
        )
        actions, distribution = _swap_env_and_agent(decisions)
        states = map_mixers(lambda mixer, cache: mixer.end_step(cache), self.decoder, caches)

        if self._is_continuous:
            middle, half_width = self._action_scale
            actions = middle + half_width * actions
        outputs = self._in_env_units(distribution) | {"value": self.value(encoded)[..., 0]}
        return memory._replace(decoder=states), actions, outputs

    def _encode(
        self, memory: TeamMemory, timestep: TimeStep
    ) -> tuple[TeamMemory, Tokens, EpisodePosition]:
        """Return the next memory, the encoded observations, and the steps' positions."""
        # An episode that was already under way began at the time −memory.age.
        times = jnp.arange(len(timestep.first))[:, None]
        episode_start = jax.lax.cummax(jnp.where(timestep.first, times, -memory.age))
        position = EpisodePosition(timestep.first, age=times - episode_start)
        present = timestep.has_value()

        def mix_present(mixer: Any, state: Any, tokens: Tokens, source: Tokens) -> tuple:
            return mixer(state, tokens, source, position, present)

        embedder_memory, outputs = self.embedder(memory.embedder, timestep)
        tokens = layer_norm(jax.nn.gelu(outputs["embedding"]))
        states, encoded = run_blocks(self.encoder, mix_present, memory.encoder, tokens)
        memory = memory._replace(embedder=embedder_memory, encoder=states, age=position.age[-1] + 1)
        return memory, encoded, position

    def _decode_agent(
        self, position: EpisodePosition, carry: tuple, inputs: tuple
    ) -> tuple[tuple, tuple]:
        """Choose one agent's action in every environment. A scan calls this for each agent."""
        caches, preceding_action = carry
        agent, (encoded, legal, noise, moving) = inputs

        def mix_one_agent(mixer: Any, cache: Any, token: Token, source: Token) -> tuple:
            return mixer.decode_agent(cache, token, source, position, agent)

        token = self._embed_action(preceding_action)
        caches, token = run_blocks(self.decoder, mix_one_agent, caches, token, encoded)
        distribution = self._distribution(token)
        action = choose(distribution, legal, noise)
        return (caches, self._action_features(action, moving)), (action, distribution)

    def _action_features(self, action: Array, moving: Bool[Array, "*batch"]) -> Array:
        """Return an action as the vector that the next agent sees. Discrete actions are one-hot.

        The vector ends with a flag that means "no action". The flag is set, and the rest is zero,
        for an agent that is dead or waiting.
        """
        if not isinstance(self.spec.actions, Continuous):
            action = jax.nn.one_hot(action, self.spec.actions.choices)
        features = jnp.where(moving[..., None], action.reshape(*moving.shape, -1), 0)
        return jnp.concatenate([features, ~moving[..., None]], axis=-1)

    @property
    def _no_action(self) -> np.ndarray:
        """The features that mean "no action", which the first agent gets as its start token."""
        features = np.zeros(len(self.action_embedder.weight), np.float32)
        features[-1] = 1
        return features

    def _embed_action(self, features: Array) -> Array:
        return layer_norm(jax.nn.gelu(self.action_embedder(features)))

    def _distribution(self, tokens: Array) -> Outputs:
        """Return the logits as "scores", or a Gaussian's "mean" and "log_std" in scaled units."""
        output = self.head(tokens)
        if self.log_std is None:
            return {"scores": output.reshape(*tokens.shape[:-1], *self.spec.actions.shape, -1)}
        return {"mean": output, "log_std": jnp.broadcast_to(self.log_std, output.shape)}

    def _in_env_units(self, distribution: Outputs) -> Outputs:
        """Convert a distribution of scaled continuous actions to the environment's units."""
        if not self._is_continuous:
            return distribution
        middle, half_width = self._action_scale
        return {
            "mean": middle + half_width * distribution["mean"],
            "log_std": distribution["log_std"] + np.log(half_width),
        }

    @property
    def _is_continuous(self) -> bool:
        return isinstance(self.spec.actions, Continuous)

    @property
    def _action_scale(self) -> tuple[Any, Any]:
        """The middle of each continuous action's range, and half the width of that range."""
        if isinstance(self.spec.actions, Continuous) and self.embedder.config.scale_actions:
            return self.spec.actions.scale
        return 0, 1


class TeamPolicy(AbstractPolicy):
    """The policy of MAT and Sable. It is centralised: it needs every agent's observation to act."""

    network: TeamNetwork
    stochastic: bool = eqx.field(static=True, default=True)
    centralised: ClassVar[bool] = True

    @property
    def spec(self) -> EnvSpec:
        return self.network.spec

    @property
    def reads_reward(self) -> bool:
        return self.network.embedder.config.previous_reward

    def initial_carry(self, envs: int) -> TeamMemory:
        return self.network.initial_memory(envs)

    def decide(
        self, memory: TeamMemory, timestep: TimeStep, noise: Array | None
    ) -> tuple[TeamMemory, Action]:
        memory, action, _ = self.network.act(memory, timestep, noise)
        return memory, action


def _swap_env_and_agent(tree: Any) -> Any:
    """Swap the leading axes [env, agent] to [agent, env], or back."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)
