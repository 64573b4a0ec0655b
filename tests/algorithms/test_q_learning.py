"""Q-learning's targets and bookkeeping, through the code that training uses."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import close, quickly, roll, same, start, trainer_for, with_head

from covey import InputError, Step
from covey.algorithms.q_learning.learner import q_loss, q_targets, unroll
from covey.learning.base import Clock
from covey.maths.averages import Mean
from covey.maths.batching import take
from covey.networks.normaliser import RunningNormaliser

KEY = jax.random.key(0)
KINDS = ["windows", "episodes", "none"]


def replayed(trainer, count=1):
    """The learner's state after one rollout, and a batch from its replay."""
    state = start(trainer)
    rollout, _ = roll(trainer, state)
    learner, reward = trainer.learner, rollout.outcome.reward
    reward = reward if state.learner.online.independent else rollout.outcome.team_reward[..., None]

    def draw(replay):
        return learner.replay.sample(learner.replay.add(replay, rollout, reward), KEY, count, 0)

    return state.learner, quickly(draw, state.learner.replay)


def scoring(model, weight, bias=0.0):
    return model._replace(agents=with_head(model.agents, "scores", weight, bias))


def one_step_targets(model, batch, gamma):
    def targets(model, batch):
        q = unroll(model, batch, 0)
        return q_targets(model, q, q, batch, gamma=gamma, lam=0)

    return quickly(targets, model, batch)


def metrics_of(online, target, batch, **settings):
    return quickly(partial(q_loss, burn_in=0, **settings), online, target, batch)[0]


def ticking(preset, kind, network, ending="truncated", **replay):
    replay = {"kind": kind, "window": 5, "stride": 8} | replay
    env = toys.Ticker(3, ending)
    return trainer_for(preset, env, num_envs=1, rollout_steps=6, network=network, replay=replay)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("preset", "ending", "expected"), [
    ("iql", "truncated", 5.5), ("vdn", "truncated", 5.5), ("vdn", "terminated", 1.0)
])  # fmt: skip
def test_a_time_limit_bootstraps_from_the_true_last_observation(kind, preset, ending, expected):
    state, batch = replayed(ticking(preset, kind, toys.LINEAR, ending))
    targets = one_step_targets(scoring(state.online, 1, 2), batch, gamma=0.9)  # V(x) = x + 2
    close(targets[:3], [3.7, 4.6, expected])


def test_qmix_bootstraps_from_the_true_last_state():
    state, batch = replayed(ticking("qmix", "episodes", toys.LINEAR))
    model = scoring(state.online, 1, 2)
    last = model.mixer(jnp.full((1, 1, 1), 5.0), jnp.full((1, 1, 1), 3.0))
    close(one_step_targets(model, batch, gamma=0.9)[2], 1 + 0.9 * last.item())


@pytest.mark.parametrize("kind", ["windows", "none"])
def test_memory_resets_on_time_and_takes_one_more_step_at_a_truncation(kind):
    state, batch = replayed(ticking("vdn", kind, toys.COUNTING))
    model = scoring(state.online, 1)
    close(unroll(model, batch, 0).q[:6, ..., 0], [1, 2, 3, 4, 1, 2])
    close(batch.learnable()[:5], [1, 1, 1, 0, 1])
    close(one_step_targets(model, batch, gamma=1)[jnp.array([0, 1, 2, 4])], [3, 4, 5, 3])


def test_the_trace_is_cut_at_a_truncation_and_the_mean_is_over_real_steps():
    state, batch = replayed(ticking("vdn", "windows", toys.COUNTING))
    online, target = scoring(state.online, 1), scoring(state.online, 10)
    metrics = metrics_of(online, target, batch, gamma=0.5, lam=0.5, double=True)
    targets, values = np.array([9.4375, 13.75, 21, 11]), np.array([1, 2, 3, 1])
    close(metrics["target_mean"].value, targets.mean())
    close(metrics["loss"].value, ((targets - values) ** 2).mean())


@pytest.mark.parametrize("burn_in", [0, 2])
def test_a_window_replays_from_the_memory_before_its_first_step(burn_in):
    replay = {"window": 2, "stride": 1, "burn_in": burn_in}
    trainer = trainer_for("iql", toys.Ticker(50), network=toys.COUNTING, replay=replay)
    state, batch = replayed(trainer, count=40)
    seen = batch.rows.timestep.observation[burn_in:]
    assert (seen[0] == 2).any()
    close(unroll(scoring(state.online, 1), batch, burn_in).q[..., 0], seen.squeeze() + 1)


