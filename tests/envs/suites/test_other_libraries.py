"""Other libraries' environments are read as their sources define them, as ids or as objects."""

from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.classic_control import CartPole
from gymnax.wrappers import LogWrapper

import covey
from covey import Discrete, InputError, Vector
from covey.envs.config import EnvConfig
from covey.envs.suites.jaxmarl_base import jaxmarl
from covey.planning.task import make_task
from covey.runs.migrations import upgrade_settings

KEY = jax.random.key(0)
slow = pytest.mark.slow


def outcomes(task, actions):
    def play(actions):
        return jax.lax.scan(lambda x, a: task.step(KEY, x, a), task.reset(KEY)[0], actions)[1]

    return jax.device_get(jax.jit(play)(jnp.array(actions)))


def ends(task, actions):
    played = outcomes(task, actions)
    assert not played.ended[:-1].any()
    return "end" if played.terminated[-1] else "cut" if played.truncated[-1] else None


def of_object(env, **settings):
    return make_task(EnvConfig(id="object", **settings), env)


@slow
@pytest.mark.parametrize(
    ("name", "predators"), [("v1", 3), ("3a_v1", 3), ("6a_v1", 6), ("9a_v1", 9)]
)
def test_facmacs_predators_are_one_team_and_its_prey_has_no_seat(name, predators):
    spec = covey.make_env(f"jaxmarl:MPE_simple_facmac_{name}").spec
    assert (spec.agents, spec.team_reward, spec.groups) == (predators, "shared", None)


@slow
def test_facmac_is_played_as_jaxmarl_plays_it():
    task = make_task(EnvConfig(id="jaxmarl:MPE_simple_facmac_v1"))
    theirs = task.env.env
    actions = jax.random.uniform(KEY, (4, 5))

    def both():
        state = task.reset(KEY)[0]
        inner = state.env.inner
        caught = inner.replace(p_pos=inner.p_pos.at[0].set(inner.p_pos[3] + 0.01))
        state = state._replace(env=state.env._replace(inner=caught))
        moves = dict(zip(theirs.agents, actions, strict=True))
        return task.step(KEY, state, actions[:3])[1], theirs.step_env(KEY, caught, moves)

    ours, (seen, _, rewards, _, _) = jax.jit(both)()
    np.testing.assert_allclose(ours.successor.observation[2], seen["adversary_2"], atol=1e-6)
    assert ours.team_reward == rewards["adversary_0"] == 10


@slow
@pytest.mark.parametrize(
    ("name", "options", "rule", "groups"),
    [
        ("coin_game", {}, None, None),
        ("coin_game", {"shared_rewards": True}, "shared", None),
        ("switch_riddle", {}, "shared", None),
        ("MPE_simple_tag_v3", {}, None, {"adversary": (0, 1, 2), "agent": (3,)}),
        ("MPE_simple_crypto_v3", {}, None, {"adversary": (0,), "agent": (1, 2)}),
        ("MPE_simple_spread_v3", {"num_agents": 2}, "sum", None),
        (
            "MPE_simple_world_comm_v3",
            {"action_type": "Discrete"},
            None,
            {"adversary": (0, 1, 2, 3), "agent": (4, 5)},
        ),
        ("overcooked_v2", {"max_steps": 7}, "shared", None),
        ("hanabi", {"num_agents": 3}, "shared", None),
    ],
)
def test_a_jaxmarl_object_is_read_as_its_id_is(name, options, rule, groups):
    spec = covey.make_env(f"jaxmarl:{name}", options).spec
    assert (spec.team_reward, spec.groups) == (rule, groups)
    assert of_object(jaxmarl.make(name, **options)).spec == spec


def smax_object():
    smax = jaxmarl.environments.smax
    return smax.HeuristicEnemySMAX(scenario=smax.map_name_to_scenario("3m"))


@slow
@pytest.mark.parametrize(
    "env_id",
    [
        *("smax:3m", "pgx:tic_tac_toe", "xland:MiniGrid-Empty-5x5"),
        *("jumanji:LevelBasedForaging-v0", "jumanji:RobotWarehouse-v0", "jumanji:Connector-v3"),
    ],
)
def test_the_other_suites_objects_are_read_as_their_ids_are(env_id):
    suite, name = env_id.split(":")
    if suite == "smax":
        env = smax_object()
    else:
        env = pytest.importorskip({"xland": "xminigrid"}.get(suite, suite)).make(name)
    assert of_object(env).spec == covey.make_env(env_id).spec


@slow
def test_format_2_reads_these_tasks_as_it_did():
    def stored(env=None, **settings):
        tree = upgrade_settings({"env": settings, "algo": {}}, {"format": 2})
        return make_task(EnvConfig(**tree["env"]), env)

    facmac = stored(id="jaxmarl:MPE_simple_facmac_v1").spec
    assert facmac.opposed and facmac.groups == {"adversary": (0, 1, 2), "agent": (3,)}
    assert stored(id="jaxmarl:coin_game", options={"shared_rewards": True}).spec.opposed
    assert len(stored(id="jaxmarl:MPE_simple_crypto_v3").spec.groups) == 3
    tag = stored(jaxmarl.make("MPE_simple_tag_v3"), id="object", options={"ignored": 1})
    assert tag.spec.team_reward == "sum"
    assert ends(stored(id="jaxmarl:switch_riddle"), [[0] * 3] * 5 + [[2] * 3]) == "cut"
    assert ends(stored(Fenced(), id="object"), [[1]] * 3) is None


