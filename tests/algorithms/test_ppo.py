"""PPO's estimates and bookkeeping, through the code that training uses."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from toys import close, quickly, roll, same, start, trainer_for, with_head

import covey
from covey import InputError
from covey.algorithms.ppo.learner import ppo_loss
from covey.learning.base import Clock
from covey.maths.averages import UNSHARDED
from covey.maths.batching import take
from covey.policies.policy import assess

PRESETS = ["ppo", "mappo"]
PLAIN = {"num_envs": 1, "minibatches": 1, "standardise_values": False}
WEIGHTS = {"clip": 0.2, "value_clip": None, "value_weight": 0.5, "entropy_weight": 0.01}


def with_model(state, model):
    return state._replace(learner=state.learner._replace(model=model))


def valuing(state, weight, bias=0.0):
    model = state.learner.model
    holder = "actor" if model.critic is None else "critic"
    network = with_head(getattr(model, holder), "value", weight, bias)
    return with_model(state, model._replace(**{holder: network}))


def estimated(trainer, state, steps=None):
    rollout, later = roll(trainer, state, steps)
    return quickly(trainer.learner.estimate, state.learner, rollout)[0], rollout, later


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("ending", "expected"), [("truncated", 5.5), ("terminated", 1.0)])
def test_a_time_limit_bootstraps_from_the_true_last_observation(preset, ending, expected):
    settings = PLAIN | {"gamma": 0.9, "gae_lambda": 0, "network": toys.LINEAR}
    trainer = trainer_for(preset, toys.Ticker(3, ending), **settings)
    samples, *_ = estimated(trainer, valuing(start(trainer), 1, 2), 5)  # V(x) = x + 2
    close(samples.target, [3.7, 4.6, expected, 3.7, 4.6])
    close(samples.advantage, [1.7, 1.6, expected - 4, 1.7, 1.6])


@pytest.mark.parametrize("preset", PRESETS)
def test_memory_resets_on_time_and_takes_one_more_step_at_a_truncation(preset):
    settings = PLAIN | {"gamma": 1, "gae_lambda": 0, "network": toys.COUNTING}
    trainer = trainer_for(preset, toys.Ticker(3), **settings)
    samples, _, later = estimated(trainer, valuing(start(trainer), 1), 5)
    close(samples.value, [1, 2, 3, 1, 2])
    close(samples.target - 1, [2, 3, 4, 2, 3])
    rollout, _ = roll(trainer, later, 2)
    close(later.learner.model(take(rollout.carry, 0), rollout.timestep)[1]["value"], [3, 1])


@pytest.mark.parametrize(
    ("preset", "env", "network"),
    [
        ("ppo", toys.Unequal(), {"memory_layers": 2, "previous_action": True}),
        ("mappo", toys.Unequal(), {"memory": "lstm", "shared": False, "previous_reward": True}),
        ("ppo", toys.Lottery(), {"memory": "mingru"}),
        ("ppo", toys.Match(kind="continuous"), {"previous_action": True}),
        ("ppo", toys.Match(kind="multi"), {"precision": "bfloat16"}),
    ],
)
def test_the_probability_ratio_is_one_before_any_update(preset, env, network):
    """With a rate of nearly 0 and a tight clip, every minibatch of every rollout must show it."""
    tight = 0.02 if "precision" in network else 1e-4
    settings = {"lr": 1e-30, "clip": tight, "num_envs": 6, "minibatches": 3, "rollout_steps": 7}
    trainer = trainer_for(preset, env, network=network, **settings)
    state = start(trainer)
    actor = state.learner.model.actor
    head = next(name for name in ("scores", "mean") if name in actor.body.heads)
    # Make the policy far from uniform, so that a wrong memory or input would show.
    actor = eqx.tree_at(
        lambda n: n.body.heads[head].layers[-1].weight, actor, replace_fn=lambda w: 100 * w
    )
    state = with_model(state, state.learner.model._replace(actor=actor))
    metrics = quickly(lambda s: jax.lax.scan(lambda s, _: trainer.update(s), s, length=3)[1], state)
    assert (metrics["kl"].weight > 0).all()
    close(metrics["clip_fraction"].total, 0)
    close(metrics["kl"].value, 0, tight**2)


def test_each_critic_row_holds_its_own_environments_state_and_resets_with_it():
    env = toys.Ticker(agents=2)
    trainer = trainer_for("mappo", env, **PLAIN, network=toys.LINEAR)
    state = valuing(start(trainer), [[1], [0]])
    timestep = take(roll(trainer, state, 1)[0].timestep, (0, jnp.zeros(3, int)))
    observation = jnp.array([[10.0, 0], [20, 0], [30, 0]])[..., None]
    timestep = timestep._replace(observation=observation, first=jnp.array([True, False, False]))
    model = state.learner.model
    close(model.step(model.initial_memory(3), timestep)[1]["value"], [[10, 10], [20, 20], [30, 30]])

    model = valuing(
        start(trainer_for("mappo", env, **PLAIN, network=toys.COUNTING)), 1
    ).learner.model
    memory = jax.tree.map(lambda count: count + 5, model.initial_memory(3))
    close(model.step(memory, timestep)[1]["value"], [[1, 1], [6, 6], [6, 6]])


def test_minibatches_are_whole_sequences_and_each_epoch_uses_every_one(monkeypatch):
    seen = []

    def spy(self, state, samples, outputs):
        jax.debug.callback(seen.append, samples.timestep.observation[:, :, 0])
        return {}

    monkeypatch.setattr(covey.extend.PPO, "aux_losses", spy)
    settings = {"num_envs": 6, "minibatches": 3, "epochs": 2, "rollout_steps": 4}
    trainer = trainer_for("ppo", toys.Lottery(), network=toys.LINEAR, **settings)
    state = start(trainer)
    rollout, _ = roll(trainer, state)
    clock = jax.tree.map(jnp.int32, Clock(0, 1))
    jax.block_until_ready(trainer.learner.update(state.learner, rollout, jax.random.key(0), clock))
    jax.effects_barrier()

    def sequences(batches):
        return [
            np.asarray(batch[:, i]).tobytes() for batch in batches for i in range(batch.shape[1])
        ]

    everything = sorted(sequences([rollout.timestep.observation[:, :, 0]]))
    assert sorted(sequences(seen[:3])) == sorted(sequences(seen[3:])) == everything
    assert sequences(seen[:3]) != sequences(seen[3:])


def test_the_mask_holds_in_sampling_and_in_the_loss():
    trainer = trainer_for("ppo", toys.Unequal(), network=toys.LINEAR, num_envs=400)
    state = start(trainer)
    actor = with_head(state.learner.model.actor, "scores", 0, [0, 0, 0, 5, 5])
    state = with_model(state, state.learner.model._replace(actor=actor))
    samples, rollout, _ = estimated(trainer, state, 8)
    close(
        np.bincount(rollout.action[..., 0].ravel(), minlength=5) / 3200, [1 / 3] * 3 + [0, 0], 0.03
    )
    outputs = state.learner.model(take(rollout.carry, 0), samples.timestep)[1]
    log_probability, entropy = assess(outputs, samples.timestep, samples.action)
    close(log_probability[..., 0], -np.log(3))
    close(entropy[..., 0], np.log(3))


def loss_of(state, rollout):
    def total(model, samples):
        outputs = model(take(rollout.carry, 0), samples.timestep)[1]
        mean, metrics = ppo_loss(outputs, samples, UNSHARDED, **WEIGHTS)
        return mean.total, metrics

    loss = partial(jax.grad(total, has_aux=True), state.learner.model)
    return jax.jit(loss)


@pytest.mark.parametrize("preset", PRESETS)
def test_nothing_about_a_dead_agent_reaches_the_loss(preset):
    trainer = trainer_for(preset, toys.Leaver(), **PLAIN)
    state = start(trainer)
    samples, rollout, _ = estimated(trainer, state, 5)
    loss, wild = loss_of(state, rollout), 100.0 * ~samples.timestep.alive
    spoilt = samples._replace(
        advantage=samples.advantage + wild,
        target=samples.target + wild,
        log_probability=samples.log_probability + wild / 50,
    )
    same(loss(samples), loss(spoilt))
    assert {mean.weight.item() for name, mean in loss(samples)[1].items() if name != "loss"} == {12}


def test_a_move_is_credited_with_later_turns_and_waiting_adds_no_policy_gradient():
    trainer = trainer_for("ppo", toys.Turns(), **PLAIN, gamma=1, gae_lambda=1)
    state = start(trainer)
    samples, rollout, _ = estimated(trainer, state, 3)
    close(samples.target[0, 0, 0], 1)
    loss, waiting = loss_of(state, rollout), samples.timestep.legal.sum(-1) == 1
    same(loss(samples), loss(samples._replace(advantage=samples.advantage + 100.0 * waiting)))
    metrics = loss(samples)[1]
    assert metrics["entropy"].weight == metrics["policy_loss"].weight == metrics["kl"].weight == 3
    close(metrics["entropy"].value, np.log(2), 1e-3)


def test_the_kl_limit_skips_steps_but_logs_the_true_kl_and_keeps_the_schedule():
    settings = {"kl_limit": 1e-6, "lr": 0.1, "epochs": 4, "minibatches": 1}
    trainer = trainer_for("ppo", toys.Match(), **settings)
    state, metrics = quickly(lambda state: trainer.update(state, 1), start(trainer))
    assert state.learner.optimiser.count == 1
    close(metrics["skipped"].value, 0.75)
    assert metrics["kl"].value > 1e-4
    close(metrics["learning_rate"].value, 0.0625)


def test_standardised_values_give_advantages_in_the_rewards_own_units():
    settings = {"num_envs": 1, "minibatches": 1, "gamma": 0, "network": toys.LINEAR}
    trainer = trainer_for("ppo", toys.Ticker(reward=30.0), **settings)
    state = valuing(start(trainer), 0, 2)
    known = state.learner.value_scaler.observe(jnp.array([5.0, 15]), jnp.ones(2, bool), UNSHARDED)
    state = state._replace(learner=state.learner._replace(value_scaler=known))
    samples, *_ = estimated(trainer, state, 2)
    close(samples.advantage, 30 - (10 + 2 * 5))
    close(samples.target, (30 - 20) / np.std([5, 15, 30, 30]))


def test_minibatches_that_do_not_divide_are_refused_with_a_count_that_does():
    with pytest.raises(InputError, match=r"algo\.minibatches.*Try 4"):
        trainer_for("ppo", toys.Ticker(), num_envs=32, minibatches=5)
