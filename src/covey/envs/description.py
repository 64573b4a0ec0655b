"""How covey reads a task, in words: for `covey check`, and for the start of a run."""

import jax
import numpy as np

from covey.core.settings import JsonDict
from covey.core.spec import Actions, Continuous, Discrete
from covey.envs.jax_adapter import adapter_in
from covey.envs.parts import WHOLE, in_words
from covey.envs.python.env import PythonTask
from covey.envs.task import Task


def describe_task(task: Task) -> JsonDict:
    spec = task.spec
    layouts = spec.observation if isinstance(spec.observation, dict) else {WHOLE: spec.observation}
    parts = {name: in_words(layout) for name, layout in layouts.items()}
    ignored_masks: tuple[str, ...] = ()
    running_normaliser = False
    if isinstance(task, PythonTask):
        parts = task.env.facts.parts or parts
        masks = task.env.facts.masks
        ignored_masks = task.env.facts.ignored_masks
        running_normaliser = task.env.facts.running_normaliser
    else:
        legal = jax.eval_shape(lambda: task.env.reset(jax.random.key(0))[1].legal)
        masks = None if legal is None else "each step"
    return {
        "agents": spec.agents,
        "names": agent_names(task) if spec.agents > 1 else [],
        "groups": spec.groups if spec.opposed else None,
        "turns": spec.turns,
        "observation": parts,
        "state": spec.state and in_words(spec.state),
        "actions": _actions(spec.actions),
        "masks": masks,
        "ignored_masks": list(ignored_masks),
        "running_normaliser": running_normaliser,
        "team_reward": spec.team_reward,
        "horizon": int(spec.horizon),
        "horizon_declared": task.horizon_known,
    }


def agent_names(task: Task) -> list[str]:
    """By seat, if the environment has any."""
    holder = task.env.facts if isinstance(task, PythonTask) else adapter_in(task.env) or task.env
    return list(map(str, getattr(holder, "names", ())))


def seats_by_name(task: Task) -> dict[str, int]:
    """Each seat, by its number and by its agent's name in lower case."""
    numbers = {str(seat): seat for seat in range(task.spec.agents)}
    return numbers | {name.lower(): seat for seat, name in enumerate(agent_names(task))}


def _actions(actions: Actions) -> str:
    if isinstance(actions, Discrete):
        return f"one of {actions.choices}"
    if not isinstance(actions, Continuous):
        return f"one each of {', '.join(map(str, actions.sizes))}"
    low, high = (
        np.array2string(x, separator=", ", formatter={"all": "{:.4g}".format}).replace("\n", "")
        for x in actions.bounds
    )
    return f"{actions.size} real number{'s' * (actions.size > 1)} from {low} to {high}"
