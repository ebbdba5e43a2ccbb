"""What a visitor does in their conversation."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from retinue.conversations.content import Content, FilePart
from retinue.conversations.files import own_files, store_upload
from retinue.conversations.tables import Conversation
from retinue.conversations.uploads import ATTACHMENTS, read_upload
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.runtime.tables import Run
from retinue.serving import admission
from retinue.serving.callers import Caller
from retinue.serving.own_turns import own_run
from retinue.serving.widget.visitors import conversation_for
from retinue.turns.feedback import Rating, rate_run
from retinue.turns.public import PublicTurn, turn_of
from retinue.turns.takeover import write_to_staff

_TOKEN = "identity_token"

log = logging.getLogger(__name__)


async def upload(database: Database, caller: Caller, name: str, body: Callable[[], Awaitable[bytes]]) -> FilePart:
    """Store a file for one of the visitor's messages. Its body is not read until the visitor may send one."""
    _require_attachments(caller)
    await database.write(admission.count_request, caller, "upload")
    return await database.write(store_upload, caller.id, await read_upload(name, await body()))


def _require_attachments(caller: Caller) -> None:
    if not caller.published.config.publish.attachments:
        raise refusal(Code.FORBIDDEN, "This agent takes no files.", ATTACHMENTS)


async def say(
    host: admission.Host, caller: Caller, message: str, identity_token: str | None, attachments: Sequence[str] = ()
) -> PublicTurn:
    admission.check_message(caller, message, bool(attachments))
    content = Content.of(message)
    if attachments:
        _require_attachments(caller)
        content += Content(await host.database.write(own_files, caller.id, attachments))
    conversation_id = await host.database.write(conversation_for, caller, content.with_file_names)
    with hiding_token_faults(caller):
        return await admission.send(host, caller, content, conversation_id, identity_token=identity_token)


async def tell_staff(host: admission.Host, caller: Caller, run_id: str, message: str) -> PublicTurn:
    def write(session: Session) -> PublicTurn:
        run = own_run(session, caller, run_id)
        write_to_staff(session, run, run.started_by, message)
        return turn_of(session, run)

    await host.database.write(admission.count_request, caller)  # By itself, so that what is refused counts too.
    return await host.database.write(write)


@contextmanager
def hiding_token_faults(caller: Caller) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        if refused.problems[0].path != _TOKEN:
            raise
        # The causes name verifiers, and may quote the server that has their keys.
        log.warning("%s refused an identity token: %s", caller.published.agent.id, refused)
        raise Refused(Problem(Code.FORBIDDEN, "Your sign-in could not be confirmed.", _TOKEN)) from None


def person_in(session: Session, conversation_id: str | None) -> str:
    conversation = session.get(Conversation, conversation_id) if conversation_id else None
    if conversation and conversation.subject and conversation.person_id:
        return conversation.person_id
    raise refusal(Code.FORBIDDEN, "Send a message with an identity token first.", _TOKEN)


def answered_run(session: Session, caller: Caller, run_id: str) -> Run:
    run = own_run(session, caller, run_id)
    if not run.output:
        raise refusal(Code.CONFLICT, "This turn has no answer.")
    return run


def rate_answer(
    session: Session, caller: Caller, run_id: str, rating: Rating | None, comment: str | None = None
) -> None:
    admission.count_request(session, caller, "rating")
    rate_run(session, caller.actor, answered_run(session, caller, run_id).id, rating, comment)
