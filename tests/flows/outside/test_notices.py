"""Slack, Discord and the push service are stood in for by a site on loopback."""

import asyncio
import base64
import errno
import json
import re
from datetime import datetime, timedelta
from email.utils import format_datetime

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from pydantic import HttpUrl
from sqlalchemy import delete, update
from sqlmodel import select

from retinue import wiring
from retinue.agents.access.sharing import share_agent
from retinue.agents.saving import create_agent
from retinue.auth import users
from retinue.catalog.secrets.store import delete_secret, list_secrets
from retinue.conversations.tables import Conversation
from retinue.core.crypto.sealing import Keyring
from retinue.core.db.outages import outage_of
from retinue.core.problems import Refused
from retinue.jobs import local
from retinue.jobs.tables import JobHold, Process
from retinue.notices import sending, subscriptions, webhooks
from retinue.notices.queue import queue_notices, unconfigured
from retinue.notices.sending import NOTICES
from retinue.notices.tables import Notice, PushSubscription, Webhook
from retinue.runtime.tables import Pause, PinnedText, Run
from tests.support.dump import dump_database
from tests.support.installation import eventually, unique
from tests.support.jobs import do_due
from tests.support.push import PushClient, point

ALL = ["push", "slack", "discord"]
TRICKY = "@everyone <!channel> *a* [b](http://c) &\n# d"

pytestmark = pytest.mark.postgres


class Staff:
    def __init__(self, database, site, time):
        self.database, self.site, self.time = database, site, time
        self.admin = self.do(wiring.operator)
        self.do(
            lambda session: [
                session.run(delete(table)) for table in (Notice, Webhook, PushSubscription, Process, JobHold)
            ]
        )

    def do(self, service, *args, **kwargs):
        with self.database.writing() as session:
            return service(session, *args, **kwargs)

    def webhook(self, channel="slack", inbox="", path=None):
        address = f"{self.site.url}/{path or channel}"
        return self.do(webhooks.create_webhook, self.admin, channel, address, inbox)

    def browser(self, role="responder", path="push", actor=None):
        actor = actor or users.as_actor(self.do(users.create_user, self.admin, unique("user"), role, None))
        client = PushClient(f"{self.site.url}/{path}")
        client.actor, client.row = actor, self.do(subscriptions.subscribe, actor, **client.subscription)
        return client

    def hand_off(self, channels=("slack",), name="Support", inbox=None, hours=0.5):
        return self.do(self.open_pause, channels, name, inbox, hours)

    def open_pause(self, session, channels, name="Support", inbox=None, hours=0.5):
        """With the least that its tables take, since a notice reads only whether it is open."""
        key, now = unique("pause"), self.time.now
        blanks = {str: key, int: 0, bool: False, datetime: now}
        given = {"user_id": self.admin.user_id, "expires_at": now + timedelta(hours=hours)}
        for table in (Conversation, PinnedText, Run, Pause):
            needed = [(n, f.annotation) for n, f in table.model_fields.items() if f.is_required()]
            plain = [(n, kind) for n, kind in needed if not table.__table__.c[n].nullable]
            row = {n: blanks.get(kind, key if isinstance(kind, type) else {}) for n, kind in plain}
            session.insert_new(table(**row | {n: v for n, v in given.items() if n in table.model_fields}))
        queue_notices(session, key, channels, name, inbox)
        return key

    def deliver(self, after=0):
        """The paths that got a request."""
        self.time.advance(seconds=after)
        self.site.requests.clear()
        asyncio.run(do_due(self.database, NOTICES))
        return sorted(request.path for request in self.site.requests)

    @property
    def notices(self):
        return self.do(lambda session: session.exec(select(Notice).order_by(Notice.number)).all())

    @property
    def states(self):
        return [notice.state for notice in self.notices]


@pytest.fixture
def staff(database, site, time):
    return Staff(database, site, time)


