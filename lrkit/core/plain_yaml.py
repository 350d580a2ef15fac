"""YAML as plain data of a bounded size."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from lrkit.core.errors import UsageError
from lrkit.core.files import read_text

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 100_000, 20_000, 30
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), path)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}:{mark.line + 1}" if mark else source
        raise UsageError(f"{where}: not valid YAML: {getattr(error, 'problem', error)}") from None
    except RecursionError:
        raise UsageError(f"{source}: not valid YAML: {TOO_DEEP}") from None


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for billions of values, so those are counted first."""
        level, room = [node], MAX_VALUES
        for _ in range(MAX_DEPTH + 1):
            children = (child for parent in level for child in _children(parent))
            if not (level := list(islice(children, room + 1))):
                return super().construct_document(node)
            if (room := room - len(level)) < 0:
                raise yaml.YAMLError(f"with its aliases, it has over {MAX_VALUES:,} values")
        raise yaml.YAMLError(TOO_DEEP)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML lets Python's own errors through, as for the date 2024-13-01."""
        try:
            return super().construct_object(node, deep)
        except ValueError, LookupError, AttributeError:
            raise _fault(node, f"this is no {node.tag.rpartition(':')[2]}") from None


def _children(node: yaml.Node) -> Iterator[yaml.Node]:
    """PyYAML would let a repeated key drop the earlier one in silence."""
    if isinstance(node, yaml.SequenceNode):
        yield from node.value
    elif isinstance(node, yaml.MappingNode):
        names = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "a key must be a name")
            if key.value in names:
                raise _fault(key, f"'{key.value}' is repeated")
            names.add(key.value)
            yield value


def _fault(node: yaml.Node, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(None, None, problem, node.start_mark)
