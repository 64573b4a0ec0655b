"""Settings as YAML text and back. No value is interpolated, and none changes on the way."""

import enum
import math
import re
from collections import Counter
from pathlib import Path, PurePath
from typing import Any, ClassVar

import yaml

from covey.core.errors import InputError
from covey.core.settings import Plain, resolve

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 200_000, 32, 10_000

_NULL, _PATH = "(~|null|Null|NULL|)$", "tag:yaml.org,2002:python/object/apply:pathlib."


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(_NULL), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), None)
_Loader.add_implicit_resolver("!plain", re.compile(""), None)
_Loader.add_constructor("!plain", lambda loader, node: Plain(node.value))
_Loader.add_multi_constructor(_PATH, lambda loader, _, node: Path(*loader.construct_sequence(node)))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        data.encode()  # Bytes of a command line that are no text could not be read back.
        bare = re.fullmatch(r"[\w./:+-]+", data) and isinstance(resolve(Plain(data)), str)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if bare else '"')


_Dumper.add_representer(set, _Dumper.represent_undefined)
_Dumper.add_multi_representer(dict, _Dumper.represent_dict)
_Dumper.add_multi_representer(tuple, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_multi_representer(enum.Enum, lambda dumper, x: dumper.represent_str(x.name))
_Dumper.add_multi_representer(
    PurePath, lambda dumper, x: dumper.represent_sequence(f"{_PATH}Path", x.parts)
)


def parse(text: str | bytes) -> Any:
    """A tree whose unquoted values are `Plain`. Whatever is wrong with it is a `ValueError`."""
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES:,} bytes long")
    try:
        _check_depth(text)
        node = (loader := _Loader(text)).get_single_node()
        return node and loader.construct_document(_checked(node))
    except (yaml.YAMLError, LookupError, AttributeError, TypeError) as error:  # A tag can misfit.
        reason = re.sub(r'in "<[^>]*>", ', "at ", str(error))
        hint = ". Indent with spaces, not tabs" if re.search(r"\\n *\\t", repr(text)) else ""
        raise ValueError(" ".join(reason.split()) + hint) from error


def parse_value(text: str) -> Any:
    """What follows the = of an override. Only brackets and quotes make it YAML."""
    if (text := text.strip()).startswith(tuple("[{'\"")):
        return parse(text)
    return None if re.match(_NULL, text) else Plain(text)


def dump(tree: Any, name: str = "", *, one_line: bool = False) -> str:
    style: Any = {"sort_keys": False, "allow_unicode": True, "width": math.inf}
    try:
        text = yaml.dump(
            [tree] if one_line else tree, Dumper=_Dumper, default_flow_style=one_line, **style
        )
    except (yaml.YAMLError, UnicodeError) as error:
        for key, part in tree.items() if isinstance(tree, dict) else ():
            dump(part, f"{name}.{key}")
        raise InputError(
            f"{name[1:]}: this value cannot be saved in config.yaml. "
            "Use plain numbers, text, lists and dictionaries."
        ) from error
    return text[1:-2] if one_line else text


def _check_depth(text: str | bytes) -> None:
    """Before the tree is built, which takes a level of the C stack for each of its own."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
            event, yaml.CollectionEndEvent
        )
        if depth > MOST_DEPTH:
            raise ValueError(f"it is nested over {MOST_DEPTH} deep")


def _checked(root: yaml.Node) -> yaml.Node:
    nodes = [(root, 0)]
    for node, depth in nodes:
        if depth > MOST_DEPTH:
            raise ValueError(f"it is nested over {MOST_DEPTH} deep, or recursive, once expanded")
        if len(nodes) > MOST_VALUES:
            raise ValueError(f"it has over {MOST_VALUES:,} values once its aliases are expanded")
        parts = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            keys = Counter(key.value for key, _ in parts if isinstance(key, yaml.ScalarNode))
            for key in (key for key, count in keys.items() if count > 1):
                raise ValueError(f"it has the duplicate key {key}")
            parts = [part for pair in parts for part in pair]
        nodes += [(part, depth + 1) for part in parts]
    return root
