"""Puts arguments in the place of `{name}`, in a command or a URL. `{{name}}` stands for the text `{name}`."""

import json
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, urlsplit

from retinue.catalog.secrets.placeholders import ANY_PLACEHOLDER
from retinue.core.data.canonical import Document, Json
from retinue.core.problems import Code, refusal

ARGUMENT = re.compile(r"\{(?P<literal>\{[A-Za-z_][\w-]*\})\}|\{(?P<name>[A-Za-z_][\w-]*)\}")
_EITHER = re.compile(f"{ARGUMENT.pattern}|{ANY_PLACEHOLDER.pattern}")


def names_in(template: str) -> list[str]:
    return [found["name"] for found in ARGUMENT.finditer(template) if found["name"]]


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill_command(command: list[str], arguments: Document, sealed: Mapping[str, str]) -> list[str]:
    """Return the command with its arguments filled in.

    An item whose argument is absent is left out, and a list that is a whole item becomes several.
    """
    argv: list[str] = []
    for index, item in enumerate(command):
        names = names_in(item)
        if any(arguments.get(name) is None for name in names):
            continue
        if names and item == f"{{{names[0]}}}" and isinstance(arguments[names[0]], list):
            texts = list(map(as_text, arguments[names[0]]))
        else:
            texts = [_fill(item, lambda name: as_text(arguments[name]), sealed)]
        may_be_option = bool(names) and not item.startswith("-") and "--" not in command[:index]
        if may_be_option and any(text.startswith("-") for text in texts):
            raise refusal(Code.INVALID, 'Must not start with "-", which the command would take as an option.', names[0])
        argv += texts
    return argv


def fill_url(template: str, arguments: Document, sealed: Mapping[str, str]) -> str:
    def quoted(name: str) -> str:
        return quote(as_text(arguments[name]), safe="")

    url = _fill(template, quoted, dict.fromkeys(sealed, "sealed"))  # A sealed value may have slashes of its own.
    for pattern, segment in zip(urlsplit(template).path.split("/"), urlsplit(url).path.split("/"), strict=True):
        if segment in ("", ".", "..") and (names := names_in(pattern)):
            raise refusal(Code.INVALID, 'Must not be empty, "." or "..", which would lead to another path.', names[0])
    return _fill(template, quoted, sealed)


def _fill(template: str, text_of: Callable[[str], str], sealed: Mapping[str, str]) -> str:
    """Fill in arguments and sealed values in one pass, so that an argument which reads `${sealed:NAME}` stays text."""

    def replacement(found: re.Match[str]) -> str:
        if found["sealed"]:
            return sealed[found["sealed"]]
        return found["plain"] or found["literal"] or text_of(found["name"])

    return _EITHER.sub(replacement, template)
