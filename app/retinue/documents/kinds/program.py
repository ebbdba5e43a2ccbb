"""The Program document."""

from pydantic import Field, JsonValue, StrictBool

from retinue.catalog.current import read_catalog
from retinue.catalog.entries import EntryKind, Tool
from retinue.catalog.programs import application_store
from retinue.catalog.programs.application import Application, checked_application
from retinue.catalog.programs.placeholders import ARGUMENT
from retinue.catalog.programs.registry import program_entries
from retinue.catalog.programs.tables import ApplicationRow
from retinue.catalog.secrets import placeholders
from retinue.core.actor import Actor, Permission
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document
from retinue.core.data.paths import Path, within_path
from retinue.core.data.validation import Value, compact, validate
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.documents.credentials import with_placeholders, with_written
from retinue.documents.kinds.base import Kind, Saved, Write, set_switches
from retinue.spec.patch import Leaves


class ProgramFields(Value):
    """An application, or the switches of a Program that is built in or comes from code."""

    application: dict[str, JsonValue] | None = Field(
        default=None, description="Its description, parameters, risk and timeout, and a command or a url."
    )
    headers: dict[str, str] = Field(default={}, description="For an application with a url.")
    sealed: dict[str, str] = Field(default={}, description="The value of each ${sealed:NAME} in its command or url.")
    enabled: StrictBool | None = Field(default=None, description="Whether any agent may use it.")
    restricted: StrictBool | None = Field(default=None, description="Whether only agents with a grant may.")


class ProgramKind(Kind):
    name = "Program"
    noun = "Program"
    folder = "programs"
    model = ProgramFields
    credentials = (("headers", "*"), ("sealed", "*"))

    def ids(self, session: Session, actor: Actor) -> list[str]:
        programs = read_catalog(session, actor).programs
        return sorted(
            usual.name
            for usual in program_entries(session)
            if usual.source == "application"
            or _unusual(usual, programs[usual.name].enabled, programs[usual.name].restricted)
        )

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        if (entry := read_catalog(session, actor).programs.get(name)) is None:
            return None
        fields = _unusual(_usual(session, name), entry.enabled, entry.restricted)
        if (row := session.get(ApplicationRow, name)) is None:
            return Saved("code", entry.switch_revision, fields)
        application = _without_name(Application.model_validate(row.definition))
        if not actor.may(Permission.EDIT):
            application |= placeholders.withheld(application)
        parts = {"headers": row.headers, "sealed": row.placeholder_secrets()}
        masks = {part: dict.fromkeys(secrets, REDACTED) for part, secrets in parts.items()}
        own = compact(ProgramFields.model_validate({"application": application} | masks))
        sealed: dict[Path, str] = {(part, key): secret for part in parts for key, secret in parts[part].items()}
        return Saved(row.incarnation, row.revision, own | fields, sealed)

    def merge(self, fields: Document, edits: Leaves) -> Document:
        merged = super().merge(fields, edits)
        if not isinstance(merged.get("application"), dict):
            return merged
        application, written = placeholders.take_out(merged["application"], ARGUMENT)
        return with_written(merged | {"application": application}, written)

    def check(self, session: Session, actor: Actor, name: str, saved: Saved | None, fields: Document) -> Document:
        new = validate(ProgramFields, fields)
        if saved is None and new.application is None:
            message = f'There is no Program "{name}". To make one, give its application.'
            raise refusal(Code.NOT_FOUND, message, "id")
        if saved and ("application" in saved.fields) != (new.application is not None):
            raise refusal(Code.INVALID, "A Program can't become an application, or stop being one.", "application")
        if new.headers and new.application is None:
            raise refusal(Code.INVALID, "Only an application has headers.", "headers")
        checked = compact(new.model_copy(update={"enabled": None, "restricted": None} if saved else {}))
        if new.application is not None:
            with within_path("application"):
                checked["application"] = _without_name(checked_application(new.application | {"name": name}))
        checked = with_placeholders(checked, checked.get("application", {}))
        return checked | (_unusual(_usual(session, name), new.enabled, new.restricted) if saved else {})

    def write(self, session: Session, actor: Actor, change: Write) -> None:
        new = ProgramFields.model_validate(change.fields)
        if new.application is not None and change.changes(["application", "headers", "sealed"]):
            whole = Application.model_validate(new.application | {"name": change.id}).model_dump(mode="json")
            whole["sealed"] = {name: value for name, value in new.sealed.items() if value != REDACTED}
            headers = {header: None if value == REDACTED else value for header, value in new.headers.items()}
            if change.saved is None:
                application_store.create_application(session, actor, whole, headers)
            else:
                application_store.update_application(session, actor, change.id, change.saved.revision, whole, headers)
        usual = _usual(session, change.id)
        wanted = {"enabled": usual.enabled, "restricted": usual.restricted} | _unusual(
            usual, new.enabled, new.restricted
        )
        set_switches(session, actor, EntryKind.PROGRAM, change.id, **wanted)

    def delete(self, session: Session, actor: Actor, name: str, saved: Saved) -> None:
        """Delete an application. A Program that comes from code stays, and gets its usual switches back."""
        if "application" in saved.fields:
            application_store.delete_application(session, actor, name, saved.revision)
        else:
            self.write(session, actor, Write(name, saved, {}))


def _usual(session: Session, name: str) -> Tool:
    """Return the Program as it is until an admin switches it."""
    return next(entry for entry in program_entries(session) if entry.name == name)


def _unusual(usual: Tool, enabled: bool | None, restricted: bool | None) -> Document:
    given = {"enabled": enabled, "restricted": restricted}
    return {name: value for name, value in given.items() if value not in (None, getattr(usual, name))}


def _without_name(application: Application) -> Document:
    return {name: value for name, value in compact(application).items() if name != "name"}
