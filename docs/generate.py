"""MkDocs hooks that write the reference pages from the code, and the home page from the README.

A page asks for a generated part with a comment such as `<!-- settings -->`.
"""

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
from covey.core.settings import Settings, StoredRunOnly, marked

ROOT = Path(__file__).parents[1]
REPOSITORY_LINK = re.compile(r"\]\(\.\./([^)]+)\)")
"""A link to a file outside docs/. The site shows each such file as a page."""

PUBLIC_MEMBERS = {
    "Policy": ["initial_memory", "act"],
    "Run": ["plan", "evaluate", "scores", "metrics", "policy"],
    "Trainer": ["init", "update", "policy"],
}
"""The members to show, for classes whose other members are only for covey itself to call."""


def on_files(files: Files, config: Any) -> None:
    """Add the home page, and a page for each file of the repository that the manual links to."""
    readme = (ROOT / "README.md").read_text("utf-8")
    readme = re.sub(r"\]\((?!http)", "](../", readme)
    readme = re.sub(r"(\.\./)?docs/", "", readme)
    files.append(File.generated(config, "index.md", content=readme))

    linked = set()
    for page in files.documentation_pages():
        linked.update(REPOSITORY_LINK.findall(_link_to_home(page.content_string)))
    for name in linked:
        path = ROOT / name
        if path.suffix in (".ipynb", ".json"):
            files.append(File.generated(config, f"files/{name}", abs_src_path=str(path)))
            body = f"[Download it]({path.name})."
        elif path.is_dir():
            body = "\n".join(_code_block(file) for file in sorted(path.iterdir()))
        else:
            body = _code_block(path)
        files.append(File.generated(config, f"files/{name}.md", content=f"# {name}\n\n{body}"))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Fill in a page's generated parts, and point its links at the site's pages."""
    writers = {"commands": commands, "settings": settings, "api": api, "extend": extend}
    markdown = re.sub(r"<!-- (\w+) -->", lambda match: "\n".join(writers[match[1]]()), markdown)
    return REPOSITORY_LINK.sub(r"](files/\1.md)", _link_to_home(markdown))


def commands() -> Iterator[str]:
    """Yield each command's usage and help, with a table of its arguments."""
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=f"covey {name}")
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"## covey {name}\n\n```\ncovey {name} {usage}\n```\n\n{_escape(command.help)}\n"
        rows = []
        for parameter in command.params:
            spelling, help_text = parameter.get_help_record(context) or ("", "")
            if help_text:
                rows.append(f"| <code>{_escape(spelling)}</code> | {_escape(help_text)} |")
        if rows:
            yield from ["| Argument | Meaning |", "|---|---|", *rows, ""]


def settings() -> Iterator[str]:
    """Yield a table for each set of algorithms that have the same settings."""
    defaults: dict[tuple[str, str], dict[str, str]] = {}
    for algorithm in ALGORITHMS:
        for name, description, value in _describe(covey.load_experiment(algorithm)):
            defaults.setdefault((name, description), {})[algorithm] = value

    tables: dict[str, list[str]] = {}
    for (name, description), by_algorithm in defaults.items():
        if not name.startswith("algo."):
            title = "For every run"
        elif len(by_algorithm) == len(ALGORITHMS):
            title = "For every algorithm"
        else:
            title = "For " + ", ".join(by_algorithm)
        default = "" if name == "algo.name" else _format_defaults(by_algorithm)
        tables.setdefault(title, []).append(f"| `{name}` | {default} | {_escape(description)} |")
    for title, rows in tables.items():
        yield from [f"## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|", *rows, ""]


def api() -> Iterator[str]:
    """Yield a mkdocstrings directive for each public name, with the functions first."""
    for name in sorted(covey.__all__, key=str.swapcase):
        if name in PUBLIC_MEMBERS:
            members = ", ".join(PUBLIC_MEMBERS[name])
            options = f"inherited_members: true, members: [{members}]"
            yield f"::: covey.{name}\n    options: {{{options}}}\n"
        elif name != "extend":
            yield f"::: covey.{name}\n"


def extend() -> Iterator[str]:
    """Yield a directive for each class and function of `covey.extend` that `api` leaves out."""
    yield "## Signatures\n"
    for name in dir(covey.extend):
        part = inspect.unwrap(getattr(covey.extend, name))
        has_signature = inspect.isclass(part) or inspect.isfunction(part)
        if has_signature and part.__module__.startswith("covey") and name not in covey.__all__:
            yield f"::: {part.__module__}.{part.__name__}\n    options: {{heading_level: 3}}\n"


def _link_to_home(markdown: str) -> str:
    return markdown.replace("](../README.md", "](index.md")


def _code_block(path: Path) -> str:
    language = path.suffix.removeprefix(".") or "text"
    return f"````{{.{language} title='{path.name}'}}\n{path.read_text('utf-8')}````"


def _describe(group: Settings, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the dotted name, the description and the value of each setting in the group."""
    values = group.model_dump(mode="json")
    for name in type(group).model_fields:
        value = getattr(group, name)
        if isinstance(value, Settings):
            yield from _describe(value, f"{prefix}{name}.")
        elif name not in marked(group, StoredRunOnly):
            yield prefix + name, meaning(group, name), dump(values[name], one_line=True)


def _format_defaults(by_algorithm: dict[str, str]) -> str:
    """Return the commonest default, and then each other default with the algorithms that use it."""
    algorithms_with: dict[str, list[str]] = {}
    for algorithm, value in by_algorithm.items():
        algorithms_with.setdefault(value, []).append(algorithm)
    commonest, *others = sorted(algorithms_with, key=lambda value: -len(algorithms_with[value]))
    exceptions = [f"`{value}` in {', '.join(algorithms_with[value])}" for value in others]
    return "; ".join([f"`{commonest}`", *exceptions])


def _escape(text: str) -> str:
    """Return the text on one line, with nothing that Markdown or HTML would interpret."""
    plain = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[|*_\[]", lambda match: f"&#{ord(match[0])};", plain.replace("`", ""))
