"""The `covey` command."""

from covey.cli import studies  # noqa: F401 (It adds its commands to the app.)
from covey.cli.commands import app


def main() -> None:
    app(prog_name="covey")
