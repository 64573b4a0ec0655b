"""Lets two training processes take turns at the machine, so that both meet the same noise.

A trainer calls `Turns.tick` as it goes. When its turn is over, the call reports the rate and
blocks until the `Contestant` that started the process grants another.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence

import jax

TURN_SECONDS = 1.5
_MARK = "turn: "


class Turns:
    """The trainer's side."""

    def __init__(self) -> None:
        self.compile_seconds = 0.0
        self._turn: tuple[float, int, float] | None = None

    def tick(self, steps: int) -> bool:
        """Note that `steps` steps are done. Return False once there will be no more turns."""
        if self._turn is None:
            report(compile_seconds=self.compile_seconds, on_cpu=jax.default_backend() == "cpu")
        else:
            began, start, length = self._turn
            elapsed = time.perf_counter() - began
            if elapsed < length:
                return True
            report(rate=(steps - start) / elapsed)
        line = sys.stdin.readline()
        if not line:
            return False
        self._turn = time.perf_counter(), steps, float(line)
        return True

    def leave(self) -> None:
        """Report the peak memory, of the process and its accelerators together, and exit."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        peak += sum((d.memory_stats() or {}).get("peak_bytes_in_use", 0) for d in jax.devices())
        report(peak_bytes=peak)
        os._exit(0)


def report(**figures: float) -> None:
    print(f"\n{_MARK}{json.dumps(figures)}", flush=True)


class Contestant:
    """The benchmark's side: a trainer's process, compiled and warmed up, waiting for its turn."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] = {}) -> None:
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "WANDB_MODE": "disabled"}
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=os.environ | shared | dict(environment),
        )
        first = self._read()
        self.compile_seconds = first["compile_seconds"]
        self.on_cpu = first["on_cpu"]

    def rate(self, seconds: float) -> float:
        """Return the steps per second, over a turn of at least `seconds`."""
        print(seconds, file=self._process.stdin, flush=True)
        return self._read()["rate"]

    def finish(self) -> float:
        """End the process, and return its peak memory in bytes."""
        self._process.stdin.close()
        peak = self._read()["peak_bytes"]
        self._process.wait()
        return peak

    def _read(self) -> dict[str, float]:
        for line in self._process.stdout:
            if line.startswith(_MARK):
                return json.loads(line.removeprefix(_MARK))
        self._errors.seek(0)
        raise RuntimeError(f"{self._process.args} failed:\n{self._errors.read()[-3000:]}")


def race(contestants: Sequence[Contestant], turns: int = 5) -> list[list[float]]:
    """Return each contestant's steps per second in each of its turns."""
    rounds = [[contestant.rate(TURN_SECONDS) for contestant in contestants] for _ in range(turns)]
    return [list(rates) for rates in zip(*rounds, strict=True)]
