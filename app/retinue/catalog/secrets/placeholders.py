"""`${sealed:NAME}` in a server's or an application's arguments or address stands for one of its own secrets."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Annotated

from pydantic import Field

from retinue.core.canonical import Document
from retinue.core.credential_shapes import spans
from retinue.core.problems import Code, refusal
from retinue.core.validation import NOT_BLANK

KIND = "sealed"
PLACEHOLDER = re.compile(r"\$\{sealed:(?P<sealed>[A-Za-z0-9_-]{1,64})\}")
_LISTS = ("args", "command")  # A server's `command` is one text, and an application's is a list.
_MAX_TEXTS = 200
_MAX_LENGTH = 65_536

SealedValues = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Annotated[str, Field(max_length=65_536), NOT_BLANK] | None
]


def placeholder(name: str) -> str:
    return f"${{sealed:{name}}}"


def names_in(settings: Document) -> list[str]:
    texts = [text for part in (*_LISTS, "url") for text in _texts(settings, part)]
    return list(dict.fromkeys(name for text in texts for name in PLACEHOLDER.findall(text)))


def free_names(taken: Collection[str]) -> Iterator[str]:
    return (name for number in count(1) if (name := f"value{number}") not in taken)


def filled(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: values[found[1]], text)


def take_out(settings: Document, holes: re.Pattern[str] | None = None) -> tuple[Document, dict[str, str]]:
    """Return the settings with a placeholder for each credential that is written into them, and the values by name.

    The same settings always give the same names, so sending them again changes nothing. Whatever `holes` matches is
    filled in later, and is no credential. Settings of the wrong type or size are left for validation to refuse.
    """
    names = free_names(names_in(settings))
    values: dict[str, str] = {}

    def without_credentials(text: str, flag: str) -> str:
        pieces = []
        done = 0
        for start, end in spans(text, flag, holes):
            name = next(names)
            values[name] = text[start:end]
            pieces += [text[done:start], placeholder(name)]
            done = end
        return "".join([*pieces, text[done:]])

    cleaned = dict(settings)
    for part in (*_LISTS, "url"):
        if texts := _texts(settings, part):
            new = [without_credentials(text, flag) for flag, text in zip(["", *texts], texts, strict=False)]
            cleaned[part] = new[0] if part == "url" else new
    return cleaned, values


def new_values(settings: Document, given: Mapping[str, str | None] | None) -> dict[str, str]:
    """Return those of the given values that are not None, after checking that each has its placeholder."""
    values = {name: value for name, value in (given or {}).items() if value is not None}
    if values.keys() - names_in(settings):
        message = "Each value needs its ${sealed:NAME} in the arguments or the address."
        raise refusal(Code.INVALID, message, KIND)
    return values


def _texts(settings: Document, part: str) -> Sequence[str]:
    value = [settings.get(part)] if part == "url" else settings.get(part)
    if not isinstance(value, list | tuple) or len(value) > _MAX_TEXTS:
        return ()
    return value if all(isinstance(text, str) and len(text) <= _MAX_LENGTH for text in value) else ()
