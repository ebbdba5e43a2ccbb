"""What defines an application, and the checks that a definition passes before it is saved."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from retinue.catalog.entries import Risk
from retinue.catalog.programs.decorator import DEFAULT_TIMEOUT, MAX_TIMEOUT
from retinue.catalog.programs.names import checked_name
from retinue.catalog.programs.placeholders import names_in
from retinue.core.data.canonical import Document
from retinue.core.data.schemas import object_schema
from retinue.core.data.validation import NOT_BLANK, Value, validate
from retinue.core.net.outbound import parse_url
from retinue.core.problems import Code, Problem, Refused

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish"})


class Application(Value):
    name: Annotated[str, AfterValidator(checked_name)]
    description: Annotated[str, Field(max_length=2_000), NOT_BLANK]
    risk: Risk = Risk.WRITE
    parameters: Document = Field(default={"type": "object", "properties": {}})
    timeout: int = Field(default=DEFAULT_TIMEOUT, ge=1, le=MAX_TIMEOUT)
    command: list[Annotated[str, Field(max_length=65_536)]] | None = Field(default=None, max_length=200)
    method: Method = "GET"
    url: str | None = Field(default=None, max_length=2_048)
    # Names of headers whose values are always taken out of results.
    always_secret: list[str] = Field(default=[], max_length=100)


def checked_application(fields: Document) -> Application:
    application = validate(Application, fields)
    if faults := list(_faults(application)):
        raise Refused(*(Problem(Code.INVALID, message, path) for path, message in faults))
    return application


def _faults(application: Application) -> Iterator[tuple[str, str]]:
    try:
        object_schema(application.parameters)
    except ValueError as error:
        yield "parameters", str(error)
        return
    if application.command and application.url is None:
        yield from (("command", fault) for fault in _command_faults(application.command, application.parameters))
    elif application.url and application.command is None:
        yield from (("url", fault) for fault in _url_faults(application.url, application.parameters))
    else:
        yield "command" if application.url is None else "url", "Give either a command or a URL."


def _unknown(names: list[str], schema: Document) -> Iterator[str]:
    for name in dict.fromkeys(names):
        if name not in schema.get("properties", {}):
            yield f'The schema has no property "{name}". For the text itself, write {{{{{name}}}}}.'


def _command_faults(command: list[str], schema: Document) -> Iterator[str]:
    if not command[0].strip() or names_in(command[0]):
        yield "The first item is the executable, and has no placeholder."
    yield from _unknown([name for item in command for name in names_in(item)], schema)
    shell = next((index for index, item in enumerate(command) if PurePath(item).name in _SHELLS), len(command))
    for option, script in pairwise(command[shell:]):
        if re.fullmatch("-[a-z]*c[a-z]*", option) and names_in(script):
            yield 'A shell would run the value as code. Pass it after the script, and use "$1" there.'


def _url_faults(url: str, schema: Document) -> Iterator[str]:
    try:
        if "{" in urlsplit(url).netloc:
            yield "The host and the port are fixed. Placeholders go in the path and the query."
            return
        parse_url(url)
    except (Refused, ValueError) as error:
        yield str(error)
    yield from _unknown(names_in(url), schema)
    for name, rules in schema.get("properties", {}).items():
        has_value = name in schema.get("required", ()) or (isinstance(rules, dict) and "default" in rules)
        if name in names_in(url) and not has_value:
            yield f'"{name}" is in the URL, so the schema must require it or give it a default.'
