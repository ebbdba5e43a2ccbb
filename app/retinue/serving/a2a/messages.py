"""What a caller's message does: it begins a task, or answers the secure input that one waits for."""

from collections.abc import Sequence

from pydantic import Field

from retinue.auth.persons import EndUserName
from retinue.conversations.content import Content
from retinue.conversations.tables import Conversation
from retinue.core.data.canonical import Document, canonical, text_hash
from retinue.core.data.validation import Value
from retinue.core.db import Session
from retinue.core.db.idempotency import once
from retinue.core.db.tables import IdempotencyKey
from retinue.core.problems import Code, Refused, refusal
from retinue.runtime.records import run_by_id
from retinue.runtime.start.persons import require_same_person
from retinue.serving.a2a.tasks import Task, get_task, latest_in, name_context
from retinue.serving.admission import Host, give_words, no_files_now, send
from retinue.serving.attachments import Offered
from retinue.serving.callers import Caller

MAX_ID = 256
_INPUT = "a2a.input"


class Incoming(Value):
    text: str
    message_id: str = Field(min_length=1, max_length=MAX_ID)
    context_id: str = Field(max_length=MAX_ID)
    task_id: str = Field(max_length=MAX_ID)
    metadata: Document | None = Field(default=None, exclude=True)
    end_user: EndUserName | None = Field(default=None, exclude=True)  # The metadata's `endUser`.

    @property
    def idempotency_key(self) -> str:
        return text_hash(canonical([self.context_id, self.message_id]))


async def receive(host: Host, caller: Caller, message: Incoming, files: Sequence[Offered]) -> Task:
    database = host.database
    caller = caller.asking_for(message.end_user)
    earlier = None
    if message.task_id:
        task = await database.read(get_task, caller, message.task_id)
        if message.context_id not in ("", task.context_id):
            raise refusal(Code.INVALID, "The task belongs to another context.", "context_id")
        await database.read(_require_same_person, caller, task)
        return await database.read(_answered_by, caller, message) or await _answer(host, caller, task, message, files)
    if message.context_id and (earlier := await database.read(latest_in, caller, message.context_id)):
        await database.read(_require_same_person, caller, earlier)
    if repeated := await database.read(_begun_by, caller, message) or await database.read(
        _answered_by, caller, message
    ):
        return repeated
    if earlier and not earlier.turn.has_ended:
        return await _answer(host, caller, earlier, message, files)
    if not earlier and message.context_id.startswith("conv_"):
        raise refusal(Code.INVALID, "This key has no such context. Leave it out to begin one.", "context_id")
    conversation_id = earlier.turn.conversation_id if earlier else None
    turn = await send(
        host,
        caller,
        Content.of(message.text),
        conversation_id,
        idempotency_key=message.idempotency_key,
        metadata=message.metadata,
        files=files,
    )
    if message.context_id and not earlier:
        await database.write(name_context, caller, turn.conversation_id, message.context_id)
    return await database.read(get_task, caller, turn.run_id)


def _require_same_person(session: Session, caller: Caller, task: Task) -> None:
    """One end user's message must not be taken for another's secure input, nor be answered with another's task."""
    if caller.end_user:
        require_same_person(session.get_one(Conversation, task.turn.conversation_id), caller.end_user)


def _begun_by(session: Session, caller: Caller, message: Incoming) -> Task | None:
    """Looked for first, or a message that is sent again would be taken for the input that its task asks for."""
    used = session.get(IdempotencyKey, (caller.id, "run.start", message.idempotency_key))
    task = get_task(session, caller, used.result) if used and used.result else None
    is_anothers = task and caller.end_user and run_by_id(session, task.turn.run_id).person_id != caller.end_user.id
    if task and (is_anothers or task.turn.message.text != message.text):
        raise refusal(Code.INVALID, "This id was used for a different message.", "message_id")
    return task


def _answered_by(session: Session, caller: Caller, message: Incoming) -> Task | None:
    """An input that is sent again would use up another try, or begin a task as ordinary text."""
    used = session.get(IdempotencyKey, (caller.id, _INPUT, _input_key(session, message)))
    return get_task(session, caller, used.result) if used and used.result else None


def _input_key(session: Session, message: Incoming) -> str:
    return session.database.keyring.digest(canonical(message.model_dump()))


async def _answer(host: Host, caller: Caller, task: Task, message: Incoming, files: Sequence[Offered]) -> Task:
    waiting = task.turn.waiting
    if not (waiting and waiting.for_caller):
        raise _takes_no_message(task)
    if files:
        raise no_files_now()

    def give(session: Session) -> Task:
        def perform() -> str:
            return give_words(session, caller, waiting.pause_id, message.text, host.launcher).run_id

        return get_task(
            session, caller, once(session, caller.actor, _INPUT, _input_key(session, message), None, perform)
        )

    return await host.database.write(give)


def _takes_no_message(task: Task) -> Refused:
    if task.turn.has_ended:
        return refusal(Code.CONFLICT, "This task has ended. To go on, send only its contextId.")
    cause = "waits for the agent's staff, and only they can answer" if task.turn.waiting else "is still at work"
    return refusal(Code.CONFLICT, f"Task {task.turn.run_id} {cause}. Subscribe to it, or cancel it.")
