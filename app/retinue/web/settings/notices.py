"""Settings, Notices: push for one's own browsers, and for an admin the webhooks and what was sent."""

from starlette.responses import Response

from retinue.core.actor import Permission
from retinue.core.problems import Code, refusal
from retinue.notices import queue, sending, subscriptions, webhooks
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/settings/notices")


@pages.get()
async def notices(visit: Visit) -> Response:
    is_admin = visit.actor.may(Permission.ADMINISTER)
    return visit.render(
        "settings/notices.html",
        push_key=await visit.write(subscriptions.push_key),
        browsers=await visit.read(subscriptions.list_subscriptions),
        webhooks=await visit.read(webhooks.list_webhooks) if is_admin else [],
        addressed=await visit.read(webhooks.secret_users) if is_admin else {},
        page=await visit.read(queue.list_notices, visit.window) if is_admin else None,
        channels=[(channel.value, channel.capitalize()) for channel in webhooks.CHANNELS],
    )


@pages.post("/push")
async def subscribe(visit: Visit) -> Response:
    await visit.write(subscriptions.subscribe, visit.text("endpoint"), visit.text("p256dh"), visit.text("auth"))
    return visit.redirect("settings", "notices")


@pages.post("/push/{id}/delete")
async def unsubscribe(visit: Visit) -> Response:
    await visit.write(subscriptions.unsubscribe, visit.path["id"])
    return visit.redirect("settings", "notices")


@pages.post("/push/{id}/test")
async def try_push(visit: Visit) -> Response:
    await sending.try_push(visit.database, visit.actor, visit.path["id"])
    return visit.redirect("settings", "notices", tested=1)


@pages.post("/webhooks")
async def create_webhook(visit: Visit) -> Response:
    await visit.write(webhooks.create_webhook, visit.text("channel"), visit.text("address"), visit.text("inbox"))
    return visit.redirect("settings", "notices")


@pages.get("/webhooks/{id}/{action}")
async def webhook_dialog(visit: Visit) -> Response:
    if visit.path["action"] not in ("change", "delete"):
        raise refusal(Code.NOT_FOUND, "There is no such dialog.")
    webhook = await visit.read(webhooks.get_webhook, visit.path["id"])
    template = f"settings/dialogs/{visit.path['action']}_webhook.html"
    return visit.dialog(template, webhook=webhook, name=webhooks.describe(webhook))


@pages.post("/webhooks/{id}/change")
async def update_webhook(visit: Visit) -> Response:
    await visit.write(webhooks.update_webhook, visit.path["id"], visit.expected_revision, visit.text("address"))
    return visit.redirect("settings", "notices")


@pages.post("/webhooks/{id}/delete")
async def delete_webhook(visit: Visit) -> Response:
    await visit.write(webhooks.delete_webhook, visit.path["id"], visit.expected_revision)
    return visit.redirect("settings", "notices")


@pages.post("/webhooks/{id}/test")
async def try_webhook(visit: Visit) -> Response:
    await sending.try_webhook(visit.database, visit.actor, visit.path["id"])
    return visit.redirect("settings", "notices", tested=1)
