"""The Slack and Discord addresses that an admin has set."""

from pydantic import Field
from sqlmodel import col, select

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.secrets import store as secrets
from retinue.catalog.secrets.tables import Secret
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.core.db.revisions import revise
from retinue.core.ids import new_id
from retinue.core.net.delivery import checked_address
from retinue.core.problems import Code, refusal
from retinue.notices.tables import Webhook
from retinue.spec.flows.routes import NoticeChannel

CHANNELS = (NoticeChannel.SLACK, NoticeChannel.DISCORD)


class _NewWebhook(Value):
    channel: NoticeChannel
    inbox: str = Field(max_length=128)


def describe(webhook: Webhook) -> str:
    return f"{webhook.channel.capitalize()} webhook" + (f" for {webhook.inbox}" if webhook.inbox else "")


def list_webhooks(session: Session, actor: Actor) -> list[Webhook]:
    actor.require(Permission.ADMINISTER)
    return list(session.exec(select(Webhook).order_by(col(Webhook.channel), col(Webhook.folded_inbox))))


def get_webhook(session: Session, actor: Actor, webhook_id: str) -> Webhook:
    actor.require(Permission.ADMINISTER)
    if webhook := session.get(Webhook, webhook_id):
        return webhook
    raise refusal(Code.NOT_FOUND, "There is no such webhook.", "id")


def secret_users(session: Session, actor: Actor) -> dict[str, str]:
    """Describe each webhook, by the name of the secret that holds its address."""
    actor.require(Permission.READ)
    webhooks = session.exec(select(Webhook).join(Secret, col(Secret.name) == Webhook.secret))
    return {webhook.secret: describe(webhook) for webhook in webhooks}


def create_webhook(session: Session, actor: Actor, channel: str, address: str, inbox: str = "") -> Webhook:
    begin_change(session, actor)
    new = validate(_NewWebhook, {"channel": channel, "inbox": inbox.strip()})
    if new.channel not in CHANNELS:
        raise refusal(Code.INVALID, "Must be slack or discord. Each user turns push on for themselves.", "channel")
    webhook_id = new_id("webhook")
    webhook = Webhook(
        id=webhook_id,
        channel=new.channel.value,
        inbox=new.inbox,
        folded_inbox=_folded(new.inbox),
        secret=f"notices.{new.channel}.{webhook_id[-8:]}",
        updated_at=clock.now(),
    )
    if not session.insert_new(webhook):
        raise refusal(Code.CONFLICT, f"There is a {describe(webhook)} already. Change its address.", "inbox")
    _seal(session, actor, webhook, address)
    record(session, actor, "webhook.create", describe(webhook))
    return webhook


def update_webhook(session: Session, actor: Actor, webhook_id: str, expected_revision: int, address: str) -> Webhook:
    begin_change(session, actor)
    webhook = get_webhook(session, actor, webhook_id)
    revise(session, webhook, expected_revision, updated_at=clock.now())
    _seal(session, actor, webhook, address)
    record(session, actor, "webhook.update", describe(webhook))
    return webhook


def delete_webhook(session: Session, actor: Actor, webhook_id: str, expected_revision: int) -> None:
    begin_change(session, actor)
    webhook = get_webhook(session, actor, webhook_id)
    revise(session, webhook, expected_revision)
    if secret := session.get(Secret, webhook.secret):
        secrets.delete_secret(session, actor, secret.name, secret.revision)
    session.delete(webhook)
    record(session, actor, "webhook.delete", describe(webhook))


def webhook_for(session: Session, channel: NoticeChannel, inbox_label: str | None) -> Webhook | None:
    """Return the label's own webhook, in any letter case, or else the general one."""
    labels = col(Webhook.folded_inbox).in_([_folded(inbox_label or ""), ""])
    fitting = session.exec(select(Webhook).where(Webhook.channel == channel.value, labels))
    return max(fitting, key=lambda webhook: bool(webhook.inbox), default=None)


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def _seal(session: Session, actor: Actor, webhook: Webhook, address: str) -> None:
    address = checked_address(session.database.settings, address, "address")
    if secret := session.get(Secret, webhook.secret):
        secrets.rotate_secret(session, actor, secret.name, secret.revision, address)
    else:
        secrets.create_secret(session, actor, webhook.secret, address, f"The address of the {describe(webhook)}.")
