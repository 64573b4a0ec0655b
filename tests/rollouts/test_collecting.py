"""Rollouts, episode metrics and evaluation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import close, roll, start, trainer_for

import covey
from covey.evaluation.summary import summarise
from covey.rollouts.episodes import EpisodeAccumulator
from covey.rollouts.jax_collector import play_episodes


def test_the_actor_sees_the_reset_and_the_learner_the_true_last_observation():
    trainer = trainer_for("vdn", toys.Ticker(3), num_envs=1, network=toys.COUNTING)
    rollout, _ = roll(trainer, start(trainer), 5)
    close(rollout.timestep.observation, [0, 1, 2, 0, 1])
    close(rollout.outcome.successor.observation, [1, 2, 3, 1, 2])
    close(rollout.timestep.first, [1, 0, 0, 1, 0])
    close(rollout.outcome.truncated, [0, 0, 1, 0, 0])
    close(rollout.timestep.previous_reward, [0, 1, 1, 0, 1])
    assert not rollout.outcome.terminated.any()
    close(jnp.concatenate([rollout.carry[0][1:], rollout.last_carry[0][None]]), [1, 2, 3, 1, 2])


def test_max_steps_truncates_and_a_termination_on_that_step_stays_one():
    for limit, expected in ((2, ([0, 0, 0, 0], [0, 1, 0, 1])), (3, ([0, 0, 1, 0], [0, 0, 0, 0]))):
        experiment = covey.load_experiment("vdn", [f"env.max_steps={limit}", "algo.num_envs=1"])
        trainer = covey.Trainer(experiment, toys.Ticker(3, "terminated"))
        outcome = roll(trainer, start(trainer), 4)[0].outcome
        close([outcome.terminated, outcome.truncated], expected)


def test_every_episode_has_a_start_of_its_own_however_environments_are_batched():
    def tickets(num_envs):
        trainer = trainer_for("iql", toys.Lottery(), num_envs=num_envs, network=toys.LINEAR)
        timestep = roll(trainer, start(trainer), 400)[0].timestep
        drawn = np.asarray(timestep.observation[:, :, 0, 0])
        return [drawn[np.asarray(timestep.first[:, env]), env] for env in range(num_envs)]

    many = tickets(16)
    everything = np.concatenate(many)
    assert len(set(everything)) == len(everything) > 1000
    assert abs(everything.mean() - 0.5) < 0.03
    np.testing.assert_array_equal(tickets(1)[0], many[0])


def test_an_agent_that_leaves():
    trainer = trainer_for("vdn", toys.Leaver(), num_envs=1, rollout_steps=5)
    state = start(trainer)
    rollout, _ = roll(trainer, state)
    close(rollout.timestep.alive[:, 0, 2], [1, 1, 0, 0, 0])
    close(rollout.outcome.reward[:, 0, 2], [0, -1, 0, 0, 0])
    metrics = toys.quickly(trainer.update, state)[1]
    assert metrics["train/episode_length"].value == 5 and metrics["train/return"].value == -1
    assert metrics["action_frequencies"].weight == 12


@pytest.mark.parametrize(("rule", "expected"), [("declared", -25), ("sum", -75)])
def test_a_shared_reward_counts_once_unless_a_sum_is_asked_for(rule, expected):
    experiment = covey.load_experiment("vdn", [f"env.team_reward={rule}"])
    trainer = covey.Trainer(experiment, toys.Ticker(25, reward=-1, agents=3))
    close(roll(trainer, start(trainer), 25)[0].outcome.team_reward.sum(0), expected)


def test_metrics_cover_whole_episodes_across_rollouts():
    """Episodes of 20 and then 6 steps, whose metric is the step's number, in rollouts of 2."""
    time = np.r_[1:21, 1:7].astype(np.float32)
    steps = np.stack([np.ones(26), 2 * np.ones(26), np.ones(26), time], axis=-1)[:, None]
    ended = np.isin(np.arange(26), [19, 25])[:, None]
    episodes, found = EpisodeAccumulator.empty(1, 1, 1, horizon=20), []
    advance = jax.jit(lambda episodes, *now: episodes.add(*now, ["time"]))
    for t in range(0, 26, 2):
        episodes, metrics = advance(episodes, steps[t : t + 2], ended[t : t + 2])
        found += [{k: v[1].item() for k, v in metrics.items()}] if ended[t + 1] else []
    names = [
        "episode_length",
        "return",
        "time",
        "time/mean",
        "time/last_tenth",
        "time/last_quarter",
    ]
    close([found[0][name] for name in names], [20, 40, 20, 10.5, 19.5, 18])
    close([found[1][name] for name in names], [6, 12, 6, 3.5, 6, 5.5])


def test_evaluation_plays_every_episode_to_its_end_not_the_first_to_finish():
    trainer = trainer_for("iql", toys.Lottery(), network=toys.LINEAR)
    keys = jax.random.split(jax.random.key(0), 200)
    metrics = play_episodes(trainer.task, trainer.policy(start(trainer)), keys, keys, greedy=True)
    long = jax.vmap(jax.random.uniform)(keys) >= 0.5
    close(metrics["return"], long)
    close(metrics["episode_length"], np.where(long, 10, 1))
    assert 0.4 < metrics["return"].mean() < 0.6


def test_the_standard_error_is_over_seeds():
    returns = np.repeat([[0.0], [1], [2]], 1000, axis=1)
    scores = {"return": returns, "episode_length": returns, "agent_returns": returns[..., None]}
    summary = summarise(scores)
    close(summary["standard_error"], 0.57735)
    assert (summary["return"], summary["returns"], summary["episodes"]) == (1, [0, 1, 2], 1000)


@pytest.mark.parametrize("preset", ["qmix", "mappo"])
def test_three_updates_cause_one_trace(preset):
    trainer, traces = trainer_for(preset, toys.Ticker(), network=toys.LINEAR), []

    def update(state):
        traces.append(1)
        return trainer.update(state)[0]

    state, update = start(trainer), jax.jit(update)
    for _ in range(3):
        state = update(state)
    assert len(traces) == 1 and state.rollouts == 3
