"""Policies: trained weights, with the rule that turns them into actions."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from covey.core.errors import InputError
from covey.core.rollout import TimeStep, blank_timestep, first_timestep
from covey.core.spec import Continuous, EnvSpec
from covey.core.step import Observation, Step
from covey.maths import choice
from covey.maths.averages import Metrics, masked_mean
from covey.maths.batching import take
from covey.networks.network import Network, Outputs, networks_in
from covey.networks.torsos import ActionHead, Head
from covey.policies.messages import has_users_classes, passes_messages

Noise = Float[Array, "*batch agent item"]
"""Uniform numbers in [0, 1), one for each part of an action, with which a policy samples."""
Action = Shaped[Array, "*batch agent item"]
PerAgent = Float[Array, "*batch agent"]
Messages = Float[Array, "env agent item"]


def draw_noise(key: PRNGKeyArray, spec: EnvSpec, *batch: int) -> Noise:
    """Return one uniform number for each part of each agent's action."""
    return jax.random.uniform(key, (*batch, spec.agents, *spec.actions.shape))


def policy_heads(spec: EnvSpec) -> dict[str, Head]:
    """Return the network outputs that `choose` and `assess` read: logits, or a Gaussian's."""
    actions = spec.actions
    if isinstance(actions, Continuous):
        return {"mean": ActionHead(actions.shape, 0.01), "log_std": Head(actions.shape, None)}
    return {"scores": Head((*actions.shape, actions.choices), 0.01)}


def choose(outputs: Outputs, legal: choice.Legal | None, noise: Noise | None) -> Action:
    """Sample an action from a network's outputs. With no noise, return the most likely action.

    The outputs are "scores" (logits) for discrete actions. For continuous actions, whose `legal` is
    None, they are a Gaussian's "mean" and "log_std".
    """
    if legal is None:
        mean = outputs["mean"]
        log_std = outputs["log_std"]
        return mean if noise is None else choice.sample_gaussian(mean, log_std, noise)
    if noise is None:
        return choice.greedy(outputs["scores"], legal)
    return choice.sample(jnp.exp(choice.log_softmax(outputs["scores"], legal)), noise)


def assess(outputs: Outputs, timestep: TimeStep, action: Action) -> tuple[PerAgent, PerAgent]:
    """Return the log-probability of each agent's action, and the entropy of its policy.

    These are CleanRL's `log_prob` and `entropy`, each summed over the parts of an action.
    """
    if timestep.legal is None:
        log_probability = choice.gaussian_log_density(outputs["mean"], outputs["log_std"], action)
    else:
        log_probability = choice.pick(choice.log_softmax(outputs["scores"], timestep.legal), action)
    summed = log_probability.reshape(*timestep.alive.shape, -1).sum(-1)
    return summed, _entropies(outputs, timestep).sum(-1)


def head_entropy(outputs: Outputs, timestep: TimeStep) -> Metrics:
    """Return the entropy of each part of an action for the log, if there are several parts."""
    entropies = _entropies(outputs, timestep)
    if entropies.shape[-1] <= 1:
        return {}
    return {"head_entropy": masked_mean(entropies, timestep.deciding())}


def _entropies(outputs: Outputs, timestep: TimeStep) -> Float[Array, "*batch agent head"]:
    if timestep.legal is None:
        entropies = choice.gaussian_entropy(outputs["log_std"])
    else:
        entropies = choice.entropy(choice.log_softmax(outputs["scores"], timestep.legal))
    return entropies.reshape(*timestep.alive.shape, -1)


class Channel(NamedTuple):
    """The settings that two networks must share to exchange messages."""

    communication: str
    message_width: int


class PolicyMemory(NamedTuple):
    """What a policy carries from one call of `act` to the next."""

    network: Any
    previous_action: Shaped[Array, "agent ..."]
    first: Bool[Array, ""]


