"""The Channels view of an agent."""

from typing import Any

from starlette.responses import Response

from retinue.agents.managed import editable_agent
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.serving.channels import endpoints, lifecycle, links, provisioning, traffic
from retinue.serving.channels.model import ChannelAction, ChannelCredentials, ChannelSettings
from retinue.serving.channels.providers import PROVIDERS
from retinue.web.editor.configure import editor_state
from retinue.web.editor.frame import show_view
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/agents/{id}/channels")

_FLAGS = {name: info.title for name, info in ChannelSettings.model_fields.items() if info.annotation is bool}
_CHOICES = [(name.value, provider.LABEL) for name, provider in PROVIDERS.items()]


def _channels(session: Session, actor: Actor, agent_id: str) -> list[dict[str, Any]]:
    return [
        {
            "channel": endpoint,
            "rooms": endpoints.rooms_of(session, endpoint),
            "links": links.links_of(session, endpoint),
            "messages": traffic.recent_messages(session, endpoint),
            "replies": traffic.undelivered_replies(session, endpoint),
        }
        for endpoint in endpoints.list_endpoints(session, actor, agent_id)
    ]


def _named(visit: Visit) -> tuple[str, str]:
    return visit.path["id"], visit.path["channel"]


def _back(visit: Visit, verified: str | None = None) -> Response:
    return visit.redirect("agents", visit.path["id"], "channels", verified=verified)


@pages.get()
async def channels(visit: Visit) -> Response:
    state = await editor_state(visit)
    cards = await visit.read(_channels, visit.path["id"])
    return await show_view(visit, state, "channels", cards=cards, providers=_CHOICES, flags=_FLAGS)


@pages.post()
async def create(visit: Visit) -> Response:
    await visit.write(editable_agent, visit.path["id"])
    fields = {"provider": visit.text("provider"), "name": visit.text("name").strip() or None}
    await visit.write(endpoints.create_endpoint, visit.path["id"], fields)
    return _back(visit)


@pages.get("/{channel}/dialogs/{name}")
async def dialog(visit: Visit) -> Response:
    if visit.path["name"] not in ("settings", "credentials", "remove"):
        raise refusal(Code.NOT_FOUND, "There is no such dialog.")
    channel = await visit.read(endpoints.get_endpoint, *_named(visit))
    shown = {"channel": channel, "provider": PROVIDERS[channel.provider], "flags": _FLAGS}
    here = visit.url("agents", visit.path["id"], "channels", channel.id)
    return visit.dialog(f"channels/{visit.path['name']}.html", here=here, **shown)


async def _update(visit: Visit, fields: Document) -> Response:
    await visit.write(editable_agent, visit.path["id"])
    await visit.write(endpoints.update_endpoint, *_named(visit), visit.expected_revision, fields)
    return _back(visit)


@pages.post("/{channel}/settings")
async def save_settings(visit: Visit) -> Response:
    settings = {name: bool(visit.text(name)) for name in _FLAGS} | {
        "communication_instructions": visit.text("communication_instructions").replace("\r\n", "\n"),
        "address": visit.text("address").strip(),
    }
    return await _update(visit, {"name": visit.text("name"), "settings": settings})


@pages.post("/{channel}/rooms")
async def switch_room(visit: Visit) -> Response:
    return await _update(visit, {"rooms": [{"id": visit.text("room"), "enabled": bool(visit.text("enabled"))}]})


@pages.post("/{channel}/setup")
async def set_up(visit: Visit) -> Response:
    """Carry out a step of a channel's set-up.

    This works for an agent that files manage too, since files hold no credentials and no state.
    """
    action = visit.text("action")
    revision = visit.expected_revision
    if action == ChannelAction.REMOVE or "address" in visit.form:  # A webhook's first set-up sends an address.
        await visit.write(editable_agent, visit.path["id"])
    credentials = {name: visit.text(name) for name in ChannelCredentials.model_fields if name in visit.form}

    def perform(session: Session, actor: Actor) -> lifecycle.Done:
        at = revision
        if "address" in visit.form:
            fields = {"settings": {"address": visit.text("address").strip()}}
            at = endpoints.update_endpoint(session, actor, *_named(visit), at, fields).revision
        return lifecycle.set_up(
            session, actor, *_named(visit), at, {"action": action, "credentials": credentials or None}
        )

    done = await visit.write(perform)
    channel = await provisioning.settled(visit.database, done.endpoint)
    if done.new_secret:
        return visit.dialog("channels/secret.html", channel=channel, secret=done.new_secret)
    return _back(visit, verified=channel.id if action == ChannelAction.VERIFY else None)


@pages.post("/{channel}/links")
async def invite(visit: Visit) -> Response:
    return visit.dialog("channels/code.html", invitation=await visit.write(links.invite, *_named(visit)))


@pages.post("/{channel}/links/revoke")
async def revoke(visit: Visit) -> Response:
    await visit.write(links.revoke_link, *_named(visit), visit.text("person"))
    return _back(visit)


@pages.post("/{channel}/replies/resend")
async def resend(visit: Visit) -> Response:
    await visit.write(traffic.resend_reply, *_named(visit), visit.text("in_reply_to"))
    return _back(visit)


@pages.post("/{channel}/replies/discard")
async def discard(visit: Visit) -> Response:
    await visit.write(traffic.discard_reply, *_named(visit), visit.text("in_reply_to"))
    return _back(visit)
