"""The `covey` command."""

from covey.cli import crossplay, studies  # noqa: F401 (They add their commands to the app.)
from covey.cli.commands import app


def main() -> None:
    app(prog_name="covey")
