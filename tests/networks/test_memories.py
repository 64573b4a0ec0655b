"""The memories match worked values, and give the same results however a sequence is cut."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from kernel_cases import assert_close
from toys import close, quickly, slow

from covey.core.rollout import blank_timestep
from covey.learning.config import OptimiserConfig
from covey.learning.optimiser import Optimiser
from covey.maths.arrays import by_name, with_leaves
from covey.maths.averages import single
from covey.maths.batching import take
from covey.networks.config import NetworkConfig
from covey.networks.memories import make_memory
from covey.networks.network import Network
from covey.networks.torsos import Head

KEY = jax.random.key(0)
STEPS = 6
ROWS = 2
INPUTS = 3
WIDTH = 4
OPTIONS = {"lru": {"states": 5}}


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


def in_pieces(memory, inputs, first, length):
    """Run a memory over consecutive pieces of a sequence. Return every step's output."""
    pieces = jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]), (inputs, first))
    state = initial_state(memory, first.shape[1])
    _, outputs = jax.lax.scan(lambda state, piece: memory(state, *piece), state, pieces)
    return jax.lax.collapse(outputs, 0, 2)


@pytest.mark.parametrize("kind", [slow("gru"), slow("lstm"), slow("mingru"), "lru"])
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


def test_the_lru_matches_worked_values():
    values = {"decay/nu": np.log(-np.log(0.6)), "decay/theta": np.log(np.pi / 2)}
    values |= {"log_gain": np.log(0.8), "input_weight": [[1, 0]], "output_weight": [[1], [0]]}
    lru = with_values(memory_of("lru", 1, 1, states=1), values)
    x = one_row(1, 2, 0, 1)
    first = starting_at(0, 3, steps=4)

    def step(state, now):
        state, y = lru.recurrence(state, *take(now, jnp.newaxis))
        return state, (state.parts, y)

    _, (h, y) = jax.lax.scan(step, initial_state(lru, 1), (x, first))
    close(h, [[0.8, 0], [1.6, 0.48], [-0.288, 0.96], [0.8, 0]])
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
    (state,), _ = quickly(Network.__call__, network, memory, timestep)
    close(state.parts, [1.001 * 0.999**100] * 2)


@pytest.mark.parametrize("name", ["adamw", slow("py:optax:adamw")])
def test_weight_decay_spares_only_the_lrus_decay(name):
    optimiser = Optimiser(OptimiserConfig(optimiser=name, weight_decay=0.5))
    lru = memory_of("lru")

    def step(lru):
        def flat_loss(_):
            return single(jnp.float32(0)), {}

        return optimiser.minimise(flat_loss, lru, optimiser.init(lru), jnp.float32(1))[0]

    before = by_name(lru)
    for leaf, after in by_name(quickly(step, lru)).items():
        close(after, before[leaf] * (1 if leaf.startswith("decay/") else 0.5))
