"""A test notice: sent at once, tried once, and refused with its cause if it does not arrive."""

from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.db import Database, Session
from retinue.core.net.delivery import LEASE
from retinue.core.problems import Code, refusal
from retinue.notices.attempts import attempt
from retinue.notices.subscriptions import get_subscription
from retinue.notices.tables import Notice, NoticeState
from retinue.notices.webhooks import describe, get_webhook
from retinue.spec.flows.routes import NoticeChannel


async def try_webhook(database: Database, actor: Actor, webhook_id: str) -> Notice:
    webhook = await database.read(get_webhook, actor, webhook_id)
    return await _try(database, actor, webhook.channel, webhook.id, describe(webhook))


async def try_push(database: Database, actor: Actor, subscription_id: str) -> Notice:
    subscription = await database.read(get_subscription, actor, subscription_id)
    return await _try(database, actor, NoticeChannel.PUSH.value, subscription.id, f"{actor.name}’s browser")


async def _try(database: Database, actor: Actor, channel: str, recipient_id: str, recipient: str) -> Notice:
    def claimed(session: Session) -> Notice:
        notice = Notice(
            pause_id=None,
            channel=channel,
            recipient_id=recipient_id,
            recipient=recipient,
            text=f"A test from {actor.name}. Notices of handoffs will arrive here.",
            attempts=1,
            created_at=clock.now(),
            due_at=clock.now() + LEASE,
        )
        session.add(notice)
        return notice

    notice = await attempt(database, await database.write(claimed))
    if notice.state != NoticeState.DELIVERED:
        raise refusal(Code.UNAVAILABLE, f"The test was not delivered. {notice.cause}")
    return notice
