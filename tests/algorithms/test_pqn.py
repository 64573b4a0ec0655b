"""PQN's targets, minibatches and window, on values worked by hand, and some whole runs."""

import competitive_games
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import python_toys
import toys
from stopping import StopAt, contents
from toys import close, quickly, roll, start, trainer_for, with_head

import covey
from covey import InputError, MultiDiscrete, Step, extend, load_experiment
from covey.algorithms.pqn.learner import q_outputs

KEY = jax.random.key(0)
BRIEF = {"eval": {"points": 2, "episodes": 4}, "log": {"points": 2}}
ONE_STEP = {"num_envs": 1, "epochs": 1, "minibatches": 1, "normalise_rewards": False}
"""Each rollout of one environment is followed by one gradient step, on the rewards as they are."""


class Probed(extend.PQN):
    """PQN that logs each row of its minibatches, summed over the gradient steps."""

    def loss(self, state, samples, outputs):
        loss, metrics = super().loss(state, samples, outputs)
        rows = {"target": samples.target, "learnable": samples.learnable, "q": outputs.q}
        return loss, metrics | {name: extend.single(value) for name, value in rows.items()}


def learn(trainer, weight, bias=0.0, rollouts=1):
    """Return each rollout's metrics, for a network whose head is set by hand before each update."""
    state = start(trainer)
    model = state.learner.model
    model = model._replace(agents=with_head(model.agents, "scores", weight, bias))
    update = jax.jit(trainer.update)
    history = []
    for _ in range(rollouts):
        state, metrics = update(state._replace(learner=state.learner._replace(model=model)))
        history.append(metrics)
    return history


class Worked:
    """Three steps of two agents, who observe their own Q-values."""

    spec = toys.spec(agents=2, observation=2, horizon=100)
    values = np.float32([[[2, 0], [3, 0]], [[2, 1], [3, 9]], [[1, 2], [1, 0]], [[0, 1], [3, 2]]])

    def show(self, time):
        legal = jnp.ones((2, 2), bool).at[1, 1].set(time != 1)
        return Step(jnp.asarray(self.values)[time], legal=legal)

    def reset(self, key):
        return 0, self.show(0)

    def step(self, key, time, actions):
        reward = jnp.float32([1, 0, 2])[time]
        return time + 1, self.show(time + 1)._replace(reward=reward)


def worked_by_hand(terminated=(False, False, False)):
    """Return the targets and the loss of `Worked`, whose chosen actions' values sum to 5, 4, 5."""
    settings = {"gamma": 0.9, "td_lambda": 0.5, "rollout_steps": 3, "network": toys.LINEAR}
    trainer = trainer_for("pqn-vdn", Worked(), **ONE_STEP, **settings)
    state = start(trainer)
    rollout, _ = roll(trainer, state)
    learner = trainer.learner
    model = state.learner.model

    def evaluate(rollout):
        batch = learner.as_batch(rollout, rollout.outcome.team_reward[..., None])
        batch = batch._replace(rows=extend.take(batch.rows, slice(4)))
        ends = jnp.array([*terminated, False])[:, None]
        rows = batch.rows._replace(terminated=ends)
        outputs = extend.QOutputs({"scores": rows.timestep.observation})
        samples = learner.estimate(model, batch._replace(rows=rows), outputs)
        chosen = jnp.float32([[2, 3], [1, 3], [4, 1]]).reshape(3, 1, 2, 1) * jnp.ones(2)
        loss, _ = learner.loss(state.learner, samples, extend.QOutputs({"scores": chosen}))
        return samples.target, loss.value

    return quickly(evaluate, rollout)


def test_the_targets_and_the_loss_of_a_rollout_worked_by_hand():
    targets, loss = worked_by_hand()
    close(targets, [4.9915, 3.87, 5.6])
    close(loss, 0.125657)
    # This is what comes of using the last value in place of the last but one.
    off_by_one = [5.194, 4.32]
    assert (np.abs(targets.ravel()[:2] - np.float32(off_by_one)) > 0.2).all()


def test_a_termination_stops_the_trace_and_the_bootstrap():
    targets, _ = worked_by_hand(terminated=(False, True, False))
    close(targets, [3.25, 0, 5.6])


def test_the_window_is_learned_again_from_its_memory_and_a_time_limit_bootstraps():
    """Q is the number of steps that the memory has seen. Episodes are truncated after 4 steps."""
    settings = {"gamma": 0.5, "td_lambda": 0, "rollout_steps": 3, "window": 2}
    trainer = trainer_for(Probed, toys.Ticker(4), network=toys.COUNTING, **ONE_STEP, **settings)
    first, second, third = learn(trainer, weight=1, rollouts=3)

    def learned(metrics, name):
        return metrics[name].total.reshape(6, -1)[metrics["learnable"].total[:, 0] > 0, 0]

    close(learned(first, "q"), [1, 2, 3])
    close(learned(second, "q"), [2, 3, 4, 1, 2])
    close(learned(second, "target"), 1 + 0.5 * np.array([3, 4, 5, 2, 3]))
    close(learned(third, "q"), [1, 2, 3, 4, 1])


@pytest.mark.parametrize("network", [toys.LINEAR, toys.slow(toys.COUNTING)])
def test_only_the_recurrent_form_makes_its_targets_again(network):
    """Every Q-value starts at 2, so the first targets are 1 + 0.9 × 2."""
    settings = {"num_envs": 2, "rollout_steps": 5, "epochs": 3, "minibatches": 2, "lr": 0.1}
    settings |= {"gamma": 0.9, "td_lambda": 0, "normalise_rewards": False}
    trainer = trainer_for("pqn", toys.Ticker(2), network=network, **settings)
    (metrics,) = learn(trainer, weight=0, bias=2)
    assert metrics["loss"].weight == 3 * 2 * 5  # Each epoch learns from every step.
    assert metrics["q_mean"].value > 2.01
    is_unchanged = np.isclose(metrics["target_mean"].value, 2.8)
    assert is_unchanged == (network is toys.LINEAR)


