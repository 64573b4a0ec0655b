"""`check_network`, which tests that a network acts as it learns, and forgets at each reset."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from covey.config.loading import EnvArgument, Recipe, load_experiment, split_env
from covey.config.registry import find_algorithm
from covey.core.errors import InputError
from covey.core.rollout import TimeStep
from covey.kernels.library import reference_only
from covey.maths.batching import select, take
from covey.networks.network import Network, networks_in
from covey.planning.plan import make_plan
from covey.planning.task import make_task
from covey.policies.messages import random_steps

STEPS = 24
ENVS = 40
TOLERANCE = 1e-3
"""The largest difference that passes, as a fraction of the size of the numbers compared."""

_PROBLEMS = {
    "outputs": "A sequence gives other outputs than its steps do, one at a time.",
    "state": "A sequence ends in another state than its steps do, one at a time.",
    "reset": "What came before an episode's first step changes that episode's outputs.",
    "future": "A later step of a sequence changes the outputs of an earlier step.",
}


def check_network(
    recipe: Recipe, overrides: Sequence[str] = (), /, *, env: EnvArgument = None
) -> dict[str, float]:
    """Run an experiment's network on random inputs, and raise an `InputError` if it is unsound.

    The arguments are those of `covey.train`. Nothing is trained. The network has its initial
    weights plus noise, so that a layer that starts at zero hides no fault.

    Returns:
        The relative difference that each check found: "outputs" and "state" between the step and
        sequence forms, "reset" for a changed past, and "future" for a changed future.
    """
    settings, env_object = split_env(env)
    experiment = load_experiment(recipe, overrides, **settings)
    task = make_task(experiment.env, env_object)
    plan = make_plan(experiment, task)
    errors = dict.fromkeys(_PROBLEMS, 0.0)
    for group, algo in plan.algorithms.items():
        spec = plan.groups[group].spec(task.spec) if group else task.spec
        in_float32 = algo.network.model_copy(update={"precision": "float32"})
        algo = algo.model_copy(update={"network": in_float32})
        policy = find_algorithm(algo.name).make_policy(algo, spec, jax.random.key(0))
        for network in networks_in(policy):
            for name, error in _measure(network).items():
                errors[name] = max(errors[name], error)

    failures = [
        f"  {name}: {_PROBLEMS[name]} They differ by {error:.2g} of their size."
        for name, error in errors.items()
        if error > TOLERANCE
    ]
    if failures:
        heading = f"algo.network fails {len(failures)} of {len(errors)} checks."
        raise InputError("\n".join([heading, *failures]))
    return errors


def _measure(network: Network) -> dict[str, float]:
    """Return each check's relative difference, which is infinite if there is a NaN."""
    rng = np.random.default_rng(0)

    def add_noise(array: Array) -> np.ndarray:
        weight = np.asarray(array)
        if weight.any():  # A factor close to 1, as in a decay, must stay below 1.
            return weight * rng.uniform(0.9, 1, weight.shape).astype(weight.dtype)
        return rng.normal(0, 0.1, weight.shape).astype(weight.dtype)

    network = eqx.tree_at(lambda net: net.body, network, jax.tree.map(add_noise, network.body))
    steps = random_steps(network.spec, STEPS, ENVS, rng)
    other_steps = random_steps(network.spec, STEPS, ENVS, rng)
    # Environment t is reset only at time t. Of the rest, one is never reset, and some often are.
    first = np.eye(STEPS, ENVS, dtype=bool)
    first[:, STEPS:] = rng.random((STEPS, ENVS - STEPS)) < np.linspace(0, 0.5, ENVS - STEPS)
    steps = steps._replace(first=jnp.asarray(first))
    other_steps = other_steps._replace(first=steps.first)
    with reference_only(True), jax.default_matmul_precision("highest"):
        differences = _compare(network, steps, other_steps)
    return {name: float(np.nan_to_num(x, nan=np.inf)) for name, x in differences.items()}


@jax.jit
def _compare(network: Network, steps: TimeStep, other_steps: TimeStep) -> dict[str, Array]:
    def step(memory: Any, timestep: TimeStep) -> tuple[Any, Any]:
        return network.step(memory, timestep)

    # Learning begins its sequences in the middle of episodes, so this state is not the initial one.
    start, _ = jax.lax.scan(step, network.initial_memory(ENVS), other_steps)
    memory, outputs = network(start, steps)
    step_memory, step_outputs = jax.lax.scan(step, start, steps)

    def change_when(changed: Array, memory: Any) -> Array:
        """Change the inputs of these steps, and measure the change in the other steps' outputs."""
        _, new_outputs = network(memory, select(changed, other_steps, steps))
        return _difference(select(changed, outputs, new_outputs), outputs)

    before_last_reset = jnp.cumsum(steps.first[::-1], axis=0)[::-1] > steps.first
    before_last_reset |= ~steps.first.any(0)
    second_half = jnp.broadcast_to(jnp.arange(STEPS)[:, None] >= STEPS // 2, (STEPS, ENVS))
    return {
        "outputs": _difference(outputs, step_outputs),
        "state": _difference(memory, step_memory),
        "reset": change_when(before_last_reset, take(start, np.s_[::-1])),
        "future": change_when(second_half, start),
    }


def _difference(actual: Any, expected: Any) -> Float[Array, ""]:
    """Return the largest difference in any array, as a fraction of that array's largest number."""

    def relative(x: Array, y: Array) -> Array:
        largest = jnp.abs(jnp.float32(y)).max(initial=1e-6)
        return jnp.abs(jnp.float32(x) - jnp.float32(y)).max(initial=0) / largest

    return jnp.array([0, *jax.tree.leaves(jax.tree.map(relative, actual, expected))]).max()
