"""What a person does with a turn of their own, in `/chat` and beside the editor: feedback, regenerating and editing."""

from starlette.responses import Response

from retinue.agents.versions.versions import RunTarget
from retinue.conversations.content import Content
from retinue.core.actor import Permission
from retinue.core.problems import Code, Refused, refusal
from retinue.resolver.resolution import Selection
from retinue.runtime import records
from retinue.runtime.start.accept import RunRequest
from retinue.runtime.start.replacing import REPEAT_WRITES
from retinue.runtime.tables import Run
from retinue.turns import feedback, members
from retinue.turns.start import Sender, start_turn
from retinue.web.chat.streaming import shown_turns
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/chat/turns/{id}")


@pages.get("/feedback")
async def feedback_form(visit: Visit) -> Response:
    run = await visit.read(feedback.run_to_rate, visit.path["id"])
    return visit.dialog("chat/dialogs/feedback.html", run=run, rating=visit.text("rating") or run.rating)


@pages.post("/feedback")
async def give_feedback(visit: Visit) -> Response:
    if visit.text("take_back"):
        run = await visit.write(feedback.rate_run, visit.path["id"], None)
        return visit.render("chat/thumbs.html", run=run)
    if visit.text("rating") not in ("", *feedback.Rating):
        raise refusal(Code.INVALID, "Choose up or down.", "rating")
    rating = feedback.Rating(visit.text("rating")) if visit.text("rating") else None
    shares = bool(visit.text("with_conversation"))
    run = await visit.write(feedback.rate_run, visit.path["id"], rating, visit.text("comment"), shares)
    return visit.render("chat/thumbs.html", run=run, has_shared=shares)


@pages.post("/again")
async def again(visit: Visit) -> Response:
    """Answer the turn's message again, or the one that is sent in its place. The new turn is drawn where it was."""
    run_id = visit.path["id"]
    run = await visit.read(records.find_run, run_id) if visit.actor.may(Permission.RUN) else None
    run = run or await visit.read(members.own_turn, run_id)
    try:
        new = await _replace(visit, run)
    except Refused as refused:
        if refused.problems[0].path != REPEAT_WRITES:
            raise
        return visit.dialog("chat/dialogs/again.html", 409, run=run, warning=refused.problems[0].message)
    shown = await visit.database.read(shown_turns, [new], debugging=not new.as_member, may_replace=True)
    return visit.render("chat/turns.html", page=None, **shown)


async def _replace(visit: Visit, run: Run) -> Run:
    target = RunTarget.HEAD if run.version is None else run.version
    request = RunRequest(
        Content.of(visit.text("edited") if "edited" in visit.form else run.message),
        Selection() if run.as_member else Selection(run.agent_id, draft=run.is_draft, target=target),
        run.conversation_id,
        attachments=tuple(file.id for file in run.content.files),
        replaces=run.id,
        repeat_writes=bool(visit.text(REPEAT_WRITES)),
    )
    launcher = visit.installation.launcher
    if run.as_member:
        return await visit.write(members.start_as_member, request, launcher)
    sender = Sender(visit.text("identity_token").strip() or None, visit.request.client and visit.request.client.host)
    return await start_turn(visit.database, visit.actor, request, sender, launcher)
