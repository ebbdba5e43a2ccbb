"""What surrounds every view of an agent: the list beside it, its header and its footer."""

from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from retinue.agents.heads import SavedAgent, list_agents
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.db.paging import Page, Window
from retinue.resolver.assessment import assess_agents
from retinue.web.editor.state import EditorState
from retinue.web.framework.visit import Visit
from retinue.work.schedules import duty_of


@dataclass(frozen=True)
class AgentList:
    page: Page[SavedAgent]
    rows: list[tuple[SavedAgent, bool]]  # Each with whether it is ready.


def agent_list(session: Session, actor: Actor, window: Window, search: str = "") -> AgentList:
    page = list_agents(session, actor, window, search)
    ready = [assessment.readiness.ready for assessment in assess_agents(session, page.items)]
    return AgentList(page, list(zip(page.items, ready, strict=True)))


async def show_view(visit: Visit, state: EditorState, view: str, status: int = 200, **context: Any) -> Response:
    """Render a view as a whole page or, for a request from within the page, as only the editor, so that the chat
    stays.
    """
    context.update(state=state, agent=state.agent, view=view, duty=await visit.database.read(duty_of, state.agent))
    if not visit.is_htmx:
        return visit.render("agents/page.html", status, agents=await visit.read(agent_list, Window()), **context)
    response = visit.render("agents/editor.html", status, **context)
    response.headers.update({"HX-Retarget": "#editor", "HX-Reswap": "outerMorph"})
    return response
