"""An encoder of the team's observations, and a decoder of its actions, seat by seat."""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.algorithms.mat.attention import Moment, Token, Tokens
from covey.algorithms.mat.blocks import Feedforward, Kit, TeamBlock, each_mixer, through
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
    """`age` is the number of steps that each episode has had."""

    embedder: Any
    encoder: list[Any]
    decoder: list[Any]
    age: Int[Array, " env"]


class TeamNetwork(eqx.Module):
    """The decoder works on continuous actions in units of their ranges."""

    embedder: Network
    encoder: list[TeamBlock]
    value: Feedforward
    action_embedder: Dense
    decoder: list[TeamBlock]
    head: Feedforward
    log_std: Float[Array, " item"] | None

    def __init__(self, kit: Kit, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> None:
        blocks, width = config.blocks, config.blocks.width
        keys = iter(jax.random.split(key, 4 + 2 * blocks.count))
        size = math.prod(next(iter(policy_heads(spec).values())).shape)
        token = {"embedding": Head((width,), 1.0)}
        self.embedder = Network(config.network, spec, token, next(keys))
        self.encoder, self.decoder = (
            [TeamBlock(kit, blocks, next(keys), decodes=decodes) for _ in range(blocks.count)]
            for decodes in (False, True)
        )
        self.value = Feedforward(width, 1, next(keys), 1.0)
        self.action_embedder = Dense(size + 1, width, next(keys))
        self.head = Feedforward(width, size, next(keys), 0.01)
        self.log_std = jnp.zeros(size) if isinstance(spec.actions, Continuous) else None

    @property
    def spec(self) -> EnvSpec:
        return self.embedder.spec

    def initial_memory(self, envs: int) -> TeamMemory:
        encoder, decoder = (
            each_mixer(blocks, lambda mixer, _: mixer.initial(envs))
            for blocks in (self.encoder, self.decoder)
        )
        return TeamMemory(
            self.embedder.initial_memory(envs), encoder, decoder, jnp.zeros(envs, int)
        )

    def observe(self, timestep: TimeStep, shards: Shards) -> "TeamNetwork":
        return eqx.tree_at(lambda x: x.embedder, self, self.embedder.observe(timestep, shards))

    def __call__(
        self, memory: TeamMemory, timestep: TimeStep, actions: Action | None = None
    ) -> tuple[TeamMemory, Outputs]:
        """The values of steps [time, env]; and given their actions, what each was drawn from."""
        memory, encoded, moment = self._encode(memory, timestep)
        outputs = {"value": self.value(encoded)[..., 0]}
        if actions is None:
            return memory, outputs
        middle, half = self._scale
        actions = actions if self.log_std is None else (actions - middle) / half
        shown = self._numbers(actions, timestep.moving())
        start = jnp.broadcast_to(self._start, shown[:, :, :1].shape)
        x = self._embed(jnp.concatenate([start, shown[:, :, :-1]], axis=2))
        decoder, x = through(
            self.decoder, lambda mixer, *xs: mixer(*xs, moment, None), memory.decoder, x, encoded
        )
        return memory._replace(decoder=decoder), outputs | self._scaled(self._distribution(x))

    def act(
        self, memory: TeamMemory, timestep: TimeStep, noise: Array | None
    ) -> tuple[TeamMemory, Action, Outputs]:
        """One step, in which each agent chooses knowing the choices of those before it."""
        memory, encoded, moment = self._encode(memory, take(timestep, None))
        encoded, moment, agents = encoded[0], take(moment, 0), timestep.alive.shape[1]
        caches = each_mixer(self.decoder, lambda m, x: m.begin(x, moment, agents), memory.decoder)
        start = jnp.broadcast_to(self._start, (len(encoded), len(self._start)))
        (caches, _), decided = jax.lax.scan(
            partial(self._decide, moment),
            (caches, start),
            (jnp.arange(agents), _flip((encoded, timestep.legal, noise, timestep.moving()))),
        )
        (actions, outputs), (middle, half) = _flip(decided), self._scale
        return (
            memory._replace(decoder=each_mixer(self.decoder, lambda m, x: m.end(x), caches)),
            actions if self.log_std is None else middle + half * actions,
            self._scaled(outputs) | {"value": self.value(encoded)[..., 0]},
        )

    def _encode(self, memory: TeamMemory, timestep: TimeStep) -> tuple[TeamMemory, Tokens, Moment]:
        times = jnp.arange(len(timestep.first))[:, None]
        began = jax.lax.cummax(jnp.where(timestep.first, times, -memory.age))
        moment, present = Moment(timestep.first, times - began), timestep.valued()
        embedder, outputs = self.embedder(memory.embedder, timestep)
        x = layer_norm(jax.nn.gelu(outputs["embedding"]))
        encoder, x = through(
            self.encoder, lambda mixer, *xs: mixer(*xs, moment, present), memory.encoder, x
        )
        return TeamMemory(embedder, encoder, memory.decoder, moment.age[-1] + 1), x, moment

    def _decide(self, moment: Moment, before: tuple, turn: tuple) -> tuple[tuple, tuple]:
        (caches, shown), (agent, (encoded, legal, noise, moving)) = before, turn

        def mix(mixer: Any, *inputs: Any) -> tuple[Any, Token]:
            return mixer.one(*inputs, moment, agent)

        caches, x = through(self.decoder, mix, caches, self._embed(shown), encoded)
        action = choose(outputs := self._distribution(x), legal, noise)
        return (caches, self._numbers(action, moving)), (action, outputs)

    def _numbers(self, action: Array, moving: Bool[Array, "*batch"]) -> Array:
        """What the next agent is shown. The last number says that no action came before."""
        if not isinstance(self.spec.actions, Continuous):
            action = jax.nn.one_hot(action, self.spec.actions.choices)
        shown = jnp.where(moving[..., None], action.reshape(*moving.shape, -1), 0)
        return jnp.concatenate([shown, ~moving[..., None]], axis=-1)

    def _embed(self, shown: Array) -> Array:
        return layer_norm(jax.nn.gelu(self.action_embedder(shown)))

    def _distribution(self, x: Array) -> Outputs:
        out = self.head(x)
        if self.log_std is None:
            return {"scores": out.reshape(*x.shape[:-1], *self.spec.actions.shape, -1)}
        return {"mean": out, "log_std": jnp.broadcast_to(self.log_std, out.shape)}

    def _scaled(self, outputs: Outputs) -> Outputs:
        if self.log_std is None:
            return outputs
        middle, half = self._scale
        return {
            "mean": middle + half * outputs["mean"],
            "log_std": outputs["log_std"] + np.log(half),
        }

    @property
    def _scale(self) -> tuple[Any, Any]:
        scaled = self.embedder.config.scale_actions
        return getattr(self.spec.actions, "scale", (0, 1)) if scaled else (0, 1)

    @property
    def _start(self) -> np.ndarray:
        return np.eye(len(self.action_embedder.weight), dtype=np.float32)[-1]


class TeamPolicy(AbstractPolicy):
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
        return self.network.act(memory, timestep, noise)[:2]


def _flip(tree: Any) -> Any:
    """Between [env, agent] and [agent, env]."""
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)
