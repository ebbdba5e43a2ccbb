"""`${sealed:NAME}` in a server's or an application's arguments or address stands for one of its own secrets.

`${plain:TEXT}` stands for that text, and keeps it from being taken for a credential.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Annotated

from pydantic import Field

from retinue.core.credential_shapes import PLAIN, is_secret_at, spans
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document
from retinue.core.data.validation import NOT_BLANK
from retinue.core.problems import Code, refusal

KIND = "sealed"
PLACEHOLDER = re.compile(r"\$\{sealed:(?P<sealed>[A-Za-z0-9_-]{1,64})\}")
ANY_PLACEHOLDER = re.compile(f"{PLACEHOLDER.pattern}|{PLAIN.pattern}")
_PARTS = ("args", "command", "url")  # A server's `command` is one text, and an application's is a list.
_GIVEN_NAME = re.compile(r"value\d+")  # As `free_names` makes them.
_ADDRESS = re.compile(r"([^/]*//)(?:[^/]*@)?([^/?#]*).*", re.DOTALL)
_MAX_TEXTS = 200
_MAX_LENGTH = 65_536

SealedValues = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")], Annotated[str, Field(max_length=65_536), NOT_BLANK] | None
]


def placeholder(name: str) -> str:
    return f"${{sealed:{name}}}"


def names_in(settings: Document) -> list[str]:
    texts = [text for part in _PARTS for text in _texts(settings, part)]
    return list(dict.fromkeys(name for text in texts for name in PLACEHOLDER.findall(text)))


def free_names(taken: Collection[str]) -> Iterator[str]:
    return (name for number in count(1) if (name := f"value{number}") not in taken)


def filled(text: str, values: Mapping[str, str]) -> str:
    return ANY_PLACEHOLDER.sub(lambda found: found["plain"] or values[found["sealed"]], text)


def doubts(settings: Document) -> dict[str, Callable[[str], bool]]:
    """Return a test for each placeholder that was made automatically, which tells whether its value is a secret where
    it stands.

    A placeholder that someone has named is left out, since its value always is one.
    """
    places: dict[str, list[tuple[str, str, str]]] = {}
    for part in _PARTS:
        for flag, text in _with_flags(_texts(settings, part)):
            for found in PLACEHOLDER.finditer(text):
                places.setdefault(found[1], []).append((flag, text[: found.start()], text[found.end() :]))
    return {name: partial(_is_secret, its) for name, its in places.items() if _GIVEN_NAME.fullmatch(name)}


def _is_secret(places: list[tuple[str, str, str]], value: str) -> bool:
    return any(
        is_secret_at(before + value + after, (len(before), len(before + value)), flag) for flag, before, after in places
    )


def withheld(settings: Document) -> Document:
    """Return what a viewer is shown in place of the arguments and the address, since no look finds every credential."""
    masks: Document = {}
    if settings.get("args"):
        masks["args"] = [REDACTED]
    if isinstance(command := settings.get("command"), list) and command[1:]:
        masks["command"] = [command[0], REDACTED]
    if url := settings.get("url"):
        masks["url"] = _ADDRESS.sub(rf"\1\2/{REDACTED}", url)
    return masks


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
    for part in _PARTS:
        if texts := _texts(settings, part):
            new = [without_credentials(text, flag) for flag, text in _with_flags(texts)]
            cleaned[part] = new[0] if isinstance(settings[part], str) else new
    return cleaned, values


def new_values(settings: Document, given: Mapping[str, str | None] | None) -> dict[str, str]:
    """Return those of the given values that are not None, after checking that each has its placeholder."""
    values = {name: value for name, value in (given or {}).items() if value is not None}
    if values.keys() - names_in(settings):
        message = "Each value needs its ${sealed:NAME} in the arguments or the address."
        raise refusal(Code.INVALID, message, KIND)
    return values


def _with_flags(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    return zip(["", *texts], texts, strict=False)


def _texts(settings: Document, part: str) -> Sequence[str]:
    value = settings.get(part)
    if isinstance(value, str) and (part == "url" or (part == "command" and re.search(r" |\$\{", value))):
        value = [value]
    if not isinstance(value, list | tuple) or len(value) > _MAX_TEXTS:
        return ()
    return value if all(isinstance(text, str) and len(text) <= _MAX_LENGTH for text in value) else ()
