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
from covey.networks.network import Network, Outputs
from covey.networks.torsos import ActionHead, Head
from covey.policies.messages import has_users_classes, passes_messages

Noise = Float[Array, "*batch agent item"]
Action = Shaped[Array, "*batch agent item"]
PerAgent = Float[Array, "*batch agent"]


def draw_noise(key: PRNGKeyArray, spec: EnvSpec, *batch: int) -> Noise:
    """One uniform number for each choice that each agent makes."""
    return jax.random.uniform(key, (*batch, spec.agents, *spec.actions.shape))


def policy_heads(spec: EnvSpec) -> dict[str, Head]:
    """The outputs that `choose` and `assess` read."""
    if isinstance(actions := spec.actions, Continuous):
        return {"mean": ActionHead(actions.shape, 0.01), "log_std": Head(actions.shape, None)}
    return {"scores": Head((*actions.shape, actions.choices), 0.01)}


def choose(outputs: Outputs, legal: choice.Legal | None, noise: Noise | None) -> Action:
    """Sample from a network's "scores", or "mean" and "log_std". With no noise, take the best."""
    if legal is None:
        mean, log_std = outputs["mean"], outputs["log_std"]
        return mean if noise is None else choice.sample_gaussian(mean, log_std, noise)
    if noise is None:
        return choice.greedy(outputs["scores"], legal)
    return choice.sample(jnp.exp(choice.log_softmax(outputs["scores"], legal)), noise)


def assess(outputs: Outputs, timestep: TimeStep, action: Action) -> tuple[PerAgent, PerAgent]:
    """The log-probability of each agent's whole action, and the entropy of its policy."""
    if timestep.legal is None:
        log_probability = choice.gaussian_log_density(outputs["mean"], outputs["log_std"], action)
    else:
        log_probability = choice.pick(choice.log_softmax(outputs["scores"], timestep.legal), action)
    whole = log_probability.reshape(*timestep.alive.shape, -1).sum(-1)
    return whole, _entropies(outputs, timestep).sum(-1)


def head_entropy(outputs: Outputs, timestep: TimeStep) -> Metrics:
    """For the log: the entropy of each part of an action, if it has several."""
    each = _entropies(outputs, timestep)
    return {"head_entropy": masked_mean(each, timestep.deciding())} if each.shape[-1] > 1 else {}


def _entropies(outputs: Outputs, timestep: TimeStep) -> Float[Array, "*batch agent head"]:
    each = (
        choice.gaussian_entropy(outputs["log_std"])
        if timestep.legal is None
        else choice.entropy(choice.log_softmax(outputs["scores"], timestep.legal))
    )
    return each.reshape(*timestep.alive.shape, -1)


class PolicyMemory(NamedTuple):
    """What a policy carries from one call of `act` to the next."""

    network: Any
    previous_action: Shaped[Array, "agent ..."]
    first: Bool[Array, ""]


