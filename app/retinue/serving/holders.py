"""The packages that keep things about an agent, and what each does when it is deleted or restored."""

from retinue.agents.heads import SavedAgent
from retinue.agents.lifecycle import Holder
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.flows.users import route_footprint
from retinue.publishing.suites.store import restore_suite, suite_footprint
from retinue.runtime.records import run_footprint
from retinue.serving.channels.lifecycle import channel_footprint, restore_channels
from retinue.serving.widget.keys import widget_footprint
from retinue.work.actions import restore_schedule, work_footprint

AGENT_HOLDERS: tuple[Holder, ...] = (
    run_footprint,
    route_footprint,
    suite_footprint,
    channel_footprint,
    work_footprint,
    widget_footprint,
)


def restore_held(session: Session, actor: Actor, agent: SavedAgent, kept: Document) -> None:
    restore_suite(session, agent)
    restore_channels(session, agent, kept)
    restore_schedule(session, actor, agent, kept)
