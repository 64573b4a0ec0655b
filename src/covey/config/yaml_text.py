"""Reads and writes settings as YAML text. No value is interpolated, and none changes on the way.

`core/unquoted.py` has the rules for numbers, booleans and null. A config.yaml may come from a
stranger, so its size and depth are limited.
"""

import enum
import math
import re
from collections import Counter
from pathlib import Path, PurePath
from typing import Any, ClassVar

import yaml

from covey.core.errors import InputError
from covey.core.unquoted import NULL, Unquoted, read_unquoted

MAX_BYTES = 200_000
MAX_DEPTH = 32
MAX_VALUES = 10_000

_PATH_TAG = "tag:yaml.org,2002:python/object/apply:pathlib."
"""The tag under which a `Path` among an environment's options is saved, as a list of its parts."""


class _Loader(yaml.CSafeLoader):
    """A safe loader that reads every unquoted value, other than null, as `Unquoted`."""

    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", NULL, None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), None)
_Loader.add_implicit_resolver("!plain", re.compile(""), None)
_Loader.add_constructor("!plain", lambda loader, node: Unquoted(node.value))
_Loader.add_multi_constructor(
    _PATH_TAG, lambda loader, _, node: Path(*loader.construct_sequence(node))
)


class _Dumper(yaml.SafeDumper):
    """A safe dumper that quotes any text which `_Loader` could read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        data.encode()  # This raises for a command line's invalid bytes, which cannot be read back.
        is_word = re.fullmatch(r"[\w./:+-]+", data)
        stays_text = is_word and isinstance(read_unquoted(Unquoted(data)), str)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if stays_text else '"')


_Dumper.add_representer(set, _Dumper.represent_undefined)
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_multi_representer(tuple, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_multi_representer(enum.Enum, lambda dumper, member: dumper.represent_str(member.name))
_Dumper.add_multi_representer(
    PurePath, lambda dumper, path: dumper.represent_sequence(f"{_PATH_TAG}Path", path.parts)
)


def parse(text: str | bytes) -> Any:
    """Read YAML, keeping unquoted values as `Unquoted`. Raise `ValueError` for any fault in it."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES:,} bytes long")
    try:
        _check_depth(text)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    # PyYAML raises the last three when a value does not suit its explicit tag.
    except (yaml.YAMLError, LookupError, AttributeError, TypeError) as error:
        reason = re.sub(r'in "<[^>]*>", ', "at ", str(error))
        reason = " ".join(reason.split())
        if re.search(r"\\n *\\t", repr(text)):
            reason += ". Indent with spaces, not tabs"
        raise ValueError(reason) from error


def parse_value(text: str) -> Any:
    """Read the value in `key=value`. It is YAML only if it begins with a bracket or a quote."""
    text = text.strip()
    if text.startswith(("[", "{", "'", '"')):
        return parse(text)
    if NULL.match(text):
        return None
    return Unquoted(text)


def dump(tree: Any, name: str = "", *, one_line: bool = False) -> str:
    """Write settings as YAML. `name` is the dotted name of `tree`, for the error message."""
    try:
        text = yaml.dump(
            [tree] if one_line else tree,
            Dumper=_Dumper,
            default_flow_style=one_line,
            sort_keys=False,
            allow_unicode=True,
            width=math.inf,
        )
    except (yaml.YAMLError, UnicodeError) as error:
        if isinstance(tree, dict):  # The innermost value that fails raises the error.
            for key, part in tree.items():
                dump(part, f"{name}.{key}" if name else str(key))
        raise InputError(
            f"{name}: this value cannot be saved in config.yaml. "
            "Use plain numbers, text, lists and dictionaries."
        ) from error
    if one_line:  # The value was put in a list, since PyYAML ends a lone value with "...".
        return text.removeprefix("[").removesuffix("]\n")
    return text


def _check_depth(text: str | bytes) -> None:
    """Check the nesting before the tree is built, since deep nesting overflows the C stack."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")


def _check_nodes(root: yaml.Node) -> None:
    """Refuse duplicate keys, and aliases that would expand to a huge or endless tree."""
    queue = [(root, 0)]
    for node, depth in queue:  # The queue grows as the loop runs.
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep, or recursive, once expanded")
        if len(queue) > MAX_VALUES:
            raise ValueError(f"it has over {MAX_VALUES:,} values once its aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            queue += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            _check_unique_keys(node)
            queue += [(child, depth + 1) for pair in node.value for child in pair]


def _check_unique_keys(mapping: yaml.MappingNode) -> None:
    counts = Counter(key.value for key, _ in mapping.value if isinstance(key, yaml.ScalarNode))
    for key, count in counts.items():
        if count > 1:
            raise ValueError(f"it has the duplicate key {key}")
