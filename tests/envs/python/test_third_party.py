"""The Python environments that people already have, as they are."""

import re
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
import third_party_envs
from adapters import ONE, TWO, adapt, play
from gymnasium import spaces
from gymnasium.spaces import Box
from python_toys import Given
from toys import close

import covey
from covey import Discrete, Entities, Grid, Image, InputError, MultiDiscrete, Vector
from covey.deploy.video import record
from covey.envs.config import EnvConfig
from covey.envs.python.adapter import Adapter
from covey.envs.python.inspection import inspect_env
from covey.envs.python.making import build, make_gym, make_pettingzoo
from covey.envs.python.protocol import AdapterOptions
from covey.envs.python.spaces import InterfaceError
from covey.envs.python.vector_env import VectorEnv
from covey.planning.task import make_task
from covey.rollouts.episodes import EpisodeAccumulator, whole_episodes


def test_agents_behind_gymnasium_are_told_from_one_agent_with_two_hands():
    pair, hands, crew = (
        adapt(kind())
        for kind in (third_party_envs.Pair, third_party_envs.TwoHands, third_party_envs.Crew)
    )
    assert (pair.spec.agents, pair.spec.actions, pair.spec.team_reward) == (2, Discrete(3), "sum")
    assert (hands.spec.agents, hands.spec.actions) == (1, MultiDiscrete((3, 3)))
    assert (crew.spec.agents, crew.spec.team_reward, crew.spec.state) == (2, "shared", Vector(2))
    for adapter, rewards in ((pair, [1, 10]), (hands, [11]), (crew, [11, 11])):
        cues = adapter.reset(3)["observation"].reshape(2, 3).argmax(1)
        step = adapter.step(cues.reshape(adapter.spec.agents, *adapter.spec.actions.shape))
        close(step["reward"], rewards)
        assert step["team_reward"] == 11 and step["terminated"]
    close(crew.reset(3)["legal"], np.eye(3)[cues])


@pytest.mark.parametrize(
    ("name", "agents", "size"),
    [("lbforaging:Foraging-8x8-2p-2f-coop-v3", 2, 12), ("rware:RWARE-tiny-1ag-v2", 1, 71)],
)
def test_lbf_and_rware(name, agents, size):
    adapter = adapt(make_gym(name))
    assert (adapter.spec.agents, adapter.spec.observation) == (agents, Vector(size))
    close(adapter.reset(5)["observation"], np.squeeze(make_gym(name).reset(seed=5)[0]))
    assert len(play(adapter, 1)) > 50


def test_minigrids_boards_are_symbols_and_its_pictures_pixels():
    from minigrid import wrappers

    def seen(*wraps, **changes):
        env = make_gym("minigrid:MiniGrid-Empty-5x5-v0")
        for wrap in wraps:
            env = wrap(env)
        return adapt(env, **changes).spec.observation

    board = Grid(7, 7, 3, symbols=(11, 6, 4))
    assert seen() == {"picture.image": board, "vector": Vector(4 + 128)}
    assert seen(wrappers.ImgObsWrapper) == board
    assert seen(wrappers.FullyObsWrapper, wrappers.ImgObsWrapper).shape == (5, 5, 3)
    assert seen(wrappers.RGBImgPartialObsWrapper, wrappers.ImgObsWrapper) == Image(56, 56, 3)
    assert seen(parts={"mission": "drop", "image": "vector"}) == Vector(4 + 147)
    assert seen(wrappers.ImgObsWrapper, parts={"observation": "image"}) == Image(7, 7, 3)


