"""Runs added up: in all, by day and by version. The database does the counting, in a fixed number of queries."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import CTE, Date, Float, case, cast, extract, func, literal, or_, select, type_coerce
from sqlmodel import col

from retinue.activity.filters import RunFilter, conditions
from retinue.agents.heads import SavedAgent
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.money import from_micro
from retinue.core.problems import Code, refusal
from retinue.runtime.events import RouteTaken
from retinue.runtime.tables import Event, Run, RunStatus
from retinue.turns.feedback import Rating

USUAL_DAYS = 30
MAX_DAYS = 366


@dataclass
class Figures:
    runs: int = 0
    failures: int = 0
    median_seconds: float | None = None
    p95_seconds: float | None = None
    tokens: int = 0
    cost: Decimal | None = None
    thumbs_up: int = 0
    thumbs_down: int = 0
    routes: Counter[str] = field(default_factory=Counter)
    to_people: Counter[str] = field(default_factory=Counter)  # Those of the routes that are handoffs.

    @property
    def handoffs(self) -> int:
        return self.to_people.total()


@dataclass(frozen=True)
class Activity:
    since: date
    until: date
    total: Figures
    by_day: dict[date, Figures]  # Every day of the period.
    by_version: dict[int, Figures]  # 0 is for runs of no version.


def with_period(wanted: RunFilter) -> RunFilter:
    """Fills in the days that were left out."""
    today = clock.now().date()
    until = wanted.until or max(today, wanted.since or today)
    since = wanted.since or until - timedelta(days=USUAL_DAYS - 1)
    if (until - since).days >= MAX_DAYS:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_DAYS} days at a time.", "since")
    return wanted.model_copy(update={"since": since, "until": until})


def activity_of(session: Session, actor: Actor, agent: SavedAgent | None, wanted: RunFilter) -> Activity:
    actor.require(Permission.READ)
    wanted = with_period(wanted)
    assert wanted.since
    assert wanted.until
    chosen = _chosen(session, actor, agent, wanted)
    total = _grouped(session, chosen, literal(0))[0]
    by_day = _grouped(session, chosen, chosen.c.day)
    by_version = _grouped(session, chosen, chosen.c.version)
    taken = (
        select(chosen.c.day, chosen.c.version)
        .add_columns(*(col(Event.data)[name].as_string().label(name) for name in ("route", "target")))
        .join(Event, (col(Event.run_id) == chosen.c.id) & (col(Event.kind) == RouteTaken.kind))
        .subquery()
    )
    for day, version, route, target, times in session.run(select(taken, func.count()).group_by(*taken.c)):
        for figures in (total, by_day[day], by_version[version]):
            figures.routes[route] += times
            figures.to_people[route] += times if target == "human" else 0
    days = (wanted.since + timedelta(days=number) for number in range((wanted.until - wanted.since).days + 1))
    return Activity(wanted.since, wanted.until, total, {d: by_day[d] for d in days}, dict(sorted(by_version.items())))


def seconds_of(run: Run) -> float | None:
    """What its caller waited, apart from the waits for a person."""
    return (
        _rounded((run.finished_at - run.created_at).total_seconds() - run.paused_seconds) if run.finished_at else None
    )


def _chosen(session: Session, actor: Actor, agent: SavedAgent | None, wanted: RunFilter) -> CTE:
    day: Any
    elapsed: Any
    if session.database.is_sqlite:
        day = type_coerce(func.substr(Run.created_at, 1, 10), Date)
        elapsed = (func.julianday(Run.finished_at) - func.julianday(Run.created_at)) * 86_400
    else:
        day = cast(func.timezone("UTC", Run.created_at), Date)
        elapsed = cast(extract("epoch", col(Run.finished_at) - col(Run.created_at)), Float)
    columns = (
        day.label("day"),
        func.coalesce(Run.version, 0).label("version"),
        case((col(Run.status) == RunStatus.SUCCEEDED, elapsed - Run.paused_seconds)).label("seconds"),
        (col(Run.input_tokens) + Run.output_tokens + Run.child_tokens).label("tokens"),
        *map(col, (Run.id, Run.parent_id, Run.status, Run.rating, Run.micro_dollars)),
    )
    met = conditions(actor, agent, wanted)
    runs = select(*columns).where(*met).subquery()
    # A parent's use includes its child's. It is looked up by id: SQLite joins a selection to itself in quadratic time.
    parent_met = select(col(Run.id)).where(col(Run.id) == runs.c.parent_id, *met).exists()
    return select(runs, or_(runs.c.parent_id.is_(None), ~parent_met).label("pays")).cte("chosen")


def _grouped(session: Session, chosen: CTE, key: Any) -> defaultdict[Any, Figures]:
    ranked = (
        select(chosen, key.label("key"))
        .add_columns(func.row_number().over(partition_by=key, order_by=chosen.c.seconds.nulls_last()).label("rank"))
        .add_columns(func.count(chosen.c.seconds).over(partition_by=key).label("timed"))
        .subquery()
    ).c
    query = select(
        ranked.key,
        func.count(),
        func.count().filter(ranked.status == RunStatus.FAILED),
        *(func.min(ranked.seconds).filter(ranked.rank * 100 >= ranked.timed * percent) for percent in (50, 95)),
        *(func.sum(amount).filter(ranked.pays) for amount in (ranked.tokens, ranked.micro_dollars)),
        *(func.count().filter(ranked.rating == rating) for rating in (Rating.UP, Rating.DOWN)),
    )
    found: defaultdict[Any, Figures] = defaultdict(Figures)
    for value, runs, failures, median, p95, tokens, micro, up, down in session.run(query.group_by(ranked.key)):
        cost = None if micro is None else from_micro(micro)
        found[value] = Figures(runs, failures, _rounded(median), _rounded(p95), int(tokens or 0), cost, up, down)
    return found


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else max(round(seconds, 3), 0)
