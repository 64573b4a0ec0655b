"""The memories match worked values, and give the same results however a sequence is cut."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import toys
from kernel_cases import assert_close
from toys import close, quickly, slow

from covey.core.rollout import blank_timestep
from covey.kernels import library
from covey.learning.config import OptimiserConfig
from covey.learning.optimiser import Optimiser
from covey.maths.arrays import by_name, with_leaves
from covey.maths.averages import single
from covey.maths.batching import take
from covey.networks.config import GTrXLOptions, NetworkConfig
from covey.networks.gtrxl import ResidualGate
from covey.networks.memories import make_memory
from covey.networks.network import Network
from covey.networks.torsos import Head, Inputs

KEY = jax.random.key(0)
STEPS = 6
ROWS = 2
INPUTS = 3
WIDTH = 4
OPTIONS = {"lru": {"states": 5}, "gtrxl": {"context": 2, "heads": 2}}


def memory_of(kind, inputs=INPUTS, width=WIDTH, **options):
    """Return a memory with random weights. It is quicker to draw them than to compile its own."""
    options = OPTIONS.get(kind, {}) | options
    return randomised(jax.eval_shape(lambda: make_memory(kind, inputs, width, KEY, options)))


def network_of(kind, **settings):
    config = NetworkConfig(memory=kind, layers=(), standardise=False, **settings)
    heads = {"scores": Head((1,), 1.0)}
    return randomised(jax.eval_shape(lambda: Network(config, toys.spec(), heads, KEY)))


def randomised(shapes):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes)


def with_values(module, values):
    """Return the module with the named weights set, and all the others zero."""
    leaves = {name: np.zeros_like(leaf) for name, leaf in by_name(module).items()}
    for name, value in values.items():
        leaves[name][...] = value
    return with_leaves(module, leaves)


def initial_state(memory, rows):
    return jax.tree.map(lambda leaf: jnp.stack([leaf] * rows), memory.initial())


def one_row(*values):
    """Return inputs [time, row, input] of one row and one input."""
    return np.float32(values)[:, None, None]


def starting_at(*starts, steps):
    return np.isin(np.arange(steps), starts)[:, None]


@jax.jit
def run_whole(memory, inputs, first):
    return memory(initial_state(memory, first.shape[1]), inputs, first)[1]


def states_and_outputs(memory, state, inputs, first):
    """Run a memory step by step. Return the state after each step, and each output."""

    def step(state, now):
        state, outputs = memory(state, *take(now, jnp.newaxis))
        return state, (state, outputs[0])

    return jax.lax.scan(step, state, (inputs, first))[1]


def in_pieces(memory, inputs, first, length):
    """Run a memory over consecutive pieces of a sequence. Return every step's output."""
    pieces = jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]), (inputs, first))
    state = initial_state(memory, first.shape[1])
    _, outputs = jax.lax.scan(lambda state, piece: memory(state, *piece), state, pieces)
    return jax.lax.collapse(outputs, 0, 2)