def test_no_gradient_flows_through_the_burn_in():
    state, batch = replayed(trainer_for("iql", toys.Ticker(50), replay={"window": 4}), count=4)

    def reach(batch, burn_in):
        return quickly(
            jax.grad(lambda model: unroll(model, batch, burn_in).q[-1].sum()), state.online
        )

    warmed, _ = state.online.agents(batch.memory, take(batch.rows.timestep, slice(2)))
    rest = batch._replace(rows=take(batch.rows, slice(2, None)), memory=warmed)
    expected = reach(rest, 0).agents.body.memories[0].bias
    close(reach(batch, 2).agents.body.memories[0].bias, expected)
    assert not np.allclose(reach(batch, 0).agents.body.memories[0].bias, expected, atol=1e-3)


class Masked(toys.Ticker):
    """Action 0 is legal only on the first step."""

    def __init__(self):
        super().__init__(reward=0.0)
        self.spec = toys.spec(actions=3, horizon=3)

    def reset(self, key):
        return 0, Step(jnp.zeros((1, 1)), legal=jnp.ones((1, 3), bool))

    def step(self, key, time, actions):
        time, step = super().step(key, time, actions)
        return time, step._replace(legal=jnp.array([[False, True, True]]))


@pytest.mark.parametrize(
    ("target_values", "double", "expected"),
    [(None, True, 2.0), ([7, 3, 6], True, 1.5), ([7, 3, 6], False, 3.0)],
)
def test_targets_use_the_next_steps_mask(target_values, double, expected):
    trainer = trainer_for("iql", Masked(), network=toys.LINEAR, replay={"kind": "episodes"})
    state, batch = replayed(trainer)
    online = scoring(state.online, 0, [9, 4, 1])
    target = target_values and scoring(state.online, 0, target_values)
    metrics = metrics_of(online, target, batch, gamma=0.5, lam=0, double=double)
    close(metrics["target_mean"].value, expected)


@pytest.mark.parametrize(
    ("exploration", "epsilon", "expected"),
    [("epsilon", 0.2, [0, 0.9, 0.1]), ("boltzmann", 1.0, [0, 0.9526, 0.0474])],
)
def test_exploration_while_acting(exploration, epsilon, expected):
    settings = {"exploration": exploration, "epsilon_start": epsilon, "num_envs": 2000}
    trainer = trainer_for("iql", Masked(), network=toys.LINEAR, **settings)
    state = start(trainer)
    learner = state.learner._replace(online=scoring(state.learner.online, 0, [9, 4, 1]))
    actions = roll(trainer, state._replace(learner=learner), 3)[0].action[1:]
    close(np.bincount(actions.ravel(), minlength=3) / actions.size, expected, 0.015)
    assert not (actions == 0).any()


def test_epsilon_falls_linearly_and_stays():
    learner = trainer_for("iql", toys.Ticker(), epsilon_decay=0.5, epsilon_end=0.2).learner
    rollouts = (0, 25, 50, 2**31 - 1)
    close(
        [learner.epsilon(Clock(jnp.int32(n), jnp.int32(100))) for n in rollouts], [1, 0.6, 0.2, 0.2]
    )


@pytest.mark.parametrize(("preset", "count", "mean"), [("iql", 12, 1), ("vdn", 5, 2.4)])
def test_the_dead_count_in_no_loss_and_no_mixed_value(preset, count, mean):
    trainer = trainer_for(preset, toys.Leaver(), network=toys.LINEAR, replay={"kind": "episodes"})
    state, batch = replayed(trainer)
    model = scoring(state.online, 0, 1)
    metrics = metrics_of(model, model, batch, gamma=1, lam=0, double=True)
    assert metrics["loss"].weight == count
    close(metrics["q_mean"].value, mean)
    if preset == "vdn":
        close(metrics["credit"].value, [13 / 30, 13 / 30, 4 / 30])
    else:
        close(one_step_targets(model, batch, gamma=1)[:2, 0, 2], [1, -1])


@pytest.mark.parametrize("shared", [True, False])
def test_changing_one_episode_changes_no_others_value(shared):
    trainer = trainer_for("qmix", toys.Unequal(), network={"shared": shared}, replay={"window": 6})
    state, batch = replayed(trainer, count=3)

    @jax.jit
    def mixed(batch):
        q = unroll(state.online, batch, 0).q
        return state.online.mix(q[..., 0], batch.rows.timestep)

    timestep = batch.rows.timestep
    timestep = timestep._replace(observation=timestep.observation.at[:, 1].add(1))
    changed = mixed(batch._replace(rows=batch.rows._replace(timestep=timestep))) != mixed(batch)
    close(changed.any(0), [0, 1, 0])


def states_of(trainer, rollouts):
    def update(state, _):
        state, metrics = trainer.update(state, rollouts)
        return state, (state.learner._replace(replay=None), metrics)

    return quickly(lambda state: jax.lax.scan(update, state, length=rollouts)[1], start(trainer))


