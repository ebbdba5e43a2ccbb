"""An agent's Work view: its schedule, its tasks, and pausing, resuming and terminating it."""

from typing import Any

from starlette.responses import Response

from retinue.agents.heads import SavedAgent, get_agent
from retinue.core.ids import new_id
from retinue.web.editor.configure import editor_state
from retinue.web.editor.frame import show_view
from retinue.web.framework.visit import Pages, Visit
from retinue.work import actions, tasks
from retinue.work.overview import overviews

pages = Pages("/agents/{id}/work")


async def _status(visit: Visit, agent: SavedAgent) -> dict[str, Any]:
    (overview,) = await visit.database.read(overviews, [agent])
    return {"overview": overview, "page": await visit.read(tasks.list_tasks, visit.window, agent.id)}


@pages.get()
async def show(visit: Visit) -> Response:
    state = await editor_state(visit)
    return await show_view(visit, state, "work", **await _status(visit, state.agent))


@pages.get("/status")
async def status(visit: Visit) -> Response:
    agent = await visit.read(get_agent, visit.path["id"])
    return visit.render("work/status.html", agent=agent, **await _status(visit, agent))


@pages.post("/pause")
async def pause(visit: Visit) -> Response:
    await visit.write(actions.pause_agent, visit.path["id"])
    return await show(visit)


@pages.post("/resume")
async def resume(visit: Visit) -> Response:
    await visit.write(actions.resume_agent, visit.path["id"])
    return await show(visit)


@pages.post("/wake")
async def wake(visit: Visit) -> Response:
    await visit.write(actions.wake_agent, visit.path["id"])
    return await show(visit)


@pages.get("/terminate")
async def terminate_dialog(visit: Visit) -> Response:
    return visit.dialog("work/terminate.html", agent=await visit.read(get_agent, visit.path["id"]))


@pages.post("/terminate")
async def terminate(visit: Visit) -> Response:
    await visit.write(actions.terminate_agent, visit.path["id"])
    return await show(visit)


@pages.get("/assign")
async def assign_dialog(visit: Visit) -> Response:
    agent = await visit.read(get_agent, visit.path["id"])
    return visit.dialog("work/assign.html", agent=agent, idempotency_key=new_id("form"))


@pages.post("/assign")
async def assign(visit: Visit) -> Response:
    text = visit.text("text").replace("\r\n", "\n")
    await visit.write(tasks.assign_task, visit.path["id"], text, visit.text("idempotency_key"))
    return await show(visit)


@pages.post("/tasks/{task}/cancel")
async def cancel(visit: Visit) -> Response:
    await visit.write(tasks.cancel_task, visit.path["task"])
    return await show(visit)
