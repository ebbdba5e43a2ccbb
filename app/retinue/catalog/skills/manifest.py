"""Reads a SKILL.md as people write them, which is often not as the specification asks."""

import re
from dataclasses import dataclass

import yaml

from retinue.catalog.front_matter import MAX_FRONT_MATTER, READ_BY_LINES, FrontMatter, NeverEnds, read_front_matter
from retinue.catalog.skills.rules import MANIFEST, MAX_BODY_BYTES, MAX_DESCRIPTION
from retinue.core.data.validation import storable
from retinue.core.problems import Code, Problem, Refused
from retinue.core.wording import counted

SPECIFIED_KEYS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
_BLANK_LINES = re.compile(r"\A\s*[\r\n]")
_TOOL = re.compile(r"""[^\s,()\[\]"']+(?:\([^()]*\))?""")


@dataclass(frozen=True)
class Manifest:
    name: str
    description: str
    body: str
    allowed_tools: list[str]
    properties: dict[str, str]
    warnings: list[str]


def read_manifest(content: bytes) -> Manifest:
    front = _front_matter(_decode(content))
    body = _BLANK_LINES.sub("", front.body).rstrip()
    if len(body.encode()) > MAX_BODY_BYTES:
        raise _fault(Code.LIMIT_EXCEEDED, "The limit is 1 MiB for a skill's body.")
    warnings = [] if front.was_valid else [READ_BY_LINES]
    if front.unread:
        warnings.append(f"{counted(len(front.unread), 'line')} of the front matter could not be read.")
    values: dict[str, str] = {}
    for written, value in _texts(front.yaml):
        key = storable(written.lower() if written.lower() in SPECIFIED_KEYS else written)
        if key in values:
            warnings.append(f'The front matter has "{key}" more than once. The last is used.')
        values[key] = storable(value).strip()
    if extra := [key for key in values if key not in SPECIFIED_KEYS]:
        warnings.append(f"These keys are not part of Agent Skills, and have no effect: {', '.join(extra)}.")
    name = values.pop("name", "")
    description = values.pop("description", "")
    if "description" in front.rewritten:
        description = " ".join(description.split())
    if len(description) > MAX_DESCRIPTION:
        raise _fault(Code.LIMIT_EXCEEDED, f"The limit for a description is {MAX_DESCRIPTION:,} characters.")
    if not description:
        warnings.append("There is no description, so a model can't tell when to use this skill.")
    if not body:
        warnings.append(f"{MANIFEST} has no body, so there are no instructions to load.")
    tools = [tool for tool in _TOOL.findall(values.pop("allowed-tools", "")) if tool != "-"]
    return Manifest(name, description, body, tools, values, list(dict.fromkeys(warnings)))


def _fault(code: Code, message: str, line: int | None = None) -> Refused:
    return Refused(Problem(code, message, "files", MANIFEST, line))


def _decode(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _fault(Code.INVALID, f"{MANIFEST} is not UTF-8 at line {line}. Save it as UTF-8.", line) from None
    if "\0" in text:
        raise _fault(Code.INVALID, f"{MANIFEST} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        raise _fault(Code.INVALID, f"{MANIFEST} is empty.")
    return text


def _front_matter(text: str) -> FrontMatter:
    try:
        return read_front_matter(text) or FrontMatter("", text)
    except Refused as refused:
        (problem,) = refused.problems
        raise _fault(problem.code, problem.message, 1 if isinstance(refused, NeverEnds) else None) from None


def _texts(header: str) -> list[tuple[str, str]]:
    """Return each key of the front matter with its text.

    Nodes are never built into values, so an alias can't multiply a structure.
    """

    def text(node: yaml.Node) -> str:
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
        indent = re.compile(rf"\n {{0,{node.start_mark.column}}}")
        return indent.sub("\n", header[node.start_mark.index : node.end_mark.index])

    root = yaml.compose(header, yaml.BaseLoader)
    pairs = []
    size = 0
    for key, value in root.value if root else ():
        pairs.append((text(key), text(value)))
        size += sum(map(len, pairs[-1]))
        if size > 2 * MAX_FRONT_MATTER:
            raise _fault(Code.LIMIT_EXCEEDED, f"The limit for front matter is {MAX_FRONT_MATTER:,} characters.")
    return pairs