def test_text_is_read_by_its_words_and_their_order():
    def read(text):
        return adapt(Given([spaces.Text(40)], [TWO], [text])).reset(0)["observation"][0]

    close(read("Get the red ball!"), read("get the  red ball"))
    assert read("get the red ball").sum() == 4 + 3
    assert (read("red key, blue door") != read("blue key, red door")).any()


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "layout", "expected"),
    [
        ("planes", (2, 3, 4), "float32", Grid(3, 4, 2, "float32"), lambda x: x.transpose(1, 2, 0)),
        ("grid", (3, 4), "uint8", Grid(3, 4, 1, "float32"), lambda x: x[..., None]),
        ("symbols", (3, 4), "int64", Grid(3, 4, 1, symbols=(100,)), lambda x: x[..., None]),
        ("symbols:99,70", (3, 4, 2), "uint8", Grid(3, 4, 2, symbols=(99, 70)), lambda x: x),
        ("table", (3, 4), "uint8", Entities(3, 4), lambda x: x),
        ("vector", (3, 4, 2), "float32", Vector(24), np.ravel),
        ("image", (2, 3, 4, 3), "uint8", Image(3, 4, 6), lambda x: np.concatenate(x, axis=-1)),
        ("image", (5, 4), "float32", Image(5, 4, 1), lambda x: np.round(255 / 99 * x)),
    ],
)
def test_a_setting_says_what_a_part_is(kind, shape, dtype, layout, expected):
    value = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    space = spaces.Dict(a=spaces.Dict(b=Box(0, 99, shape, dtype)), log=spaces.Sequence(TWO))
    env = Given([space], [TWO], [{"a": {"b": value}, "log": ()}])
    adapter = adapt(env, parts={"a.b": kind, "log": "drop"})
    assert adapter.spec.observation == layout
    close(adapter.reset(0)["observation"][0], expected(value).squeeze())


def test_wrong_parts_are_named():
    env = Given(
        [spaces.Dict(board=Box(0, 255, (2, 2), "uint8"))], [TWO], [{"board": [[40] * 2] * 2}]
    )
    with pytest.raises(InputError, match=r"env\.parts\.bord: .* Did you mean 'board'"):
        adapt(env, parts={"bord": "drop"})
    with pytest.raises(InterfaceError, match=r"env\.parts\.board=symbols:41"):
        adapt(env, parts={"board": "symbols"}).reset(0)
    with pytest.raises(InputError, match=r"cannot be read as 'symbol'\. Did you mean 'symbols'"):
        covey.load_experiment("ppo", ["env.parts.board=Symbol"])
    typed = covey.load_experiment("ppo", ["env.parts.a.b=Drop", "env.parts.c=symbols:3,4"])
    assert typed.env.parts == {"a.b": "drop", "c": "symbols:3,4"}


def test_composite_actions_reach_the_environment_in_their_own_spaces():
    doing = spaces.Dict(
        keys=spaces.MultiBinary(2),
        move=spaces.Tuple([spaces.Discrete(3, start=-1), Box(5, 7, (1,), int)]),
    )
    mask = {"keys": ([1, 0], [1, 1]), "move": (np.array([0, 1, 1]), None)}
    adapter = adapt(env := Given([ONE], [doing], infos=[{"action_mask": mask}]))
    assert adapter.spec.actions == MultiDiscrete((2, 2, 3, 3))
    close(adapter.reset(0)["legal"][0], [[1, 0, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]])
    adapter.step(np.array([[0, 1, 2, 1]], "uint8"))
    close(jax.tree.leaves(env.got[0]["move"])[0], 1)
    assert env.got[0]["keys"].tolist() == [0, 1] and env.got[0]["move"][1].tolist() == [6]

    adapter = adapt(env := Given([ONE], [spaces.Tuple([ONE, Box(-5, 5, (2,))])]))
    adapter.reset(0)
    adapter.step(np.float32([[3, 3, -9]]))
    assert [part.tolist() for part in env.got[0]] == [[1], [3, -5]]


def test_one_of_several_observations():
    adapter = adapt(Given([spaces.OneOf([ONE, Box(0, 9, (2,))])], [TWO], [(1, np.float32([7, 8]))]))
    close(adapter.reset(0)["observation"][0], [1, 7, 8])


@pytest.mark.parametrize("kind", ["MaskedByMethod", "MaskedByAttribute", "MaskedInInfo"])
def test_masks_are_found_even_under_wrappers(kind):
    records = play(adapt(gymnasium.wrappers.TimeLimit(getattr(third_party_envs, kind)(), 9)))[:-1]
    assert (records["legal"] == 1 - records["observation"]).all()


@pytest.mark.parametrize("held", [[0, 1, 2], ["left", "up", "right"], [1], False])
def test_what_only_has_a_masks_name_is_passed_over_with_a_warning(held):
    env = Given([ONE], [third_party_envs.THREE], infos=[{"available_actions": held}])
    assert adapt(env).reset(0)["legal"].all()
    assert "available_actions in info" in inspect_env(env, AdapterOptions())[1].warnings[0]


