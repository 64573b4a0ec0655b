"""A policy as one file that needs only JAX, or only an ONNX runtime, to run."""

from functools import partial
from pathlib import Path
from typing import Any

import jax

from covey.core.errors import InputError
from covey.core.outputs import output_path, write
from covey.core.plugins import import_extra
from covey.deploy.export_check import check_jax, check_onnx
from covey.deploy.export_interface import NamedInputs, act_in_batch, act_on_row, example_inputs
from covey.envs.config import OBJECT_ID
from covey.kernels.library import reference_only
from covey.policies.policy import AbstractPolicy
from covey.runs.run import Run, replay_settings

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
    """Write a seed's policy as one file, once that has been seen to act as the policy does.

    Args:
        out: A .jax file, for `jax.export.deserialize`, or an .onnx. By default RUN/policy.jax.
        greedy: Whether PPO takes its likeliest action or samples. By default, as it was scored.
        group: Only this group's policy, whose agents are its seats.
    """
    run = Run(run, trust=trust)
    path = output_path(out or run.path / "policy.jax", ".jax", ".onnx")
    policy = run.policy(seed, best=best, group=group)
    _refuse_fixed_groups(run, group)
    if greedy is False and not policy.stochastic:
        raise InputError("--sample: this policy is always greedy, as Q-learning's are.")
    if greedy is None:
        greedy = run.experiment.eval.greedy
    samples = policy.stochastic and not greedy
    inputs = example_inputs(policy, alive=not policy.decentralised and _loses_agents(run))
    if _is_onnx(path):
        content = _as_onnx(policy, inputs, samples)
        check_onnx(content, policy, inputs, samples)
    else:
        content = _as_jax(policy, inputs, samples)
        check_jax(content, policy, inputs, samples)
    return write(path, content)


def _refuse_fixed_groups(run: Run, wanted: str | None) -> None:
    groups = run.experiment.groups
    trained = [name for name, group in groups.items() if group.learns or name in run.plan.frozen]
    for name in [wanted] if wanted else groups:
        if name not in trained:
            raise InputError(
                f"--group: '{name}' is played by {groups[name].play}, and random and scripted "
                f"groups are not exported. Name another: {', '.join(trained)}."
            )


def _loses_agents(run: Run) -> bool:
    """Whether an agent may be out while the others play on."""
    if run.spec.agents == 1:
        return False
    if run.spec.cuts_agents or run.experiment.env.id == OBJECT_ID:
        return True
    _, task = replay_settings(run, (), None, "an export")
    if task.spec.cuts_agents:  # Format 1 did not record this.
        return True
    _, first = jax.eval_shape(task.env.reset, jax.random.key(0))
    return first.alive is not None


def _as_jax(policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> bytes:
    """Serialise `Policy.act` for a batch of any size. Its arguments are required keywords."""
    batch = jax.export.symbolic_shape("batch")
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*batch, *x.shape), x.dtype), inputs)
    if samples:
        shapes["key"] = jax.eval_shape(jax.random.key, 0)
    act = jax.jit(partial(act_in_batch, policy))
    # A GPU would otherwise multiply with fewer bits than a CPU.
    with reference_only(True), jax.default_matmul_precision("highest"):
        try:
            return bytes(jax.export.export(act, platforms=PLATFORMS)(**shapes).serialize())
        except InputError:
            raise
        except (NotImplementedError, ValueError) as error:  # As for a callback to Python.
            reason = str(error).partition("\n")[0]
            raise InputError(f"JAX cannot export this policy: {reason}") from error


def _as_onnx(policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> bytes:
    """Serialise the same as an ONNX model, which samples with the noise that it is given."""
    graph = import_extra("covey.deploy.onnx", "onnx", "An ONNX file")
    if samples:
        shape = (policy.spec.agents, *policy.spec.actions.shape)
        inputs = inputs | {"noise": jax.ShapeDtypeStruct(shape, "float32")}

    def act(**row: Any) -> dict[str, jax.Array]:
        actions, memory = act_on_row(policy, **row)
        return {"actions": actions, "next_memory": memory}

    with reference_only(True):
        return graph.to_onnx(act, inputs).SerializeToString()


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
