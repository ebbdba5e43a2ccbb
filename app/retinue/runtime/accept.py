"""Accepting and cancelling runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Protocol

from jsonschema import Draft202012Validator, SchemaError
from pydantic import Field, JsonValue, field_validator

from retinue.agents.heads import Lock, agents_by_key
from retinue.audit.log import record
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.canonical import Document, Json
from retinue.core.db import Session
from retinue.core.idempotency import once
from retinue.core.ids import new_id
from retinue.core.problems import Code, refusal
from retinue.core.validation import NOT_BLANK, Value, validate
from retinue.resolver.instructions import joined
from retinue.resolver.resolution import Resolution, Selection, resolve
from retinue.resolver.snapshot import Snapshot
from retinue.runtime import journal
from retinue.runtime.events import UserMessage
from retinue.runtime.records import get_conversation, get_run
from retinue.runtime.tables import Conversation, Instructions, Run, RunStatus
from retinue.spec.config import MAX_PROMPT
from retinue.spec.patch import Patch


class Launcher(Protocol):
    """Sees to it that an accepted run is carried out."""

    @property
    def lease(self) -> str | None:
        """The process that the run lives and dies with, or None if any server may carry it out."""

    def launch(self, session: Session, run_id: str, stretch: int) -> None:
        """Called inside the transaction that accepts the run."""


@dataclass(frozen=True)
class RunRequest:
    message: str
    selection: Selection
    conversation_id: str | None = None
    response_schema: Document | None = None
    idempotency_key: str | None = None


def _references(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from (schema[key] for key in ("$ref", "$dynamicRef") if isinstance(schema.get(key), str))
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _references(child)


class _Input(Value):
    message: Annotated[str, Field(max_length=MAX_PROMPT), NOT_BLANK]
    response_schema: dict[str, JsonValue] | None

    @field_validator("response_schema")
    @classmethod
    def _usable(cls, schema: Document | None) -> Document | None:
        if schema is None:
            return None
        try:
            Draft202012Validator.check_schema(schema)
        except SchemaError as error:
            raise ValueError(f"This is not a JSON Schema: {error.message}.") from None
        if schema.get("type") != "object":
            raise ValueError('The schema must have "type": "object".')
        if not all(reference.startswith("#") for reference in _references(schema)):
            raise ValueError("A $ref must point inside the schema.")
        return schema


def start_run(session: Session, actor: Actor, request: RunRequest, launcher: Launcher) -> Run:
    actor.require(Permission.EDIT)
    validate(_Input, {"message": request.message, "response_schema": request.response_schema})
    selection = request.selection
    patches = (selection.config, selection.conversation_overrides, selection.overrides)
    fingerprint = [
        [request.message, request.conversation_id, request.response_schema, selection.agent_id, selection.draft],
        [None if patch is None else patch.to_json() for patch in patches],
    ]
    run_id = once(
        session,
        actor,
        "run.start",
        request.idempotency_key,
        fingerprint,
        lambda: _accept(session, actor, request, launcher),
    )
    return get_run(session, actor, run_id)


def cancel_run(session: Session, actor: Actor, run_id: str) -> Run:
    """Ends the run at once, whichever process has it. A run that has ended stays as it is."""
    actor.require(Permission.EDIT)
    run = get_run(session, actor, run_id)
    try:
        journal.finish(session, journal.Claim(run_id), RunStatus.CANCELLED)
        record(session, actor, "run.cancel", run_id)
    except journal.Superseded:
        pass
    session.refresh(run)
    return run


def _accept(session: Session, actor: Actor, request: RunRequest, launcher: Launcher) -> str:
    now = clock.now()
    if request.conversation_id is None:
        title = " ".join(request.message[:400].split())[:100]
        conversation = Conversation(
            id=new_id("conv"), user_id=actor.user_id, agent_key=None, title=title, updated_at=now
        )
        resolution = resolve(session, actor, request.selection, Lock.KEEP)
        conversation.overrides = request.selection.conversation_overrides.to_json()
    else:
        conversation = get_conversation(session, actor, request.conversation_id, lock=True)
        resolution = _continue(session, actor, conversation, request.selection)
    snapshot = Snapshot.of(resolution)
    conversation.agent_key = resolution.agent.key if resolution.agent else None
    session.add(conversation)
    session.insert_new(Instructions(hash=snapshot.instructions_hash, text=joined(resolution.instructions)))
    run = Run(
        id=new_id("run"),
        conversation_id=conversation.id,
        agent_key=conversation.agent_key,
        user_id=actor.user_id,
        started_by=actor.label,
        status=RunStatus.QUEUED,
        message=request.message,
        response_schema=request.response_schema,
        snapshot=snapshot.model_dump(mode="json"),
        context_from=conversation.context_from,
        lease=launcher.lease,
        created_at=now,
    )
    inserted = session.insert_new(run)
    if inserted is None:
        raise refusal(
            Code.CONFLICT,
            "This conversation has a run that has not ended. Wait for it, or cancel it.",
            "conversation_id",
        )
    conversation.last_run, conversation.updated_at = inserted[0], now
    journal.append(session, journal.Claim(run.id), UserMessage(text=request.message), "user_message")
    launcher.launch(session, run.id, run.stretch)
    return run.id


def _continue(session: Session, actor: Actor, conversation: Conversation, selection: Selection) -> Resolution:
    """Resolve the next run. Another agent than the last starts with a clean context, and without its overrides."""
    if conversation.user_id != actor.user_id:
        raise refusal(Code.FORBIDDEN, "Only the person who began a conversation can continue it.", "conversation_id")
    (current,) = agents_by_key(session, actor, [conversation.agent_key]) if conversation.agent_key else (None,)
    if selection.agent_id is None and selection.config is None:
        if conversation.agent_key is None:
            raise refusal(Code.INVALID, "This conversation ran an inline config. Give it again.", "config")
        if current is None:
            raise refusal(Code.NOT_FOUND, "This conversation's agent has been deleted.", "conversation_id")
        selection = replace(selection, agent_id=current.id)
    stays = (
        selection.agent_id == current.id if current else conversation.agent_key is None and selection.agent_id is None
    )
    if not stays:
        conversation.context_from = conversation.last_run + 1
    kept = Patch.from_json(conversation.overrides).edits if stays else {}
    overrides = Patch(kept | selection.conversation_overrides.edits)
    conversation.overrides = overrides.to_json()
    return resolve(session, actor, replace(selection, conversation_overrides=overrides), Lock.KEEP)