def test_a_mask_may_come_with_the_first_reset_and_can_be_turned_off():
    spec = adapt(third_party_envs.Echo()).spec
    for where, allowed in (("anywhere", 2), ("action_mask", 3), ("none", 3)):
        env = build(third_party_envs.MaskedByAttribute, {})
        assert Adapter(env, spec, AdapterOptions(masks=where)).reset(0)["legal"].sum() == allowed


@pytest.mark.parametrize(
    "kind", [third_party_envs.Rows, third_party_envs.Named, third_party_envs.OldNamed]
)
def test_other_layouts_of_a_team(kind):
    adapter = adapt(kind())
    assert (adapter.spec.agents, adapter.spec.actions) == (2, Discrete(3))
    cues = adapter.reset(0)["observation"].argmax(1)
    assert cues[0] != cues[1]
    step = adapter.step(cues)
    assert step["reward"].tolist() == [1, 10] and step["terminated"]


def test_a_setting_overrules_the_number_of_agents():
    assert len(build(third_party_envs.Crew, {}, AdapterOptions(agents=1)).possible_agents) == 1
    assert len(build(third_party_envs.TwoHands, {}, AdapterOptions(agents=2)).possible_agents) == 2
    with pytest.raises(InputError, match="an item for each agent"):
        build(third_party_envs.Echo, {}, AdapterOptions(agents=2))


def test_a_mask_method_may_take_the_agent():
    env = Given([ONE, ONE], [TWO, TWO])
    env.action_mask = lambda agent=0: np.arange(2) == agent
    close(adapt(env).reset(0)["legal"], np.eye(2))


@pytest.mark.parametrize(
    "kind", [third_party_envs.FourValues, third_party_envs.BareReset, third_party_envs.NoSeed]
)
def test_the_old_gym_interface_plays_as_the_new_one(kind):
    old, new = play(adapt(kind())), play(adapt(third_party_envs.Echo()))
    assert (old["observation"] == new["observation"]).all() and (
        old["reward"] == new["reward"]
    ).all()
    assert old[-1]["truncated"] and not old[-1]["terminated"]


def test_where_the_old_interface_cannot_play_the_fix_is_named():
    with pytest.raises(InputError, match=r"old Gym interface.*py:MODULE:CLASS"):
        play(adapt(make_gym("Old-v0")))
    with pytest.raises(InputError, match=r"old Gym package.*shimmy"):
        build(type("Env", (), {"__module__": "gym.core"}), {})


@pytest.mark.parametrize("source", ["numpy", "python", "own"])
def test_only_a_generator_that_covey_cannot_seed_draws_a_warning(source):
    _, report = inspect_env(build(third_party_envs.Careless, {"source": source}), AdapterOptions())
    expected = [True] if source == "own" else []
    assert ["ignores the seed" in message for message in report.warnings] == expected


@pytest.mark.slow
def test_environments_that_draw_from_numpys_global_generator_repeat_and_differ():
    def draws(workers):
        task = make_task(EnvConfig(id="py:third_party_envs:Careless", host={"workers": workers}))
        with closing(VectorEnv(task, 3)) as envs:
            records = [
                envs.reset(np.arange(3)),
                *(envs.step(np.zeros((3, 1), int))[0] for _ in "ab"),
            ]
        return np.stack(records)["observation"].ravel().tolist()

    assert len(set(alone := draws(1))) == 9 and draws(2) == alone


@pytest.mark.parametrize(
    "name", ["mpe/simple-v3", "MPE/simple_v3", "mpe2.simple_v3", "butterfly/cooperative_pong-v6"]
)
@pytest.mark.filterwarnings("error::DeprecationWarning:covey")
def test_pettingzoo_ids_in_either_spelling(name):
    assert adapt(make_pettingzoo(name), 8).spec.agents == 1 + ("pong" in name)


def test_a_state_that_is_no_method_is_no_global_state():
    assert adapt(make_pettingzoo("classic/rps-v2")).spec.state is None


def test_a_misspelt_pettingzoo_id():
    with pytest.raises(InputError, match="Did you mean 'butterfly/pistonball-v6'"):
        make_pettingzoo("pettingzoo.butterfly.pistonball_v5")


