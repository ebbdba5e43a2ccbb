"""Splits a Markdown agent. Many are not valid YAML, nearly always through a colon in the description."""

import re
from contextlib import suppress
from textwrap import dedent

from retinue.catalog.skills.manifest import MAX_FRONT_MATTER
from retinue.core.canonical import Document, Json
from retinue.core.problems import Code, refusal
from retinue.documents.importers.foreign_data import BadSyntax, read_foreign_yaml

# In broken YAML, any other line that looks like a key is part of the value above it.
_KEYS = (
    *("name", "description", "tools", "allowed[-_]?tools", "disallowed[-_]?tools", "model", "effort", "skills"),
    *("mcp[-_]?servers", "memory", "maxTurns", "color", "permissionMode", "hooks", "background", "isolation"),
    *("initialPrompt", "argument-hint", "target", "handoffs", "agents", "infer", "user-invocable", "metadata"),
    *("disable-model-invocation", "title", "reportsTo", "slug", "kind", "schema", "category", "tags", "version"),
)
_KEY = re.compile(rf"^({'|'.join(_KEYS)})[ \t]*:", re.MULTILINE | re.IGNORECASE)
_OPENING = re.compile(r"\s*-{3,}[ \t]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.\.\.)[ \t]*$", re.MULTILINE)
_EXAMPLE_LINES = {"Context", "user", "assistant"}
# YAML would cut "Uses colour #12" short, taking the rest for a comment.
_HASH = re.compile(r"""^description:[ \t]*[^\s"'>|].* #\S""", re.MULTILINE)


def split_front_matter(text: str) -> tuple[Document, str] | None:
    opening = _OPENING.match(text)
    if not opening:
        return None
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise BadSyntax(*refusal(Code.INVALID, "The front matter never ends. Close it with a line of ---.").problems)
    header = text[opening.end() : closing.start()]
    if len(header) > MAX_FRONT_MATTER:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for front matter is {MAX_FRONT_MATTER:,} characters.")
    return _keys(header), text[closing.end() :].strip()


def _keys(header: str) -> Document:
    with suppress(BadSyntax):
        data = read_foreign_yaml(header)
        if isinstance(data, dict) and not _EXAMPLE_LINES & data.keys():
            return data | ({"description": _by_lines(header)["description"]} if _HASH.search(header) else {})
    return _by_lines(dedent(header))


def _by_lines(header: str) -> Document:
    _, *pieces = _KEY.split(header)
    found: Document = {}
    for key, text in zip(pieces[::2], pieces[1::2], strict=True):
        if key in found:
            raise refusal(Code.INVALID, f'The front matter has "{key}" twice.')
        if key.lower() == "description":
            found[key] = _description(text.strip())
        else:
            found |= _values(key, text)
    return found


def _values(key: str, text: str) -> Document:
    """With the unknown keys that follow it."""
    with suppress(BadSyntax):
        return dict(read_foreign_yaml(f"{key}: {text}"))
    first, _, rest = text.strip().partition("\n")
    if re.match(r"[\w-]+:", rest):
        return {key: first.strip("[] \t")} | dict.fromkeys(re.findall(r"^([\w-]+):", rest, re.MULTILINE), True)
    if first.startswith("- "):
        return {key: [line.strip().removeprefix("- ") for line in text.strip().split("\n")]}
    return {key: text.strip("[] \t\n")}


def _description(text: str) -> Json:
    if text.startswith(("'", '"', ">", "|")):
        with suppress(BadSyntax):
            data = read_foreign_yaml(f"description: {text}")
            if len(data) == 1:
                return data["description"]
    text = re.sub(r"\A[>|][+-]?[ \t]*\n", "", text)
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return re.sub(r"[ \t]+\n", "\n", text[1:-1] if is_quoted else text).replace("\\n", "\n")
