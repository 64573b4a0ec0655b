"""Runs the command, for `python -m covey`."""

import sys

if not sys.flags.safe_path:  # `python -m` puts the current folder first. See cli/modules.py.
    del sys.path[0]

from covey.cli import main

main()
