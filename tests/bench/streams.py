"""Many visitors at once, each given a long answer as it is written, by each way in and by Agno's AgentOS."""

import asyncio
import json
import re
import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

import uvloop

from tests.bench.agents import PROMPT
from tests.bench.agno import FORM, Agno
from tests.bench.paced_model import WORDS, PacedModel
from tests.bench.usage import megabytes
from tests.support.installation import unique
from tests.support.visitors import ORIGIN, embedded, knock

WAYS = {"widget": "The widget", "chat": "The editor's chat", "graphql": "A GraphQL subscription", "agno": "Agno"}
VISITORS = (20, 50)
TIMED_VISITORS = 50
TIMES_THE_MODELS_OWN = 1.2
SETTLING_SECONDS = 0.5  # What a server does just after an answer counts too.
PATIENCE_SECONDS = 900

MESSAGE = "Tell me all about it"
_JSON = {"Content-Type": "application/json"}
_EVENT_STREAM = {"Accept": "text/event-stream"}
_START = "mutation($id: ID!, $message: String!) { startRun(input: {agentId: $id, message: $message}) { run { id } } }"
_EVENTS = "subscription($id: ID!) { runEvents(runId: $id) { sequence kind data } }"


class Listener:
    """One visitor's requests. It only keeps the bytes that it is sent, and they are read after the measurement."""

    def __init__(self, port, headers):
        self._port = port
        self._headers = {"Host": f"127.0.0.1:{port}", "Connection": "close"} | headers
        self.received = bytearray()
        self.first_word_at = None

    async def request(self, method, path, body="", headers=None):
        """Return the body of the response, once the server has ended it."""
        headers = self._headers | (headers or {}) | {"Content-Length": len(body)}
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        start = len(self.received)
        with closing(writer):
            writer.write("\r\n".join(lines).encode())
            while data := await reader.read(2**18):
                self.received += data
                if self.first_word_at is None and WORDS[0].encode() in self.received:
                    self.first_word_at = time.perf_counter()
        head, _, content = self.received[start:].partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 20"), (path, head, content)
        return content

    @property
    def has_whole_answer(self):
        """Every word came, and first came in its order. A way in may send a word more than once."""
        words = dict.fromkeys(re.findall(r"Word\d{3}", self.received.decode()))
        return list(words) == WORDS

    @property
    def updates(self):
        """The number of server-sent events that it has had."""
        return sum(b"data:" in event for event in re.split(rb"\r?\n\r?\n", self.received))


async def _through_widget(listener):
    turn = json.loads(await listener.request("POST", "/widget/turns", json.dumps({"message": MESSAGE}), _JSON))
    await listener.request("GET", f"/widget/turns/{turn['id']}/events", headers=_EVENT_STREAM)


async def _through_chat(agent_id, listener):
    form = urlencode({"message": MESSAGE, "idempotency_key": unique("form")})
    pane = await listener.request("POST", f"/agents/{agent_id}/chat", form, FORM | {"HX-Request": "true"})
    if stream := re.search(r'data-stream="([^"]+)"', pane.decode()):  # An answer that has ended is in the pane.
        await listener.request("GET", stream[1].replace("&amp;", "&"), headers=_EVENT_STREAM)


async def _through_graphql(agent_id, listener):
    start = json.dumps({"query": _START, "variables": {"id": agent_id, "message": MESSAGE}})
    run = json.loads(await listener.request("POST", "/graphql", start, _JSON))["data"]["startRun"]["run"]
    await listener.request("POST", "/graphql", json.dumps({"query": _EVENTS, "variables": run}), _JSON | _EVENT_STREAM)


async def _through_agno(listener):
    await listener.request("POST", "/agents/helper/runs", urlencode({"message": MESSAGE, "stream": "true"}), FORM)


@dataclass
class Way:
    process: object
    new_listener: object  # Makes a visitor who has been let in, and has not yet written.
    converse: object


