"""Setting an endpoint up, pausing it and removing it. What that takes of the provider is left to `provisioning.py`."""

from dataclasses import dataclass, field

from sqlalchemy import update
from sqlmodel import col, select

from retinue.agents.heads import SavedAgent
from retinue.agents.lifecycle import Footprint
from retinue.audit.log import record_for_agent
from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.data.validation import validate
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.ids import new_id
from retinue.core.problems import Code, refusal
from retinue.runtime.start.accept import stop_run
from retinue.serving.channels.endpoints import changing, drop_waiting, endpoints_of, get_endpoint
from retinue.serving.channels.model import ChannelAction, ChannelCredentials, ChannelProvider, ChannelSetup
from retinue.serving.channels.providers import PROVIDERS, sealed
from retinue.serving.channels.tables import ChannelState, Endpoint, Inbound


@dataclass(frozen=True)
class Done:
    endpoint: Endpoint
    new_secret: str | None = field(default=None, repr=False)  # Made for a webhook, and shown only now.


def set_up(
    session: Session, actor: Actor, agent_id: str, channel_id: str, expected_revision: int, fields: Document
) -> Done:
    changing(session, actor, agent_id)
    endpoint = get_endpoint(session, actor, agent_id, channel_id)
    setup = validate(ChannelSetup, fields)
    action = setup.action
    given = setup.credentials
    new_secret = None
    values: Document = {}
    if given and action not in (ChannelAction.CONFIGURE, ChannelAction.RECONNECT):
        raise refusal(Code.INVALID, "Only configure and reconnect take credentials.", "credentials")
    if given or action is ChannelAction.CONFIGURE:
        provider = PROVIDERS[endpoint.provider]
        given = given or ChannelCredentials()
        if not (endpoint.settings.address or provider.ADDRESS):
            raise refusal(Code.NOT_READY, "First set the address to which its replies go.", "settings.address")
        credentials = provider.checked(given)
        values["sealed"] = sealed(session.database, endpoint, credentials)
        if endpoint.provider == ChannelProvider.WEBHOOK and not given.signing_secret:
            new_secret = credentials.signing_secret
    elif action in (ChannelAction.VERIFY, ChannelAction.RECONNECT) and not endpoint.sealed:
        raise refusal(Code.NOT_READY, "It has no credentials. Configure it first.", "action")
    revise(session, endpoint, expected_revision, **values | _effects(endpoint, action))
    if action in (ChannelAction.PAUSE, ChannelAction.REMOVE):
        drop_waiting(session, endpoint, "The channel was paused.")
    if action is ChannelAction.REMOVE:
        _stop_runs(session, actor, endpoint)
    record_for_agent(session, actor, endpoint.agent_key, f"channel.{action}", f"{agent_id}/{channel_id}")
    return Done(endpoint, new_secret)


def channel_footprint(session: Session, agent: SavedAgent) -> Footprint:
    endpoints = endpoints_of(session, agent.key)
    ended = [f"The channel {row.name}, with its credentials and links" for row in endpoints]
    settings = {"id", "provider", "name", "document", "address_by_admin"}
    return Footprint(
        owned=ended,
        ended=ended,
        kept={"channels": [row.model_dump(include=settings, warnings=False) for row in endpoints]},
        removals=[update(Endpoint).where(col(Endpoint.agent_key) == agent.key).values(_removal())],
    )


def _stop_runs(session: Session, actor: Actor, endpoint: Endpoint) -> None:
    """Their answers could reach nobody, so staff must not be left with their handoffs in the Inbox."""
    for run_id in session.exec(select(Inbound.run_id).filter_by(endpoint_key=endpoint.key, outcome=None)).all():
        if run_id:
            stop_run(session, actor, run_id)


def restore_channels(session: Session, agent: SavedAgent, kept: Document) -> None:
    """Each comes back with its settings and a new address, to be connected again."""
    for settings in kept["channels"]:
        insert_revised(session, Endpoint(key=new_id("hook"), agent_key=agent.key, **settings))


def _effects(endpoint: Endpoint, action: ChannelAction) -> Document:
    match action:
        case ChannelAction.PAUSE | ChannelAction.RESUME:
            return {"paused": action is ChannelAction.PAUSE}
        case ChannelAction.REMOVE:
            return _removal()
    # Verifying must not cancel a connection that has yet to be made.
    errand = (endpoint.errand or action) if action is ChannelAction.VERIFY else ChannelAction.RECONNECT
    return {"state": ChannelState.CONNECTING, "cause": None, "errand": errand, "errand_at": clock.now()}


def _removal() -> Document:
    return {"agent_key": None, "errand": ChannelAction.REMOVE, "errand_at": clock.now()}
