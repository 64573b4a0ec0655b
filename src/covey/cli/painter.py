"""Drawing a run's curve in a second process, which imports Matplotlib while this one starts up."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from covey.analysis.chart import Chart, Line, Subplot, draw
from covey.core.children import python_command
from covey.core.errors import InputError
from covey.core.outputs import encode, write
from covey.core.system import own_process_group


class Painter(subprocess.Popen):
    """It draws one chart. It ends once its input is closed, as when this process ends."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        command = python_command(__name__, "serve")
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=pipe, **own_process_group())

    def paint(self, chart: Chart, path: Path) -> Path:
        picture, errors = self.communicate(pickle.dumps(chart))
        if self.returncode:
            raise InputError(f"{path} could not be drawn: {errors.decode(errors='replace')[-300:]}")
        return write(path, picture)


def serve() -> None:
    encode(draw(Chart([Subplot("0", "", {"0": Line({}, [0], [0])})], "")), ".png")  # For the fonts.
    sys.stdout.buffer.write(encode(draw(pickle.load(sys.stdin.buffer)), ".png"))
    sys.stdout.flush()
    os._exit(0)
