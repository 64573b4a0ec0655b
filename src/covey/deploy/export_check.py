"""Checking on random inputs that an exported file acts as its policy does."""

import importlib.util
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from covey.core.errors import InputError
from covey.core.spec import Bytes, Image
from covey.deploy.export_interface import NamedInputs, pack
from covey.kernels.library import reference_only
from covey.maths.arrays import by_name
from covey.networks.network import networks_in
from covey.policies.policy import AbstractPolicy, PolicyMemory

EPISODES = 8
STEPS = 6

RunExported = Callable[[NamedInputs], Any]
"""A function that runs the exported file on a batch, and returns the actions and next memory."""


def check_jax(content: bytes, policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> None:
    """Raise an error if a .jax file does not act as `policy` does."""
    act = jax.jit(jax.export.deserialize(bytearray(content)).call)
    _compare(lambda batch: act(**batch), policy, inputs, "key" if samples else None)


def check_onnx(content: bytes, policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> None:
    """Raise an error if an ONNX file does not load, or does not act as `policy` does."""

    def run_file(batch: NamedInputs) -> Any:
        with np.errstate(all="ignore"):  # ONNX's interpreter computes both branches of a Where.
            return session.run(None, by_name(batch))

    try:
        session = onnx_session(content)
    except Exception as error:  # ONNX Runtime's errors have no common class.
        raise _export_error(f"does not load ({error})") from error
    _compare(run_file, policy, inputs, "noise" if samples else None)


def onnx_session(content: bytes) -> Any:
    """Load a model in ONNX Runtime if that is installed, or else in ONNX's slow interpreter."""
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(content)


def _compare(
    run_file: RunExported, policy: AbstractPolicy, inputs: NamedInputs, randomness: str | None
) -> None:
    """Raise an error if too many of the file's actions or memories differ from the policy's.

    The file begins each step from the policy's memory, so a near tie between two actions affects
    only that step. `randomness` names the input with which the file samples, if it does.
    """

    def act(memory: PolicyMemory, row: NamedInputs) -> tuple[Any, ...]:
        actions, next_memory = policy.act(memory=memory, **row)
        return actions, pack(next_memory), next_memory

    rng = np.random.default_rng(0)
    steps = [_random_inputs(policy, inputs, randomness, time, rng) for time in range(STEPS)]
    memory = jax.tree.map(lambda x: np.stack([x] * EPISODES), policy.initial_memory())
    # The file holds plain JAX, which rounds a bfloat16 network in more places than the kernels do.
    with reference_only(_uses_bfloat16(policy)), jax.default_matmul_precision("highest"):
        lowered = jax.jit(jax.vmap(act)).lower(memory, _split_key(steps[0]))
    run_policy = lowered.compile()
    # With 16 bits, the order of a sum changes the third digit, and near ties are common.
    half_precision = re.search(r"[<x]b?f16>", lowered.as_text())
    tolerance = 0.05 if half_precision else 5e-3
    max_mismatch_rate = 0.15 if half_precision else 0.05

    packed = np.zeros((EPISODES, *inputs["memory"].shape), np.float32)
    action_matches = []
    memory_matches = []
    for step in steps:
        try:
            file_actions, file_memory = run_file(step | {"memory": packed})
        except Exception as error:
            raise _export_error(f"does not run ({error})") from error
        actions, packed, memory = jax.device_get(run_policy(memory, _split_key(step)))
        same_actions = _matches(file_actions, actions, tolerance)
        action_matches.append(same_actions)
        # The memory holds the last action, so it is only compared where the actions are the same.
        acted_alike = same_actions.reshape(EPISODES, -1).all(1)
        memory_matches.append(_matches(file_memory, packed, tolerance).all(1) | ~acted_alike)
    for outputs, matches in (("actions", action_matches), ("memories", memory_matches)):
        mismatch_rate = 1 - np.mean(matches)
        if mismatch_rate > max_mismatch_rate:
            raise _export_error(
                f"does not act as the policy does: {mismatch_rate:.0%} of its {outputs} differ"
            )


def _matches(
    actual: Shaped[np.ndarray, "episode ..."],
    expected: Shaped[np.ndarray, "episode ..."],
    tolerance: float,
) -> Bool[np.ndarray, "episode ..."]:
    if np.issubdtype(expected.dtype, np.integer):
        return np.asarray(actual) == expected
    scale = max(1.0, np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean())
    return np.isclose(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _random_inputs(
    policy: AbstractPolicy,
    inputs: NamedInputs,
    randomness: str | None,
    time: int,
    rng: np.random.Generator,
) -> NamedInputs:
    """Return random inputs for one step of all episodes, without the memory."""
    spec = policy.spec

    def uniform(*shape: int) -> Float[np.ndarray, "episode agent ..."]:
        return rng.random((EPISODES, spec.agents, *shape), np.float32)

    def random_observation(layout: Any, template: Any) -> Shaped[np.ndarray, "episode agent ..."]:
        if np.issubdtype(template.dtype, np.floating):
            return (2 * uniform(*layout.shape) - 1).astype(template.dtype)
        count = 256 if isinstance(layout, Image | Bytes) else 2
        return np.floor(count * uniform(*layout.shape)).astype(template.dtype)

    step: NamedInputs = {
        "observation": jax.tree.map(random_observation, spec.observation, inputs["observation"])
    }
    if "legal" in inputs:
        step["legal"] = np.asarray(inputs["legal"]) & (uniform(*inputs["legal"].shape[1:]) < 0.8)
        step["legal"][..., 0] |= ~step["legal"].any(-1)  # Some action must be legal.
    if "waiting" in inputs:
        step["waiting"] = uniform() < 0.3
    if "alive" in inputs:
        step["alive"] = uniform() < 0.8
        step["alive"][:, 0] |= ~step["alive"].any(-1)  # Some agent must be alive.
    if "hears" in inputs:
        step["hears"] = uniform(spec.agents) < 0.7
    if "reward" in inputs:
        step["reward"] = uniform() if time > 0 else np.zeros((EPISODES, spec.agents), np.float32)
    if randomness == "noise":
        step["noise"] = uniform(*spec.actions.shape)
    if randomness == "key":
        step["key"] = jax.random.key(time)
    return step


def _split_key(step: NamedInputs) -> NamedInputs:
    """Split the batch's key into a key for each episode, as the exported file does."""
    if "key" not in step:
        return step
    return step | {"key": jax.random.split(step["key"], EPISODES)}


def _export_error(fault: str) -> InputError:
    return InputError(
        f"--out: nothing was written, because the exported file {fault}. Try the other format "
        "(.jax or .onnx), or use the policy from Python."
    )


def _uses_bfloat16(policy: AbstractPolicy) -> bool:
    return any(network.config.precision == "bfloat16" for network in networks_in(policy))
