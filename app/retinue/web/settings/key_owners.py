"""The page of all agents' keys, and taking keys over: there, or in a dialog that takes their owner's access away."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from retinue.agents.access.keys import get_owned_key, list_owned_keys, take_over_keys
from retinue.auth.key_owners import KeyState
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/settings/keys")


async def write_keeping_keys(visit: Visit, change: Callable[..., object], *arguments: Any) -> None:
    """Take over the keys that the form has ticked and make the change, in one transaction."""
    key_ids = [str(key_id) for key_id in visit.form.getlist("take_over")]

    def both(session: Session, actor: Actor) -> None:
        if key_ids:
            take_over_keys(session, actor, key_ids)
        change(session, actor, *arguments)

    await visit.write(both)


@pages.get()
async def list_keys(visit: Visit) -> Response:
    keys = await visit.read(list_owned_keys)
    return visit.render("settings/keys.html", keys=sorted(keys, key=lambda key: key.state is not KeyState.STOPPED))


@pages.get("/{key}/take-over")
async def take_over_dialog(visit: Visit) -> Response:
    return visit.dialog("settings/dialogs/take_over_key.html", key=await visit.read(get_owned_key, visit.path["key"]))


@pages.post("/{key}/take-over")
async def take_over(visit: Visit) -> Response:
    await visit.write(take_over_keys, [visit.path["key"]])
    return Response(headers={"HX-Refresh": "true"}) if visit.is_htmx else visit.redirect("settings", "keys")
