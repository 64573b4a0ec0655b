"""The small pure functions match worked examples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from toys import close

from covey.core.rollout import blank_timestep
from covey.extend import losses
from covey.learning.config import OptimiserConfig
from covey.learning.optimiser import Optimiser, learning_rate
from covey.maths import choice
from covey.maths.averages import UNSHARDED, Mean, masked_mean
from covey.maths.batching import if_any
from covey.maths.returns import agent_returns, best_value, lambda_returns
from covey.networks.normaliser import RunningNormaliser

MASK = jnp.array([False, True, True])


def floats(*values):
    return jnp.array(values, float)


def flags(*values):
    return jnp.array(values, bool)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(1, 0, [5.4375, 7.75, 3]), (0, 1, [6.375, 11.5, 18]), (0, 0, [6.375, 11.5, 18])],
)
def test_lambda_returns_at_an_episode_end(compiled, terminated, truncated, expected):
    function = jax.jit(lambda_returns) if compiled else lambda_returns
    ends = flags(0, 0, terminated), flags(0, 0, truncated)
    close(function(floats(1, 2, 3), floats(10, 20, 30), *ends, gamma=0.5, lam=0.5), expected)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(0, 1, [2.825, 2.5, 93]), (1, 0, [0.8, -2, 93])]
)
def test_gae_stops_at_an_episode_end_and_bootstraps_only_at_a_truncation(
    terminated, truncated, expected
):
    ends = flags(0, terminated, 1), flags(0, truncated, 0)
    returns = lambda_returns(floats(1, 1, 100), floats(3, 5, 9), *ends, gamma=0.9, lam=0.5)
    close(returns - floats(2, 3, 7), expected)


def test_a_dead_agent_is_credited_with_later_rewards_but_not_with_its_unlearned_values():
    never, at = flags(0, 0, 0)[:, None], np.s_[:, None, None]
    dead = blank_timestep(toys.spec())._replace(alive=never[..., None])
    returns = agent_returns(
        floats(1, 2, 4)[at],
        floats(50, 60, 70)[at],
        dead,
        never,
        never,
        gamma=0.5,
        lam=0,
        common=False,
    )
    close(returns, [3, 4, 4])


def test_lambda_returns_refuse_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match="line up"):
        lambda_returns(jnp.ones((3, 3)), jnp.ones((3, 3)), MASK, MASK, gamma=1, lam=1)


def test_masked_softmax():
    log_probabilities = choice.log_softmax(floats(5, 0, 0), MASK)
    close(jnp.exp(log_probabilities), [0, 0.5, 0.5])
    close(choice.entropy(log_probabilities), 0.693147)
    assert choice.greedy(floats(5, 0, 0), MASK) == 1
    gradient = jax.grad(lambda x: choice.entropy(choice.log_softmax(x, MASK)))(floats(5, 1, 0))
    assert gradient[0] == 0 and np.isfinite(gradient).all()


def test_epsilon_greedy_explores_legal_actions_only():
    close(choice.epsilon_greedy(floats(9, 4, 1), MASK, 0.2), [0, 0.9, 0.1])


def test_best_value_uses_the_mask_and_the_other_network():
    assert best_value(floats(9, 4, 1), floats(9, 4, 1), MASK) == 4
    assert best_value(floats(9, 4, 1), floats(7, 3, 6), MASK) == 3


@given(st.lists(st.sampled_from([0, 0, 1e-6, 0.1, 1, 7]), min_size=6, max_size=6).filter(any))
def test_sampling_follows_the_probabilities_and_never_picks_an_impossible_action(weights):
    probabilities = floats(*weights) / sum(weights)
    noise = jnp.linspace(0, np.nextafter(np.float32(1), np.float32(0)), 2000)
    actions = choice.sample(probabilities, noise)
    assert (probabilities[actions] > 0).all()
    close(np.bincount(actions, minlength=6) / 2000, probabilities, 2e-3)


def test_gaussian():
    mean, log_std = floats(1), jnp.log(floats(2))
    close(choice.gaussian_log_density(mean, log_std, floats(3)), -2.112086)
    close(choice.gaussian_entropy(log_std), 2.112086)
    close(choice.sample_gaussian(mean, log_std, floats(0.5, 0.8413447)), [1, 3])
    assert np.isfinite(choice.sample_gaussian(mean, log_std, floats(0)))


def test_ppo_terms():
    log_ratio = jnp.log(floats(1.5, 1.5, 0.5, 0.5))
    close(losses.clipped_policy_loss(log_ratio, floats(2, -2, 2, -2), 0.2), [-2.4, 3, -1, 1.6])
    close(losses.approximate_kl(log_ratio[1:3]), [0.094535, 0.193147])
    value, old, target = floats(1, 1), floats(0, 0), floats(2, -2)
    close(losses.clipped_value_loss(value, old, target, 0.2), [1.62, 4.5])
    close(losses.clipped_value_loss(value, old, target, None), [0.5, 4.5])


def test_dead_agents_are_left_out_of_averages():
    values, alive = floats(1, 3, 100), flags(1, 1, 0)
    assert masked_mean(values, alive).value == 2
    close(losses.standardise(values, alive, UNSHARDED)[:2], [-1, 1])


@given(st.integers(0, 99), st.sampled_from([0, 1e4]))
def test_running_statistics_equal_those_of_all_the_data(seed, offset):
    random = np.random.default_rng(seed)
    data = (offset + random.normal(size=(3, 20, 2)) * [1, 5]).astype(np.float32)
    counted = random.random((3, 20)) < 0.7
    scaler = RunningNormaliser.identity(2)
    for batch, mask in zip(data, counted, strict=True):
        scaler = scaler.observe(batch, mask, UNSHARDED)
    close(scaler.mean, data[counted].mean(0, dtype=float))
    close(scaler.variance, data[counted].var(0, dtype=float), 2e-3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"lr_schedule": "constant"}, [1, 1, 1, 1]),
        ({"lr_schedule": "linear"}, [1, 0.5, 0.01, 0]),
        ({"lr_schedule": "linear", "lr_final": 0.2}, [1, 0.6, 0.208, 0.2]),
        ({"lr_schedule": "exponential"}, [1, 0.1, 0.010471, 0.01]),
        ({"lr_schedule": "cosine", "lr_warmup": 0.25}, [0.04, 0.75, 0.000439, 0]),
    ],
)
def test_the_learning_rate_at_the_first_middle_and_last_update_and_after(settings, expected):
    config = OptimiserConfig(lr=1, **settings)
    close([learning_rate(config, step, 100) for step in (0, 50, 99, 500)], expected)


def test_the_gradient_is_averaged_and_then_clipped_by_its_global_norm():
    optimiser = Optimiser(OptimiserConfig(max_grad_norm=1), UNSHARDED)
    weights = [floats(0), floats(0)]

    def loss(weights):
        return Mean((6 * weights[0] + 8 * weights[1]).sum(), 2.0), {}

    moved, state, metrics = optimiser.minimise(loss, weights, optimiser.init(weights), 0.1)
    assert metrics["grad_norm"].value == 5
    close(state.mu.vector, [0.06, 0.08])
    close(moved, [-0.1, -0.1])


def test_if_any_stays_a_branch_under_vmap():
    branch = jax.vmap(jax.vmap(lambda flag: if_any(flag, lambda: 1.0, 0.0)))
    assert "cond" in str(jax.make_jaxpr(branch)(jnp.zeros((2, 3), bool)))
    assert not branch(jnp.zeros((2, 3), bool)).any()
    assert branch(jnp.zeros((2, 3), bool).at[1, 2].set(True)).all()
