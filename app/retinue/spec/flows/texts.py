"""Kinds of text that several parts of a flow take."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.patterns import compiled
from retinue.core.data.validation import NOT_BLANK, raise_faults
from retinue.spec.environment import SecretRef
from retinue.spec.flows.names import SLOT_PATH, declared

MAX_CREDENTIAL = 16_000
# `{{slot}}` stands for the text `{slot}`. Other braces, as in JSON, are text too.
PLACEHOLDER = re.compile(rf"\{{(\{{{SLOT_PATH}\}})\}}|\{{({SLOT_PATH})\}}")


def placeholders(text: str) -> list[str]:
    return list(dict.fromkeys(found[2] for found in PLACEHOLDER.finditer(text) if found[2]))


def _template(text: str, info: ValidationInfo) -> str:
    faults = []
    if names := declared(info):
        for path in placeholders(text):
            try:
                names.check_path(path)
            except ValueError as error:
                faults.append(((), f"{{{path}}} can't be filled. {error}"))
    raise_faults(faults)
    return text


def _pattern(text: str) -> str:
    compiled(text)
    return text


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web or re.search(r"\s", text):
        raise ValueError("Write an address that starts with https:// or http://.")
    if "@" in parts.netloc:
        raise ValueError("An address can't hold a user name or a password.")
    return text


def _credential(value: object) -> object:
    if isinstance(value, dict | SecretRef):
        return SecretRef.model_validate(value)
    if not isinstance(value, str):
        raise ValueError("Must be text, or a reference like {secret: NAME}.")
    if value.strip() == REDACTED:
        raise ValueError(f"{REDACTED} only stands in for a secret. Give the secret itself, or a reference to it.")
    if not value.strip() or len(value) > MAX_CREDENTIAL:
        raise ValueError(f"Must not be blank, or longer than {MAX_CREDENTIAL:,} characters.")
    return value


Template = Annotated[str, Field(max_length=16_000), AfterValidator(_template)]
Pattern = Annotated[str, Field(max_length=2_000), NOT_BLANK, AfterValidator(_pattern)]
Url = Annotated[str, Field(max_length=2_000), AfterValidator(_url)]
Credential = Annotated[SecretRef | str, BeforeValidator(_credential)]  # Text only on its way in: a save seals it.