def test_slack_and_discord_get_text_as_text_and_a_link(staff, site):
    staff.do(lambda s: s.add(Process(id="server", url="http://127.0.0.1:9000", heartbeat_at=staff.time.now)))
    staff.webhook("slack"), staff.webhook("discord", path="discord?thread_id=7")
    pause = staff.hand_off(["slack", "discord", "slack"], TRICKY, "Billing")
    assert site.requests == []
    assert staff.deliver() == ["/discord?thread_id=7&wait=true", "/slack"]
    discord, slack = (json.loads(r.body) for r in sorted(site.requests, key=lambda r: r.path))
    link, end = f"http://127.0.0.1:9000/inbox#{pause}", " is waiting for a person (Billing)."
    assert discord == {
        "content": rf"\@everyone \<!channel\> \*a\* \[b\](http\://c) & \# d{end}" + f"\n<{link}>",
        "allowed_mentions": {"parse": []},
    }
    assert (slack["text"], slack["mrkdwn"]) == (f"@everyone &lt;!channel&gt; *a* [b](http://c) &amp; # d{end}", False)
    assert [(block["text"]["type"], block["text"]["text"]) for block in slack["blocks"]] == [
        ("plain_text", TRICKY.replace("\n", " ") + end),
        ("mrkdwn", f"<{link}|Open the Inbox>"),
    ]
    assert (staff.states, staff.deliver(after=120)) == (["delivered"] * 2, [])


def test_a_push_is_signed_and_only_its_browser_can_read_it(staff, site, database, monkeypatch):
    public = {"public_url": HttpUrl("https://desk.example/retinue/")}
    monkeypatch.setattr(database, "settings", database.settings.model_copy(update=public))
    browser, pause = staff.browser(path="push/device-one"), staff.hand_off(["push"], "Süpport")
    staff.deliver()
    (request,) = site.requests
    link = f"https://desk.example/retinue/inbox#{pause}"
    assert browser.read(request.body) == {"text": "Süpport is waiting for a person.", "link": link}
    assert (request.headers["content-encoding"], request.headers["ttl"]) == ("aes128gcm", "1800")
    token, key = re.fullmatch(r"vapid t=(\S+), k=(\S+)", request.headers["authorization"]).groups()
    assert key == staff.do(subscriptions.push_key, browser.actor)
    claims = jwt.decode(token, ECKey.import_key(point(base64.urlsafe_b64decode(key + "=")))).claims
    assert claims == {"aud": site.url, "exp": staff.time.now.timestamp() + 12 * 3600, "sub": "https://desk.example"}
    staff.webhook(path="hidden-path")
    assert not re.search(f"PRIVATE KEY|device-one|hidden-path|{browser.subscription['auth']}", dump_database(database))


@pytest.mark.parametrize("host", ["localhost", "desk.local", "192.0.2.7", "[2001:db8::1]"])
def test_a_push_names_no_contact_that_only_a_private_network_knows(staff, site, database, monkeypatch, host):
    public = {"public_url": HttpUrl(f"https://{host}/")}
    monkeypatch.setattr(database, "settings", database.settings.model_copy(update=public))
    staff.browser()
    staff.hand_off(["push"])
    staff.deliver()
    claims = site.requests[0].headers["authorization"].split(".")[1]
    assert b'"sub":"mailto:' in base64.urlsafe_b64decode(claims + "==")


def test_push_goes_only_to_those_who_may_still_answer_and_an_ended_subscription_is_dropped(staff, site):
    browsers = {path: staff.browser(path=path) for path in ("kept", "404", "410", "demoted", "disabled")}
    site.pages = {"/404": (404, {}, b""), "/410": (410, {}, b"")}
    staff.do(users.update_user, staff.admin, browsers["disabled"].actor.user_id, 1, "responder", True, None)
    staff.hand_off(["push"])
    staff.do(users.update_user, staff.admin, browsers["demoted"].actor.user_id, 1, "viewer", False, None)
    assert staff.deliver() == ["/404", "/410", "/kept"]
    assert sorted(staff.states) == ["delivered", "failed", "failed", "skipped"]
    staff.hand_off(["push"])
    assert staff.deliver() == ["/kept"]


def test_a_subscription_is_checked_and_is_its_users_own(staff, database, monkeypatch):
    first, second = staff.browser(), staff.browser()
    assert staff.do(subscriptions.list_subscriptions, first.actor) == []  # It was the same browser.
    with pytest.raises(Refused, match="no such browser"):
        staff.do(subscriptions.unsubscribe, staff.admin, second.row.id)
    with pytest.raises(Refused, match="may not answer"):
        staff.browser("viewer")
    for name, value in (("endpoint", "http://push.example/x"), ("p256dh", "B" + "A" * 86), ("auth", "é")):
        with pytest.raises(Refused, match=f"^{name}: "):
            staff.do(subscriptions.subscribe, staff.admin, **second.subscription | {name: value})
    old = staff.do(subscriptions.push_key, staff.admin)
    monkeypatch.setattr(database, "keyring", Keyring("the key after a reset"))
    assert staff.do(unconfigured, ["push"]) == ["push"]
    assert staff.do(subscriptions.push_key, staff.admin) != old


