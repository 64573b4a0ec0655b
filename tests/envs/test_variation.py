"""`env.randomise` and `env.curriculum`."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from made_runs import untrained
from stopping import StopAt
from varied_envs import TINY_PPO, Wage

import covey
from covey.analysis.naming import label_tasks, settings_as_text
from covey.envs.variation import declared_type
from covey.maths.platform import compiling_for
from covey.planning.task import make_task
from covey.rollouts.collectors import describe_for_cache
from covey.rollouts.jax_collector import JaxCollector
from covey.rollouts.step_loop import episode
from covey.runs.identity import policy_ids

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")
WAGE = "env.id=py:varied_envs:Wage"
PYTHON_WAGE = "env.id=py:varied_python_envs:Wage"
CURRICULUM = "env.curriculum.wage={start: 10, end: 50}"


def task_of(*overrides):
    return make_task(covey.load_experiment("ppo", overrides).env)


def play(task, envs=64, steps=12):
    collector = JaxCollector(task)

    def act(carry, timestep, noise):
        return None, timestep.previous_action, None

    def collect(key):
        return collector.collect(collector.init(key, envs), act, None, key, steps, None)[1]

    return jax.device_get(jax.jit(collect)(jax.random.key(0)))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_each_episode_draws_a_value_and_keeps_it(platform):
    with compiling_for(platform):
        rollout = play(task_of(WAGE, "env.randomise.wage={low: 0, high: 1}"))
    wage = rollout.outcome.team_reward.reshape(4, 3, 64)
    np.testing.assert_array_equal(wage, rollout.timestep.observation[..., 0].reshape(wage.shape))
    assert (wage == wage[:, :1]).all()
    # The option is declared a float, so ends that are whole numbers still give fractions.
    assert len(np.unique(wage)) == 256 and 0 <= wage.min() < 0.05 and 0.95 < wage.max() < 1


def test_a_drawn_time_limit_truncates_its_episode_and_evaluation_keeps_the_plain_one():
    task = task_of(WAGE, "env.randomise={length: {low: 2, high: 5}, wage: {choices: [7, 9]}}")
    outcome = play(task).outcome
    lengths = outcome.successor.observation[..., 0, 1][outcome.truncated]
    assert set(lengths) == {2, 3, 4, 5} and not outcome.terminated.any()
    assert set(outcome.team_reward.ravel()) == {7, 9}
    assert (task.spec.horizon, task.for_evaluation().spec.horizon) == (5, 3)
    assert (play(task.for_evaluation()).outcome.team_reward == 1).all()


def test_the_episodes_of_a_trial_share_their_values():
    settings = ["env.randomise.wage={low: 0, high: 1}", "env.episodes_per_trial=2"]
    wage = play(task_of("env.id=py:varied_envs:validated", *settings)).outcome.team_reward
    assert (
        (wage[:6] == wage[0]).all() and (wage[6:] == wage[6]).all() and (wage[0] != wage[6]).all()
    )


@pytest.mark.parametrize(
    ("env_id", "option", "value"),
    [
        ("lever", "noise", "1.5"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("lever", "means", "[1, 2, 4]"),
                ("lever", "spread", "0.5"),
                ("cee", "delay", "3"),
                ("syncsight", "sight", "2"),
                ("spread-continuous", "horizon", "2"),
                ("kitchen", "max_steps", "2"),
                ("gymnax:CartPole-v1", "length", "2"),
                ("gymnax:MemoryChain-bsuite", "memory_length", "2"),
                ("jaxmarl:MPE_simple_spread_v3", "local_ratio", "0.1"),
                ("smax:3m", "max_steps", "1"),
            ]
        ),
    ],
)
def test_a_drawn_value_acts_as_the_same_option_would(env_id, option, value):
    varied = task_of(f"env.id={env_id}", f"env.randomise.{option}={{choices: [{value}]}}")
    fixed = task_of(f"env.id={env_id}", f"env.options.{option}={value}")

    def outcomes(task, state, timestep):
        def step(state, key):
            return task.step(key, state, jnp.ones_like(timestep.previous_action))

        return jax.lax.scan(step, state, jax.random.split(jax.random.key(1), 3))[1]

    key = jax.random.key(0)
    actual = jax.jit(lambda: outcomes(varied, *varied.reset(key)))()
    expected = jax.jit(lambda: outcomes(fixed, *fixed.reset(jax.random.split(key)[0])))()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-5), actual, expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.randomise.agents={choices: [1, 2]}", r"randomise.agents: .* shape .*its agents"),
        ("env.randomise.doubled={choices: [true, false]}", r"doubled: .*Python.*varied_envs.py"),
        ("env.curriculum.unused={start: 0, end: 1}", "curriculum.unused: .* nothing that"),
        ("env.randomise.unused={choices: [a, b]}", "randomise.unused: .* only be given numbers"),
        ("env.randomise.wag={low: 0, high: 1}", "randomise.wag: unknown option. Did you mean"),
        ("env.randomise.length={low: 1, high: 2.5}", "randomise.length: should be a whole"),
        ("env.randomise.wage={low: 2, high: 1}", "randomise.wage: should be"),
        ("env.randomise.wage={choices: []}", "randomise.wage: should be"),
        ("env.randomise.wage=3", "randomise.wage: should be"),
        ("env.curriculum.wage={low: 0, high: 1}", "curriculum.wage: should be"),
        ("env.id=py:varied_envs:unseeded;env.randomise.wage.choices=[1, 2]", "wage: .* each time"),
        ("env.id=lever;env.randomise.spread={low: -1, high: 1}", "randomise.spread: should be"),
        (f"env.randomise.wage.choices=[1];{CURRICULUM}", "curriculum.wage: env.randomise has"),
    ],
)
def test_an_option_that_cannot_vary_is_refused_by_name(settings, message):
    with pytest.raises(covey.InputError, match=message):
        task_of(WAGE, *settings.split(";"))


def test_an_environment_that_is_already_made_is_refused_but_its_class_is_not():
    config = covey.load_experiment("ppo", ["env.randomise.wage={low: 1, high: 2}"]).env
    with pytest.raises(covey.InputError, match=r"env\.randomise\.wage: .* already made"):
        make_task(config, Wage())
    assert make_task(config, Wage).variation.options[0].values == (1.0, 2.0)


def test_other_ranges_get_other_programs_and_policy_ids():
    settings = [["env.id=lever", f"env.randomise.noise={{low: 0, high: {x}}}"] for x in (1, 2)]
    assert len({describe_for_cache(task_of(*overrides)) for overrides in settings}) == 2
    assert len({policy_ids(covey.load_experiment("ppo", x))[0] for x in settings}) == 2


def test_a_curriculum_reaches_episodes_that_begin_from_a_spare_start():
    # Each rollout has 4 steps and each episode 3, so episodes begin at steps 0, 3, 6, 9, 12, ...
    experiment = covey.load_experiment("ppo", [WAGE, CURRICULUM, *TINY_PPO], total_steps=80)
    trainer = covey.Trainer(experiment)
    state = jax.jit(trainer.init)(jax.random.key(0))
    update = jax.jit(trainer.update)
    seen = []
    for _ in range(6):
        state, metrics = update(state)
        names = ("curriculum/wage", "lowest_reward", "highest_reward")
        seen.append([float(metrics[name].value) for name in names])
    expected = [(10, 10, 10), (20, 10, 20), (30, 20, 30), (40, 40, 40), (50, 40, 50), (50, 50, 50)]
    np.testing.assert_allclose(seen, expected)


@pytest.mark.slow
@pytest.mark.parametrize("env", [WAGE, PYTHON_WAGE])
def test_a_resume_continues_the_curriculum_and_evaluation_ignores_it(env):
    settings = [env, CURRICULUM, *TINY_PPO, "env.options.length=2", "total_steps=80", "seeds=2"]
    whole = covey.train("ppo", settings, out="whole")
    stopped = covey.train("ppo", settings, out="parts", monitor=StopAt(32))
    assert stopped.status == "interrupted"
    resumed = covey.resume("parts")
    assert resumed.result["returns"] == whole.result["returns"] == [2, 2]
    for run in (whole, resumed):
        rows = run.metrics(seed=1)
        assert [row["highest_reward"] for row in rows] == [10, 20, 30, 40, 50]
    if env == WAGE:
        assert resumed.metrics() == whole.metrics()
    with pytest.raises(covey.InputError, match=r"env\.curriculum\.wage: only training"):
        whole.evaluate(["env.curriculum.wage.end=3"])
    assert whole.evaluate(["env.randomise.wage={choices: [7]}"], episodes=4e0)["return"] == 14


@pytest.mark.slow
@pytest.mark.parametrize("env", [WAGE, PYTHON_WAGE])
def test_evaluation_draws_options_only_when_told_to(env):
    drawn = "env.randomise.wage={low: 10, high: 20}"
    settings = [env, drawn, *TINY_PPO, "total_steps=64"]
    run = covey.train("ppo", settings, out="plain")
    returns = [row["train/return"] for row in run.metrics()]
    assert len(set(returns)) == 4 and 30 < min(returns) < max(returns) < 60
    assert run.result["return"] == run.evaluate(episodes=4)["return"] == 3
    assert 30 < run.evaluate([drawn], episodes=4)["return"] < 60

    run = covey.train("ppo", [*settings, "env.evaluate_randomised=true"], out="drawn")
    assert 30 < run.result["return"] == run.evaluate()["return"] < 60
    assert run.evaluate(["env.options.wage=2"], episodes=4)["return"] == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("size={choices: [1, 2]}", "size: .* shape .*its observation"),
        ("dropped={choices: [1, 2]}", "dropped: .* the same for each"),
    ],
)
def test_a_python_environments_option_that_cannot_vary_is_refused(setting, message):
    with pytest.raises(covey.InputError, match=message):
        task_of(PYTHON_WAGE, f"env.randomise.{setting}")


@pytest.mark.slow
def test_gymnasiums_option_gets_the_type_that_its_class_declares():
    task = task_of("env.id=gym:Pendulum-v1", "env.randomise.g={low: 8, high: 12}")
    assert not task.variation.options[0].is_whole


def test_an_option_that_allows_fractions_gets_them_however_it_is_declared():
    def make(a: float | None = None, b: "Annotated[float, 1]" = 0, c=(0.5, 1), d: int = 0, e=0):
        pass

    assert [declared_type(name, [make]) for name in "abcde"] == [float, float, float, int, None]
    game = covey.make_env("syncsight")
    assert declared_type("noise", [game]) is float and declared_type("width", [game]) is not float


def test_runs_that_were_scored_over_other_ranges_are_on_other_tasks():
    def tasks(*overrides):
        ranges = [f"env.randomise.wage={{low: 0, high: {high}}}" for high in (1, 50)]
        runs = [covey.load_experiment("ppo", [WAGE, each, *overrides]) for each in ranges]
        return set(label_tasks(list(map(settings_as_text, runs))))

    assert len(tasks()) == 1 and len(tasks("env.evaluate_randomised=true")) == 2


def test_a_partner_whose_setting_varied_must_be_given_one():
    untrained("partner", "ppo env.id=lever env.randomise.noise.choices=[5,10]")
    with pytest.raises(covey.InputError, match="trained with a noise that varied"):
        covey.train("ppo", ["env.id=lever", "algo.pool.members=partner"], out="run")


def test_an_option_that_partners_set_for_their_seats_is_refused():
    task = task_of("env.id=lever", "env.randomise.noise={low: 0, high: 1}")
    with pytest.raises(covey.InputError, match=r"env\.randomise\.noise: the partners"):
        task.reset(jax.random.key(0), {"noise": jnp.zeros(2)})


def test_a_person_plays_the_drawn_options():
    task = task_of(WAGE, "env.randomise.wage={choices: [7]}")
    outcomes = episode(task, 0, lambda timestep: timestep.previous_action)
    assert [outcome.team_reward for outcome in outcomes] == [7, 7, 7]


def test_a_later_setting_changes_replaces_or_removes_an_earlier_one():
    base = covey.load_experiment("ppo", [WAGE, "env.randomise.wage={low: 0, high: 1}"])

    def randomised(override):
        return covey.load_experiment(base, [override]).env.randomise

    assert randomised("env.randomise.wage.high=2") == {"wage": {"low": 0, "high": 2}}
    assert randomised("env.randomise.wage={choices: [3]}") == {"wage": {"choices": [3]}}
    assert randomised("env.randomise.wage=null") == randomised("env.id=lever") == {}
