"""What a visitor does in their conversation."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from retinue.conversations.content import Content
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.runtime.tables import Run
from retinue.serving import admission
from retinue.serving.callers import Caller
from retinue.serving.own_turns import own_run
from retinue.serving.widget.visitors import conversation_for
from retinue.turns.feedback import Rating, rate_run
from retinue.turns.public import PublicTurn

_TOKEN = "identity_token"

log = logging.getLogger(__name__)


async def say(host: admission.Host, caller: Caller, message: str, identity_token: str | None) -> PublicTurn:
    conversation_id = await host.database.write(conversation_for, caller, message)
    with hiding_token_faults(caller):
        return await admission.send(host, caller, Content.of(message), conversation_id, identity_token=identity_token)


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
