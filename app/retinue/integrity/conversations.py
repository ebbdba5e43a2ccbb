"""Checking a conversation: its events and posted messages, and what its runs copy from them."""

from collections import deque
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, select
from sqlmodel import col

from retinue.audit.chains import Checkpoint
from retinue.audit.tables import ChainHead
from retinue.conversations.content import Content
from retinue.conversations.files import is_intact
from retinue.conversations.messages import signed_content
from retinue.conversations.tables import PostedMessage
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.integrity.findings import BreakKind, Broken, Verification, Walk, checkpoint_of
from retinue.runtime.event_chain import VOUCHED, blanked_signature, content_of, vouches_for
from retinue.runtime.events import Finished, TextDelta, UserMessage
from retinue.runtime.tables import Event, Run, RunStatus

_OF_IT = col(Run.conversation_id) == bindparam("conversation")
_COPIES = [getattr(Run, name) for names in VOUCHED.values() for name in names]
_RUNS = select(col(Run.id), col(Run.finished_at), col(Run.files), *_COPIES).where(_OF_IT)
_EVENTS = (
    select(Event).join(Run, col(Run.id) == Event.run_id).where(_OF_IT).order_by(col(Run.number), col(Event.sequence))
)
_POSTED = (
    select(PostedMessage)
    .where(col(PostedMessage.conversation_id) == bindparam("conversation"))
    .order_by(col(PostedMessage.position))
)
_UNDER_WAY = (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.PAUSED)


def check_conversation(session: Session, conversation_id: str, tally: Verification) -> datetime | None:
    """Check a conversation's chain, and return the time of its last event or raise `Broken`.

    The conversation must not change meanwhile.
    """
    keyring = session.database.keyring
    head = session.get(ChainHead, conversation_id)
    runs = {run.id: run for run in session.run(_RUNS, conversation=conversation_id)}
    walk = Walk(keyring, conversation_id, tally)
    checkpoint = checkpoint_of(keyring, head) if head else Checkpoint()
    walk.skip_to(checkpoint)
    vouching = {}
    latest = None
    posted = deque(session.run(_POSTED, conversation=conversation_id).mappings())

    def check_posted(before: int | None) -> None:
        nonlocal latest
        while posted and (before is None or posted[0]["position"] < before):
            row = posted.popleft()
            if not 0 < row["position"] <= checkpoint.position:
                walk.step(row["position"], row["mac"], signed_content(row), f"Message {row['id']}")
            _check_files(session, conversation_id, row["position"], row["files"])
            latest = row["created_at"]

    for event in session.run(_EVENTS, conversation=conversation_id).mappings().all():
        run = runs[event["run_id"]]
        kind = event["kind"]
        position = event["position"]
        if kind == TextDelta.kind and position is None and run.finished_at is None:
            continue
        check_posted(position or 0)
        if position is None or not 0 < position <= checkpoint.position:
            is_blanked = bool(event["blanked"]) and event["blanked"] == blanked_signature(
                keyring, conversation_id, event
            )
            name = f"Event {run.id}.{event['sequence']} ({kind})"
            walk.step(position, event["mac"], content_of(event), name, is_vouched=is_blanked)
        _check_files(session, conversation_id, position, event["data"].get("files"))
        if kind in VOUCHED:
            vouching[run.id, kind] = event
        latest = event["created_at"]
    check_posted(None)
    if head:
        walk.end(head)
    elif runs:
        raise Broken(conversation_id, None, BreakKind.CUT, "Its head is gone.")
    for run in runs.values():
        _check_copies(
            conversation_id, run, vouching.get((run.id, UserMessage.kind)), vouching.get((run.id, Finished.kind))
        )
    return latest


def _check_files(session: Session, chain: str, position: int | None, files: list[Document] | None) -> None:
    for file in Content.stored("", files).files:
        if not is_intact(session, file):
            raise Broken(chain, position, BreakKind.EDITED, f"File {file.id} is gone, or is not what was signed.")


def _check_copies(chain: str, run: Any, first: Any, last: Any) -> None:
    if first is None:
        raise Broken(chain, None, BreakKind.ADDED, f"Run {run.id} is not in the chain.")
    if run.files != first["data"].get("files"):
        raise Broken(chain, first["position"], BreakKind.EDITED, f"Run {run.id} has other files than were signed.")
    for event, what in ((first, "message, snapshot, agent or caller"), (last, "output or outcome")):
        if event and not vouches_for(event, run):
            message = f"The {what} of run {run.id} is not what its events vouch for."
            raise Broken(chain, event["position"], BreakKind.EDITED, message)
    has_outcome = run.status not in _UNDER_WAY or (run.output, run.result, run.problem) != (None, None, None)
    if (last is None) != (run.finished_at is None) or (last is None and has_outcome):
        raise Broken(chain, None, BreakKind.EDITED, f"Run {run.id} and its events disagree on whether it has ended.")
