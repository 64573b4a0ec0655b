"""What the command changes for the whole process. The library itself changes none of it."""

import os
import re
import signal
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from threading import Event
from typing import Any

import typer
import typer.core
from rich.console import Console
from rich.text import Text

from covey.config.experiment import Experiment
from covey.core.errors import DivergedError, EnvError, InputError, StorageError
from covey.core.system import on_hang_up

INTERRUPTED = 130

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""For progress and messages. It prints text as it is, since much of that is the user's."""


class TakingSettings(typer.core.TyperCommand):
    """A command that tells someone who gives a setting as a flag how to write it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        flags = {
            flag for param in self.get_params(ctx) for flag in (*param.opts, *param.secondary_opts)
        }
        for given, after in zip(args, [*args[1:], "VALUE"], strict=False):
            flag, _, value = given.partition("=")
            name = flag[2:].replace("-", "_")
            if (
                flag[:2] == "--"
                and flag not in flags
                and name.split(".")[0] in Experiment.model_fields
            ):
                ctx.fail(f"{flag} is a setting, not an option. Write {name}={value or after}")
        return super().parse_args(ctx, args)


def prepare(*, deterministic: bool = False) -> None:
    """Import JAX, and set it up. Commands do this late, so that help and refusals are quick."""
    if deterministic:
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true"
    from covey.cli import backend

    backend.set_up()


def catch_interrupts() -> Event:
    """An event that Ctrl-C, SIGTERM and a hang-up set. Either of the first two, again, ends all.

    Some tools signal both a process and its group, so two within a second count as one.
    """
    asked, times = Event(), []

    def handle(number: int, frame: Any) -> None:
        times.append(time.monotonic())
        asked.set()
        if times[-1] - times[0] > 1:
            os.write(2, b"\nStopped without a new checkpoint.\n")
            os._exit(INTERRUPTED)

    def hang_up(number: int, frame: Any) -> None:
        asked.set()
        for stream in (1, 2):  # Writing to a terminal that has gone would fail.
            if stat.S_ISCHR(os.fstat(stream).st_mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    on_hang_up(hang_up)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return asked


@contextmanager
def reporting() -> Iterator[None]:
    """Turn expected errors into one message and an exit code, and keep standard output clean."""
    warnings.showwarning = lambda message, *_, **__: _show_warning(str(message))
    try:
        with redirect_stdout(sys.stderr), _native_output_diverted():
            yield
    except (InputError, DivergedError, EnvError, StorageError) as error:
        console.print(f"Error: {error}", style="red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except (RuntimeError, ValueError) as error:
        jax = sys.modules.get("jax")
        if not (
            jax
            and jax.distributed.is_initialized()
            and re.search("(?i)gloo|nccl|coordinat|heartbeat", str(error))
        ):
            raise
        console.print(
            "Error: another process of this run has died or is cut off, so this one stops too. "
            f"Resume the run to go on. ({str(error).splitlines()[0]:.200})",
            style="red",
        )
        os._exit(1)  # Leaving in order would wait for the other.


@contextmanager
def telling() -> Iterator[Callable[[str], None]]:
    """A way to say what is being done: beside a spinner, or elsewhere in a line every 2 seconds."""
    said = [time.monotonic()]

    def tell(text: str) -> None:
        status.update(Text(text))
        if not console.is_terminal and time.monotonic() > said[-1] + 2:
            said.append(time.monotonic())
            console.print(text)

    with console.status("") as status:
        yield tell


def _show_warning(message: str) -> None:
    """JAX never replaces a cached program that it cannot read, so delete that as it warns."""
    if not (
        found := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", message)
    ):
        console.print(f"Warning: {message}")
        return
    cache = Path(sys.modules["jax"].config.values["jax_compilation_cache_dir"])
    for entry in cache.glob(f"{found[1]}-*-cache"):
        with suppress(OSError):
            entry.unlink()


@contextmanager
def _native_output_diverted() -> Iterator[None]:
    """Libraries such as Gloo write straight to file descriptor 1."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
