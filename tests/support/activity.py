"""A past for an agent: copies of one of its real runs, with other times and outcomes."""

from datetime import UTC, datetime, time, timedelta

from retinue.conversations.search import add_words
from retinue.core import clock
from retinue.core.ids import new_id
from retinue.runtime.events import RouteTaken
from retinue.runtime.records import run_by_id
from retinue.runtime.tables import Event, Run


def day(ago):
    return clock.now().date() - timedelta(days=ago)


def add_past_run(session, like, ago, seconds=1.0, at=time(12), routes=(), **values):
    """`routes` are pairs of a name and a kind of target."""
    began = datetime.combine(day(ago), at, UTC)
    own = {"number": None, "id": new_id("run"), "created_at": began, "finished_at": began + timedelta(seconds=seconds)}
    run = Run(**dict(run_by_id(session, like["id"])) | own | values)
    (number,) = session.insert_new(run)
    add_words(session, number, f"{run.message} {run.output or ''}")
    for sequence, (route, target) in enumerate(routes, 1):
        data = dict(RouteTaken(call_id="c", route=route, target=target, by_classifier=False, task="", inputs={}))
        session.add(Event(run_id=run.id, sequence=sequence, kind=RouteTaken.kind, data=data, created_at=began))
    return run
