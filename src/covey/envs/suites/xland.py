"""`xland:NAME`: the MiniGrid and XLand tasks of XLand-MiniGrid."""

import sys
from contextlib import redirect_stdout
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xminigrid
from jaxtyping import Array, Int, PRNGKeyArray, UInt8
from pydantic import Field, field_validator
from xminigrid.core.constants import NUM_COLORS, NUM_TILES

from covey.core.errors import InputError
from covey.core.settings import CountOrZero, Word
from covey.core.spec import Discrete, EnvSpec, Grid, Image, Vector
from covey.core.step import Step
from covey.envs.jax_adapter import reset_shapes
from covey.envs.options import MAX_SIZE, Options, Size, Steps, blame_options, match
from covey.envs.protocol import Env
from covey.envs.suites import rulesets
from covey.envs.suites.rulesets import Rulesets
from covey.maths.batching import take

_RULESET_OPTIONS = {"benchmark", "rulesets", "ruleset_id", "held_out"}
_DIRECTIONS = 4


def names() -> list[str]:
    return list(xminigrid.registered_environments())


def make(name: str, options: dict[str, Any]) -> Env:
    env, params = xminigrid.make(match(name, names(), "env.id"))
    has_rulesets = hasattr(params, "ruleset")
    unused_options = set() if has_rulesets else set(_RULESET_OPTIONS)
    if "num_objects" not in vars(params):
        unused_options.add("num_objects")
    parsed = XLandOptions.parse(options, without=unused_options)
    changes = parsed.model_dump(include=set(vars(params)), exclude_none=True)
    # With `max_steps` unset, xminigrid works out the time limit again, for the new size.
    fields = vars(params) | {"max_steps": None} | changes
    params = env.default_params(**fields)
    if parsed.view == "rgb":
        with redirect_stdout(sys.stderr):
            from xminigrid.experimental.img_obs import RGBImgObservationWrapper
        env = RGBImgObservationWrapper(env)
    training, held_out = _choose_rulesets(parsed) if has_rulesets else (None, None)
    with blame_options(changes):
        return XLand(env, params, training, held_out, rgb=parsed.view == "rgb")


def adapt(env: Any, params: Any = None) -> "XLand":
    """Adapt an xminigrid object. An XLand task plays the single ruleset in its parameters."""
    params = env.default_params() if params is None else params
    rgb = type(env).__name__ == "RGBImgObservationWrapper"
    inner = env._env if rgb else env
    if hasattr(inner, "_env"):  # A wrapper keeps its environment under this name.
        raise InputError(
            "env: of xminigrid's wrappers, covey takes only RGBImgObservationWrapper. Pass the "
            "bare environment, and wrap it with a covey.Wrapper in env.wrappers."
        )
    if hasattr(params, "ruleset") and not np.any(params.ruleset.goal):
        raise InputError(
            "env: an XLand task has no goal until it is given a ruleset. Give a pair, "
            "(env, params.replace(ruleset=...)), or use env.id=xland:NAME with "
            "env.options.benchmark."
        )
    return XLand(env, params, None, None, rgb=rgb)


class XLandOptions(Options):
    """The options of the MiniGrid and XLand tasks. None keeps the task's default."""

    view: Annotated[Literal["symbolic", "rgb"], Word] = "symbolic"
    view_size: int | None = Field(None, ge=3, le=MAX_SIZE)
    max_steps: Steps | None = None
    height: int | None = Field(None, ge=5, le=MAX_SIZE)
    width: int | None = Field(None, ge=5, le=MAX_SIZE)
    num_objects: Size | None = None
    benchmark: str | None = None
    rulesets: Any = None
    ruleset_id: CountOrZero | None = None
    held_out: float = Field(0.2, ge=0, lt=1)

    @field_validator("view_size")
    @classmethod
    def _check_odd(cls, size: int | None) -> int | None:
        if size is not None and size % 2 == 0:
            raise ValueError("should be odd")
        return size


def _choose_rulesets(options: XLandOptions) -> tuple[Rulesets, Rulesets | None]:
    """Return the rulesets for training, and any that are held out for evaluation."""
    if options.benchmark is not None and options.rulesets is not None:
        raise InputError("Set env.options.benchmark or env.options.rulesets, not both.")
    if options.benchmark is not None:
        family = rulesets.from_benchmark(options.benchmark)
    elif options.rulesets is not None:
        family = rulesets.from_user(options.rulesets)
    else:
        raise InputError(
            "An XLand task has no goal until it is given rulesets. Set env.options.benchmark to "
            "toy or search (built in), or to one of "
            f"{', '.join(xminigrid.registered_benchmarks())} (downloaded), or give your own as "
            "env.options.rulesets=py:MODULE:FACTORY."
        )
    if options.ruleset_id is not None:
        if options.ruleset_id >= len(family.goal):
            raise InputError(
                f"env.options.ruleset_id cannot be {options.ruleset_id}. "
                f"Choose from 0 to {len(family.goal) - 1}."
            )
        family = take(family, slice(options.ruleset_id, options.ruleset_id + 1))
    return rulesets.split(family, options.held_out)


