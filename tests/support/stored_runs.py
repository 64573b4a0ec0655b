"""The runs that format 2 stored."""

from pathlib import Path

from made_runs import STORED

FORMAT_2 = STORED.with_name("format-2")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
