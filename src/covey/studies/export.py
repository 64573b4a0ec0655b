"""A policy as one file that needs only JAX, or only an ONNX runtime, to run."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from covey.core.errors import InputError
from covey.core.plugins import import_extra
from covey.core.rollout import blank_timestep
from covey.core.step import Observation
from covey.kernels.library import reference_only
from covey.networks.policy import AbstractPolicy, Action, PolicyMemory, draw_noise
from covey.runs.run import Run
from covey.studies.outputs import output_path, write

PLATFORMS = ("cpu", "cuda")


def export(
    run: Run | str | Path,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    best: bool = False,
    greedy: bool | None = None,
    group: str | None = None,
    trust: bool = False,
) -> Path:
    """Write a seed's policy as one file.

    Args:
        out: A .jax file, for `jax.export.deserialize`, or an .onnx. By default RUN/policy.jax.
        greedy: Whether PPO takes its likeliest action or samples. By default, as it was scored.
        group: Only this group's policy, whose agents are its seats.
    """
    run = Run(run, trust=trust)
    path = output_path(out or run.path / "policy.jax", ".jax", ".onnx")
    policy = run.policy(seed, best=best, group=group)
    if greedy is False and not policy.stochastic:
        raise InputError("--sample: this policy is always greedy, as Q-learning's are.")
    greedy = run.experiment.eval.greedy if greedy is None else greedy
    if not group and any(
        x.play == "random" or x.play.startswith("py:") for x in run.experiment.groups.values()
    ):
        raise InputError("--group: random and scripted groups are not exported. Name another.")
    if _is_onnx(path):
        return write(path, as_onnx(policy, greedy=greedy).SerializeToString())
    return write(path, bytes(exported(policy, greedy=greedy).serialize()))


def exported(policy: AbstractPolicy, *, greedy: bool) -> jax.export.Exported:
    """`Policy.act` for a batch of any size. Its arguments are keywords, and all are required."""
    one, batch = _inputs(policy), jax.export.symbolic_shape("batch")
    inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*batch, *x.shape), x.dtype), one)
    if policy.stochastic and not greedy:
        inputs["key"] = jax.eval_shape(jax.random.key, 0)
    # A GPU would otherwise multiply with fewer bits than a CPU.
    with reference_only(True), jax.default_matmul_precision("highest"):
        act = jax.jit(partial(_act_in_batch, policy))
        return jax.export.export(act, platforms=PLATFORMS)(**inputs)


def as_onnx(policy: AbstractPolicy, *, greedy: bool) -> Any:
    """The same as an ONNX model, which samples with the noise that it is given."""
    graph = import_extra("covey.studies.onnx_graph", "onnx", "An ONNX file")
    inputs = _inputs(policy)
    if policy.stochastic and not greedy:
        inputs["noise"] = draw_noise(jax.random.key(0), policy.spec)

    def act(**row: Any) -> dict[str, Array]:
        return dict(zip(("actions", "next_memory"), _act(policy, **row), strict=True))

    with reference_only(True):
        return graph.to_onnx(act, inputs)


def signature(path: Path) -> str:
    """The arguments and results of an exported policy, a line for each."""
    if _is_onnx(path):
        import onnx

        graph = onnx.load(path, format="protobuf").graph
        taken, given = (
            {x.name: onnx.helper.printable_type(x.type) for x in side}
            for side in (graph.input, graph.output)
        )
    else:
        loaded = jax.export.deserialize(bytearray(path.read_bytes()))
        shapes = [array.str_short() for array in (*loaded.in_avals, *loaded.out_avals)]
        taken = jax.tree.unflatten(loaded.in_tree, shapes[:-2])[1]
        given = {"actions": shapes[-2], "memory": shapes[-1]}
    takes, gives = ([f"  {name}: {x}" for name, x in side.items()] for side in (taken, given))
    return "\n".join(["Takes", *takes, "Gives", *gives])


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _inputs(policy: AbstractPolicy) -> dict[str, Any]:
    """One row of each array that the policy reads."""
    blank = blank_timestep(policy.spec)
    one: dict[str, Any] = {
        "observation": blank.observation,
        "memory": _pack(policy.initial_memory()),
    }
    if blank.legal is not None:
        one["legal"] = blank.legal
    if policy.spec.sleeps:
        one["waiting"] = blank.waiting
    if policy.reads_reward:
        one["reward"] = blank.previous_reward
    return one


def _act_in_batch(
    policy: AbstractPolicy, **inputs: Any
) -> tuple[Action, Float[Array, "batch memory"]]:
    if "key" in inputs:
        inputs["key"] = jax.random.split(inputs["key"], inputs["memory"].shape[0])
    return jax.vmap(partial(_act, policy))(**inputs)


def _act(
    policy: AbstractPolicy, observation: Observation, memory: Float[Array, " memory"], **more: Array
) -> tuple[Action, Float[Array, " memory"]]:
    flat, unravel = ravel_pytree(policy.initial_memory()[:2])
    network, previous_action = unravel(
        jnp.where(memory[0] == 0, flat, memory[1:].astype(flat.dtype))
    )
    before = PolicyMemory(network, previous_action, first=memory[0] == 0)
    if "reward" in more:
        more["reward"] = jnp.where(before.first, 0, more["reward"])
    actions, after = policy.act(observation, before, **more)
    return actions, _pack(after)


def _pack(memory: PolicyMemory) -> Float[Array, " memory"]:
    """One row of numbers. Its first is 0 when an episode begins, so a row of zeros begins one."""
    return ravel_pytree((~memory.first, memory[:2]))[0].astype(jnp.float32)
