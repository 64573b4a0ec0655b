"""The format of run folders, and how those of earlier formats are read. None is changed on disk.

Only checkpoints differ between formats 1 and 2. Each says which it is, as a resumed run has both.
"""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from covey.maths.arrays import Arrays, Flat

FORMAT = 2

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
# In format 1, wherever two of these are fields of one class, they come in this order.
_FIELDS_IN_1 = """
    actor critic agents mixer state_scaler scalers body encoders embedding convolutions before dense
    after memories transformer heads aim initial blocks query key_value merge network scales shifts
    w1 b1 w2 b2 gates layers weight input_weight hidden_weight bias log_std mean scores value
    variance count"""


def upgrade_checkpoint(arrays: Arrays, names: list[str]) -> Arrays:
    """A checkpoint's arrays, as the present format has them. `names` are those of a new state."""
    if arrays.pop("format", 1) == FORMAT:
        return arrays
    for old, new in _RENAMED_IN_2.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    # Adam's moments were flat vectors, in the order of the weights.
    weights = [x for x in dict.fromkeys([*names, *arrays]) if x in arrays and _in_model(x)]
    shapes = tuple((_in_model(x), arrays[x].shape[2:]) for x in sorted(weights, key=place_in_1))
    for moment in ("learner/optimiser/mu", "learner/optimiser/nu"):
        parts = Flat(arrays.pop(moment), shapes).parts()
        arrays |= {f"{moment}/{name}": part for name, part in parts.items()}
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