def test_ending_the_switch_riddle_on_its_last_step_is_a_termination():
    task = make_task(EnvConfig(id="jaxmarl:switch_riddle"))
    wait, tell = [0] * 3, [2] * 3
    assert ends(task, [wait] * 5 + [tell]) == "end"
    assert ends(task, [wait] * 6) == "cut"


class Fenced(CartPole):
    def is_truncated(self, state, params):
        return super().is_truncated(state, params) | (state.x_dot > 0.5)


class Patient(CartPole):
    def is_truncated(self, state, params):
        return state.time >= 2 * params.max_steps_in_episode


def test_gymnaxs_is_truncated_may_cut_an_episode_earlier_or_later():
    fenced = of_object(Fenced())
    assert fenced.spec.horizon == 500 and ends(fenced, [[1]] * 3) == "cut"
    parameters = Patient().default_params.replace(max_steps_in_episode=2)
    assert ends(of_object((Patient(), parameters)), [[0], [1]] * 2) == "cut"


class Choices(NamedTuple):
    n: int
    shape: tuple = ()


class Limits(NamedTuple):
    max_timesteps: int = 3


class CraftaxLike:
    """Like Craftax, it has gymnax's methods but not its base class. Action 1 is fatal."""

    default_params = Limits()

    def action_space(self, params):
        return Choices(2)

    def reset_env(self, key, params):
        return jnp.zeros(5), (0, False)

    def step_env(self, key, state, action, params):
        state = (state[0] + 1, action == 1)
        return jnp.full(5, state[0]), state, 1.0, self.is_terminal(state, params), {}

    def is_terminal(self, state, params):
        return (state[0] >= params.max_timesteps) | state[1]


def test_gymnaxs_interface_is_recognised_by_its_methods():
    task = of_object(CraftaxLike())
    assert (task.spec.observation, task.spec.actions) == (Vector(5), Discrete(2))
    assert ends(task, [[0], [0], [0]]) == "cut"
    assert ends(task, [[0], [0], [1]]) == "end"
    assert of_object(lambda: (CraftaxLike(), Limits(8))).spec.horizon == 8


def test_a_librarys_wrapper_is_refused_rather_than_skipped():
    with pytest.raises(InputError, match="gymnax's wrappers"):
        of_object(LogWrapper(gymnax.make("CartPole-v1")[0]))


class Duel:
    """It has JaxMARL's methods but not its base class. What one agent gains, the other loses."""

    agents = ("left", "right")

    def __init__(self):
        self.max_steps = 2

    def action_space(self, agent):
        return Choices(2)

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.zeros(1)), 0

    def step_env(self, key, time, actions):
        gain = actions["left"] - actions["right"]
        done = {"__all__": (time + 1 >= self.max_steps) | (gain > 0)}
        seen = dict.fromkeys(self.agents, jnp.full(1, time + 1.0))
        return seen, time + 1, {"left": gain, "right": -gain}, done, {}


def test_jaxmarls_interface_is_recognised_by_its_methods():
    task = of_object(Duel())
    assert ends(task, [[0, 0], [0, 0]]) == "cut"
    assert ends(task, [[0, 0], [1, 0]]) == "end"


@slow
def test_a_users_opposed_agents_are_not_taken_for_a_team(tmp_path):
    with pytest.raises(InputError, match=r"env\.team_reward=opposed"):
        covey.train("ppo", env=Duel(), total_steps=2048, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@slow
def test_craftax_is_read():
    craftax = pytest.importorskip("craftax.craftax_env")
    spec = of_object(craftax.make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", False)).spec
    assert (spec.observation, spec.actions, spec.horizon) == (Vector(1345), Discrete(17), 10_000)


class Views(NamedTuple):
    agents_view: jax.Array
    action_mask: jax.Array


class Moment(NamedTuple):
    observation: Views
    reward: float
    discount: float
    over: bool

    def last(self):
        return self.over


class Crowd:
    """It has Jumanji's methods. It ends if the first agent takes action 1, and is cut at step 2."""

    observation_spec = action_spec = None

    def reset(self, key):
        return 0, Moment(Views(jnp.zeros((2, 3)), jnp.ones((2, 2), bool)), 0.0, 1.0, False)

    def step(self, time, actions):
        stops = actions[0] == 1
        moment = self.reset(KEY)[1]._replace(discount=1.0 - stops, over=stops | (time == 1))
        return time + 1, moment


def test_jumanjis_interface_is_recognised_by_its_methods():
    task = of_object(Crowd())
    assert (task.spec.agents, task.spec.team_reward) == (2, "shared")
    assert ends(task, [[0, 0], [0, 0]]) == "cut"
    assert ends(task, [[0, 0], [1, 0]]) == "end"
