"""The names that a flow declares, and the places that refer to them.

References are checked when a document is validated with its `Declared` as the context. That is read from the raw
document, so a wrong reference is reported together with the faults of shape around it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo

from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import did_you_mean

LLM = "llm"
HOST = "host"
WORD = r"[A-Za-z][A-Za-z0-9_-]*"
FIELD = r"[A-Za-z0-9_-]+"
SLOT_PATH = rf"{WORD}(?:\.{FIELD})*"
MAX_DECLARED = 200


def as_map(value: Json) -> Document:
    return value if isinstance(value, dict) else {}


def verifier_writer(verifier_id: str) -> str:
    return f"verifier:{verifier_id}"


@dataclass(frozen=True)
class Declared:
    slots: dict[str, Document]
    verifiers: dict[str, Document]
    routes: dict[str, Document]

    @classmethod
    def of(cls, document: Json) -> Self:
        sections = (as_map(as_map(document).get(name)) for name in ("state", "verifiers", "routes"))
        return cls(*({name: as_map(entry) for name, entry in section.items()} for section in sections))

    def check_path(self, path: str) -> None:
        """Raises ValueError unless `slot` or `slot.field` can lead to a value."""
        name, *fields = path.split(".")
        _require("slot", name, self.slots)
        if fields and self.slots[name].get("type") != "subject":
            raise ValueError(f'Only a subject has fields, and "{name}" is not one.')
        schema = as_map(self.slots[name].get("schema"))
        for field in fields:
            properties = as_map(schema.get("properties"))
            if field not in properties and schema.get("additionalProperties") is False:
                raise ValueError(f'The schema of "{name}" has no field "{field}".{did_you_mean(field, properties)}')
            schema = as_map(properties.get(field))


def declared(info: ValidationInfo) -> Declared | None:
    return info.context if isinstance(info.context, Declared) else None


def _require(noun: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        raise ValueError(f'There is no {noun} "{name}".{did_you_mean(name, map(str, names))}')


def _word(text: str) -> str:
    if not re.fullmatch(WORD, text):
        raise ValueError("Start with a letter, then use a-z, A-Z, 0-9, _ and -.")
    return text


def _slot(name: str, info: ValidationInfo) -> str:
    if names := declared(info):
        _require("slot", name, names.slots)
    return name


def _route(name: str, info: ValidationInfo) -> str:
    if names := declared(info):
        _require("route", name, names.routes)
    return name


def _writer(text: str, info: ValidationInfo) -> str:
    if not re.fullmatch(rf"{LLM}|{HOST}|verifier:{WORD}", text):
        raise ValueError("Must be llm, host or verifier:<id>.")
    if (names := declared(info)) and text not in (LLM, HOST):
        _require("verifier", text.partition(":")[2], names.verifiers)
    return text


# Providers take tool names of 64 characters, which leaves room for `set_`, `verify_` and a suffix.
FlowName = Annotated[str, Field(max_length=48), AfterValidator(_word)]
SlotRef = Annotated[str, AfterValidator(_slot)]
RouteRef = Annotated[str, AfterValidator(_route)]
Writer = Annotated[str, AfterValidator(_writer)]
