"""The `covey` command."""

import atexit
import gc
import io
import sys

from covey.cli import crossplay, experiments, results  # noqa: F401 (Each adds its commands.)
from covey.cli.commands import app
from covey.envs.suites.jaxmarl_import import enable_lazy_jaxmarl_import


def main() -> None:
    """Set the process up, and run the command that the arguments name."""
    # Output that is redirected to a file, such as a config, must not depend on the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    # Importing and tracing make many objects that stay alive, so collecting garbage often, or at
    # exit, would only waste time.
    gc.set_threshold(1_000_000, 20, 100)
    atexit.register(gc.freeze)
    enable_lazy_jaxmarl_import()  # A run then imports only the JaxMARL task that it uses.
    app(prog_name="covey")
