"""The files that studies write."""

import io
from pathlib import Path
from typing import Any

from covey.core.errors import InputError

PICTURES = (".png", ".pdf", ".svg")


def output_path(out: str | Path, *suffixes: str) -> Path:
    """Check, before any work is done, that `out` names a file of one of these kinds."""
    path = Path(out).expanduser()
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise InputError(f"--out: '{out}' should be a file that ends in {' or '.join(suffixes)}.")
    return path


def encode(figure: Any, suffix: str) -> bytes:
    """A Matplotlib figure as a file of one of the `PICTURES`."""
    figure.savefig(file := io.BytesIO(), format=suffix[1:].lower(), dpi=120)
    return file.getvalue()


def write(path: Path, content: bytes | str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"{path}: cannot write there ({error.strerror}).") from error
    return path
