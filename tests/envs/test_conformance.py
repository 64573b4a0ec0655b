"""The conformance checks catch each violation of the protocol, and allow what is harmless."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from covey.core.errors import InputError
from covey.core.spec import Continuous, Discrete, EnvSpec, Grid, MultiDiscrete, Vector
from covey.core.step import Step
from covey.envs.checks.conformance import check_env, check_shapes, random_actions

SPEC = EnvSpec(
    agents=2, observation=Vector(3), actions=Discrete(4), horizon=5, team_reward="shared"
)
BOARD = Grid(3, 3, 2, symbols=(4, 2))


class Counter:
    """A valid environment, unless it is given other fields for its spec or for its steps.

    A field of a step may be a function of the time.
    """

    def __init__(self, spec=None, **fields):
        self.spec = dataclasses.replace(SPEC, **spec or {})
        self.fields = {"observation": jnp.zeros((2, 3))} | fields

    def outcome(self, time):
        return Step(**{k: v(time) if callable(v) else v for k, v in self.fields.items()})

    def reset(self, key):
        return 0, self.outcome(0)

    def step(self, key, state, actions):
        return state + 1, self.outcome(state + 1)


def replacing(**members):
    env = Counter()
    vars(env).update(members)
    return env


def stepping_to(change):
    return replacing(step=lambda key, state, actions: (change(state), Counter().outcome(1)))


SHAPE_VIOLATIONS = [
    (object(), "no `spec`"),
    (replacing(spec={"agents": 2}), "must be an EnvSpec"),
    (Counter({"agents": 0}), "spec.agents"),
    (Counter({"horizon": 2.5}), "spec.horizon"),
    (Counter({"observation": 3}), "a Vector, a Grid, an Image or Entities"),
    (Counter({"observation": {}}), "spec.observation is empty"),
    (Counter({"observation": Grid(3, 3, 2, symbols=(4,))}), "each of 2 channels"),
    (Counter({"actions": 4}), "spec.actions must be Discrete"),
    (Counter({"actions": MultiDiscrete((2, 0))}), "spec.actions must be sized"),
    (Counter({"actions": Continuous(2, 1.0, 0.0)}), "low below high"),
    (Counter({"team_reward": "mean"}), "spec.team_reward"),
    (Counter({"state": 3}), "spec.state must be a Vector"),
    (replacing(reset=lambda key: Counter().outcome(0)), "reset must return a pair"),
    (Counter(observation=jnp.zeros(3)), r"observation of shape \(3,\), not \(2, 3\)"),
    (Counter(observation={"view": jnp.zeros((2, 3))}), "the spec declares"),
    (Counter(observation=[0.0, 0.0]), "must give an array as observation"),
    (Counter({"observation": Vector(3, "uint8")}), "as float32, but the spec declares uint8"),
    (Counter({"state": Vector(2)}), "global state"),
    (Counter(state=jnp.zeros(2)), "global state"),
    (Counter({"state": Vector(2)}, state=jnp.zeros(3)), r"state of shape \(3,\)"),
    (Counter(reward=jnp.zeros(3)), "reward of shape"),
    (Counter(terminated=jnp.zeros(2, bool)), "terminated of shape"),
    (Counter(truncated=jnp.zeros(2, bool)), "truncated of shape"),
    (Counter(alive=jnp.ones(3, bool)), "alive of shape"),
    (Counter(legal=jnp.ones(4, bool)), "legal of shape"),
    (Counter({"actions": Continuous(4)}, legal=jnp.ones((2, 4), bool)), "take no `legal`"),
    (Counter(metrics=[1.0]), "metrics as a dict"),
    (Counter(metrics={"hits": jnp.zeros(2)}), "metric 'hits' of shape"),
    (Counter(metrics={"return": 1.0}), "rename the metric 'return'"),
    (Counter(metrics={"a/b": 1.0}), "rename the metric 'a/b'"),
    (Counter(metrics=lambda t: {"a" if isinstance(t, int) else "b": 1}), "the same names"),
    (stepping_to(lambda state: state + 0.5), r"int32\[\] after reset and float32\[\] after step"),
    (stepping_to(lambda state: jnp.zeros(2, int)), r"int32\[2\] after step"),
    (stepping_to(lambda state: (state, state)), "structure"),
    (stepping_to(lambda state: "done"), "returns a str"),
    (stepping_to(lambda state: 0 if state > 2 else 1), "step cannot be compiled"),
    (replacing(restart=lambda key, state: (0.0, Counter().outcome(0))), "after restart"),
]


@pytest.mark.parametrize(("env", "message"), SHAPE_VIOLATIONS, ids=[m for _, m in SHAPE_VIOLATIONS])
def test_a_wrong_shape_is_caught_without_compiling(env, message):
    with pytest.raises(InputError, match=message):
        check_shapes(env)


def noise_from_a_callback(time, calls=itertools.count()):  # noqa: B008
    scalar = jax.ShapeDtypeStruct((), "float32")
    return jax.pure_callback(
        lambda _: np.float32(next(calls)), scalar, time, vmap_method="sequential"
    )


VALUE_VIOLATIONS = [
    (Counter(reward=lambda t: jnp.where(t == 3, jnp.nan, 0.0)), "step gives NaN .* in reward"),
    (Counter(observation=jnp.full((2, 3), jnp.inf)), "reset gives NaN .* in observation"),
    (Counter(legal=lambda t: jnp.full((2, 4), t < 5)), "no legal action"),
    (
        Counter({"actions": MultiDiscrete((2, 3))}, legal=jnp.full((2, 2, 3), jnp.arange(3) == 2)),
        "leaves an agent",
    ),
    (Counter(reward=jnp.array([0.0, 1.0])), "rewards differ"),
    (Counter({"observation": BOARD}, observation=jnp.full((2, 3, 3, 2), 2)), r"\(4, 2\) symbols"),
    (Counter({"observation": Vector(3, "uint8")}, observation=jnp.full((2, 3), -1)), "not fit"),
    (Counter(reward=lambda t: np.random.default_rng().random()), "randomness from `key`"),
    (Counter(reward=noise_from_a_callback), "same keys differ"),
]


@pytest.mark.parametrize(("env", "message"), VALUE_VIOLATIONS, ids=[m for _, m in VALUE_VIOLATIONS])
def test_a_wrong_value_is_caught_by_playing(env, message):
    check_shapes(env)
    with pytest.raises(InputError, match=message):
        check_env(env, steps=8)


@pytest.mark.parametrize(
    "env",
    [
        Counter(
            observation=np.zeros((2, 3), int),
            reward=1,
            terminated=0,
            legal=jnp.ones((2, 4), int),
            alive=jnp.ones(2),
            metrics={"won": True},
        ),
        Counter({"actions": Continuous(2), "team_reward": "sum"}, reward=jnp.array([0.0, 1.0])),
        Counter(
            {"observation": {"board": BOARD}}, observation={"board": jnp.ones((2, 3, 3, 2), int)}
        ),
        Counter(reward=lambda t: jnp.where(t > 2, jnp.nan, 0.0), terminated=lambda t: t == 2),
        Counter(reward=lambda t: jnp.where(t > SPEC.horizon, jnp.nan, 0.0)),
    ],
    ids=["casts", "unequal rewards", "named parts", "never past the end", "nor past the horizon"],
)
def test_harmless_deviations_are_allowed(env):
    check_env(env, steps=8)


def test_random_actions_cover_the_legal_ones_and_no_others():
    spec = dataclasses.replace(SPEC, actions=MultiDiscrete((2, 3)))
    legal = jnp.ones((2, 2, 3), bool).at[1, 1, 0].set(False)
    keys = jax.random.split(jax.random.key(0), 100)
    actions = jax.jit(jax.vmap(lambda key: random_actions(key, spec, legal)))(keys)
    drawn = [set(column.tolist()) for column in np.reshape(actions, (100, 4)).T]
    assert drawn == [{0, 1}, {0, 1, 2}, {0, 1}, {1, 2}]