def test_statistics_in_numpy_are_those_of_compiled_episodes():
    lengths, names = np.array([1, 7, 23]), ["a", "b"]
    steps = np.random.default_rng(0).random((23, 3, 6), "float32")
    steps[..., 0] = 1
    steps *= (np.arange(23)[:, None] < lengths)[..., None]
    add = jax.jit(partial(EpisodeAccumulator.add, names=names))
    _, compiled = add(EpisodeAccumulator.empty(3, 2, 2, 23), steps, np.zeros((23, 3), bool))
    for name, values in whole_episodes(steps, names).items():
        close(values, np.asarray(compiled.pop(name))[lengths - 1, range(3)], 1e-4)
    assert not compiled


@pytest.mark.slow
def test_wrappers_and_metrics_are_saved_with_a_run_that_plays_renders_and_exports():
    settings = "env.id=gym:third_party_envs:Pair-v0 env.wrappers=py:third_party_envs:Counted"
    settings += " total_steps=64"
    settings += " env.metrics=[hits,lost] eval.metric=hits eval.points=1 eval.episodes=2"
    small = {"num_envs": 4, "rollout_steps": 4, "epochs": 1, "network": {"memory": "none"}}
    with pytest.warns(UserWarning, match="no info has held 'lost'"):
        covey.train("ppo", settings.split(), algo=small, shards=1, out="run")
    run = covey.load_run("run")
    assert run.result["metrics"]["hits"] == pytest.approx(run.result["return"])
    assert run.result["return"] > 0 == run.result["metrics"]["lost"]
    assert "train/hits" in run.metrics()[-1]

    player = covey.Player(run)
    actions = player.act(*player.env.reset(seed=0))
    assert actions in player.env.action_space and "hits" in player.env.step(actions)[4]
    with pytest.warns(UserWarning, match="its observations are shown"):
        assert len(record(run)) == 2
    assert Path(covey.export(run)).stat().st_size


def test_check_says_how_an_environment_is_read():
    found = covey.check(
        "py:third_party_envs:MaskedByMethod", ["env.metrics=[won/all,game.level]"], seconds=0
    )
    assert (found["agents"], found["actions"]) == (1, "one of 3")
    assert found["masks"] == "its action_masks()" and found["metrics"] == ["game.level", "won_all"]
    assert found["info"] == ["game.level", "note", "time", "won/all"]
    assert (found["return"], found["episode_length"]) == (0, 4)  # The paid action is masked.
    assert [text[:28] for text in found["warnings"] if "a second" not in text] == [
        "Random play earned no reward"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["py:third_party_envs:MaskedOddly"], "'legal' is not read as a mask"),
        (
            ["py:third_party_envs:Careless", "env.options.source=own"],
            "ignores the seed.*No episode ended",
        ),
        (["py:third_party_envs:Crew", "env.team_reward=sum"], "counts it 2 times"),
        (["py:third_party_envs:Still"], "never changed within an episode"),
    ],
)
def test_check_warns(arguments, message):
    found = covey.check(arguments[0], arguments[1:], seconds=0)
    assert re.search(message, " ".join(found["warnings"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "least"), [("Pair", 10.5), ("NoSeed", 3.8), ("Dials", 0.95), ("TwoHands", 10.5)]
)
def test_third_party_environments_are_learned(env, least):
    brief = {"points": 1, "episodes": 8, "greedy": True}
    # While its deviation is wide, a clipped Gaussian does best by aiming past the mark.
    quick = ["algo.lr=3e-3"] * (env == "Dials")
    run = covey.train(
        "ppo", quick, env=f"py:third_party_envs:{env}", total_steps=4e4, eval=brief, out="run"
    )
    assert run.result["return"] > least


@pytest.mark.parametrize("name", ["8x8-2p-2f-coop", "10x10-3p-3f", "15x15-4p-4f", "10x10-4p-3f"])
def test_a_start_that_avoids_the_last_one_is_not_taken_for_an_ignored_seed(name):
    env = build(lambda: make_gym(f"lbforaging:Foraging-{name}-v3"), {})
    assert not inspect_env(env, AdapterOptions())[1].warnings
