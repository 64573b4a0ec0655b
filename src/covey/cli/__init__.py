"""The `covey` command."""

from covey.cli import crossplay, studies  # noqa: F401 (`studies` adds its commands to the app.)
from covey.cli.commands import app

app.command(context_settings=crossplay.CONTEXT)(crossplay.crossplay)


def main() -> None:
    app(prog_name="covey")
