"""Planning and applying one document, on the condition of a revision."""

import json
from dataclasses import asdict, dataclass

from retinue.agents import saving
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.db.idempotency import once
from retinue.core.problems import Code, refusal
from retinue.documents.agent_work import write_agent
from retinue.documents.channel_work import refuse_blind_removals
from retinue.documents.commands import CREDENTIALS, parse_commands, split_commands
from retinue.documents.credentials import with_variables
from retinue.documents.envelope import Declaration
from retinue.documents.kinds import AGENT
from retinue.documents.kinds.agent import BESIDE_CONFIG
from retinue.documents.kinds.base import Saved
from retinue.documents.outcome import Action, Operation, Outcome, Receipt
from retinue.documents.warnings import readiness_warnings
from retinue.documents.work import Work
from retinue.spec.patch import Leaves, Patch


@dataclass(frozen=True)
class DocumentRequest:
    declaration: Declaration
    agent_id: str | None = None
    expected_revision: int | None = None
    idempotency_key: str | None = None


def plan_document(session: Session, actor: Actor, request: DocumentRequest) -> Outcome:
    """Return what applying would do. Run this through `Database.rehearse`, which rolls it back."""
    return _perform(Work(session, actor), request, needs_revision=False)


def apply_document(session: Session, actor: Actor, request: DocumentRequest) -> Outcome:
    """Apply one document. A retry with the same key is told what the first request did, except for the tokens."""
    work = Work(session, actor)
    declaration = request.declaration

    def perform() -> str:
        outcome = _perform(work, request, needs_revision=True)
        done = [asdict(operation) | {"before": None, "after": None} for operation in outcome.operations]
        return json.dumps([outcome.agent_id, done, [receipt.summary for receipt in outcome.receipts]])

    asked = [declaration.kind.name, declaration.id, declaration.fields, request.agent_id, request.expected_revision]
    agent_id, done, keys = json.loads(once(session, actor, "document.apply", request.idempotency_key, asked, perform))
    if work.outcome.operations or not done:
        work.outcome.agent_id = agent_id
        return work.outcome
    lost = "was made by the first request, and its token can't be shown again. Revoke it, and make another."
    return Outcome(
        [Operation(**(operation | {"action": Action(operation["action"])})) for operation in done],
        receipts=[Receipt(f"{summary} {lost}", ok=False) for summary in keys],
        agent_id=agent_id,
    )


def _perform(work: Work, request: DocumentRequest, needs_revision: bool) -> Outcome:
    declaration = request.declaration
    kind = request.declaration.kind
    expected = declaration.revision if request.expected_revision is None else request.expected_revision
    with declaration.locating():
        name = _name(work, request)
        saved = kind.read(work.session, work.actor, name)
        if saved is None and (request.agent_id or request.expected_revision is not None):
            raise refusal(Code.NOT_FOUND, f'There is no {kind.noun} "{name}".', "id")
        fields, commands = split_commands(declaration.fields) if kind is AGENT else (declaration.fields, {})
        edits = kind.leaves(fields)
        change = work.checked(kind, name, saved, edits)
        if saved and expected not in (None, saved.revision):
            _refuse_as_stale(work, request, name, saved, edits, expected or 0)
        if kind is AGENT:
            refuse_blind_removals(work, change)
            write_agent(work, change, parse_commands(with_variables(commands, CREDENTIALS, {})))
        else:
            work.write(kind, change)
        if saved and expected is None and needs_revision and work.outcome.operations:
            message = f'There is a {kind.noun} "{name}" already. Say which revision of it this change expects.'
            raise refusal(Code.PRECONDITION_REQUIRED, message, "expected_revision")
    if kind is AGENT:
        work.outcome.agent_id = name
        work.outcome.warnings += readiness_warnings(work, {name: declaration})
    return work.outcome


def _name(work: Work, request: DocumentRequest) -> str:
    declaration = request.declaration
    if request.agent_id and declaration.kind is not AGENT:
        raise refusal(Code.INVALID, "This is not an agent's document.")
    if request.agent_id and declaration.id not in (None, request.agent_id):
        raise refusal(Code.INVALID, f"An id can't be changed. This agent's is \"{request.agent_id}\".", "id")
    if name := request.agent_id or declaration.id:
        return name
    return "" if declaration.id == "" else next(saving.free_ids(work.session, str(declaration.fields.get("name"))))


def _refuse_as_stale(
    work: Work, request: DocumentRequest, name: str, saved: Saved, edits: Leaves, expected: int
) -> None:
    if request.declaration.kind is AGENT:
        # It refuses a stale revision, and says what differs.
        config = {path: value for path, value in edits.items() if path not in BESIDE_CONFIG}
        saving.update_agent(work.session, work.actor, name, expected, Patch(config))
    message = f"This is at revision {saved.revision}, and the change expected revision {expected}."
    raise refusal(Code.CONFLICT, message, "expected_revision")