class AbstractPolicy(eqx.Module):
    """A team's behaviour. It needs no trainer and no environment. Its arrays are saved by name.

    Attributes:
        spec: The environment that it was made for.
        stochastic: It samples its actions when it is given noise.
        decentralised: Each agent's action depends on its own history alone, so it can take some
            seats beside another policy.
        centralised: It needs all its agents' observations, so it takes all its seats or none.
            A class of the user's own is also tried, and treated alike if it proves to.
        reads_reward: It may use `previous_reward`, so `act` and an export ask for rewards.
    """

    if TYPE_CHECKING:  # Which would take these for fields.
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
    def batch_multiple(self) -> int:
        """The number of parallel environments must be a multiple of this."""
        return 1

    def check_takes(self, seats: Collection[int]) -> None:
        """Refuse to play these seats while others play the rest, if it cannot."""
        if not 0 < len(seats) < self.spec.agents:
            return
        if self.centralised or (has_users_classes(self) and passes_messages(self)):
            raise InputError(
                f"This policy needs the observations of all its {self.spec.agents} agents, so it "
                f"cannot play {len(seats)} of them beside another player. Only a decentralised "
                "policy can."
            )

    def reset_options(self, envs: int, own: Mapping[str, tuple[float, ...]]) -> Any:
        """Each copy's per-seat settings, in place of the environment's `own`."""
        return None

    @abstractmethod
    def initial_carry(self, envs: int) -> Any:
        """What `decide` first takes, for `envs` copies: any tree of arrays."""

    @abstractmethod
    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None, /) -> tuple[Any, Action]:
        """One step in many copies: the next carry, and the actions. With no noise, the best.

        Start afresh where `timestep.first` is set. The time step has no `state`.
        """

    def perform(
        self, carry: Any, timestep: TimeStep, noise: Noise | None, greedy: bool
    ) -> tuple[Any, Action]:
        """`decide`, as in an evaluation. Only what was trained is made `greedy`."""
        return self.decide(carry, timestep.for_acting(), None if greedy else noise)

    def initial_memory(self) -> PolicyMemory:
        """The memory with which to begin each episode."""
        blank = blank_timestep(self.spec)
        return PolicyMemory(self.initial_carry(1), blank.previous_action, blank.first)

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
    ) -> tuple[Shaped[Array, "agent ..."], PolicyMemory]:
        """The team's actions, and the memory for the next step. Arrays have the agent axis first.

        Args:
            legal: The actions allowed now. By default all are.
            key: With a key, a PPO policy samples; without, it takes its likeliest action.
                A Q-learning policy is always greedy.
            reward: The last step's rewards (0 at first), for a policy that was trained to see them.
            waiting: In a turn-based game, as in `Step`.
            noise: In place of a key: a uniform number in [0, 1) for each choice of each agent.
            alive: Who is still in the episode. By default all are. MAT and Sable read this.
        """
        if reward is None and self.reads_reward:
            raise InputError("This policy sees its last reward: pass reward= (0 on a first step).")
        if waiting is None and self.spec.freezes_memory:
            raise InputError(
                "This game is played in turns: pass waiting=, for whose move it is not."
            )
        observation = jax.tree.map(lambda _, x: jnp.asarray(x), self.spec.observation, observation)
        _check_shapes(self.spec, observation, legal)
        allowed, idle, living = (
            None if x is None else jnp.asarray(x) for x in (legal, waiting, alive)
        )
        step = Step(observation, legal=allowed, waiting=idle, alive=living)
        return _act(self, step, memory, jnp.float32(0 if reward is None else reward), key, noise)


class Policy(AbstractPolicy):
    """The policy of one `Network`.

    Attributes:
        stochastic: The outputs are a distribution to sample (PPO), not values (Q-learning).
    """

    network: Network
    stochastic: bool = eqx.field(static=True)
    decentralised: ClassVar[bool] = True

    @property
    def spec(self) -> EnvSpec:
        return self.network.spec

    @property
    def reads_reward(self) -> bool:
        return self.network.config.previous_reward

    def initial_carry(self, envs: int) -> Any:
        return self.network.initial_memory(envs)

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
    timestep = first_timestep(policy.spec, step)._replace(
        previous_action=memory.previous_action,
        previous_reward=jnp.broadcast_to(reward, policy.spec.agents),
        first=memory.first,
    )
    noise = take(noise, None) if key is None else draw_noise(key, policy.spec, 1)
    network_memory, actions = policy.decide(memory.network, take(timestep, None), noise)
    space = policy.spec.actions
    remembered = choice.bounded(actions[0], getattr(space, "widest", space))  # As in training.
    return choice.bounded(actions[0], space), PolicyMemory(
        network_memory, remembered, jnp.array(False)
    )


def _check_shapes(spec: EnvSpec, observation: Observation, legal: ArrayLike | None) -> None:
    expected = jax.tree.map(lambda layout: (spec.agents, *layout.shape), spec.observation)
    found = jax.tree.map(jnp.shape, observation)
    if found != expected:
        raise InputError(f"observation: expected shape {expected}, agents first, not {found}.")
    mask = (spec.agents, *spec.actions.shape, getattr(spec.actions, "choices", 0))
    if legal is not None and jnp.asarray(legal).shape != mask:
        raise InputError(f"legal: expected shape {mask}, not {jnp.asarray(legal).shape}.")
