"""Runs in this process, so that a test can script tools, write slots and move the clock."""

from datetime import timedelta
from functools import cached_property, partial

import pytest
from anyio.from_thread import start_blocking_portal

from retinue import wiring
from retinue.agents.saving import create_agent
from retinue.catalog.mcp.store import create_server
from retinue.catalog.providers.setup import add_provider
from retinue.conversations.content import Content
from retinue.core import clock
from retinue.flows.store import open_conversation, write_state
from retinue.resolver.resolution import Selection
from retinue.runtime import records
from retinue.runtime.options import CallOptions
from retinue.runtime.pauses.pauses import answer_pause, open_pause_of
from retinue.runtime.start.accept import RunRequest, start_run
from retinue.spec.patch import Patch, leaves
from tests.support.installation import unique
from tests.support.mcp_servers import Sample
from tests.support.notes import Notes


class Desk:
    """An installation with one MCP server, `shop`. `model` is the one that new agents get."""

    def __init__(self, portal, here, folder):
        self.portal, self.here, self.model = portal, here, None
        self.actor = portal.call(here.database.read, wiring.operator)
        self.shop = Sample(folder, extra=["orders"])
        self.write(create_server, self.shop.fields | {"id": "shop", "connect_timeout_seconds": 120})
        portal.call(here.mcp.refresh, "shop")

    def read(self, service, *arguments):
        return self.portal.call(self.here.database.read, service, self.actor, *arguments)

    def write(self, service, *arguments):
        return self.portal.call(self.here.database.write, service, self.actor, *arguments)

    def add_model(self, server):
        fields = {"id": unique("p"), "kind": "openai_compatible", "base_url": f"{server.url}/v1"}
        self.portal.call(add_provider, self.here.database, self.actor, fields, ["scripted"], False)
        return f"{fields['id']}:scripted"

    def agent(self, **config):
        config["tools"] = {"mode": "none"} | config.get("tools", {})  # Few enough that the model is shown them all.
        return self.write(create_agent, unique("agent"), Patch(leaves({"model": self.model} | config)))

    def conversation(self, agent, **from_host):
        conversation = self.write(open_conversation, agent, "A test")
        self.write(write_state, conversation.id, agent.stored.config, from_host, "host")
        return conversation.id

    def start(self, agent, message="Hi", conversation=None, schema=None, **options):
        request = RunRequest(
            Content.of(message), Selection(agent.id), conversation, schema, options=CallOptions(**options)
        )
        return self.write(start_run, request, self.here.launcher)

    def ask(self, *arguments, **options):
        return self.settled(self.start(*arguments, **options))

    def settled(self, run):
        self.portal.call(self.here.feed.settled, run.id)
        return self.read(records.get_run, run.id)

    def pause(self, run):
        return self.portal.call(self.here.database.read, open_pause_of, run)

    def answer(self, run, approve=None, text=""):
        self.write(answer_pause, self.pause(run).id, approve, text, self.here.launcher)
        return self.settled(run)

    def events(self, run, kind):
        stored = self.portal.call(self.here.database.read, records.events_after, run.id)
        return [event.data for event in stored if kind in (None, event.kind)]

    def told(self, run):
        return [result["text"] for result in self.events(run, "tool_result") if result["text"]]

    def children(self, run):
        return self.portal.call(self.here.database.read, records.children_of, [run])[0]

    @cached_property
    def _calls(self):
        return Notes(self.shop.folder / "calls.jsonl")

    def take_calls(self):
        return [(call["name"], call["arguments"].get("text")) for call in self._calls.take()]


@pytest.fixture(scope="module")
def _desk(new_installation):
    with new_installation() as installation, start_blocking_portal() as portal:
        settings = installation.settings.model_copy(update={"outbound_allow": ["127.0.0.1"]})
        with (
            wiring.open_database(settings) as database,
            portal.wrap_async_context_manager(wiring.as_command(database)) as here,
        ):
            yield Desk(portal, here, installation.folder)


@pytest.fixture
def desk(_desk, model_server):
    _desk.model = _desk.add_model(model_server)
    _desk.take_calls()
    return _desk


@pytest.fixture
def advance(monkeypatch):
    def later(now, length):
        return now() + length

    return lambda **length: monkeypatch.setattr(clock, "now", partial(later, clock.now, timedelta(**length)))
