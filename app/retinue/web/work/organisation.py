"""The organisation chart."""

import binascii
from base64 import b64decode

from starlette.responses import Response

from retinue.agents.heads import get_agent
from retinue.core.problems import Code, refusal
from retinue.web.framework.visit import Pages, Visit
from retinue.work.organisation import chart

LEVELS = 4

pages = Pages()


@pages.get("/organisation")
async def show(visit: Visit) -> Response:
    under = visit.text("under") or None
    found = await visit.database.read_slowly(chart, visit.actor, visit.window, under, LEVELS - bool(under))
    return visit.render("work/organisation.html", chart=found, under=under)


@pages.get("/agents/{id}/avatar")
async def avatar(visit: Visit) -> Response:
    """Serve the agent's picture, since the pages' content policy loads no data: URL."""
    agent = await visit.read(get_agent, visit.path["id"])
    return picture(agent.id, agent.stored.config.profile.avatar)


def picture(agent_id: str, avatar: str | None) -> Response:
    kind, _, data = (avatar or "").removeprefix("data:").partition(";base64,")
    try:
        if kind.startswith("image/") and data:
            return Response(b64decode(data + "=="), media_type=kind)
    except binascii.Error:
        pass
    raise refusal(Code.NOT_FOUND, f'"{agent_id}" has no picture.')
