"""A wrapper that overrides only `reset` and `step` loses nothing else."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import toys
from toys import close

import covey
from covey import InputError, Vector
from covey.envs.config import EnvConfig
from covey.envs.rendering.scenes import picture
from covey.planning.task import make_task

KEY = jax.random.key(0)


class Shifted(covey.Wrapper):
    """A wrapper that adds 100 to the observations, and adds a step count to the state."""

    def reset(self, key):
        state, step = self.env.reset(key)
        return (state, 0), step._replace(observation=step.observation + 100)

    def step(self, key, state, actions):
        inner, step = self.env.step(key, state[0], actions)
        return (inner, state[1] + 1), step._replace(observation=step.observation + 100)

    def unwrap(self, state):
        return state[0]


class FullyFeatured:
    """An environment with every optional member. Its observation shows how the episode began."""

    seats = {"level": (1.0,)}  # noqa: RUF012
    crossplay_options = {"fair": True}  # noqa: RUF012

    def __init__(self, offset=0):
        self.offset, self.spec = offset, toys.spec()

    def reset(self, key, seats=None):
        return 7, covey.Step(np.array([(seats or self.seats)["level"]]) + self.offset)

    def restart(self, key, state):
        return state, covey.Step(np.array([[state]]))

    def for_evaluation(self):
        return FullyFeatured(20)

    def entity_view(self):
        return FullyFeatured(30)

    def render(self, state):
        return f"a picture of {state}"


def test_every_optional_member_passes_through_two_wrappers_and_their_changes():
    env = Shifted(Shifted(FullyFeatured()))
    state, first = env.reset(KEY)
    starts = [
        env.restart(KEY, state),
        env.reset_seats(KEY, {"level": (5.0,)}),
        env.for_evaluation().reset(KEY),
        env.entity_view().reset(KEY),
    ]
    close([first.observation, *(step.observation for _, step in starts)], [201, 207, 205, 221, 231])
    assert all(later == state == ((7, 0), 0) for later, _ in starts)
    assert (env.seats, env.crossplay_options) == (
        FullyFeatured.seats,
        FullyFeatured.crossplay_options,
    )
    assert env.render(state) == picture(env, state, None) == "a picture of 7"


def test_a_missing_optional_member_has_a_default():
    env = Shifted(toys.Ticker())
    close(env.restart(KEY, (2, 2))[1].observation, 100)
    close(env.for_evaluation().reset(KEY)[1].observation, 100)
    assert env.seats == env.crossplay_options == {}
    with pytest.raises(InputError, match="Ticker cannot be drawn"):
        picture(env, (0, 0), None)
    with pytest.raises(InputError, match="no entity view"):
        make_task(EnvConfig(entities=True), env)


def test_a_wrapped_built_in_keeps_its_entities_and_its_picture_through_a_trial():
    task = make_task(
        EnvConfig(entities=True, episodes_per_trial=2), Shifted(covey.make_env("spread"))
    )
    state, timestep = toys.quickly(task.for_evaluation().reset, KEY)
    assert (
        timestep.observation["view"].shape == (3, 6, 4) and timestep.observation["view"].min() > 90
    )
    assert np.asarray(picture(task.env, jax.device_get(state.env), None)).std() > 5


def test_a_wrapper_that_forwards_by_getattr_is_not_skipped_around_an_entity_view():
    class Forwarding:
        def __init__(self, env):
            self.env = env

        def __getattr__(self, name):
            return getattr(self.env, name)

    env = Forwarding(covey.make_env("spread").entity_view())
    assert make_task(EnvConfig(entities=True), env).for_evaluation().env is env


def test_a_wrapper_may_change_the_spec():
    class Doubled(covey.Wrapper):
        def __init__(self, env):
            self.env, self.spec = env, replace(env.spec, observation=Vector(6))

        def reset(self, key):
            state, step = self.env.reset(key)
            return state, step._replace(observation=step.observation.repeat(2, 1))

    with pytest.raises(InputError, match=r"step gives observation of shape \(1, 3\), not \(1, 6\)"):
        covey.check_env(Doubled(toys.Bandit()))
