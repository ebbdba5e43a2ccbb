"""A request that changed something and then got no answer: what its client and the next try are told."""

from datetime import timedelta

from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Session
from retinue.runtime.effects import tools_that_wrote
from retinue.runtime.tables import Run
from retinue.serving.callers import Caller
from retinue.serving.openai.history import History
from retinue.serving.openai.tables import Bookmark
from retinue.serving.own_turns import own_run

RETRIED_WITHIN = timedelta(hours=24)


def with_calls_made(session: Session, caller: Caller, run_id: str, cause: str) -> str:
    """Add to the cause of a failure which tools the run had called to change something."""
    tools = tools_that_wrote(session, [own_run(session, caller, run_id)])
    return f"{cause} These calls were made before it ended, and are not undone: {tools}." if tools else cause


def warning_of_earlier_try(session: Session, history: History) -> str:
    """Tell the model of a new conversation what unanswered requests with this history, or its start, have changed.

    They may be another person's, so it is given neither their conversation nor their calls' arguments and results.
    """
    lengths = [length for length in history.marked_lengths if history.said[length - 1][0] == "user"]
    digests = [history.digest(session.database.keyring, length) for length in lengths]
    unanswered = select(Run).join(Bookmark).where(col(Bookmark.digest).in_(digests), ~col(Bookmark.taken))
    recent = unanswered.where(Bookmark.created_at > clock.now() - RETRIED_WITHIN)
    runs = session.exec(recent.order_by(col(Run.number))).all()
    tools = tools_that_wrote(session, runs) if runs else ""
    if not tools:
        return ""
    return (
        f"(A chat with the same words, perhaps mine, has a turn that ended without an answer after these calls: "
        f"{tools}. Before you make such a call again, check whether it has been done for me, or ask me.)"
    )