@pytest.mark.slow
@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_the_target_follows_every_period_with_statistics_of_its_own(tau):
    settings = {"target_period": 3, "target_tau": tau, "warmup_steps": 0, "replay": {"window": 2}}
    states, _ = states_of(trainer_for("qmix", toys.Unequal(), updates=1, **settings), 4)
    close(states.updates, [1, 2, 3, 4])
    online, target = ([take(models, i) for i in range(4)] for models in states[:2])
    same(target[0], target[1])
    assert (target[1].agents.scalers[0].mean != online[1].agents.scalers[0].mean).all()
    expected = jax.tree.map(lambda new, old: tau * new + (1 - tau) * old, online[2], target[1])
    for actual, wanted in zip(*map(jax.tree.leaves, (target[2], expected)), strict=True):
        close(actual, wanted.squeeze())
    same(target[2], target[3])


def test_learning_waits_for_the_warm_up_and_its_rate_follows_the_true_gradient_steps():
    settings = {"updates": 5, "warmup_steps": 3 * 128, "lr": 1.0, "replay": {"window": 2}}
    states, metrics = states_of(trainer_for("vdn", toys.Ticker(), **settings), 6)
    close(states.updates, [0, 0, 5, 10, 15, 20])
    close(metrics["loss"].weight[:2], 0)
    close(metrics["learning_rate"].value[2:], [0.9, 0.65, 0.4, 0.15])


@pytest.mark.parametrize("preset", ["vdn", "qmix"])
def test_a_team_mixer_refuses_opposed_rewards(preset):
    with pytest.raises(InputError, match=r"opposed.*iql"):
        trainer_for(preset, toys.Ticker(agents=2, team_reward=None))


def test_continuous_actions_are_refused_with_the_fix():
    with pytest.raises(InputError, match=r"takes Discrete.*are Continuous.*ppo"):
        trainer_for("iql", toys.Match(kind="continuous"))


def with_value_statistics(model, mean, std):
    scaler = RunningNormaliser(jnp.float32(mean), jnp.float32(std**2), jnp.float32(1))
    return model._replace(value_scaler=scaler)


@pytest.mark.parametrize("preset", ["iql", "vdn"])
def test_each_model_reads_its_values_by_its_own_statistics(preset):
    state, batch = replayed(ticking(preset, "episodes", toys.LINEAR, "terminated"))
    model = scoring(state.online, 0, 1)  # Every output is 1.
    target = with_value_statistics(model, mean=6, std=2)  # Its values are 8.
    online = with_value_statistics(model, mean=-1, std=4)  # Its values are 3.
    close(one_step_targets(target, batch, gamma=0.5)[:3], [5, 5, 1])
    metrics = metrics_of(online, target, batch, gamma=0.5, lam=0, double=True)
    close(metrics["q_mean"].value, 3)
    close(metrics["target_mean"].value, 11 / 3)
    close(metrics["loss"].value, (2 / 4) ** 2)


def test_the_statistics_follow_the_recent_real_targets_and_never_magnify_noise():
    state, batch = replayed(ticking("vdn", "episodes", toys.LINEAR))

    def observe(model, reward):
        paid = batch._replace(rows=batch.rows._replace(reward=reward + 0 * batch.rows.reward))
        metrics = metrics_of(model, model, paid, gamma=0, lam=0, double=True)
        return model.observe_targets(metrics["target_moments"], largest_return=100)

    model = observe(state.online, -7)
    close(model.restore(jnp.array([0.0, 1.0])), [-7, -6.99])
    scaler = observe(model, -6).value_scaler
    share = 1 / 1.99
    close([scaler.mean, scaler.variance], [share - 7, share * (1 - share)], 1e-3)


def test_independent_agents_that_share_no_weights_share_no_statistics():
    state, _ = replayed(trainer_for("iql", toys.Unequal(), network={"shared": False}))
    moments = Mean(jnp.array([[4.0, 200], [10, 20200]]), jnp.array([2.0, 2]))  # 1, 3 and 90, 110.
    scaler = state.online.observe_targets(moments, largest_return=100).value_scaler
    close([scaler.mean, scaler.variance], [[2, 100], [1, 100]])
    close(state.online.observe_targets(moments, largest_return=3).value_scaler.variance, [1, 9])


@pytest.mark.parametrize("preset", ["vdn", toys.slow("qplex")])
def test_the_statistics_do_not_feed_on_a_large_teams_untrained_values(preset):
    """With no target network and a tiny learning rate, nothing else would stop them."""
    settings = {"target_network": False, "lr": 1e-6, "warmup_steps": 0, "replay": {"window": 2}}
    trainer = trainer_for(preset, toys.Ticker(5, agents=20), network=toys.LINEAR, **settings)
    states, _ = states_of(trainer, 100)
    largest_return = states.largest_reward[-1, 0] * 5
    assert (states.online.value_scaler.variance <= largest_return**2).all()
    if preset == "vdn":  # The returns are all near 10, at a discount of 0.9.
        assert 0 < states.online.value_scaler.mean[-1] < 11
