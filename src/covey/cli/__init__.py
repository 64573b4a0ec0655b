"""The `covey` command."""

from covey.cli.commands import app


def main() -> None:
    app(prog_name="covey")
