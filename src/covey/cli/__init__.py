"""The `covey` command."""

import atexit
import gc
import io
import sys

from covey.cli import crossplay, experiments, results  # noqa: F401 (They add their commands to the app.)
from covey.cli.commands import app


def main() -> None:
    # What is redirected to a file, such as a config, must not depend on the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    gc.set_threshold(100_000, 20, 100)  # Importing and tracing make many objects that live on.
    atexit.register(gc.freeze)  # Nor need they be collected one by one at the end.
    app(prog_name="covey")
