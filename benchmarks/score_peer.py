"""Run a peer's own script until it logs a score: score_peer.py KEY GOAL SCRIPT [ARG ...]

The last line printed is the latest score. Run it with a Python that has the peer's dependencies.
"""

import dataclasses
import os
import runpy
import sys
from pathlib import Path
from typing import Any


def read(path: Path) -> dict[str, Any]:
    """Return the settings in one of a peer's Hydra files."""
    from omegaconf import OmegaConf

    return OmegaConf.to_container(OmegaConf.load(path))


def allow_array_defaults() -> None:
    """XLand's scripts do not start as published: Python 3.11 rejects these in a dataclass."""
    import jax

    make_class = dataclasses.dataclass

    def lenient(kind: type | None = None, **options: Any) -> Any:
        if kind is None:
            return lambda kind: lenient(kind, **options)
        for name, value in list(vars(kind).items()):
            if isinstance(value, jax.Array):
                setattr(kind, name, dataclasses.field(default_factory=lambda value=value: value))
        return make_class(kind, **options)

    dataclasses.dataclass = lenient


def main() -> None:
    import wandb

    _, key, goal, *sys.argv = sys.argv

    def log(metrics: dict[str, Any], **_: Any) -> None:
        print(f"\nscore: {float(metrics[key])}", flush=True)
        if metrics[key] >= float(goal):
            os._exit(0)

    def start_offline(*_: Any, init: Any = wandb.init, **__: Any) -> Any:
        run = init(mode="disabled")
        wandb.log = log
        return run

    wandb.init = start_offline
    allow_array_defaults()
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
