"""Exporting a policy as one file that needs only JAX, or only an ONNX runtime, to run."""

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
from covey.policies.joint import JointPolicy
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
    """Write a seed's policy as one file, after checking that the file acts as the policy does.

    Args:
        out: A .jax file, for `jax.export.deserialize`, or an .onnx file. The default is
            RUN/policy.jax.
        seed: The number of the seed whose policy is exported.
        best: Export the seed's best policy, and not its final policy.
        greedy: Whether a stochastic policy takes its likeliest action or samples one. By default,
            it acts as it did in its evaluations.
        group: Export only this group's policy, whose agents are the group's seats.
    """
    run = Run(run, trust=trust)
    path = output_path(out or run.path / "policy.jax", ".jax", ".onnx")
    policy = run.policy(seed, best=best, group=group)
    _check_groups_exportable(run, group)
    if group and policy.channel:
        _check_hears_no_other_group(run, group)
    if greedy is False and not policy.stochastic:
        raise InputError("--sample: this policy is always greedy, as Q-learning's are.")
    if greedy is None:
        greedy = run.experiment.eval.greedy
    samples = policy.stochastic and not greedy
    reads_alive = not policy.decentralised and _agents_can_die(run)
    inputs = example_inputs(policy, alive=reads_alive)
    if _is_onnx(path):
        content = _as_onnx(policy, inputs, samples)
        check_onnx(content, policy, inputs, samples)
    else:
        content = _as_jax(policy, inputs, samples)
        check_jax(content, policy, inputs, samples)
    return write(path, content)


def _check_groups_exportable(run: Run, chosen_group: str | None) -> None:
    """Raise an error if the export would include a group that has no network."""
    groups = run.plan.groups
    trained = [name for name, group in groups.items() if group.learns or name in run.plan.frozen]
    exported = [chosen_group] if chosen_group else list(groups)
    for name in exported:
        if name not in trained:
            raise InputError(
                f"--group: '{name}' is played by {groups[name].play}, and random and scripted "
                f"groups are not exported. Name another: {', '.join(trained)}."
            )


def _check_hears_no_other_group(run: Run, group: str) -> None:
    whole = run.policy_template(run.spec)
    if isinstance(whole, JointPolicy) and whole.speakers(group):
        raise InputError(
            f"--group: '{group}' hears other groups (algo.network.communication), so it cannot act "
            "alone. Leave --group out, to export them together."
        )


def _agents_can_die(run: Run) -> bool:
    """Return whether an agent may leave an episode while the other agents play on."""
    if run.spec.agents == 1:
        return False
    if run.spec.cuts_agents:
        return True
    if run.experiment.env.id == OBJECT_ID:  # The object cannot be made again to find out.
        return True
    _, task = replay_settings(run, (), None, "an export")
    if task.spec.cuts_agents:  # The spec that a run of format 1 stored does not record this.
        return True
    _, first_step = jax.eval_shape(task.env.reset, jax.random.key(0))
    return first_step.alive is not None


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
        except (NotImplementedError, ValueError) as error:  # A callback to Python does this.
            reason = str(error).partition("\n")[0]
            raise InputError(f"JAX cannot export this policy: {reason}") from error


def _as_onnx(policy: AbstractPolicy, inputs: NamedInputs, samples: bool) -> bytes:
    """Serialise `Policy.act` as an ONNX model. It samples with uniform noise that it is given."""
    onnx_writer = import_extra("covey.deploy.onnx", "onnx", "An ONNX file")
    if samples:
        shape = (policy.spec.agents, *policy.spec.actions.shape)
        inputs = inputs | {"noise": jax.ShapeDtypeStruct(shape, "float32")}

    def act(**row: Any) -> dict[str, jax.Array]:
        actions, memory = act_on_row(policy, **row)
        return {"actions": actions, "next_memory": memory}

    with reference_only(True):
        return onnx_writer.to_onnx(act, inputs).SerializeToString()


def signature(path: Path) -> str:
    """Return the inputs and the outputs of an exported policy, with a line for each."""
    if _is_onnx(path):
        import onnx

        graph = onnx.load(path, format="protobuf").graph
        inputs = {value.name: onnx.helper.printable_type(value.type) for value in graph.input}
        outputs = {value.name: onnx.helper.printable_type(value.type) for value in graph.output}
    else:
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
        input_types = [array.str_short() for array in exported.in_avals]
        _, inputs = jax.tree.unflatten(exported.in_tree, input_types)  # All inputs are keywords.
        actions, memory = exported.out_avals
        outputs = {"actions": actions.str_short(), "memory": memory.str_short()}
    input_lines = [f"  {name}: {array_type}" for name, array_type in inputs.items()]
    output_lines = [f"  {name}: {array_type}" for name, array_type in outputs.items()]
    return "\n".join(["Takes", *input_lines, "Gives", *output_lines])


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"
