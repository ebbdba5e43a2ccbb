"""Beginning a conversation, and the messages in it that belong to no run."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import bindparam, insert
from sqlmodel import col, select

from retinue.audit.chains import chain_of, lock_head, moment, move_head
from retinue.audit.links import anchor
from retinue.conversations.content import Author, AuthorKind, Content, Message
from retinue.conversations.files import keep_with
from retinue.conversations.search import add_words
from retinue.conversations.tables import Conversation, PostedMessage
from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.data.canonical import Json
from retinue.core.data.validation import NOT_BLANK, Value, validate
from retinue.core.db import Session
from retinue.core.ids import new_id
from retinue.core.problems import Code, refusal
from retinue.spec.config import MAX_PROMPT

MAX_TITLE = 100
_FROM_STAFF = "A person on our team wrote:"
_SIGNED = ("id", "after_run", "author_kind", "author_id", "author_name", "text")
_POSTED = (
    select(PostedMessage)
    .where(col(PostedMessage.after_run).in_(bindparam("runs", expanding=True)))
    .order_by(col(PostedMessage.position))
)


class _Written(Value):
    message: Annotated[str, Field(max_length=MAX_PROMPT), NOT_BLANK]


def check_content(content: Content) -> None:
    """Refuse a message that is too long, or that has neither text nor a file."""
    validate(_Written, {"message": content.text if content.text.strip() else content.with_file_names})


def new_conversation(actor: Actor, first_words: str) -> Conversation:
    """Make a conversation of the actor's, which the caller stores. If the actor is a user, it is private."""
    title = " ".join(first_words[:400].split())[:MAX_TITLE]
    return Conversation(
        id=new_id("conv"),
        user_id=actor.user_id,
        entry=actor.entry,
        person_id=actor.person_id,
        private_to=actor.person_id,
        agent_key=None,
        title=title,
        updated_at=clock.now(),
    )


def post_message(session: Session, conversation_id: str, author: Author, content: Content) -> Message:
    """Add a message that starts no run, and sign it into the chain. The caller has checked that its author may."""
    check_content(content)
    # The lock keeps a new run out. It is the weaker kind, so a run that is under way can still refer to the row.
    lock = {"key_share": True}
    conversation = session.get(Conversation, conversation_id, with_for_update=lock, populate_existing=True)
    if conversation is None:
        raise refusal(Code.NOT_FOUND, f'There is no conversation "{conversation_id}".', "conversation_id")
    if not conversation.last_run:
        raise refusal(Code.CONFLICT, "This conversation has not had its first turn.", "conversation_id")
    before = lock_head(session, conversation_id)
    now = clock.now()
    message_id = new_id("msg")
    row = {
        "id": message_id,
        "after_run": conversation.last_run,
        "author_kind": author.kind.value,
        "author_id": author.id,
        "author_name": author.name,
        "text": content.text,
        "files": content.stored_files,
        "created_at": now,
    }
    head = before.after(session.database.keyring, signed_content(row))
    session.run(insert(PostedMessage), conversation_id=conversation_id, position=head.position, mac=head.mac, **row)
    keep_with(session, conversation_id, content.files)
    move_head(session, before, head)
    anchor(session, chain_of(conversation.agent_key), head.chain, head.position, head.mac)
    add_words(session, conversation.last_run, content.text)
    conversation.updated_at = now
    return Message(message_id, author, content, now)


def signed_content(row: Mapping[Any, Any]) -> Json:
    """Return what the chain vouches for of a posted message."""
    signed = [PostedMessage.__tablename__, moment(row["created_at"]), *(row[name] for name in _SIGNED)]
    return [*signed, *(row["files"] or ())]


def posted_after(session: Session, run_numbers: Sequence[int]) -> list[list[Message]]:
    """Return the messages that follow each of the runs with these numbers, oldest first."""
    found: dict[int, list[Message]] = {number: [] for number in run_numbers}
    for row in session.exec(_POSTED, params={"runs": list(found)}) if found else ():
        found[row.after_run].append(row.message)
    return [found[number] for number in run_numbers]


def as_the_agents_side(message: Message) -> str:
    """Return the text of a message for a reader who knows only two sides, the person and the agent."""
    return f"{_FROM_STAFF}\n\n{message.text}" if message.author.kind is AuthorKind.STAFF else message.text
