"""The migration from format 1 to format 2."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from covey.core.settings import JsonDict, overlay
from covey.core.spec import Continuous, EnvSpec, Image
from covey.maths.arrays import Arrays, Flat, is_flat

_RENAMED_IN_2 = {
    "^world/memory": "collector/carry",
    "^world/tracker/": "collector/episodes/",
    "^world/": "collector/",
    "^ledger/tally/": "metrics/",
    "^ledger/best/": "best/policy/",
    "^ledger/best_": "best/",
    "^ledger/": "",
    "^(learner/replay/.*?)percept/": r"\1timestep/",
}
"""The patterns of leaf names that changed, each with its replacement. They apply in order."""
_ADDED_IN_2 = {
    "rescale_rewards": ("iql", "vdn", "qmix", "transfqmix"),
    "encode_state": ("ppo", "mappo"),
}
"""The settings that format 1 lacked, and the algorithms that have them. Each setting was off."""
_FIELDS_IN_1 = """
    actor critic agents mixer state_scaler scalers body encoders embedding convolutions before dense
    after memories transformer heads aim initial blocks query key_value merge network scales shifts
    w1 b1 w2 b2 gates layers weight input_weight hidden_weight bias log_std mean scores value
    variance count"""
"""The order of the networks' fields in format 1, wherever two are fields of one class."""


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Give each setting that format 1 lacked the value with which the run was trained."""
    algorithm = tree["algo"].get("name")
    spec = record["spec"]
    algo = {setting: False for setting, owners in _ADDED_IN_2.items() if algorithm in owners}
    env = _game_settings(tree, spec)
    tree = overlay({"algo": algo, "env": env, "eval": {"share": None}}, tree)
    tree = overlay({"env": _observation_settings(tree, spec)}, tree)
    return overlay({"algo": _action_settings(tree, spec)}, tree)


def _game_settings(tree: JsonDict, spec: EnvSpec) -> JsonDict:
    """Return the `env` settings for how format 1 read teams and turns.

    It trained one learner for all agents, took the agents of any Python environment for a team,
    and discounted Hanabi at every step.
    """
    env_id = str(tree["env"].get("id")).lower()
    suite = env_id.partition(":")[0]
    assumed_team = spec.agents > 1 and suite in ("pettingzoo", "py", "object")
    return {"sides": not (spec.opposed or assumed_team), "turns": "hanabi" not in env_id}


def _observation_settings(tree: JsonDict, spec: EnvSpec) -> JsonDict:
    """Return the `env` settings for how format 1 read a Python environment's observations.

    It took MiniGrid's codes for pixels, and looked for action masks only under `action_mask`.
    """
    suite = str(tree["env"].get("id")).lower().partition(":")[0]
    if suite not in ("gym", "pettingzoo", "py", "object"):
        return {}
    # Workers name a picture "picture.KEY", unless it is the whole observation.
    spaces = spec.observation
    if not isinstance(spaces, dict):
        spaces = {"picture.observation": spaces}
    parts = {
        key.removeprefix("picture."): "image"
        for key, space in spaces.items()
        if type(space) is Image and key.startswith("picture.")
    }
    return {"parts": parts, "host": {"masks": "action_mask"}}


def _action_settings(tree: JsonDict, spec: EnvSpec) -> JsonDict:
    """Return the `algo` settings for format 1's continuous actions, which were never scaled."""
    # Scaling does not change one action from −1 to 1. With several actions or agents, the spec
    # does not show whether some had other bounds.
    scaling_changes_nothing = spec.actions == Continuous(1) and spec.agents == 1
    if not isinstance(spec.actions, Continuous) or scaling_changes_nothing:
        return {}
    unscaled = {"network": {"scale_actions": False}}
    pool = tree["algo"].get("pool") or {}
    if pool.get("network"):
        return unscaled | {"pool": unscaled}
    return unscaled


def upgrade_checkpoint(arrays: Arrays, template: Mapping[str, Any]) -> Arrays:
    """Rename and split a checkpoint's arrays. `template` has a new state's shapes, by name."""
    for pattern, replacement in _RENAMED_IN_2.items():
        arrays = {re.sub(pattern, replacement, name): array for name, array in arrays.items()}
    arrays = _split_moments(arrays, template)
    for name in template.keys() - arrays.keys():
        if name.endswith(("timestep/cut", "pool/taken")):
            arrays[name] = np.zeros(template[name].shape, bool)

    # The running statistics have Adam moments too, which stay 0 but need the same widening.
    with_moments = dict(template)
    for name, leaf in template.items():
        if is_flat(leaf):
            for part, shape in leaf.shapes:
                with_moments[f"{name}/{part}"] = np.broadcast_to(0, leaf.vector.shape[:-1] + shape)
    return widen_statistics(arrays, with_moments)


def _split_moments(arrays: Arrays, template: Mapping[str, Any]) -> Arrays:
    """Split Adam's moments by weight. Format 1 stored each as one vector, in the weights' order."""
    arrays = dict(arrays)
    names = dict.fromkeys([*template, *arrays])
    weights = [name for name in names if name in arrays and _name_in_model(name)]
    weights.sort(key=_position_in_format_1)
    # The first two axes are the seed and the shard.
    shapes = tuple((_name_in_model(name), arrays[name].shape[2:]) for name in weights)
    for moment in ("learner/optimiser/mu", "learner/optimiser/nu"):
        parts = Flat(arrays.pop(moment), shapes).parts()
        arrays |= {f"{moment}/{name}": part for name, part in parts.items()}
    return arrays


def widen_statistics(arrays: Arrays, template: Mapping[str, Any]) -> Arrays:
    """Give each agent a copy of the running statistics, where `template` has them by agent.

    In format 1, agents with separate weights still shared one set of statistics.
    """
    arrays = dict(arrays)
    for count in template:
        if not (count.endswith("/count") and "scaler" in count and count in arrays):
            continue
        agent_axis = arrays[count].ndim
        if len(template[count].shape) != agent_axis + 1:
            continue
        agents = template[count].shape[agent_axis]
        for statistic in ("mean", "variance", "count"):
            name = count.removesuffix("count") + statistic
            arrays[name] = np.stack([arrays[name]] * agents, agent_axis)
    return arrays


def _position_in_format_1(name: str) -> list[int]:
    """Return a key that sorts weights into format 1's order. A user's module keeps its order."""
    parts = _name_in_model(name).partition("/custom/")[0].split("/")
    return [int(part) if part.isdigit() else _FIELDS_IN_1.split().index(part) for part in parts]


def _name_in_model(name: str) -> str:
    """Return a leaf's name within the learner's model, or "" if the leaf is not a weight."""
    match = re.match("learner/(?:model|online)/(.*)", name)
    return match[1] if match else ""


def add_index(path: Path) -> None:
    """Write the index that some checkpoints of format 1 lack.

    Orbax left it out when it took the folder's path for a glob pattern.
    """
    from orbax.checkpoint.type_handlers import get_ts_context, merge_ocdbt_per_process_files

    merging = merge_ocdbt_per_process_files(path, get_ts_context(), use_zarr3=False)
    with ThreadPoolExecutor() as thread:  # A notebook's main thread already has an event loop.
        thread.submit(asyncio.run, merging).result()
