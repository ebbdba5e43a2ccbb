"""Changes the value of a YAML text, and keeps every line that doesn't have to change as it is."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import yaml

from retinue.core.data.canonical import Document, same
from retinue.core.problems import Refused
from retinue.documents.yaml_reader import read_yaml
from retinue.documents.yaml_writer import write_yaml

Splice = tuple[int, int, list[str]]  # The first line to go, the one after the last, and the lines in their place.


def edit_yaml(text: str, new: Document) -> str | None:
    """Return the text edited so that it reads as `new`, or None if no edit does. Its lines must end with LF."""
    old = read_yaml(text).value
    lines = text.removesuffix("\n").split("\n")
    # A block of text can swallow a comment or an empty line that follows it, which quotes can't.
    for write in (write_yaml, _in_quotes):
        with suppress(yaml.YAMLError, Refused, KeyError):
            root: Any = yaml.compose(text, yaml.CBaseLoader)
            edited = list(lines)
            whole = [(root.start_mark.line, root.end_mark.line + 1, _lines(write, new, 0))] if root.flow_style else []
            for start, end, replacement in reversed(whole or list(_splices(root, old, new, lines, write))):
                edited[start:end] = replacement
            if same(read_yaml(result := "\n".join(edited) + "\n").value, new):
                return result
    return None


def _splices(
    node: Any, old: Document, new: Document, lines: list[str], write: Callable[[Document], str]
) -> Iterator[Splice]:
    indent = node.value[0][0].start_mark.column
    for key, value in node.value:
        name = key.value
        start = key.start_mark.line
        (end, comment) = _end(value, lines)
        if name not in new:
            yield start, end, []
        elif same(old[name], new[name]):
            continue
        elif isinstance(value, yaml.MappingNode) and not value.flow_style and isinstance(new[name], dict) and new[name]:
            yield from _splices(value, old[name], new[name], lines, write)
        else:
            first, *rest = _lines(write, {name: new[name]}, indent)
            yield start, end, [first + comment * (end == start + 1), *rest]
    if added := {name: value for name, value in new.items() if name not in old}:
        yield end, end, _lines(write, added, indent)


def _end(node: Any, lines: list[str]) -> tuple[int, str]:
    """Return the number of the line after a value, and the comment on its last line. libyaml puts a block's own end
    after the comments below it, so that is not used.
    """
    while not (isinstance(node, yaml.ScalarNode) or node.flow_style):
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    line = node.end_mark.line
    column = node.end_mark.column
    if column:
        return line + 1, lines[line][column:].rstrip()
    while not (node.value.endswith("\n\n") or lines[line - 1]):
        line -= 1
    return line, ""


def _lines(write: Callable[[Document], str], entries: Document, indent: int) -> list[str]:
    text = re.sub(r"\n(\.\.\.\n)?\Z", "", write(entries))
    return [line and " " * indent + line for line in text.split("\n")]


def _in_quotes(entries: Document) -> str:
    return "".join(f"{json.dumps(name)}: {json.dumps(value)}\n" for name, value in entries.items())
