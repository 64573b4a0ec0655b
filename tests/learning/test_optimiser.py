"""AdamW, and Optax's transformations by factory."""

import jax
import jax.numpy as jnp
import optax
import pytest
import toys
from stopping import StopAt, contents
from toys import close, quickly, same

import covey
from covey import InputError
from covey.extend import Mean, Optimiser, OptimiserConfig, RunningNormaliser
from covey.runs.folder import RunFolder

SEEN = RunningNormaliser(jnp.array([3.0]), jnp.array([4.0]), jnp.array(100.0))
WEIGHTS = {"b": jnp.array([2.0]), "seen": SEEN, "w": jnp.array([[1.0, -1.0]])}


def stepped(steps=1, **settings):
    """After steps at rate 0.1 down a slope of 3 in `b` and of (4, 0) in `w`."""
    optimiser = Optimiser(OptimiserConfig(**settings))

    def loss(weights):
        return Mean(3 * weights["b"][0] + 4 * weights["w"][0, 0], 1.0), {}

    def run(weights):
        state = optimiser.init(weights)
        for _ in range(steps):
            weights, state, _ = optimiser.minimise(loss, weights, state, 0.1)
        return weights

    weights = quickly(run, WEIGHTS)
    same(weights["seen"], SEEN)
    return [*weights["b"], *weights["w"][0]]


def only_b(learning_rate):
    return optax.partition(
        {"b": optax.sgd(learning_rate), "w": optax.set_to_zero()}, {"b": "b", "w": "w"}
    )


def fixed_rate():
    return optax.sgd(0.1)


def nothing(learning_rate):
    return None


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"optimiser": "AdamW", "weight_decay": 0.5}, [1.8, 0.85, -0.95]),
        ({"optimiser": "adamw"}, [1.898, 0.899, -0.999]),
        ({"optimiser": "py:optax:adamw", "weight_decay": 0.5}, [1.8, 0.85, -0.95]),
        ({"optimiser": "py:optax:sgd"}, [1.7, 0.6, -1]),
        ({"optimiser": "py:optax:sgd", "max_grad_norm": 1}, [1.94, 0.92, -1]),
        (
            {"optimiser": "py:optax:sgd", "optimiser_options": {"momentum": 0.5}, "steps": 2},
            [1.25, 0, -1],
        ),
        ({"optimiser": "py:test_optimiser:only_b"}, [1.7, 1, -1]),
    ],
)
def test_a_step_moves_the_weights_as_worked_by_hand_and_never_the_statistics(settings, expected):
    close(stepped(**settings), expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo.optimiser=sgd", "adam, radam, adamw, muon or py:MODULE:FACTORY"),
        ("algo.weight_decay=0.1", "algo.weight_decay: this needs algo.optimiser=adamw"),
        ("algo.optimiser_options.b1=0.5", "algo.optimiser_options: these need"),
        (
            "algo.optimiser=py:optax:sgd algo.weight_decay=0.1",
            "must take an argument `weight_decay`",
        ),
        (
            "algo.optimiser=py:optax:sgd algo.optimiser_options.momentun=0.9",
            "Did you mean 'momentum'",
        ),
        ("algo.optimiser=py:optax:sgd algo.optimiser_options.learning_rate=1", "use algo.lr"),
        ("algo.optimiser=py:optax:scale_by_adam", "must take an argument `learning_rate`"),
        ("algo.optimiser=py:test_optimiser:fixed_rate", "must take an argument `learning_rate`"),
        ("algo.optimiser=py:test_optimiser:nothing", "must return an Optax optimiser"),
    ],
)
def test_what_would_be_ignored_or_misread_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        covey.train("ppo", overrides.split(), env=toys.Ticker(), algo={"network": toys.LINEAR})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "optimiser"),
    [
        ("ppo", "adamw"),
        ("ppo", "py:optax:lion"),
        ("vdn", "py:optax:lamb"),
        ("vdn", "py:optax.contrib:muon"),
        ("ppo", "muon"),
        ("qmix", "muon"),
    ],
)
def test_a_run_learns_with_it_and_resumes_exactly(preset, optimiser):
    settings = {
        "algo": {"optimiser": optimiser, "lr": 5e-4 if "lion" in optimiser else 3e-3},
        "total_steps": 6e4,
    }
    settings |= {"env": "py:toys:Recall", "eval": {"points": 1}}
    whole = covey.train(preset, out="whole", **settings)
    covey.train(preset, out="parts", monitor=StopAt(2e4), **settings)
    assert contents(covey.resume("parts").path) == contents(whole.path)
    assert whole.result["return"] > 0.95
    stored = RunFolder("whole").checkpoints.load_newest(("learner/optimiser/",))
    assert any(name.endswith("memories/0/hidden_weight") for name in stored)


@pytest.mark.parametrize("name", ["adam", "radam"])
def test_twenty_steps_are_those_of_optax(name):
    ours = Optimiser(OptimiserConfig(optimiser=name, adam_eps=1e-6, max_grad_norm=1e9))
    theirs, start = getattr(optax, name)(0.01, eps=1e-6), {"w": jnp.linspace(-2, 3, 37)}

    def height(weights):
        return (weights["w"] ** 4).sum()

    def step(now, _):
        a, a_state, _ = ours.minimise(lambda x: (Mean(height(x), 1.0), {}), *now[:2], 0.01)
        change, b_state = theirs.update(jax.grad(height)(now[2]), now[3])
        return (a, a_state, optax.apply_updates(now[2], change), b_state), None

    a, _, b, _ = jax.lax.scan(step, (start, ours.init(start), start, theirs.init(start)), None, 20)[
        0
    ]
    close(a["w"], b["w"], 1e-4)