def test_a_label_has_its_own_webhook_or_the_general_one(staff):
    assert staff.do(unconfigured, ALL) == ALL
    billing = staff.webhook(inbox=" Billing ", path="billing")
    assert (staff.do(unconfigured, ["slack"], "billing"), staff.do(unconfigured, ["slack"], "x")) == ([], ["slack"])
    staff.webhook(path="general")
    with pytest.raises(Refused, match="already"):
        staff.webhook(inbox="BILLING")
    staff.hand_off(inbox="billing"), staff.hand_off(["slack", "discord"], inbox="Sales")
    assert staff.deliver() == ["/billing", "/general"]
    assert (staff.notices[-1].state, staff.notices[-1].cause) == ("failed", "No Discord webhook is set.")

    staff.do(delete_secret, staff.admin, billing.secret, 1)
    assert staff.do(unconfigured, ["slack"], "Billing") == ["slack"]
    staff.do(webhooks.update_webhook, staff.admin, billing.id, 1, f" {staff.site.url}/new\n")
    staff.hand_off(inbox="Billing")
    assert staff.deliver() == ["/new"]
    with pytest.raises(Refused, match="changed since"):
        staff.do(webhooks.delete_webhook, staff.admin, billing.id, 1)
    staff.do(webhooks.delete_webhook, staff.admin, billing.id, 2)
    assert billing.secret not in [secret.name for secret in staff.do(list_secrets, staff.admin)]


@pytest.mark.parametrize("form", ["seconds", "date", "body"])
def test_a_rate_limit_holds_back_every_notice_to_that_address(staff, site, time, form):
    headers = {"seconds": "90", "date": format_datetime(time.now + timedelta(seconds=90), usegmt=True)}
    limit = ({}, b'{"retry_after": 89.5}') if form == "body" else ({"Retry-After": headers[form]}, b"")
    site.pages["/discord?wait=true"] = (429, *limit)
    staff.webhook("discord"), staff.hand_off(["discord"]), staff.hand_off(["discord"])
    assert len(staff.deliver()) == 1
    site.pages.clear()
    staff.hand_off(["discord"])
    assert staff.deliver(after=89) == []
    assert len(staff.deliver(after=1)) == 3
    assert staff.states == ["delivered"] * 3


def test_a_passing_failure_is_retried_up_to_a_limit(staff, site):
    site.pages["/slack"] = (500, {}, b"rollup_error")
    staff.webhook(), staff.hand_off(hours=24)
    tries = [len(staff.deliver(after)) for after in (0, 4, 1, 15, 60, 180, 600, 1_800, 3_600, 7_200)]
    assert tries == [1, 0, 1, 1, 1, 1, 1, 1, 1, 0]
    assert (staff.states, staff.notices[0].cause) == (["failed"], "Slack answered with status 500: rollup_error")


def test_a_permanent_failure_is_not_retried_and_its_cause_holds_no_address(staff, site, database):
    echo = json.dumps({"message": f"Unknown Webhook {site.url}/discord"}).encode()
    site.pages = {"/slack": (302, {"Location": "/"}, b""), "/discord?wait=true": (404, {}, echo)}
    staff.webhook("slack"), staff.webhook("discord"), staff.hand_off(["slack", "discord"])
    assert (len(staff.deliver()), staff.deliver(after=600)) == (2, [])
    assert [(notice.state, notice.cause) for notice in staff.notices] == [
        ("failed", "Slack answered with status 302."),
        ("failed", "Discord answered with status 404: Unknown Webhook ***REDACTED***"),
    ]
    private = staff.do(webhooks.create_webhook, staff.admin, "slack", f"https://localhost:{site.port}/", "Private")
    with pytest.raises(Refused, match="not a public address"):
        asyncio.run(sending.try_webhook(database, staff.admin, private.id))


