"""The files that studies write."""

import io
from pathlib import Path
from typing import Any

from covey.core.errors import InputError, about_file
from covey.core.system import replace_file

PICTURES = (".png", ".pdf", ".svg")


def output_path(out: str | Path, *suffixes: str) -> Path:
    """Check, before any work is done, that `out` names a file of one of these kinds."""
    path = Path(out).expanduser()
    with about_file(path):
        folder = path.is_dir()
    if folder or path.suffix.lower() not in suffixes:
        raise InputError(f"--out: '{out}' should be a file that ends in {' or '.join(suffixes)}.")
    return path


def encode(figure: Any, suffix: str) -> bytes:
    """A Matplotlib figure as a file of one of the `PICTURES`."""
    import matplotlib

    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse its usual Type 3 fonts.
        figure.savefig(file := io.BytesIO(), format=suffix[1:].lower(), dpi=120)
    return file.getvalue()


def write(path: Path, content: bytes | str) -> Path:
    try:
        replace_file(path, content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"{path}: cannot write there ({error.strerror}).") from error
    return path
