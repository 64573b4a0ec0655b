"""Drawing a run's learning curve in a second process.

Importing Matplotlib and loading its fonts is slow. A thread would hold up the command's own
imports, which makes a short run about a tenth slower. A process does it on another core.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from covey.analysis.chart import Chart, Line, Subplot, draw
from covey.core.children import python_command
from covey.core.errors import InputError
from covey.core.outputs import encode, write
from covey.core.system import new_process_group


class PlotProcess(subprocess.Popen):
    """A process that draws one chart. It ends when its input is closed, as at our exit."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        command = python_command(__name__, "serve")
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=pipe, **new_process_group())

    def save(self, chart: Chart, path: Path) -> Path:
        """Have the process draw the chart, and write it to `path` as a PNG."""
        picture, errors = self.communicate(pickle.dumps(chart))
        if self.returncode:
            raise InputError(f"{path} could not be drawn: {errors.decode(errors='replace')[-300:]}")
        return write(path, picture)


def serve() -> None:
    """Run in the second process: load the fonts with a dummy chart, and then draw the real one."""
    dummy = Chart([Subplot("0", "", {"0": Line({}, [0], [0])})], "")
    encode(draw(dummy), ".png")
    chart = pickle.load(sys.stdin.buffer)
    sys.stdout.buffer.write(encode(draw(chart), ".png"))
    sys.stdout.flush()
    os._exit(0)  # This skips Python's slow clean-up.
