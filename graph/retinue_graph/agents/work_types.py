"""The GraphQL types of agents' schedules and tasks."""

from datetime import datetime

import strawberry
from strawberry import Parent

from retinue.agents.tables import PauseCause, ScheduleState
from retinue.runtime.records import find_run
from retinue.runtime.tables import Run
from retinue.work.overview import Overview
from retinue_graph.framework.common import ProblemType, computed, doc
from retinue_graph.framework.context import Info
from retinue_graph.framework.derive import enum_type
from retinue_graph.runs.run_types import RunType

enum_type(ScheduleState, name="DutyState")
enum_type(PauseCause)


@strawberry.type(name="Duty", description="Where an agent's unattended work stands. This is no part of its config.")
class ScheduleType:
    state: ScheduleState = doc("Whether heartbeats and tasks wake it.")
    pause_cause: PauseCause | None = doc("Why it is paused.")
    changed_by: str | None = doc("Who last changed the state.")
    changed_at: datetime | None = doc("When they did.")
    schedule: str | None = doc("The heartbeat in force, in words: the live version's, else the head's.")
    next_heartbeat_at: datetime | None = doc("In the past while a heartbeat waits for the last run to end.")
    problem: ProblemType | None = doc("The ceiling that it is paused at, or why its latest wake-up was refused.")
    refused_at: datetime | None = doc("When that wake-up was refused.")

    @computed("The run of its latest wake-up. An agent's key may not read this.", RunType | None)
    @staticmethod
    async def last_run(schedule: Parent[Overview], info: Info) -> Run | None:
        return await info.context.read(find_run, schedule.last_run.id) if schedule.last_run else None