@pytest.mark.parametrize(("name", "count", "mean"), [("pqn", 12, 1), toys.slow("pqn-vdn", 5, 2.4)])
def test_the_dead_count_in_no_loss_and_in_no_sum(name, count, mean):
    trainer = trainer_for(name, toys.Leaver(), network=toys.LINEAR, rollout_steps=5, **ONE_STEP)
    (metrics,) = learn(trainer, weight=0, bias=1)
    assert metrics["loss"].weight == count
    close(metrics["q_mean"].value, mean)


def test_a_duelling_head_adds_a_value_to_centred_advantages_for_each_choice():
    spec = toys.spec(actions=MultiDiscrete((2, 2)))
    config = load_experiment("pqn", algo={"duelling": True, "network": toys.LINEAR}).algo

    def q_values(key):
        model = extend.PQN(config, spec).init(key).model
        agents = with_head(model.agents, "scores", 0, [1, 3, 8, 0])
        agents = with_head(agents, "state_value", 0, [10, 20])
        timestep = extend.take(extend.blank_timestep(spec), (None, None))
        return q_outputs(model._replace(agents=agents), None, timestep).q

    close(quickly(q_values, KEY), [[9, 11], [24, 16]])


@pytest.mark.slow
@pytest.mark.parametrize(("reward", "target"), [(1e-4, 0.3), (-1e4, -0.3), (0, 0)])
def test_rewards_of_any_size_are_normalised_before_the_reward_scale(reward, target):
    settings = ONE_STEP | {"normalise_rewards": True, "reward_scale": 3, "gamma": 0}
    trainer = trainer_for("pqn", toys.Ticker(reward=reward), network=toys.LINEAR, **settings)
    (metrics,) = learn(trainer, weight=0)
    close(metrics["target_mean"].value, target)


def test_minibatches_divide_the_environments_or_without_a_memory_the_steps():
    with pytest.raises(InputError, match=r"64 does not divide algo.num_envs \(32\). Try 32"):
        load_experiment("pqn", ["algo.minibatches=64"])
    feedforward = load_experiment("pqn", ["algo.minibatches=64", "algo.network.memory=none"]).algo
    assert set(feedforward.divisible.values()) == {16, 32}
    assert "window" in feedforward.idle()


def test_the_defaults_are_radam_and_a_layer_norm_and_other_optimisers_are_validated():
    algo = load_experiment("pqn-vdn", ["algo.network.layers=[8]"]).algo
    assert algo.optimiser == "radam" and algo.network.layer_norm
    with pytest.raises(InputError, match=r"algo.optimiser: .*adamw"):
        load_experiment("pqn", ["algo.optimiser=sgd"])


def test_a_team_refuses_opposed_rewards_and_a_pool():
    with pytest.raises(InputError, match="no team reward"):
        trainer_for("pqn-vdn", toys.Ticker(agents=2, team_reward=None))
    with pytest.raises(InputError, match="only one seat learns"):
        trainer_for("pqn-vdn", toys.Ticker(agents=2), pool={"members": ["partner"]})


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["gru", "none"])
def test_the_discount_applies_once_for_each_move_of_a_turn_based_game(memory):
    """With γ = 0, a discount for each wait would hide the punishment for passing."""
    algo = {"gamma": 0, "lr": 0.01, "network": {"memory": memory}}
    run = covey.train("pqn", env=competitive_games.Dare(), algo=algo, total_steps=3e4, **BRIEF)
    assert run.result["agent_returns"] == [-0.5, 0.5]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "memory"), [("pqn", "none"), ("pqn-vdn", "gru")])
def test_unshared_duelling_agents_learn_several_choices_at_once_and_export(name, memory):
    algo = {"duelling": True, "lr": 5e-3, "network": {"memory": memory, "shared": False}}
    task = toys.Match(5e3, 100, "multi")
    run = covey.train(name, env=task, algo=algo, total_steps=4e4, out="run", **BRIEF)
    assert run.result["return"] > 1.9
    covey.export(run, "policy.jax")  # An export is checked against the policy as it is written.


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "pqn-vdn env.id=spread seeds=2 shards=2 algo.network.memory=none",
        "pqn env.id=kuhn algo.pool.snapshots=uniform algo.pool.every=1024 algo.duelling=true",
        "pqn env.id=py:competitive_games:Chase groups.hunter.algo.name=pqn-vdn",
    ],
    ids=["shards", "league", "groups"],
)
def test_a_resumed_run_is_the_same_run(arguments):
    name, *overrides = arguments.split()
    experiment = load_experiment(name, overrides, total_steps=8192, **BRIEF)
    whole = covey.train(experiment, out="whole")
    stopped = covey.train(experiment, out="stopped", monitor=StopAt(3000))
    assert stopped.result is None
    assert contents(covey.resume(stopped).path) == contents(whole.path)


@pytest.mark.slow
def test_a_python_environment_is_learned_across_a_resume():
    algo = {"num_envs": 16, "rollout_steps": 7, "minibatches": 4, "lr": 5e-3}
    settings = {"algo": algo, "total_steps": 12_000, "shards": 1, **BRIEF}
    stopped = covey.train("pqn", env=python_toys.Cue, out="run", monitor=StopAt(3000), **settings)
    assert stopped.result is None
    assert covey.resume(stopped, env=python_toys.Cue).result["return"] > 0.9