class AbstractPolicy(eqx.Module):
    """A team's behaviour. It needs no trainer and no environment, and its arrays are saved by name.

    Attributes:
        spec: The spec of the environment that the policy was made for.
        stochastic: The policy samples its actions when it is given noise.
        decentralised: Each agent's action depends on that agent's history alone, so the policy can
            play some seats while another policy plays the rest.
        centralised: The policy needs all its agents' observations, so it plays all its seats or
            none. A user's class is treated alike if `messages.py` finds that it needs them.
        reads_reward: The policy may use `previous_reward`, so `act` and exports ask for rewards.
    """

    if TYPE_CHECKING:  # A type checker would take `AbstractVar`s for constructor arguments.
        spec = stochastic = cast(Any, None)
    else:
        spec: eqx.AbstractVar[EnvSpec]
        stochastic: eqx.AbstractVar[bool]
    decentralised: ClassVar[bool] = False
    centralised: ClassVar[bool] = False

    @property
    def reads_reward(self) -> bool:
        return True

    @property
    def listens(self) -> bool:
        """Whether a network of the policy reads who can hear whom."""
        return any(net.config.communicates or net.sees_team for net in networks_in(self))

    @property
    def channel(self) -> Channel | None:
        """The form of the messages that it can exchange with another policy, if there are any."""
        return None

    @property
    def batch_multiple(self) -> int:
        """The number of parallel environments must be a multiple of this."""
        return 1

    def check_takes(self, seats: Collection[int]) -> None:
        """Raise an error if the policy cannot play these seats while others play the rest."""
        if not 0 < len(seats) < self.spec.agents:
            return
        if any(network.sees_team for network in networks_in(self)):
            raise InputError(
                f"algo.network.factory: this network sees all its {self.spec.agents} agents at "
                f"once, so it cannot play {len(seats)} of them beside another player."
            )
        if self.centralised or (has_users_classes(self) and passes_messages(self)):
            raise InputError(
                f"This policy needs the observations of all its {self.spec.agents} agents, so it "
                f"cannot play {len(seats)} of them beside another player. Only a decentralised "
                "policy can."
            )

    def reset_options(self, envs: int, defaults: Mapping[str, tuple[float, ...]]) -> Any:
        """Return per-seat settings for each environment, or None to keep the `defaults`."""
        return None

    @abstractmethod
    def initial_carry(self, envs: int) -> Any:
        """Return the first carry of `decide`, for `envs` environments. It is any tree of arrays."""

    @abstractmethod
    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None, /) -> tuple[Any, Action]:
        """Return the next carry and the actions, for one step of parallel environments.

        With no noise, return the most likely actions. Reset the carry where `timestep.first` is
        set. The time step has no global `state`.
        """

    def perform(
        self, carry: Any, timestep: TimeStep, noise: Noise | None, greedy: bool
    ) -> tuple[Any, Action]:
        """Call `decide` as an evaluation does. Random and scripted policies ignore `greedy`."""
        return self.decide(carry, timestep.for_acting(), None if greedy else noise)

    def outputs(self, carry: Any, timestep: TimeStep) -> Outputs:
        """Return the network's outputs at the step that `decide` would take, if it has any."""
        return {}

    def speak(self, carry: Any, timestep: TimeStep) -> tuple[Messages, Bool[Array, "env agent"]]:
        """Return the agents' messages, and which agents send one. This needs a `channel`.

        A message does not depend on what is heard at the same step. So the compiler drops the
        listening half of the network here.
        """
        return self.outputs(carry, timestep)["message"], jnp.ones_like(timestep.alive)

    def initial_memory(self) -> PolicyMemory:
        """Return the memory with which to begin each episode."""
        timestep = blank_timestep(self.spec)
        return PolicyMemory(self.initial_carry(1), timestep.previous_action, timestep.first)

    def act(
        self,
        observation: Observation,
        memory: PolicyMemory,
        *,
        legal: Bool[ArrayLike, "agent ... choice"] | None = None,
        key: PRNGKeyArray | None = None,
        reward: Float[ArrayLike, "#agent"] | None = None,
        waiting: Bool[ArrayLike, " agent"] | None = None,
        noise: Float[ArrayLike, "agent ..."] | None = None,
        alive: Bool[ArrayLike, " agent"] | None = None,
        hears: Bool[ArrayLike, "agent sender"] | None = None,
    ) -> tuple[Shaped[Array, "agent ..."], PolicyMemory]:
        """Return the team's actions and the next memory. Arrays have the agent axis first.

        Args:
            legal: The actions allowed now. By default all are.
            key: With a key, a PPO policy samples; without, it takes its likeliest action.
                A Q-learning policy is always greedy.
            reward: The last step's rewards (0 at first), for a policy that was trained to see them.
            waiting: In a turn-based game, the agents whose turn it is not.
            noise: In place of a key: a uniform number in [0, 1) for each choice of each agent.
            alive: The agents still in the episode. By default all are. MAT, Sable and agents that
                communicate read this.
            hears: Who can hear whom, if the agents communicate and the environment limits that.
        """
        if reward is None and self.reads_reward:
            raise InputError(
                "This policy observes its last reward, so pass reward=. Use 0 on an episode's "
                "first step."
            )
        if waiting is None and self.spec.freezes_memory:
            raise InputError(
                "This game is played in turns, so pass waiting=, which is true for each agent "
                "whose turn it is not."
            )
        if self.listens:
            _check_hears(self.spec, hears)
        observation = jax.tree.map(lambda _, x: jnp.asarray(x), self.spec.observation, observation)
        _check_shapes(self.spec, observation, legal)
        step = Step(
            observation,
            legal=_as_array(legal),
            waiting=_as_array(waiting),
            alive=_as_array(alive),
            hears=_as_array(hears),
        )
        return _act(self, step, memory, jnp.float32(0 if reward is None else reward), key, noise)