def test_nothing_is_sent_for_a_handoff_that_was_rolled_back_answered_or_has_timed_out(staff, database):
    staff.webhook()
    asyncio.run(database.rehearse(staff.open_pause, ["slack"]))
    answered, _ = staff.hand_off(hours=2), staff.hand_off()
    staff.do(queue_notices, answered, ["slack"], "Support", None)
    staff.do(lambda session: session.run(update(Pause).filter_by(id=answered).values(closed_at=staff.time.now)))
    assert (staff.deliver(after=1_800), staff.states) == ([], ["skipped"] * 2)
    staff.time.advance(days=30)
    staff.hand_off()
    assert staff.states == ["pending"]


def test_one_of_several_processes_sends_it(staff, site, database):
    async def processes():
        await asyncio.gather(*(do_due(database, NOTICES) for _ in range(4)))

    staff.webhook(), staff.hand_off()
    asyncio.run(processes())
    assert len(site.requests) == 1


@pytest.mark.parametrize("has_committed", [False, True])
def test_an_outage_between_sending_and_settling_does_not_send_it_twice(
    staff, site, database, monkeypatch, has_committed
):
    write = database.write

    async def failing_once(*arguments):
        if not site.requests:
            return await write(*arguments)
        monkeypatch.setattr(database, "write", write)
        if has_committed:
            await write(*arguments)
        raise outage_of(OSError(errno.ENOSPC, "No space left"))

    staff.webhook(), staff.hand_off()
    monkeypatch.setattr(database, "write", failing_once)
    assert (staff.deliver(), staff.deliver(after=61)) == (["/slack"], [])
    assert [(notice.state, notice.attempts, notice.failures) for notice in staff.notices] == [("delivered", 1, 0)]


def test_an_unexpected_error_after_the_request_does_not_send_it_twice(staff, monkeypatch):
    monkeypatch.setattr("retinue.notices.chats.raise_for_status", lambda *_: 1 / 0)
    staff.webhook(), staff.hand_off()
    assert (staff.deliver(), staff.deliver(after=61), staff.states) == (["/slack"], [], ["failed"])


def test_being_asked_to_wait_uses_up_no_try(staff, site):
    site.pages["/slack"] = (429, {"Retry-After": "1"}, b"")
    staff.webhook(), staff.hand_off()
    assert [len(staff.deliver(after=1)) for _ in range(10)] == [1] * 10
    site.pages.clear()
    assert (staff.deliver(after=1), staff.states) == (["/slack"], ["delivered"])


def test_a_notice_that_keeps_failing_holds_up_no_later_one(staff, site):
    site.pages["/slack"] = (500, {}, b"")
    staff.webhook(), staff.hand_off(), staff.deliver()
    site.pages.clear()
    staff.hand_off()
    assert (staff.deliver(), staff.states) == (["/slack"], ["pending", "delivered"])


def test_a_command_sends_before_it_ends_and_a_sweep_finds_what_was_left(staff, site, database, monkeypatch):
    async def command():
        async with wiring.as_command(database):
            await database.write(staff.open_pause, ["slack"])

    async def script():
        async with wiring.as_command(database):
            await asyncio.to_thread(eventually, lambda: len(site.requests) == 2)

    staff.webhook()
    asyncio.run(command())
    assert staff.states == ["delivered"]
    staff.hand_off()
    monkeypatch.setattr(local, "SWEEP_SECONDS", 0.01)
    asyncio.run(script())
    assert staff.states == ["delivered"] * 2


def test_push_goes_only_to_those_who_may_answer_for_the_agent_when_it_is_sent(staff):
    kept, dropped, _ = (staff.browser(path=path) for path in ("kept", "dropped", "outsider"))
    agent = staff.do(create_agent, staff.admin, unique("Restricted"))
    shares = [(browser.actor.user_id, "respond") for browser in (kept, dropped)]
    staff.do(share_agent, staff.admin, agent.id, 1, True, shares)
    pause = staff.hand_off([])
    staff.do(lambda session: session.run(update(Run).filter_by(id=pause).values(agent_key=agent.key)))
    staff.do(queue_notices, pause, ["push"], agent.name, None)
    assert staff.do(lambda session: len(session.exec(select(Notice)).all())) == 2

    staff.do(share_agent, staff.admin, agent.id, 2, True, shares[:1])
    assert staff.deliver() == ["/kept"]