class XLandState(NamedTuple):
    """The state of xminigrid, and the index of this episode's ruleset."""

    world: Any
    ruleset: Int[Array, ""]


class XLand:
    """One agent in a grid world. If there are `rulesets`, each reset draws one of them.

    A ruleset is a goal, the rules by which objects change, and the objects at the start.
    """

    def __init__(
        self,
        env: Any,
        params: Any,
        rulesets: Rulesets | None,
        held_out: Rulesets | None,
        *,
        rgb: bool,
    ) -> None:
        if rulesets is not None and len(rulesets.goal) == 1:
            params = params.replace(ruleset=take(rulesets, 0))
            rulesets = None
        self.env = env
        self.params = params
        self.rulesets = rulesets
        self._held_out = held_out
        self._rgb = rgb
        shapes, self._constants = self._trace_reset()
        _, height, width, channels = shapes.observation["view"].shape
        symbols = Grid(height, width, channels, symbols=(NUM_TILES, NUM_COLORS))
        self.spec = EnvSpec(
            agents=1,
            observation={
                "view": Image(height, width, channels) if rgb else symbols,
                "direction": Vector(_DIRECTIONS),
            },
            actions=Discrete(env.num_actions(params)),
            horizon=params.max_steps,
            team_reward="shared",
        )

    def for_evaluation(self) -> "XLand":
        """Return the same task on the held-out rulesets, if there are any."""
        if self._held_out is None:
            return self
        return XLand(self.env, self.params, self._held_out, None, rgb=self._rgb)

    def reset(self, key: PRNGKeyArray) -> tuple[XLandState, Step]:
        if self.rulesets is None:
            return self._reset_with_ruleset(key, jnp.int32(0))
        key, ruleset_key = jax.random.split(key)
        ruleset = jax.random.randint(ruleset_key, (), 0, len(self.rulesets.goal))
        return self._reset_with_ruleset(key, ruleset)

    def restart(self, key: PRNGKeyArray, state: XLandState) -> tuple[XLandState, Step]:
        """Begin an episode with the same ruleset, in a newly drawn world."""
        return self._reset_with_ruleset(key, state.ruleset)

    def step(
        self, key: PRNGKeyArray, state: XLandState, actions: Int[Array, " 1"]
    ) -> tuple[XLandState, Step]:
        # xminigrid's step takes a whole time step, but reads only its state.
        before = SimpleNamespace(state=state.world.replace(**self._constants))
        after = self.env.step(self.params, before, actions[0].astype(jnp.int32))
        terminated = after.discount == 0
        return state._replace(world=after.state), _observe(after)._replace(
            reward=after.reward[None],
            terminated=terminated,
            truncated=after.last() & ~terminated,
            metrics={"success": (after.reward > 0).astype(jnp.float32)},
        )

    def render(self, state: XLandState) -> UInt8[np.ndarray, "height width 3"]:
        """Return a picture of the whole world, with the agent's view highlighted."""
        return self.env.render(self.params, SimpleNamespace(state=jax.device_get(state.world)))

    def _reset_with_ruleset(
        self, key: PRNGKeyArray, ruleset: Int[Array, ""]
    ) -> tuple[XLandState, Step]:
        params = self.params
        if self.rulesets is not None:
            params = params.replace(ruleset=take(self.rulesets, ruleset))
        timestep = self.env.reset(params, key)
        return XLandState(timestep.state, ruleset), _observe(timestep)

    def _trace_reset(self) -> tuple[Any, dict[str, Array]]:
        """Trace a reset. Return its shapes, and the goal and rules if every reset has the same.

        Under `vmap`, xminigrid tries every kind of goal and of rule that it reads from a state.
        If they are constants instead, only the kinds in use are compiled.
        """
        constants = {}

        def reset(key: PRNGKeyArray) -> tuple[XLandState, Step]:
            state, step = self.reset(key)
            for name in ("goal_encoding", "rule_encoding"):
                encoding = getattr(state.world, name)
                if not isinstance(encoding, jax.core.Tracer):
                    constants[name] = encoding
            return state, step

        return reset_shapes(reset), constants


def _observe(timestep: Any) -> Step:
    direction = jax.nn.one_hot(timestep.state.agent.direction, _DIRECTIONS)
    return Step({"view": timestep.observation[None], "direction": direction[None]})
