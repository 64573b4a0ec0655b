"""Timing whole processes, and printing the results."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
COVEY = [sys.executable, "-m", "covey"]


def timed(
    command: Sequence, folder: str, timeout: float | None = None, code: int = 0, **environment: str
) -> tuple[float, str]:
    """Return a process's seconds and output. `folder` is its working folder and its cache."""
    began = time.perf_counter()
    environment = os.environ | {"XDG_CACHE_HOME": folder} | environment
    done = subprocess.run(
        command, cwd=folder, env=environment, timeout=timeout, capture_output=True, text=True
    )
    if done.returncode != code:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - began, done.stdout


def spread_of(values: Sequence[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return spread_of([a / b for a, b in zip(ours, theirs, strict=True)], digits=2)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
