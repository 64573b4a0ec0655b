"""Checks and writes the files that commands produce, such as plots and tables."""

import io
from pathlib import Path
from typing import Any

from covey.core.errors import InputError, reporting_file_errors
from covey.core.system import replace_file

PICTURES = (".png", ".pdf", ".svg")


def output_path(out: str | Path, *suffixes: str) -> Path:
    """Check, before any work is done, that `out` names a file with one of these suffixes."""
    path = Path(out).expanduser()
    with reporting_file_errors(path):
        is_folder = path.is_dir()
    if is_folder or path.suffix.lower() not in suffixes:
        raise InputError(f"--out: '{out}' should be a file that ends in {' or '.join(suffixes)}.")
    return path


def encode(figure: Any, suffix: str) -> bytes:
    """Return a Matplotlib figure as the content of a file. `suffix` is one of `PICTURES`."""
    import matplotlib
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        if fonts := _fallback_fonts(text.get_text()):
            text.set(fontfamily=[*text.get_fontfamily(), *fonts], fontweight="normal")
    file = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default Type 3 fonts.
        figure.savefig(file, format=suffix[1:].lower(), dpi=120)
    return file.getvalue()


def _fallback_fonts(text: str) -> list[str]:
    """Return installed font families that have the characters that the default font lacks."""
    from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

    missing = {ord(character) for character in text if character.isprintable()}
    missing -= get_font(findfont(FontProperties())).get_charmap().keys()
    families = []
    for font in sorted(fontManager.ttflist, key=lambda font: ("Mono" in font.name, font.name)):
        if not missing:
            break
        if font.name.startswith("Last Resort") or not Path(font.fname).is_file():
            continue
        if supplied := missing & get_font(font.fname).get_charmap().keys():
            families.append(font.name)
            missing -= supplied
    return families


def write(path: Path, content: bytes | str) -> Path:
    """Write a file atomically and return its path. Raise an `InputError` if that fails."""
    try:
        replace_file(path, content.encode("utf-8") if isinstance(content, str) else content)
    except OSError as error:
        raise InputError(f"{path}: cannot write there ({error.strerror}).") from error
    return path
