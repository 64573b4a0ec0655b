"""The command's standard error, which takes all progress and messages.

Standard output takes only a command's result, so that `--json` can be piped to another program.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

# Much of the text is the user's, such as paths with brackets, so Rich must not interpret it.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_error(message: str) -> None:
    console.print(f"Error: {message}", style="red")


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows what the command is doing.

    A terminal shows the text beside a spinner. A log file gets a line at most every two seconds.
    """
    last_printed = time.monotonic()

    def show(text: str) -> None:
        nonlocal last_printed
        status.update(Text(text))
        if not console.is_terminal and time.monotonic() > last_printed + 2:
            last_printed = time.monotonic()
            console.print(text)

    with console.status("") as status:
        yield show