class Policy(AbstractPolicy):
    """The policy of one `Network`.

    Attributes:
        stochastic: The outputs are a distribution to sample (PPO), not values (Q-learning).
    """

    network: Network
    stochastic: bool = eqx.field(static=True)

    @property
    def decentralised(self) -> bool:  # type: ignore[override]
        return not self.listens

    @property
    def channel(self) -> Channel | None:
        config = self.network.config
        return Channel(config.communication, config.message_width) if config.communicates else None

    @property
    def spec(self) -> EnvSpec:
        return self.network.spec

    @property
    def reads_reward(self) -> bool:
        return self.network.config.previous_reward

    def initial_carry(self, envs: int) -> Any:
        return self.network.initial_memory(envs)

    def outputs(self, memory: Any, timestep: TimeStep) -> Outputs:
        _, outputs = self.network.step(memory, timestep)
        return outputs

    def decide(self, memory: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        memory, outputs = self.network.step(memory, timestep)
        return memory, choose(outputs, timestep.legal, noise if self.stochastic else None)


@jax.jit
def _act(
    policy: AbstractPolicy,
    step: Step,
    memory: PolicyMemory,
    reward: Array,
    key: PRNGKeyArray | None,
    noise: Noise | None,
) -> tuple[Action, PolicyMemory]:
    """Call `decide` on a batch of one environment."""
    timestep = first_timestep(policy.spec, step)._replace(
        previous_action=memory.previous_action,
        previous_reward=jnp.broadcast_to(reward, policy.spec.agents),
        first=memory.first,
    )
    # `take(tree, None)` adds a leading axis to each array.
    noise = take(noise, None) if key is None else draw_noise(key, policy.spec, 1)
    network_memory, actions = policy.decide(memory.network, take(timestep, None), noise)
    space = policy.spec.actions
    # In training, the previous action that a policy sees is clipped to the widest bounds only.
    previous_action = choice.clip_to_bounds(actions[0], getattr(space, "widest", space))
    next_memory = PolicyMemory(network_memory, previous_action, jnp.array(False))
    return choice.clip_to_bounds(actions[0], space), next_memory


def _as_array(mask: ArrayLike | None) -> Array | None:
    return None if mask is None else jnp.asarray(mask)


def _check_hears(spec: EnvSpec, hears: ArrayLike | None) -> None:
    shape = (spec.agents, spec.agents)
    if spec.limits_hearing and (hears is None or jnp.asarray(hears).shape != shape):
        raise InputError(
            f"hears: this environment limits hearing, so pass a mask of shape {shape}."
        )
    if hears is not None and not spec.limits_hearing:
        raise InputError("hears: this policy's environment does not have spec.limits_hearing.")


def _check_shapes(spec: EnvSpec, observation: Observation, legal: ArrayLike | None) -> None:
    expected = jax.tree.map(lambda layout: (spec.agents, *layout.shape), spec.observation)
    actual = jax.tree.map(jnp.shape, observation)
    if actual != expected:
        raise InputError(f"observation: expected shape {expected}, agents first, not {actual}.")
    mask_shape = (spec.agents, *spec.actions.shape, getattr(spec.actions, "choices", 0))
    if legal is not None and jnp.asarray(legal).shape != mask_shape:
        raise InputError(f"legal: expected shape {mask_shape}, not {jnp.asarray(legal).shape}.")
