"""Deciding on agents' proposals of secrets, from the Inbox."""

from starlette.responses import Response

from retinue.agents.proposals.decisions import decide_proposal
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/inbox/proposals")


@pages.post("/{id}")
async def decide(visit: Visit) -> Response:
    fields = {"id": visit.path["id"], "decision": visit.text("decision"), "reason": visit.text("reason")}
    await visit.write(decide_proposal, fields | {"value": visit.text("value") or None}, in_pages=True)
    return visit.redirect("inbox")
