"""From format 1 to format 2."""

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
ADDED_IN_2 = {
    "rescale_rewards": ("iql", "vdn", "qmix", "transfqmix"),
    "encode_state": ("ppo", "mappo"),
}
"""Settings that format 1 lacked, and the algorithms that have them. They were off."""
# In format 1, wherever two of these are fields of one class, they come in this order.
_FIELDS_IN_1 = """
    actor critic agents mixer state_scaler scalers body encoders embedding convolutions before dense
    after memories transformer heads aim initial blocks query key_value merge network scales shifts
    w1 b1 w2 b2 gates layers weight input_weight hidden_weight bias log_std mean scores value
    variance count"""


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Give each setting that format 1 lacked the value with which the run was trained."""
    name = tree["algo"].get("name")
    algo = {setting: False for setting, owners in ADDED_IN_2.items() if name in owners}
    env = _before_sides(tree, record["spec"])
    tree = overlay({"algo": algo, "env": env, "eval": {"share": None}}, tree)
    return overlay(_as_first_read(tree, record["spec"]), tree)


def _before_sides(tree: JsonDict, spec: EnvSpec) -> JsonDict:
    """Format 1 had one learner for all agents, took any of PettingZoo's for a team,
    and discounted Hanabi at every step."""
    name = str(tree["env"].get("id")).lower()
    guessed = spec.agents > 1 and name.partition(":")[0] in ("pettingzoo", "py", "object")
    return {"sides": not (spec.opposed or guessed), "turns": "hanabi" not in name}


def _as_first_read(tree: JsonDict, spec: EnvSpec) -> JsonDict:
    """Format 1 took MiniGrid's codes for pixels, looked for masks in one place, and
    never scaled their actions."""
    old: JsonDict = {"env": {}}
    suite = str(tree["env"].get("id")).lower().partition(":")[0]
    if suite in ("gym", "pettingzoo", "py", "object"):
        seen = spec.observation  # Workers name its parts "picture.KEY", unless it has only one.
        parts = seen if isinstance(seen, dict) else {"picture.observation": seen}
        pictures = [
            key for key, x in parts.items() if type(x) is Image and key.startswith("picture.")
        ]
        kinds = {key.removeprefix("picture."): "image" for key in pictures}
        old["env"] = {"parts": kinds, "host": {"masks": "action_mask"}}
    # One number from −1 to 1 is the same either way. Among several, some may have had other bounds.
    alike = spec.actions == Continuous(1) and spec.agents == 1
    if isinstance(spec.actions, Continuous) and not alike:
        unscaled = {"network": {"scale_actions": False}}
        pooled = (tree["algo"].get("pool") or {}).get("network")
        old["algo"] = unscaled | ({"pool": unscaled} if pooled else {})
    return old


def upgrade_checkpoint(arrays: Arrays, like: Mapping[str, Any]) -> Arrays:
    """Rename and split a checkpoint's arrays. `like` holds a new state's arrays, by name."""
    for old, new in _RENAMED_IN_2.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    # Adam's moments were flat vectors, in the order of the weights.
    weights = [x for x in dict.fromkeys([*like, *arrays]) if x in arrays and _in_model(x)]
    shapes = tuple((_in_model(x), arrays[x].shape[2:]) for x in sorted(weights, key=place_in_1))
    for moment in ("learner/optimiser/mu", "learner/optimiser/nu"):
        parts = Flat(arrays.pop(moment), shapes).parts()
        arrays |= {f"{moment}/{name}": part for name, part in parts.items()}
    for name in like.keys() - arrays.keys():
        if name.endswith(("timestep/cut", "pool/taken")):
            arrays[name] = np.zeros(like[name].shape, bool)
    for name, flat in like.items():  # The statistics have moments too, which stay 0.
        for part, shape in flat.shapes if is_flat(flat) else ():
            like = {**like, f"{name}/{part}": np.broadcast_to(0, flat.vector.shape[:-1] + shape)}
    return widen_statistics(arrays, like)


def widen_statistics(arrays: Arrays, like: Mapping[str, Any]) -> Arrays:
    """In format 1, agents with weights of their own shared their statistics. Give each a copy."""
    arrays = dict(arrays)
    for count in [name for name in like if name.endswith("/count") and name in arrays]:
        if (axis := arrays[count].ndim) + 1 == len(like[count].shape) and "scaler" in count:
            for name in (
                count.removesuffix("count") + part for part in ("mean", "variance", "count")
            ):
                arrays[name] = np.stack([arrays[name]] * like[count].shape[axis], axis)
    return arrays


def place_in_1(name: str) -> list[int]:
    """Sorts a model's weights into format 1's order. Those of a user's module keep their own."""
    parts = _in_model(name).partition("/custom/")[0].split("/")
    return [int(part) if part.isdigit() else _FIELDS_IN_1.split().index(part) for part in parts]


def _in_model(name: str) -> str:
    return found[1] if (found := re.match("learner/(?:model|online)/(.*)", name)) else ""


def add_index(path: Path) -> None:
    """Format 1 includes checkpoints that Orbax wrote straight to a pattern, with no index."""
    from orbax.checkpoint.type_handlers import get_ts_context, merge_ocdbt_per_process_files

    merging = merge_ocdbt_per_process_files(path, get_ts_context(), use_zarr3=False)
    with ThreadPoolExecutor() as thread:  # A notebook's own thread already runs a loop.
        thread.submit(asyncio.run, merging).result()
