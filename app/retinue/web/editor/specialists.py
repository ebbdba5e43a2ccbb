"""The button that installs the specialists."""

from starlette.responses import Response

from retinue.agents.specialists import install_specialists
from retinue.web.framework.visit import Pages, Visit

pages = Pages()


@pages.post("/specialists")
async def install(visit: Visit) -> Response:
    installed = await visit.write(install_specialists)
    return visit.redirect("agents", (installed.created or installed.kept)[0].id)
