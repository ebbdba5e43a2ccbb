"""Checking the log, on the audit page."""

from starlette.responses import Response

from retinue.integrity.heads import take_head
from retinue.integrity.verify import verify_log
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/settings/audit")


@pages.post("/verify")
async def verify(visit: Visit) -> Response:
    head = visit.text("head").strip() or None
    found = await verify_log(visit.database, visit.actor, head)
    return visit.render("settings/log_verification.html", found=found, head=head)


@pages.post("/head")
async def show_head(visit: Visit) -> Response:
    return visit.dialog("settings/log_head.html", head=await take_head(visit.database, visit.actor))
