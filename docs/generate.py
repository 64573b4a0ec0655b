"""MkDocs hooks: the parts of the manual that come from the code, and from the README."""

import html
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

import covey
from covey.cli import app
from covey.config.loading import meaning
from covey.config.registry import ALGORITHMS
from covey.config.yaml_text import dump
from covey.core.settings import Settings

ROOT = Path(__file__).parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)]+)\)")
"""A link to a file of the repository, which the site shows as a page of its own."""


def on_files(files: Files, config: Any) -> None:
    readme = re.sub(r"\]\((?!http)", "](../", (ROOT / "README.md").read_text("utf-8"))
    files.append(File.generated(config, "index.md", content=re.sub(r"(\.\./)?docs/", "", readme)))
    texts = (page.content_string for page in files.documentation_pages())
    for name in {name for text in texts for name in OUTSIDE.findall(text)}:
        path, page = ROOT / name, f"files/{name}.md"
        if path.suffix in (".ipynb", ".json"):
            files.append(File.generated(config, page[:-3], abs_src_path=str(path)))
            shown = f"[Download it]({path.name})."
        else:
            shown = "\n".join(
                f"````{{.{x.suffix[1:] or 'text'} title='{x.name}'}}\n{x.read_text('utf-8')}````"
                for x in (sorted(path.iterdir()) if path.is_dir() else [path])
            )
        files.append(File.generated(config, page, content=f"# {name}\n\n{shown}"))


def on_page_markdown(markdown: str, **_: Any) -> str:
    writers = {"commands": commands, "settings": settings, "api": api, "extend": extend}
    markdown = re.sub(r"<!-- (\w+) -->", lambda x: "\n".join(writers[x[1]]()), markdown)
    return OUTSIDE.sub(r"](files/\1.md)", markdown)


def commands() -> Iterator[str]:
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=f"covey {name}")
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"## covey {name}\n\n```\ncovey {name} {usage}\n```\n\n{_cell(command.help)}\n"
        records = [each.get_help_record(context) for each in command.params]
        rows = [f"| <code>{_cell(x[0])}</code> | {_cell(x[1])} |" for x in records if x and x[1]]
        yield from ["| Argument | Meaning |", "|---|---|", *rows, ""] if rows else []


def settings() -> Iterator[str]:
    """A table for each set of algorithms that have the same settings."""
    defaults: dict[tuple[str, str], dict[str, str]] = {}
    for algorithm in ALGORITHMS:
        for name, words, value in _described(covey.load_experiment(algorithm)):
            defaults.setdefault((name, words), {})[algorithm] = value
    tables: dict[str, list[str]] = {}
    for (name, words), values in defaults.items():
        owners = "every algorithm" if len(values) == len(ALGORITHMS) else ", ".join(values)
        title = f"Of {owners}" if name.startswith("algo.") else "Of every run"
        shown = "" if name == "algo.name" else _defaults(values)
        tables.setdefault(title, []).append(f"| `{name}` | {shown} | {_cell(words)} |")
    for title, rows in tables.items():
        yield from [f"## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|", *rows, ""]


def api() -> Iterator[str]:
    functions_first = sorted(covey.__all__, key=str.swapcase)
    yield from (f"::: covey.{name}\n" for name in functions_first if name != "extend")


def extend() -> Iterator[str]:
    yield "## Signatures\n"
    for name in dir(covey.extend):
        part = inspect.unwrap(getattr(covey.extend, name))
        defined = inspect.isclass(part) or inspect.isfunction(part)
        if defined and part.__module__.startswith("covey") and name not in covey.__all__:
            yield f"::: {part.__module__}.{part.__name__}\n    options: {{heading_level: 3}}\n"


def _described(group: Settings, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    values = group.model_dump(mode="json")
    for name in type(group).model_fields:
        if isinstance(inner := getattr(group, name), Settings):
            yield from _described(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, meaning(group, name), dump(values[name], one_line=True)


def _defaults(by_algorithm: dict[str, str]) -> str:
    """The commonest, and then the algorithms that have another."""
    values = list(by_algorithm.values())
    usual, *others = sorted(dict.fromkeys(values), key=values.count, reverse=True)
    who = {x: ", ".join(name for name in by_algorithm if by_algorithm[name] == x) for x in others}
    return "; ".join([f"`{usual}`", *(f"`{x}` in {who[x]}" for x in others)])


def _cell(text: str) -> str:
    plain = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[|*_\[]", lambda x: f"&#{ord(x[0])};", plain.replace("`", ""))
