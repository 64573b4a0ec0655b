"""The gymnax and JaxMARL adapters, and the settings that apply to every JAX environment."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from toys import close

import covey
from covey import Continuous, EnvSpec, Grid, InputError, MultiDiscrete, Step, Vector
from covey.core.rollout import blank_timestep
from covey.envs.config import EnvConfig
from covey.envs.suites.jaxmarl_base import jaxmarl
from covey.maths.batching import take
from covey.networks.config import NetworkConfig
from covey.networks.network import Network, check_env_compatible
from covey.planning.task import make_task
from covey.policies.policy import policy_heads
from covey.runs.migrations import upgrade_settings

KEY = jax.random.key(0)


def outcomes(task, actions):
    def play(actions):
        return jax.lax.scan(lambda x, a: task.step(KEY, x, a), task.reset(KEY)[0], actions)[1]

    return jax.device_get(jax.jit(play)(jnp.array(actions)))


def test_gymnax_is_played_as_it_plays_itself():
    options = {"max_steps_in_episode": 3, "force_mag": 5.0}
    task = make_task(EnvConfig(id="gymnax:cartpole-V1", options=options, metrics="discount"))
    ours, (env, parameters) = outcomes(task, [[1]] * 3), gymnax.make("CartPole-v1")
    state = env.reset(KEY)[1]
    for seen in ours.successor.observation:
        _, state, _, _, _, info = env.step(KEY, state, 1, parameters.replace(**options))
        close(seen[0], info["final_observation"])
    assert ours.truncated.tolist() == [0, 0, 1] and not ours.terminated.any()
    close(ours.metrics["discount"], 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"gravty": 1}}, "Did you mean 'gravity'"),
        ({"metrics": "discont"}, "env.metrics.*Did you mean 'discount'"),
        ({"parts": {"view": "drop"}}, "env.parts.view"),
        ({"wrappers": "py:builtins:str"}, "should return a covey.Wrapper"),
    ],
)
def test_an_error_names_the_wrong_setting(settings, message):
    with pytest.raises(InputError, match=message):
        make_task(EnvConfig(id="gymnax:CartPole-v1", **settings))


class Relay(jaxmarl.environments.multi_agent_env.MultiAgentEnv):
    """`a` leaves after one step. All is over after three, or when `b` takes [1, 2]."""

    def __init__(self, max_steps=None):
        super().__init__(2)
        spaces, self.agents, self.max_steps = jaxmarl.environments.spaces, ["a", "b"], max_steps
        self.action_spaces = {"a": spaces.Discrete(4), "b": spaces.MultiDiscrete([2, 3])}

    def reset(self, key):
        return self.get_obs(0), 0

    def get_obs(self, time):
        return {"a": jnp.full(1, time), "b": jnp.full(2, time), "world_state": jnp.ones((2, 2))}

    def get_avail_actions(self, time):
        return {"a": jnp.arange(4) == time, "b": jnp.array([1, 1, 0, 1, 1])}

    def step_env(self, key, time, actions):
        over = (time == 2) | (actions["b"] == jnp.array([1, 2])).all()
        done, info = {"a": True, "b": over, "__all__": over}, {"score": {"each": jnp.array([1, 4])}}
        return self.get_obs(time + 1), time + 1, {"a": 1, "b": actions["a"]}, done, info


def test_a_users_own_multi_agent_env():
    task = make_task(EnvConfig(metrics="score.each"), Relay(max_steps=3))
    assert task.spec == EnvSpec(
        agents=2,
        observation=Vector(2),
        actions=MultiDiscrete((4, 3)),
        state=Vector(4),
        horizon=4,
        team_reward="sum",
        groups={"a": (0,), "b": (1,)},
    )
    played = outcomes(task, [[[3, 0], [0, 1]]] * 3)
    close(played.successor.observation[0], [[1, 0], [1, 1]])
    close(played.successor.legal[0], [[[0, 1, 0, 0], [1, 0, 0, 0]], [[1, 1, 0, 0], [0, 1, 1, 0]]])
    close(played.successor.alive[0], [0, 1])
    close((played.team_reward[0], played.metrics["score.each"][0]), (4, 2.5))
    assert played.truncated.tolist() == [0, 0, 1] and not played.terminated.any()
    assert outcomes(task, [[[3, 0], [1, 2]]]).terminated.all()


def test_settings_supply_what_the_environment_does_not_declare():
    assert not make_task(EnvConfig(), Relay()).horizon_known
    told = make_task(EnvConfig(max_steps=3, team_reward="opposed", global_state=False), Relay)
    assert (told.spec.horizon, told.spec.team_reward, told.spec.state) == (3, None, None)
    assert outcomes(told, [[[3, 0], [0, 1]]] * 3).truncated[-1]


class Hurried(covey.Wrapper):
    def step(self, key, state, actions):
        state, step = self.env.step(key, state, actions)
        return state, step._replace(reward=step.reward - 1)


def test_wrappers_and_parts_apply_to_jax_environments_too():
    config = EnvConfig(id="gymnax:Catch-bsuite")
    changed = config.model_dump() | {"wrappers": [f"py:{__name__}:Hurried"] * 2}
    task = make_task(EnvConfig(**changed | {"parts": {"observation": "grid"}}))
    assert task.spec.observation == Grid(10, 5, 1, "float32")
    plain, ours = outcomes(make_task(config), [[1]]), outcomes(task, [[1]])
    close(ours.reward, plain.reward - 2)
    close(ours.successor.observation[..., 0], plain.successor.observation.squeeze())


@pytest.mark.parametrize(
    "name",
    [
        *("spread", "lever", "cee", "syncsight", "xland:MiniGrid-MemoryS8", "gymnax:Catch-bsuite"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                *("smax:3m", "jaxmarl:overcooked", "jaxmarl:overcooked_v2", "jaxmarl:hanabi"),
                *("jaxmarl:MPE_simple_reference_v3", "jumanji:LevelBasedForaging-v0"),
                *("jumanji:RobotWarehouse-v0", "jumanji:Connector-v3", "xland:MiniGrid-Empty-5x5"),
            )
        ),
    ],
)
def test_actions_may_be_of_any_integer_type(name):
    env, kinds = covey.make_env(name), ("int32", "uint8", "int8", "uint32")
    actions = np.random.default_rng(0).integers(
        env.spec.actions.choices, size=(20, env.spec.agents)
    )

    def play(actions):
        return jax.lax.scan(lambda x, a: env.step(KEY, x, a), env.reset(KEY)[0], actions)[1]

    usual, *others = jax.jit(lambda *each: list(map(play, each)))(*map(actions.astype, kinds))
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, usual, other)


def test_a_network_acts_alike_within_any_bounds():
    def outputs(actions, previous, seat=None, **settings):
        spec = EnvSpec(
            agents=2, observation=Vector(1), actions=actions, horizon=2, team_reward=None
        )
        config = NetworkConfig(previous_action=True, memory="none", layers=(4,), **settings)
        seen = blank_timestep(spec)._replace(
            first=np.array(False), previous_action=previous, seat=seat
        )

        def run():
            network = Network(config, spec, policy_heads(spec), KEY)
            return take(network.step(None, take(seen, None))[1], 0)

        return jax.jit(run)()

    low, high = np.float32([[0, -4], [10, -1]]), np.float32([[1000, 0], [12, 1]])
    middle, half, previous = (low + high) / 2, (high - low) / 2, np.float32([[0.5, -1], [0, 0.25]])
    unit, wide = outputs(Continuous(2), previous), Continuous(2, low, high)
    scaled = outputs(wide, middle + half * previous)
    close((scaled["mean"] - middle) / half, unit["mean"], 1e-5)
    close(np.exp(scaled["log_std"]), half, 1e-3)
    close(np.exp(outputs(wide, previous, np.array([1, 0]))["log_std"]), half[::-1], 1e-3)
    close(outputs(wide, previous, scale_actions=False)["mean"], unit["mean"])
    close(outputs(Continuous(2, -np.inf, 3e38), previous)["mean"], unit["mean"])


class Dial:
    spec = EnvSpec(
        agents=1, observation=Vector(1), actions=Continuous(1, 0, 1e3), horizon=1, team_reward="sum"
    )

    def reset(self, key):
        return 0, Step(jnp.zeros((1, 1)))

    def step(self, key, state, actions):
        return 0, Step(jnp.zeros((1, 1)), 1 - jnp.abs(actions[0, 0] / 1e3 - 0.7), True)


def test_wide_bounds_are_learned_and_a_stored_run_acts_as_it_did():
    algo = {"rollout_steps": 4, "epochs": 1, "lr": 0.03, "network": {"memory": "none"}}
    brief = {"points": 1, "episodes": 4, "greedy": True}
    run = covey.train(
        "ppo", env=Dial(), total_steps=8e3, algo=algo, eval=brief, shards=1, out="new"
    )
    assert run.result["return"] > 0.97

    # Format 1 did not scale actions, and had neither of these settings.
    settings = yaml.safe_load((shutil.copytree("new", "old") / Path("config.yaml")).read_bytes())
    del settings["env"]["parts"]
    assert "scale_actions" not in settings["algo"]["network"]
    Path("old/config.yaml").write_text(yaml.safe_dump(settings))
    record = json.loads(Path("old/run.json").read_bytes())
    del record["policy_ids"]
    Path("old/run.json").write_text(json.dumps(record | {"format": 1}))
    old = covey.load_run("old")
    new_action, old_action = (
        policy.act(np.zeros((1, 1)), policy.initial_memory())[0]
        for policy in (run.policy(), old.policy())
    )
    close(new_action, 500 + 500 * old_action, 0.01)
    assert old.policy_ids[0] == run.policy_ids[0]
    finer = replace(old.spec, actions=Continuous(1, (0.0,), (1e3,)))
    check_env_compatible(old.spec, finer, old.experiment.algo.network)
    assert json.loads(Path("new/run.json").read_bytes())["reading"]["actions"].endswith("0 to 1000")


def test_a_stored_run_goes_on_reading_its_pictures_as_pixels():
    tree = {"env": {"id": "gym:X", "host": {}}, "algo": {}, "log": {"project": ""}}
    pictures = {"picture.image": covey.Image(7, 7, 3), "vector": Vector(4)}
    for seen, name in ((covey.Image(7, 7, 3), "observation"), (pictures, "image")):
        upgraded = upgrade_settings(
            tree, {"format": 1, "spec": replace(Dial.spec, observation=seen)}
        )
        assert upgraded["env"]["parts"] == {name: "image"}
        assert upgraded["env"]["host"] == {"masks": "action_mask"}
    own = replace(Dial.spec, observation={"picture": covey.Image(7, 7, 3), "place": Vector(2)})
    assert not upgrade_settings(tree, {"format": 1, "spec": own})["env"]["parts"]


def test_a_wrapper_hides_nothing_of_a_general_adapter():
    class Forwarding(Hurried):
        def __getattr__(self, name):
            return getattr(vars(self).get("env"), name)

    env = Forwarding(covey.make_env("gymnax:CartPole-v1"))
    played = outcomes(make_task(EnvConfig(metrics="discount"), env), [[0]])
    close((played.reward[0, 0], played.metrics["discount"][0]), (0, 1))


def test_a_state_whose_type_changes_is_refused_and_bytes_stay_bytes():
    class Drifting(Relay):
        def step_env(self, key, time, actions):
            return super().step_env(key, time + 0.4, actions)

    class Seeing(Relay):
        def get_obs(self, time):
            return dict.fromkeys("ab", jnp.full((2, 2, 3), 77, "uint8"))

    with pytest.raises(InputError, match="int32"):
        make_task(EnvConfig(), Drifting())
    task = make_task(EnvConfig(parts={"observation": "image"}), Seeing())
    close(jax.jit(task.reset)(KEY)[1].observation, 77)