@pytest.mark.parametrize(
    "kind", [slow("gru"), slow("lstm"), slow("mingru"), "lru", "highway", "gtrxl"]
)
def test_cutting_a_sequence_changes_nothing_and_no_gradient_crosses_a_reset(kind):
    rng = np.random.default_rng(1)
    inputs = rng.standard_normal((STEPS, ROWS, INPUTS), np.float32)
    # The first row plays one episode. The second begins another in the middle of the second half.
    first = np.concatenate([starting_at(0, steps=STEPS), starting_at(0, 4, steps=STEPS)], axis=1)
    d_outputs = rng.standard_normal((STEPS, ROWS, WIDTH), np.float32)
    d_outputs[:4] = 0

    @jax.jit(static_argnums=2)
    def outputs_and_gradients(memory, inputs, length):
        outputs, backward = jax.vjp(lambda *x: in_pieces(*x, first, length), memory, inputs)
        return outputs, backward(d_outputs)

    memory = memory_of(kind)
    whole = outputs_and_gradients(memory, inputs, STEPS)
    assert_close(outputs_and_gradients(memory, inputs, STEPS // 2), whole)
    assert_close(outputs_and_gradients(memory, inputs, 1), whole)

    _, (_, d_inputs) = whole
    assert d_inputs[2:4, 0].all() and d_inputs[4:, 1].all()
    assert not d_inputs[:4, 1].any()


def test_the_highway_mingru_matches_worked_values():
    # The layer has no bias, so a second input of 1 supplies p = ln 3.
    weight = np.zeros((2, 6))
    weight[0, 0] = 1
    weight[1, 4] = np.log(3)
    highway = with_values(memory_of("highway", 2, 2), {"weight": weight})
    x = np.concatenate([one_row(1, -np.log(3), 2), one_row(1, 1, 1)], axis=-1)
    h, y = states_and_outputs(highway, initial_state(highway, 1), x, starting_at(0, 2, steps=3))
    close(h[..., 0], [0.75, 0.5, 1.25])
    close(y[..., 0], [0.8125, 0.100347, 1.4375])


@pytest.mark.parametrize("kind", ["highway", slow("lru"), slow("gtrxl")])
def test_the_heads_read_only_the_last_layer_of_a_stack_that_passes_its_inputs_on(kind):
    torso = network_of(kind, memory_width=WIDTH, memory_layers=2).body
    x = one_row(1, 2, 3)
    first = starting_at(0, steps=3)

    def both_ways():
        _, outputs = torso(initial_state(torso, 1), Inputs([x], x[..., :0], first))
        features = x
        for memory in torso.memories:
            _, features = memory(initial_state(memory, 1), features, first)
        return outputs["scores"], torso.heads["scores"](features)

    assert_close(*quickly(both_ways))


def test_a_gate_with_zero_matrices_passes_most_of_its_input_on():
    def gated():
        gate = ResidualGate(1, GTrXLOptions().gate_bias, KEY)
        gate = jax.tree.map(lambda leaf: leaf if leaf.ndim == 1 else 0 * leaf, gate)
        return gate(one_row(1, -2), one_row(5, 7))

    close(quickly(gated), [0.880797, -2 * 0.880797])


@pytest.mark.parametrize(
    ("starts", "expected"), [([0], [1, 1.5, 3, 6]), ([0, 2], [1, 1.5, 6, 8])], ids=["one", "two"]
)
def test_attention_with_zero_scores_averages_the_episodes_last_steps(starts, expected):
    attention = memory_of("gtrxl", 1, 1, heads=1).attention
    attention = with_values(attention, {"value_weight": 1, "output/weight": 1})
    x = one_row(1, 2, 6, 10)
    close(run_whole(attention, x, starting_at(*starts, steps=4)), expected)


def test_attention_in_pieces_matches_a_loop_over_steps_and_heads(monkeypatch):
    monkeypatch.setattr(GTrXLOptions, "PIECE_STEPS", 4)
    attention = memory_of("gtrxl", context=3).attention
    x = np.random.default_rng(1).standard_normal((STEPS, WIDTH), np.float32)
    attended = np.zeros((STEPS, 2, 2))
    for t, head in np.ndindex(STEPS, 2):
        distances = np.arange(min(t, 3) + 1)
        angles = distances[:, None] * [1, 0.01]
        positions = np.hstack([np.sin(angles), np.cos(angles)]) @ attention.position_weight[:, head]
        query = (x[t] @ attention.query.weight + attention.query.bias).reshape(2, 2)[head]
        keys = x[t - distances] @ attention.key_weight[:, head]
        scores = keys @ (query + attention.content_bias[head])
        scores += positions @ (query + attention.position_bias[head])
        values = x[t - distances] @ attention.value_weight[:, head]
        attended[t, head] = scipy.special.softmax(scores / np.sqrt(2)) @ values
    expected = attended.reshape(STEPS, WIDTH) @ attention.output.weight + attention.output.bias
    close(run_whole(attention, x[:, None], starting_at(0, steps=STEPS)), expected.clip(0))


def test_the_lru_matches_worked_values():
    values = {"decay/nu": np.log(-np.log(0.6)), "decay/theta": np.log(np.pi / 2)}
    values |= {"log_gain": np.log(0.8), "input_weight": [[1, 0]], "output_weight": [[1], [0]]}
    lru = with_values(memory_of("lru", 1, 1, states=1), values)
    x = one_row(1, 2, 0, 1)
    first = starting_at(0, 3, steps=4)
    h, y = states_and_outputs(lru.recurrence, initial_state(lru, 1), x, first)
    close(h.parts, [[0.8, 0], [1.6, 0.48], [-0.288, 0.96], [0.8, 0]])
    close(y, [0.8, 1.6, -0.288, 0.8])


@pytest.mark.slow
def test_the_lru_starts_in_its_ring_with_states_of_equal_variance():
    options = {"states": 500, "min_radius": 0.5, "max_radius": 0.8, "max_phase": 1}
    lru = quickly(lambda: make_memory("lru", 2, 2, KEY, options))
    real, imag = np.split(np.asarray(lru.decay()), 2)
    a = real + 1j * imag
    close(
        [abs(a).min(), abs(a).max(), np.angle(a).min(), np.angle(a).max()], [0.5, 0.8, 0, 1], 0.02
    )
    close(np.exp(lru.log_gain) ** 2 + abs(a) ** 2, 1)


def test_the_lru_decays_in_float32_when_the_network_computes_in_bfloat16():
    network = network_of("lru", memory_width=1, precision="bfloat16")
    network = with_values(network, {"body/memories/0/decay/nu": np.log(-np.log(0.999))})
    network = eqx.tree_at(lambda n: n.body.memories[0].decay.theta, network, np.float32([-30]))
    timestep = jax.tree.map(
        lambda x: np.broadcast_to(x, (100, 1, *x.shape)), blank_timestep(toys.spec())
    )
    timestep = timestep._replace(first=np.zeros((100, 1), bool))
    memory = jax.tree.map(lambda x: x + 1.001, network.initial_memory(1))
    with library.reference_only(True):  # Only plain JAX holds its arrays in bfloat16.
        (state,), _ = quickly(Network.__call__, network, memory, timestep)
    close(state.parts, [1.001 * 0.999**100] * 2)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adamw", {"weight_decay": 0.5}),
        slow("py:optax:adamw", {"weight_decay": 0.5}),
        ("py:optax:adafactor", {"optimiser_options": {"weight_decay_rate": 0.5}}),
    ],
)
def test_weight_decay_spares_only_the_lrus_decay(name, settings):
    optimiser = Optimiser(OptimiserConfig(optimiser=name, **settings))
    lru = memory_of("lru")

    def step(lru):
        def flat_loss(_):
            return single(jnp.float32(0)), {}

        return optimiser.minimise(flat_loss, lru, optimiser.init(lru), jnp.float32(1))[0]

    before = by_name(lru)
    for leaf, after in by_name(quickly(step, lru)).items():
        close(after, before[leaf] * (1 if leaf.startswith("decay/") else 0.5))
