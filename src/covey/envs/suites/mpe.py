"""JaxMARL's multi-agent particle environments."""

from typing import Annotated, Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped

from covey.core.groups import groups_by_name
from covey.core.settings import Count, Fraction, Word
from covey.core.spec import Continuous, Discrete, EnvSpec, TeamReward, Vector
from covey.core.step import Step
from covey.envs.options import Options
from covey.envs.spread import SpreadState, entity_spec, with_entities
from covey.envs.suites.jaxmarl_base import advance, jaxmarl, stack
from covey.envs.suites.shapes import first_step
from covey.envs.wrappers import View


class MpeTask(NamedTuple):
    team_reward: TeamReward | None
    options: tuple[str, ...] = ()


_SIDES = ("num_good_agents", "num_adversaries", "num_obs")
TASKS = {
    "MPE_simple_v3": MpeTask("shared"),
    "MPE_simple_spread_v3": MpeTask("sum", ("num_agents", "num_landmarks", "local_ratio")),
    "MPE_simple_reference_v3": MpeTask("sum", ("local_ratio",)),
    "MPE_simple_speaker_listener_v4": MpeTask("shared"),
    "MPE_simple_adversary_v3": MpeTask(None, _SIDES),
    "MPE_simple_crypto_v3": MpeTask(None),
    "MPE_simple_push_v3": MpeTask(None),
    "MPE_simple_tag_v3": MpeTask(None, _SIDES),
    "MPE_simple_world_comm_v3": MpeTask(None),
}


class MpeOptions(Options):
    """JaxMARL's own arguments. None leaves its default."""

    action_type: Annotated[Literal["discrete", "continuous"], Word] = "discrete"
    max_steps: Count = 25
    num_agents: Count | None = None
    num_landmarks: Count | None = None
    local_ratio: Fraction | None = None
    num_good_agents: Count | None = None
    num_adversaries: Count | None = None
    num_obs: Count | None = None


def make(name: str, options: dict[str, Any]) -> "Mpe":
    others = {option for task in TASKS.values() for option in task.options}
    kind = MpeSpread if name == "MPE_simple_spread_v3" else Mpe
    return kind(name, MpeOptions.parse(options, without=others - set(TASKS[name].options)))


class Mpe:
    """Unequal observations and continuous actions are padded, and missing choices are masked."""

    def __init__(self, name: str, options: MpeOptions) -> None:
        arguments = options.model_dump(exclude_none=True)
        self.env = jaxmarl.make(name, **arguments | {"action_type": options.action_type.title()})
        self.names = list(self.env.agents)
        self._continuous = options.action_type == "continuous"
        spaces = [self.env.action_space(agent) for agent in self.env.agents]
        self._sizes = [int(space.shape[0] if self._continuous else space.n) for space in spaces]
        agents, size = first_step(self.reset).observation.shape
        widest = max(self._sizes)
        self.spec = EnvSpec(
            agents=agents,
            observation=Vector(size),
            actions=Continuous(widest, 0.0, 1.0) if self._continuous else Discrete(widest),
            # JaxMARL compares its counter with the limit before it counts the step.
            horizon=options.max_steps + 1,
            team_reward=TASKS[name].team_reward,
            groups=groups_by_name(self.env.agents),
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        own = zip(actions, self._sizes, strict=True)
        moves = [action[:size] if self._continuous else action for action, size in own]
        observations, state, reward, done, _ = advance(self.env, key, state, moves)
        return state, self._observe(observations)._replace(reward=reward, truncated=done)

    def _observe(self, observations: dict[str, Array]) -> Step:
        legal = None
        if not self._continuous and len(set(self._sizes)) > 1:
            legal = jnp.arange(max(self._sizes)) < jnp.array(self._sizes)[:, None]
        return Step(stack(observations, self.env.agents), legal=legal)


class MpeSpread(Mpe):
    def entity_view(self) -> View:
        return View(self, entity_spec(self.spec, self.env.num_landmarks), self._with_entities)

    def _with_entities(self, step: Step, state: Any) -> Step:
        position, landmarks = jnp.split(state.p_pos, [self.spec.agents])
        return with_entities(step, SpreadState(position, state.p_vel[: len(position)], landmarks))
