"""JaxMARL's multi-agent particle environments (MPE)."""

import copy
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped

from covey.core.groups import Seats, groups_by_name
from covey.core.settings import Fraction, Word
from covey.core.spec import Continuous, Discrete, EnvSpec, TeamReward, Vector
from covey.core.step import Step
from covey.envs.jax_adapter import reset_shapes
from covey.envs.options import Options, Size, Steps
from covey.envs.spread import SpreadState, entity_spec, with_entities
from covey.envs.suites.jaxmarl_any import library_class
from covey.envs.suites.jaxmarl_base import jaxmarl, stack_agents, step_without_reset
from covey.envs.wrappers import View


class MpeTask(NamedTuple):
    """A task's class in JaxMARL, its team reward, and the options that only some tasks have."""

    class_name: str
    team_reward: TeamReward | None
    options: tuple[str, ...] = ()


_TWO_SIDED_OPTIONS = ("num_good_agents", "num_adversaries", "num_obs")
TASKS = {
    "MPE_simple_v3": MpeTask("SimpleMPE", "shared"),
    "MPE_simple_spread_v3": MpeTask(
        "SimpleSpreadMPE", "sum", ("num_agents", "num_landmarks", "local_ratio")
    ),
    "MPE_simple_reference_v3": MpeTask("SimpleReferenceMPE", "sum", ("local_ratio",)),
    "MPE_simple_speaker_listener_v4": MpeTask("SimpleSpeakerListenerMPE", "shared"),
    "MPE_simple_adversary_v3": MpeTask("SimpleAdversaryMPE", None, _TWO_SIDED_OPTIONS),
    "MPE_simple_crypto_v3": MpeTask("SimpleCryptoMPE", None),
    "MPE_simple_push_v3": MpeTask("SimplePushMPE", None),
    "MPE_simple_tag_v3": MpeTask("SimpleTagMPE", None, _TWO_SIDED_OPTIONS),
    "MPE_simple_world_comm_v3": MpeTask("SimpleWorldCommMPE", None),
}
TASK_OF_CLASS = {task.class_name: task for task in TASKS.values()}


class MpeOptions(Options):
    """The arguments of JaxMARL's classes. None keeps JaxMARL's default."""

    action_type: Annotated[Literal["discrete", "continuous"], Word] = "discrete"
    max_steps: Steps = 25
    num_agents: Size | None = None
    num_landmarks: Size | None = None
    local_ratio: Fraction | None = None
    num_good_agents: Size | None = None
    num_adversaries: Size | None = None
    num_obs: Size | None = None


def make(name: str, options: dict[str, Any]) -> "Mpe":
    task_specific = {option for task in TASKS.values() for option in task.options}
    parsed = MpeOptions.parse(options, without=task_specific - set(TASKS[name].options))
    arguments = parsed.model_dump(exclude_none=True) | {"action_type": parsed.action_type.title()}
    local_ratio = arguments.pop("local_ratio", None)
    env = jaxmarl.make(name, **arguments)
    if local_ratio is not None:  # JaxMARL's check of this argument fails on a traced value.
        env.local_ratio = local_ratio
    return adapt(env)


def adapt(env: Any) -> "Mpe":
    return MpeSpread(env) if library_class(env) == "SimpleSpreadMPE" else Mpe(env)


def team_reward(env: Any) -> TeamReward | None:
    if library_class(env) == "SimpleMPE" and env.num_agents > 1:
        return "sum"  # Each agent's reward depends only on its distance from the landmarks.
    return TASK_OF_CLASS[library_class(env)].team_reward


def _groups(env: Any) -> dict[str, Seats] | None:
    """Return the seats of each side: the good agents, such as Alice and Bob, and all the rest."""
    if not hasattr(env, "good_agents"):
        return groups_by_name(env.agents)
    seats = range(env.num_agents)
    good = tuple(seat for seat in seats if env.agents[seat] in env.good_agents)
    return {"adversary": tuple(seat for seat in seats if seat not in good), "agent": good}


class Mpe:
    """A particle task, which ends only by truncation.

    Its agents may differ. Shorter observations and continuous actions are padded with zeros, and
    the discrete actions that an agent lacks are masked.
    """

    scene_name = "particles"

    def __init__(self, env: Any) -> None:
        self.env = env
        self.names = list(env.agents)
        spaces = [env.action_space(agent) for agent in env.agents]
        self._continuous = not hasattr(spaces[0], "n")
        self._action_sizes = [
            int(space.shape[0] if self._continuous else space.n) for space in spaces
        ]
        agents, size = reset_shapes(self.reset).observation.shape
        action_size = max(self._action_sizes)
        actions = Continuous(action_size, 0.0, 1.0) if self._continuous else Discrete(action_size)
        self.spec = EnvSpec(
            agents=agents,
            observation=Vector(size),
            actions=actions,
            # JaxMARL compares its counter with the limit before it counts the step.
            horizon=env.max_steps + 1,
            team_reward=team_reward(env),
            groups=_groups(env),
        )

    def in_format_2(self) -> "Mpe":
        """Return the adapter of format 2, which grouped the agents by their names alone."""
        adapter = copy.copy(self)
        adapter.spec = replace(self.spec, groups=groups_by_name(self.names))
        return adapter

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        unpadded = [
            action[:size] if self._continuous else action
            for action, size in zip(actions, self._action_sizes, strict=True)
        ]
        observations, state, reward, done, _ = step_without_reset(self.env, key, state, unpadded)
        return state, self._observe(observations)._replace(reward=reward, truncated=done)

    def _observe(self, observations: dict[str, Array]) -> Step:
        legal = None
        if not self._continuous and len(set(self._action_sizes)) > 1:
            legal = jnp.arange(max(self._action_sizes)) < jnp.array(self._action_sizes)[:, None]
        return Step(stack_agents(observations, self.env.agents), legal=legal)


class MpeSpread(Mpe):
    """JaxMARL's Spread, which has the same entity view as the built-in Spread."""

    def entity_view(self) -> View:
        return View(self, entity_spec(self.spec, self.env.num_landmarks), self._with_entities)

    def _with_entities(self, step: Step, state: Any) -> Step:
        position, landmarks = jnp.split(state.p_pos, [self.spec.agents])
        return with_entities(step, SpreadState(position, state.p_vel[: len(position)], landmarks))
