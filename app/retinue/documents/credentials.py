"""Credentials in documents: a mask for one that is stored, a variable's name, or a new value."""

from collections.abc import Iterable, Iterator, Mapping

from retinue.catalog.secrets import placeholders
from retinue.catalog.secrets.store import stored_value
from retinue.core.actor import Actor, Permission
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, format_path
from retinue.core.data.places import found_at, rewritten
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal

FROM_ENV = "from_env"


def masked(value: Json, places: Iterable[Path], at: Path = ()) -> Json:
    return rewritten(value, places, lambda *_: REDACTED, at)


def variable_of(value: Json) -> str | None:
    is_variable = isinstance(value, dict) and value.keys() == {FROM_ENV} and isinstance(value[FROM_ENV], str)
    return value[FROM_ENV] if is_variable else None


def with_variables(fields: Document, places: Iterable[Path], variables: Mapping[str, str]) -> Document:
    """Return the fields with each `from_env` credential filled in from the caller's variables.

    The server's own are never read.
    """

    def fill(path: Path, value: Json) -> Json:
        if (name := variable_of(value)) is None:
            return value
        if not variables.get(name):
            message = f"The variable {name} is not set. `retinue apply` reads it from its own environment."
            raise refusal(Code.INVALID, message, format_path(path))
        return variables[name]

    return dict(rewritten(fields, places, fill))


def is_new(value: Json) -> bool:
    """Tell whether a credential is an actual value, rather than a mask or a reference."""
    return isinstance(value, str) and value != REDACTED


def settled(
    session: Session,
    actor: Actor,
    fields: Document,
    places: Iterable[Path],
    saved: Document,
    sealed: Mapping[Path, str],
) -> Document:
    """Return the fields with each unchanged credential replaced by what stands for it in `saved`."""

    def settle(path: Path, value: Json) -> Json:
        if is_new(value):
            actor.require(Permission.ADMINISTER)  # Otherwise a plan would tell anyone whether a guess is right.
        if problems := list(misplaced_masks(value, sealed, path)):
            raise Refused(*problems)
        stays = (
            isinstance(value, str) and path in sealed and (value == REDACTED or _holds(session, sealed[path], value))
        )
        return stored[path] if stays else value

    stored = found_at(saved, places)
    return dict(rewritten(fields, places, settle))


def misplaced_masks(value: Json, kept: Iterable[Path], path: Path = ()) -> Iterator[Problem]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from misplaced_masks(item, kept, (*path, step))
    elif isinstance(value, str) and ("*REDACTED" in value or "REDACTED*" in value):
        if value != REDACTED:
            yield Problem(Code.INVALID, f"Leave {REDACTED} as it is, or give the whole new value.", format_path(path))
        elif path not in kept:
            message = f"No value is stored here for {REDACTED} to stand for. Give the value."
            yield Problem(Code.INVALID, message, format_path(path))


def _holds(session: Session, secret: str, value: str) -> bool:
    try:
        return stored_value(session, secret) in (value, value.strip())
    except Refused:
        return False


def with_written(fields: Document, written: Mapping[str, str]) -> Document:
    """Add the credentials that were taken out of its arguments or its address to a document's `sealed`."""
    given = fields.get("sealed", {})
    return fields | {"sealed": given | dict(written)} if written and isinstance(given, dict) else fields


def with_placeholders(fields: Document, settings: Document) -> Document:
    """Give a checked document's `sealed` a new value or a mask for each placeholder in `settings`, and no other."""
    given = {name: value for name, value in fields.get("sealed", {}).items() if is_new(value)}
    sealed = dict.fromkeys(placeholders.names_in(settings), REDACTED) | placeholders.new_values(settings, given)
    others = {name: value for name, value in fields.items() if name != "sealed"}
    return others | {"sealed": sealed} if sealed else others
