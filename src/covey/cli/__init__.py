"""The `covey` command."""

import io
import sys

from covey.cli import crossplay, studies  # noqa: F401 (They add their commands to the app.)
from covey.cli.commands import app


def main() -> None:
    # What is redirected to a file, such as a config, must not depend on the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    app(prog_name="covey")
