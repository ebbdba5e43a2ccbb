"""Reads a SKILL.md as people write them, which is often not as the specification asks."""

import re
from dataclasses import dataclass
from itertools import accumulate

import yaml

from retinue.catalog.skills.rules import MANIFEST, MAX_BODY_BYTES, MAX_DESCRIPTION
from retinue.core.problems import Code, Problem, Refused
from retinue.core.validation import MAX_DEPTH, storable

MAX_FRONT_MATTER = 65_536
SPECIFIED_KEYS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
# Keys that other tools add. In broken YAML, any other line that looks like a key is part of the description.
_USUAL_KEYS = (
    *SPECIFIED_KEYS,
    *("agent", "argument-hint", "author", "category", "context", "disable-model-invocation", "homepage", "hooks"),
    *("model", "tags", "tools", "user-invocable", "version", "when_to_use"),
)
_KEY = re.compile(rf"^(Name|Description|{'|'.join(_USUAL_KEYS)})[ \t]*:", re.MULTILINE)
_NESTING = {yaml.MappingStartEvent: 1, yaml.SequenceStartEvent: 1, yaml.MappingEndEvent: -1, yaml.SequenceEndEvent: -1}
_OPENING = re.compile(r"\s*---[ \t]*(?:\r\n?|\n)")
_CLOSING = re.compile(r"(?<![^\r\n])(?:---|\.\.\.)[ \t]*(?![^\r\n])")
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
    header, body = _split(_decode(content))
    body = _BLANK_LINES.sub("", body).rstrip()
    if len(body.encode()) > MAX_BODY_BYTES:
        raise _fault(Code.LIMIT_EXCEEDED, "The limit is 1 MiB for a skill's body.")
    warnings = []
    pairs = _as_yaml(header)
    if pairs is None:
        pairs = _by_lines(header)
        warnings.append("The front matter is not valid YAML, so it was read line by line. Check the description.")
    values: dict[str, str] = {}
    for written, value in pairs:
        key = storable(written.lower() if written.lower() in SPECIFIED_KEYS else written)
        if key in values:
            warnings.append(f'The front matter has "{key}" more than once. The last is used.')
        values[key] = storable(value).strip()
    if extra := [key for key in values if key not in SPECIFIED_KEYS]:
        warnings.append(f"These keys are not part of Agent Skills, and have no effect: {', '.join(extra)}.")
    name, description = values.pop("name", ""), values.pop("description", "")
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


def _split(text: str) -> tuple[str, str]:
    """The front matter, with LF line ends and no trailing spaces, and the body."""
    opening = _OPENING.match(text)
    if not opening:
        return "", text
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise _fault(Code.INVALID, f"The front matter of {MANIFEST} never ends. Close it with a line of ---.", 1)
    header = text[opening.end() : closing.start()]
    if len(header) > MAX_FRONT_MATTER:
        raise _fault(Code.LIMIT_EXCEEDED, f"The limit for front matter is {MAX_FRONT_MATTER:,} characters.")
    return "\n".join(line.rstrip(" \t") for line in re.split(r"\r\n?|\n", header)), text[closing.end() :]


def _as_yaml(header: str) -> list[tuple[str, str]] | None:
    """Each key with its text. Nodes are never built into values, so an alias can't multiply a structure."""
    try:
        # The scanner takes quadratic time in the depth of brackets, and the C one a hundredth of that.
        steps = (_NESTING.get(type(event), 0) for event in yaml.parse(header, yaml.CBaseLoader))
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            return None
        root = yaml.compose(header, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None
    if not isinstance(root, yaml.MappingNode):
        return None if root else []

    def text(node: yaml.Node) -> str:
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
        indent = re.compile(rf"\n {{0,{node.start_mark.column}}}")
        return indent.sub("\n", header[node.start_mark.index : node.end_mark.index])

    pairs, size = [], 0
    for key, value in root.value:
        written = text(value)
        if key.value == "description" and isinstance(value, yaml.ScalarNode) and not value.style and written:
            # YAML would cut "Uses colour #12" short, taking the rest for a comment.
            rest = header[value.end_mark.index :].partition("\n")[0]
            written += rest if re.match(r"[ \t]+#\S", rest) else ""
        pairs.append((text(key), written))
        size += sum(map(len, pairs[-1]))
        if size > 2 * MAX_FRONT_MATTER:
            raise _fault(Code.LIMIT_EXCEEDED, f"The limit for front matter is {MAX_FRONT_MATTER:,} characters.")
    return pairs


def _by_lines(header: str) -> list[tuple[str, str]]:
    _, *pieces = _KEY.split(header)
    pairs = []
    for key, value in zip(pieces[::2], pieces[1::2], strict=True):
        alone = _as_yaml(f"{key}: {value}")
        if alone and (len(alone) == 1 or key.lower() != "description"):
            pairs += alone
            continue
        lines = " ".join(re.sub(r"\A[ \t]*[>|][+-]?[ \t]*\n", "", value).split())
        is_quoted = len(lines) > 1 and lines[0] == lines[-1] and lines[0] in "\"'"
        pairs.append((key, lines[1:-1] if is_quoted else lines))
    return pairs
