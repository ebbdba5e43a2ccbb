"""Saving applications. The values of their headers, and credentials in their command or URL, are sealed."""

import re
from collections.abc import Iterable

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.current import read_catalog
from retinue.catalog.hooks import bound_secrets
from retinue.catalog.programs.application import Application, checked_application
from retinue.catalog.programs.placeholders import ARGUMENT
from retinue.catalog.programs.registry import definitions
from retinue.catalog.programs.syncing import settle_names
from retinue.catalog.programs.tables import ApplicationRow
from retinue.catalog.secrets import placeholders
from retinue.catalog.secrets import store as secrets
from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.problems import Code, refusal

MAX_HEADERS = 30
_SET_BY_US = frozenset({"host", "content-length", "transfer-encoding", "connection", "accept-encoding"})


class _Sealed(Value):
    sealed: placeholders.SealedValues | None


def create_application(session: Session, actor: Actor, fields: Document, headers: Json = None) -> None:
    """Save a new application.

    Besides those of an `Application`, `fields` may have `sealed`: the value of each `${sealed:NAME}`.
    """
    begin_change(session, actor)
    application, values = _without_credentials(fields)
    if application.name in definitions(session):
        raise refusal(Code.CONFLICT, f'There is a Program "{application.name}" already.', "name")
    sealed = _seal(session, actor, application, {} if headers is None else headers, {})
    row = ApplicationRow(name=application.name, definition=application.model_dump(mode="json"), headers=sealed)
    insert_revised(session, row)
    _seal_placeholders(session, actor, row, values)
    record(session, actor, "program.create", application.name, risk=application.risk)


def update_application(
    session: Session, actor: Actor, name: str, expected_revision: int, changes: Document, headers: Json = None
) -> None:
    """Change an application.

    `headers` replaces them all, unless it is None. A header whose value is None keeps the saved one.
    """
    row = _row(session, actor, name)
    before = Application.model_validate(row.definition).model_dump(mode="json") | {"headers": row.headers}
    had = row.secrets()
    application, values = _without_credentials(row.definition | changes | {"name": name})
    sealed = _seal(session, actor, application, dict.fromkeys(row.headers) if headers is None else headers, row.headers)
    revise(session, row, expected_revision, definition=application.model_dump(mode="json"), headers=sealed)
    _seal_placeholders(session, actor, row, values)
    _drop_secrets(session, actor, set(had) - set(row.secrets()))
    changed = [key for key, value in (row.definition | {"headers": sealed}).items() if before.get(key) != value]
    record(session, actor, "program.update", name, changed=changed)


def delete_application(session: Session, actor: Actor, name: str, expected_revision: int) -> None:
    row = _row(session, actor, name)
    revise(session, row, expected_revision)
    session.delete(row)
    _drop_secrets(session, actor, row.secrets())
    settle_names(session)
    record(session, actor, "program.delete", name)


def _row(session: Session, actor: Actor, name: str) -> ApplicationRow:
    begin_change(session, actor)
    if row := session.get(ApplicationRow, name):
        return row
    raise refusal(Code.NOT_FOUND, f'There is no application "{name}".', "name")


def _without_credentials(fields: Document) -> tuple[Application, dict[str, str]]:
    """Return the application with placeholders for its credentials, and the new values of its placeholders."""
    given = validate(_Sealed, {"sealed": fields.get("sealed")}).sealed
    whole = checked_application({name: value for name, value in fields.items() if name != "sealed"})
    definition, written = placeholders.take_out(whole.model_dump(mode="json"), ARGUMENT)
    return checked_application(definition), placeholders.new_values(definition, given) | written


def _seal_placeholders(session: Session, actor: Actor, row: ApplicationRow, values: dict[str, str]) -> None:
    for name, value in values.items():
        secrets.put_secret(session, actor, row.placeholder_secrets()[name], value, f"For the Program {row.name}")


def _seal(session: Session, actor: Actor, application: Application, headers: Json, saved: Document) -> dict[str, str]:
    if not isinstance(headers, dict):
        raise refusal(Code.INVALID, "Must be a map of names to values.", "headers")
    if headers and application.command:
        raise refusal(Code.INVALID, "A command has no headers.", "headers")
    if len(headers) > MAX_HEADERS:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_HEADERS} headers.", "headers")
    sealed: dict[str, str] = {}
    for header, value in headers.items():
        # What stands where a name should is not repeated, since it may be a value.
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,50}", header):
            raise refusal(Code.INVALID, "A header's name has up to 50 letters, digits, - and _.", "headers")
        name = f"program.{application.name}.{header.lower()}"
        if header.lower() in _SET_BY_US or name in sealed.values():
            raise refusal(Code.INVALID, f"The header {header} is set already.", "headers")
        if value is None and name in saved.values():
            pass
        elif not (isinstance(value, str) and value.strip() and value.isascii() and value.isprintable()):
            raise refusal(Code.INVALID, "Each header needs a value: one line of ASCII characters.", "headers")
        else:
            secrets.put_secret(session, actor, name, value.strip(), f"{header} of the Program {application.name}")
        sealed[header] = name
    if not {header.lower() for header in application.always_secret} <= {header.lower() for header in sealed}:
        raise refusal(Code.INVALID, "Each of these must be the name of one of its headers.", "always_secret")
    return sealed


def _drop_secrets(session: Session, actor: Actor, names: Iterable[str]) -> None:
    """Delete those of these secrets that nothing else has come to use."""
    for name in names:
        used = read_catalog(session, actor).users_of_secret(name) or name in bound_secrets(session)
        if not used and (secret := session.get(Secret, name)):
            secrets.delete_secret(session, actor, name, secret.revision)
