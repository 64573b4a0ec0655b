"""Tests of the networks, of QMIX's mixer, and of the policy that wraps a network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from toys import close, quickly

from covey import Grid, Image, InputError, Policy, Vector
from covey.algorithms.qmix import HyperMixer, Mixing
from covey.core.rollout import blank_timestep
from covey.kernels import library
from covey.maths.batching import take
from covey.networks.config import MixerConfig, NetworkConfig
from covey.networks.encoders import Convolution, as_numbers
from covey.networks.layers import Dense, orthogonal
from covey.networks.network import Network
from covey.networks.torsos import Head

KEY = jax.random.key(0)
SPEC = toys.spec(agents=2, observation=4, actions=3)


def network(spec=SPEC, **settings):
    config = NetworkConfig(**{"layers": (8,), "memory_width": 8} | settings)
    return quickly(lambda key: Network(config, spec, {"scores": Head((3,), 1.0)}, key), KEY)


def timesteps(spec, steps=5, envs=3):
    random = np.random.default_rng(0)
    blank = jax.tree.map(
        lambda x: np.broadcast_to(x, (steps, envs, *x.shape)), blank_timestep(spec)
    )
    observation = jax.tree.map(
        lambda x: random.integers(0, 3, x.shape).astype(x.dtype), blank.observation
    )
    first = (random.random((steps, envs)) < 0.3) | (np.arange(steps) == 0)[:, None]
    return blank._replace(observation=observation, first=first)


@jax.jit
def scores(network, timestep):
    return network(network.initial_memory(timestep.first.shape[1]), timestep)[1]["scores"]


@pytest.mark.parametrize("shape", [(1, 1), (64, 5), (3, 40), (128, 128)])
def test_initial_weights_are_orthogonal(shape):
    close(jnp.linalg.svd(orthogonal(KEY, *shape), compute_uv=False), 1, 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"memory": "gru", "memory_layers": 2, "layer_norm": True},
        {"memory": "lstm", "shared": False, "activation": "gelu"},
        {"memory": "mingru", "head_layers": (4,), "activation": "tanh"},
        {"memory": "py:toys:counter", "shared": False},
        {"memory": "none"},
    ],
    ids=lambda settings: settings["memory"],
)
def test_a_sequence_equals_its_steps_and_a_new_episode_resets_the_memory(settings):
    net, timestep = network(**settings), timesteps(SPEC)
    whole, memory, step = scores(net, timestep), net.initial_memory(3), jax.jit(Network.step)
    for t in range(5):
        memory, outputs = step(net, memory, take(timestep, t))
        close(outputs["scores"], whole[t])
        fresh = step(net, net.initial_memory(3), take(timestep, t))[1]["scores"]
        matches = np.isclose(fresh, whole[t], atol=1e-5).all((1, 2))
        close(matches, timestep.first[t] | (settings["memory"] == "none"))


def test_agents_that_share_weights_differ_only_by_their_index():
    timestep = timesteps(SPEC)
    timestep = timestep._replace(observation=timestep.observation[:, :, [0, 0]])
    for settings, alike in (({}, False), ({"agent_id": False}, True), ({"shared": False}, False)):
        q = scores(network(**settings), timestep)
        assert np.allclose(q[:, :, 0], q[:, :, 1]) == alike


def test_stacked_memories_are_summed():
    net = network(**toys.COUNTING, memory_layers=3)
    timestep = timesteps(SPEC)._replace(first=np.zeros((5, 3), bool))
    close(scores(toys.with_head(net, "scores", 1), timestep)[:, 0, 0, 0], [3, 6, 9, 12, 15])


@pytest.mark.parametrize("plain_jax", [True, False])
def test_bfloat16_is_close_to_float32_and_equal_only_on_a_cpu_that_lacks_it(plain_jax):
    wide = {"layers": (64,), "memory_width": 64}
    timestep = timesteps(SPEC, steps=8, envs=8)
    with library.reference_only(plain_jax):
        exact, rough = (
            scores(network(precision=p, **wide), timestep) for p in ("float32", "bfloat16")
        )
        rounds = library.has_bfloat16() or not library.is_fused()
    assert rough.dtype == jnp.float32 and (rough != exact).any() == rounds
    close(rough, exact, 0.05)


@pytest.mark.parametrize(("window", "stride"), [(2, 1), (3, 2)])
def test_convolution_by_slices_equals_lax_conv(window, stride):
    x = jax.random.normal(KEY, (2, 8, 7, 3))
    dense = Dense(window * window * 3, 5, KEY, activation="relu")
    kernel = dense.weight.reshape(window, window, 3, 5)
    expected = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    close(Convolution(dense, (window, window), stride)(x), jax.nn.relu(expected))


def test_an_embedding_that_is_joined_to_a_convolution_gives_the_same_values():
    x = jax.random.normal(KEY, (2, 5, 4, 3))
    embedding = jax.tree.map(lambda weight: weight + 0.3, Dense(3, 8, KEY))
    convolution = Convolution(Dense(4 * 8, 5, KEY, activation="relu"), (2, 2), 1)
    close(convolution(x, embedding), convolution(embedding(x)), 1e-5)


def test_pixels_are_scaled_and_symbols_are_one_hot():
    close(as_numbers(Image(1, 1, 2), jnp.array([255, 51], jnp.uint8)), [1, 0.2])
    close(as_numbers(Grid(1, 1, 2, symbols=(3, 2)), jnp.array([2, 0])), [0, 0, 1, 1, 0])


@pytest.mark.parametrize("encoder", ["auto", "flat"])
def test_every_part_of_an_observation_is_read(encoder):
    parts = {"board": Grid(3, 5, 2, symbols=(4, 4)), "photo": Image(9, 9, 3), "dials": Vector(2)}
    spec = toys.spec(agents=2, observation=parts, actions=3)
    net, timestep = network(spec, encoder=encoder), timesteps(spec)
    for name, part in timestep.observation.items():
        changed = timestep._replace(observation=timestep.observation | {name: part + 1})
        assert not np.allclose(scores(net, changed), scores(net, timestep)), name


@given(st.integers(0, 1000))
def test_qmix_is_monotonic_in_every_utility_unless_that_is_turned_off(seed):
    assert (_slopes(seed, True) >= 0).all()
    assert (_slopes(seed, False) < 0).any()


@jax.jit(static_argnums=1)
def _slopes(seed, monotonic):
    keys = jax.random.split(jax.random.key(seed), 3)
    mixer = HyperMixer(MixerConfig(init_scale=1, monotonic=monotonic), 3, 4, keys[0])
    utilities, state = jax.random.normal(keys[1], (5, 7, 3)), jax.random.normal(keys[2], (5, 7, 4))
    return jax.grad(lambda u: mixer(u, state).sum())(utilities)


def test_softmax_mixing_weights_match_a_worked_value():
    three_to_one = jnp.log(jnp.array([3.0, 1.0]))
    w1 = jnp.stack([three_to_one, three_to_one[::-1]]).reshape(1, 1, 2, 2)
    mixing = Mixing(w1, jnp.array([0.0, -8]), three_to_one, jnp.array([5.0]))
    # The hidden units are 3/4 × 4 + 1/4 × 8 = 5 and 7 − 8 = −1, and their weights are 3/4 and 1/4.
    value = mixing.constrained(MixerConfig())(jnp.array([[[4.0, 8]]]))
    close(value, 0.75 * 5 + 0.25 * np.expm1(-1) + 5)


def test_the_papers_qmix_matches_a_worked_value():
    config = MixerConfig(width=2, softmax_weights=False)
    mixer = jax.tree.map(jnp.zeros_like, HyperMixer(config, 2, 1, KEY))
    mixer = eqx.tree_at(
        lambda m: (m.w1.layers[-1].bias, m.b1.bias, m.w2.layers[-1].bias, m.b2.layers[-1].bias),
        mixer,
        tuple(jnp.array(x, float) for x in ([1, -2, 3, 4], [0, -11], [2, -1], [5])),
    )
    # The hidden units are 1 + 2×3 = 7 and 2 + 2×4 − 11 = −1. The output is 2×7 + elu(−1) + 5.
    close(mixer(jnp.array([[[1.0, 2]]]), jnp.zeros((1, 1, 1))), 18.367879)


def test_a_policy_acts_as_the_network_does_and_remembers_its_previous_actions():
    net = network(previous_action=True, previous_reward=True)
    policy, timestep = Policy(net, stochastic=False), timesteps(SPEC, steps=8, envs=1)
    memory, actions = policy.initial_memory(), []
    for t in range(8):
        action, memory = policy.act(timestep.observation[t, 0].tolist(), memory, reward=t)
        actions.append(action)
    timestep = timestep._replace(
        first=(np.arange(8) == 0)[:, None],
        previous_action=np.roll(actions, 1, axis=0)[:, None],
        previous_reward=np.broadcast_to(np.arange(8.0)[:, None, None], (8, 1, 2)),
    )
    close(scores(net, timestep).argmax(-1), actions)


def test_a_policy_obeys_the_mask_and_samples_only_if_stochastic_and_given_a_key():
    net, legal = toys.with_head(network(), "scores", 0, [5, 0.1, 0]), [[0, 1, 1], [0, 1, 1]]

    def choices(policy, keys):
        seen = np.zeros((2, 4)), policy.initial_memory()
        return {int(a) for key in keys for a in policy.act(*seen, legal=legal, key=key)[0]}

    keys = jax.random.split(KEY, 10)
    assert choices(Policy(net, stochastic=True), keys) == {1, 2}
    assert choices(Policy(net, stochastic=True), [None]) == {1}
    assert choices(Policy(net, stochastic=False), keys) == {1}


def test_a_policy_names_an_input_that_does_not_fit():
    policy = Policy(network(previous_reward=True), stochastic=False)
    memory = policy.initial_memory()
    with pytest.raises(InputError, match=r"observation.*\(2, 4\)"):
        policy.act(np.zeros(4), memory, reward=0)
    with pytest.raises(InputError, match=r"legal.*\(2, 3\)"):
        policy.act(np.zeros((2, 4)), memory, legal=np.ones(3, bool), reward=0)
    with pytest.raises(InputError, match="reward="):
        policy.act(np.zeros((2, 4)), memory)
