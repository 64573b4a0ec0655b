"""Two faults of Orbax, kept from the user: paths taken for patterns, and noise after damage."""

import asyncio
import glob
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def _links(targets: Iterable[Path]) -> Iterator[Path]:
    """A temporary folder of links, for Orbax takes a `[` or `*` in a path to be a pattern."""
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            Path(folder, target.name).symlink_to(target)
        yield Path(folder)


@contextmanager
def writable(folder: Path) -> Iterator[Path]:
    if not glob.has_magic(str(folder)):
        yield folder
        return
    folder.mkdir(parents=True, exist_ok=True)
    with _links([folder]) as links:
        yield links / folder.name


@contextmanager
def readable(checkpoint: Path) -> Iterator[Path]:
    """Format 1 includes checkpoints that Orbax wrote straight to such a path, with no index."""
    indexed = (checkpoint / "manifest.ocdbt").exists()
    if indexed and not glob.has_magic(str(checkpoint)):
        yield checkpoint
        return
    with _links(part for part in checkpoint.iterdir() if indexed or part.name != "d") as links:
        if not indexed:
            _index(links)  # It is written as manifest.ocdbt and d/, beside the links.
        yield links


def _index(path: Path) -> None:
    from orbax.checkpoint.type_handlers import get_ts_context, merge_ocdbt_per_process_files

    merging = merge_ocdbt_per_process_files(path, get_ts_context(), use_zarr3=False)
    with ThreadPoolExecutor() as thread:  # A notebook's own thread already runs a loop.
        thread.submit(asyncio.run, merging).result()


@contextmanager
def without_late_reads() -> Iterator[None]:
    """After one read fails, each of Orbax's others would print a traceback as it comes back."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: "loop is closed" in str(lost.exc_value) or report(lost)
    try:
        yield
    finally:
        sys.unraisablehook = report
