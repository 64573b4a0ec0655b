"""A wrong option is refused at once, by its name."""

import pytest

import covey
from covey import InputError
from covey.envs.config import EnvConfig
from covey.envs.spread import Spread
from covey.planning.task import make_task


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def annotated(agents: int = 2, hard: bool | None = None):
    return Spread(agents)


def defaulted(agents=2):
    return Spread(5 if agents == "many" else agents + 0)


class Late(covey.Wrapper):
    def __init__(self, bonus=0.5):
        super().__init__(Spread())
        self.bonus = bonus

    def step(self, key, state, actions):
        state, step = self.env.step(key, state, actions)
        return state, step._replace(reward=step.reward + self.bonus)


def task(env_id, option):
    settings = [f"env.id={env_id}", f"env.options.{option}"]
    return make_task(covey.load_experiment("ppo", settings).env)


@pytest.mark.parametrize(
    ("env_id", "name", "limit"),
    [
        ("spread", "agents", 1000),
        ("spread-continuous", "horizon", 1_000_000),
        ("lever", "horizon", 1_000_000),
        ("cee", "width", 1000),
        ("syncsight", "height", 1000),
        ("gymnax:DeepSea-bsuite", "size", 1000),
        ("gymnax:CartPole-v1", "max_steps_in_episode", 1_000_000),
        slow("jaxmarl:MPE_simple_spread_v3", "num_agents", 1000),
        slow("jaxmarl:switch_riddle", "num_agents", 1000),
        slow("jaxmarl:coin_game", "num_outer_steps", 1_000_000),
        slow("jaxmarl:hanabi", "max_info_tokens", 1000),
        slow("smax:3m", "max_steps", 1_000_000),
        slow("jumanji:Connector-v3", "grid_size", 1000),
        slow("jumanji:RobotWarehouse-v0", "shelf_rows", 100),
        slow("xland:MiniGrid-Empty-5x5", "height", 1000),
    ],
)
def test_a_size_has_a_limit(env_id, name, limit):
    with pytest.raises(InputError, match=rf"^env\.options\.{name}: .* {limit}, not {limit + 1}"):
        task(env_id, f"{name}={limit + 1}")


@pytest.mark.parametrize(
    ("env_id", "option", "wanted"),
    [
        ("gymnax:CartPole-v1", "length=abc", "a number"),
        ("gymnax:CartPole-v1", "length=[1,2]", "a number"),
        ("gymnax:Catch-bsuite", "rows=2.5", "a whole number"),
        ("gymnax:FourRooms-misc", "use_visual_obs=abc", "true or false"),
        slow("jaxmarl:switch_riddle", "reward_all_die=abc", "a number"),
        slow("jaxmarl:coin_game", "shared_rewards=abc", "true or false"),
        (f"py:{__name__}:annotated", "agents=abc", "a whole number"),
        (f"py:{__name__}:annotated", "hard=abc", "true or false"),
        (f"py:{__name__}:defaulted", "agents=abc", "a whole number"),
        (f"py:{__name__}:Late", "bonus=abc", "a number"),
    ],
)
def test_an_option_of_the_wrong_type_is_named_with_its_type(env_id, option, wanted):
    name = option.partition("=")[0]
    with pytest.raises(InputError, match=rf"^env\.options\.{name}: should be {wanted}"):
        task(env_id, option)


def test_a_factory_may_take_other_types_than_its_defaults():
    assert task(f"py:{__name__}:defaulted", "agents=many").spec.agents == 5


def test_options_cannot_change_an_environment_that_is_already_made():
    config = EnvConfig(id="object", options={"agents": 5})
    assert make_task(config, Spread).spec.agents == make_task(config, Spread(5)).spec.agents == 5
    for made in (Spread(3), pytest.importorskip("gymnasium").make("CartPole-v1")):
        with pytest.raises(InputError, match=r"env\.options\.agents.*already made"):
            make_task(config, made)
