"""Playing an exported file against its policy, on made-up inputs, before the file is written."""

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
from covey.maths.arrays import by_name
from covey.policies.policy import AbstractPolicy, PolicyMemory

EPISODES = 8
STEPS = 6

Play = Callable[[NamedInputs], Any]
"""It gives the actions and the next memory, for a batch."""


def check_jax(content: bytes, policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> None:
    """Refuse a .jax file that does not act as `policy` does."""
    act = jax.jit(jax.export.deserialize(bytearray(content)).call)
    _compare(lambda given: act(**given), policy, inputs, "key" if samples else None)


def check_onnx(content: bytes, policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> None:
    """Refuse an ONNX file that does not load, or does not act as `policy` does."""

    def play(given: NamedInputs) -> Any:
        with np.errstate(all="ignore"):  # ONNX's interpreter computes both sides of a choice.
            return session.run(None, by_name(given))

    try:
        session = onnx_session(content)
    except Exception as error:  # ONNX Runtime's errors have no common class.
        raise _refusal(f"does not load ({error})") from error
    _compare(play, policy, inputs, "noise" if samples else None)


def onnx_session(content: bytes) -> Any:
    """Load a model in ONNX Runtime if that is installed, or else in ONNX's slow interpreter."""
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(content)


def _compare(
    play: Play, policy: AbstractPolicy, inputs: NamedInputs, randomness: str | None
) -> None:
    """Both begin each step from the policy's memory, so that a near tie spoils only that step."""

    def act(memory: PolicyMemory, row: NamedInputs) -> tuple[Any, ...]:
        actions, later = policy.act(memory=memory, **row)
        return actions, pack(later), later

    rng = np.random.default_rng(0)
    steps = [_made_up(policy, inputs, randomness, time, rng) for time in range(STEPS)]
    memory = jax.tree.map(lambda x: np.stack([x] * EPISODES), policy.initial_memory())
    with jax.default_matmul_precision("highest"):
        lowered = jax.jit(jax.vmap(act)).lower(memory, _by_row(steps[0]))
    reference = lowered.compile()
    # With 16 bits, the order of a sum changes the third digit, and near ties are common.
    half_precision = re.search(r"[<x]b?f16>", lowered.as_text())
    tolerance, allowed = (0.05, 0.15) if half_precision else (5e-3, 0.05)

    packed = np.zeros((EPISODES, *inputs["memory"].shape), np.float32)
    action_matches = []
    memory_matches = []
    for step in steps:
        try:
            file_actions, file_memory = play(step | {"memory": packed})
        except Exception as error:
            raise _refusal(f"does not run ({error})") from error
        actions, packed, memory = jax.device_get(reference(memory, _by_row(step)))
        same = _matches(file_actions, actions, tolerance)
        action_matches.append(same)
        # Memory holds the last action, so it can only be compared where that is the same.
        acted_alike = same.reshape(EPISODES, -1).all(1)
        memory_matches.append(_matches(file_memory, packed, tolerance).all(1) | ~acted_alike)
    for what, matches in (("actions", action_matches), ("memories", memory_matches)):
        if (share := 1 - np.mean(matches)) > allowed:
            raise _refusal(f"does not act as the policy does: {share:.0%} of its {what} differ")


def _matches(
    found: Shaped[np.ndarray, "episode ..."],
    wanted: Shaped[np.ndarray, "episode ..."],
    tolerance: float,
) -> Bool[np.ndarray, "episode ..."]:
    if np.issubdtype(wanted.dtype, np.integer):
        return np.asarray(found) == wanted
    scale = max(1.0, np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).mean())
    return np.isclose(found, wanted, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _made_up(
    policy: AbstractPolicy,
    inputs: NamedInputs,
    randomness: str | None,
    time: int,
    rng: np.random.Generator,
) -> NamedInputs:
    """Return a step's inputs for all episodes, without the memory."""
    spec = policy.spec

    def uniform(*shape: int) -> Float[np.ndarray, "episode agent ..."]:
        return rng.random((EPISODES, spec.agents, *shape), np.float32)

    def observed(layout: Any, like: Any) -> Shaped[np.ndarray, "episode agent ..."]:
        if np.issubdtype(like.dtype, np.floating):
            return (2 * uniform(*layout.shape) - 1).astype(like.dtype)
        count = 256 if isinstance(layout, Image | Bytes) else 2
        return np.floor(count * uniform(*layout.shape)).astype(like.dtype)

    step: NamedInputs = {
        "observation": jax.tree.map(observed, spec.observation, inputs["observation"])
    }
    if "legal" in inputs:
        step["legal"] = np.asarray(inputs["legal"]) & (uniform(*inputs["legal"].shape[1:]) < 0.8)
        step["legal"][..., 0] |= ~step["legal"].any(-1)
    if "waiting" in inputs:
        step["waiting"] = uniform() < 0.3
    if "alive" in inputs:
        step["alive"] = uniform() < 0.8
        step["alive"][:, 0] |= ~step["alive"].any(-1)
    if "reward" in inputs:
        step["reward"] = uniform() if time else np.zeros((EPISODES, spec.agents), np.float32)
    if randomness == "noise":
        step["noise"] = uniform(*spec.actions.shape)
    if randomness == "key":
        step["key"] = jax.random.key(time)
    return step


def _by_row(step: NamedInputs) -> NamedInputs:
    """A file takes one key for a batch, and the policy one for each episode."""
    return step | {"key": jax.random.split(step["key"], EPISODES)} if "key" in step else step


def _refusal(fault: str) -> InputError:
    return InputError(
        f"--out: nothing was written, because the exported file {fault}. Try the other format "
        "(.jax or .onnx), or use the policy from Python."
    )