def _our_ways(rig, model):
    server = rig.installation().serve()
    limits = {"rateLimits": {"ip": {"max": 1_000_000}}}  # All the visitors have one address.
    agent, key = embedded(server.api, server.api.add_provider(model), systemPrompt=PROMPT, publish=limits)

    def visitor():
        token = knock(server, key).raise_for_status().json()["token"]
        return Listener(server.port, {"Authorization": f"Bearer {token}", "Origin": ORIGIN})

    def staff():
        return Listener(server.port, {"Authorization": f"Bearer {server.api.token}"})

    return {
        "widget": Way(server.process, visitor, _through_widget),
        "chat": Way(server.process, staff, partial(_through_chat, agent["id"])),
        "graphql": Way(server.process, staff, partial(_through_graphql, agent["id"])),
    }


def _agnos_way(rig, model):
    agno = Agno(rig, model)
    agno.create("helper", PROMPT)
    return Way(agno.process, partial(Listener, agno.port, {}), _through_agno)


def _converse(way, listeners):
    """All write at once. Return the seconds until each had its first word, and until each had its answer."""

    async def one(listener):
        start = time.perf_counter()
        await way.converse(listener)
        return (listener.first_word_at or start) - start, time.perf_counter() - start

    async def everyone():
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await asyncio.gather(*map(one, listeners))

    return zip(*uvloop.run(everyone()), strict=True)


def _check(listeners):
    short = [listener for listener in listeners if not listener.has_whole_answer]
    assert not short, f"{len(short)} did not get the whole answer. One ended with {bytes(short[0].received[-1000:])}"


def _measure(rig, model, name, way, visitors):
    """Add a row, and return the server's CPU seconds and how many times the model's own time an answer took."""
    listeners = [way.new_listener() for _ in range(visitors)]
    model.durations.clear()
    before = rig.usage(way.process)
    first_words, answers = _converse(way, listeners)
    time.sleep(SETTLING_SECONDS)
    used = rig.usage(way.process) - before
    _check(listeners)
    figures = {
        "CPU, s": f"{used.cpu_seconds:.2f}",
        "First token, s": f"{statistics.median(first_words):.2f}",
        "Answer, s": f"{statistics.median(answers):.1f}",
        "Slowest, s": f"{max(answers):.1f}",
        "Updates": f"{statistics.median(listener.updates for listener in listeners):.0f}",
        "Sent, KB": f"{statistics.median(len(listener.received) for listener in listeners) / 1000:,.0f}",
        "To disk, KB": f"{used.bytes_written / visitors / 1000:,.0f}",
        "Memory, MB": f"{megabytes(way.process.pid):.0f}",
    }
    rig.table("Streams", "Visitors", "Through", columns=tuple(figures))(str(visitors), WAYS[name], *figures.values())
    return used.cpu_seconds, statistics.median(answers) / statistics.median(model.durations)


def report(rig):
    model = rig.enter_context(closing(PacedModel()))
    names = rig.options.through or list(WAYS)
    ways = _our_ways(rig, model) if set(names) - {"agno"} else {}
    if "agno" in names:
        ways["agno"] = _agnos_way(rig, model)

    model.is_paced = False  # To warm up, since each server imports much at its first run.
    for name in names:
        listeners = [ways[name].new_listener()]
        _converse(ways[name], listeners)
        _check(listeners)
    model.is_paced = True

    for visitors in rig.options.visitors or VISITORS:
        results = {name: _measure(rig, model, name, ways[name], visitors) for name in names}
        agnos_cpu, _ = results.pop("agno", (None, None))
        for name, (cpu, _) in results.items() if agnos_cpu else ():
            work = f"{WAYS[name]}: CPU for {visitors} streams"
            rig.target(work, "At most Agno's; aim for half", cpu / agnos_cpu, cpu <= agnos_cpu)
        for name, (_, delay) in results.items() if visitors == TIMED_VISITORS else ():
            work = f"{WAYS[name]}: an answer's time, among {visitors} streams"
            target = f"At most {TIMES_THE_MODELS_OWN} times the model's own"
            rig.target(work, target, delay, delay <= TIMES_THE_MODELS_OWN)
