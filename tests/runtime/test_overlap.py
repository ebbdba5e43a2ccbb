"""The read-only calls of a round overlap, and all else stays in order. The tools meet at files, so nothing is timed."""

import sys

import pytest

from retinue.runtime.attempt.call_order import MAX_OVERLAPPING
from tests.support import programs
from tests.support.client import data_of, results
from tests.support.installation import eventually
from tests.support.notes import Notes

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]

SOURCE = '''
import json, pathlib, time
import retinue
from retinue import program


def work(folder, name, after):
    """Begin, and end once each of the files in `after` is there."""
    folder = pathlib.Path(folder)
    note(folder, f"+{name}")
    deadline = time.monotonic() + 60
    while not all((folder / other).exists() for other in after):
        if time.monotonic() > deadline:
            raise RuntimeError("Nobody came")
        time.sleep(0.01)
    note(folder, f"-{name}")
    return name


def note(folder, what):
    with (folder / "notes.jsonl").open("a") as file:
        file.write(json.dumps(what) + "\\n")
    (folder / what).touch()


@program(risk="read")
def look(folder: str, name: str, after: list[str]) -> str:
    """Read something."""
    return work(folder, name, after)


@program(risk="read")
def peek(folder: str, name: str, after: list[str]) -> str:
    """Read something else."""
    return work(folder, name, after)


@program(risk="write")
def change(folder: str, name: str, after: list[str]) -> str:
    """Write something."""
    return work(folder, name, after)


@program(risk="read")
def consult(folder: str, name: str, after: list[str]) -> str:
    """Ask a model."""
    work(folder, name, after)
    return retinue.llm("Hi")
'''

SERVER = '''
import asyncio
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("meeting")
barrier = asyncio.Barrier(3)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def meet(name: str) -> str:
    """Wait for the other two."""
    await asyncio.wait_for(barrier.wait(), 60)
    return name


server.run()
'''


class Round:
    """Scripts one round of calls, and tells when each began (+name) and ended (-name)."""

    def __init__(self, folder, model_server):
        self.folder = folder
        self.model_server = model_server
        self.notes = Notes(folder / "notes.jsonl")

    def script(self, *calls):
        """Each call is its tool, its name, and what must have happened before it ends."""
        asked = [(tool, {"folder": str(self.folder), "name": name, "after": after}) for tool, name, *after in calls]
        self.model_server.reply("", calls=asked)

    def until(self, *happenings):
        eventually(lambda: all((self.folder / what).exists() for what in happenings))

    def go(self):
        (self.folder / "go").touch()

    def told(self):
        return [content for role, content in self.model_server.requests[-1].messages if role == "tool"]


@pytest.fixture(scope="module", autouse=True)
def _tools(shared):
    programs.save(shared.servers[0].api, "meeting", SOURCE)


@pytest.fixture
def calls(tmp_path, model_server):
    return Round(tmp_path, model_server)


def test_ten_reads_overlap_and_their_results_keep_the_order_of_the_calls(api, agent, calls):
    names = [str(number) for number in range(10)]
    # Each ends only after the next has, so all ten are under way at once.
    calls.script(*(("look", name, f"-{int(name) + 1}") for name in names[:-1]), ("look", names[-1]))
    run = api.ask(agent)
    assert calls.notes.take()[10:] == [f"-{name}" for name in reversed(names)]
    assert calls.told() == results(run) == names


def test_the_read_only_tools_of_an_mcp_server_overlap(api, agent, model_server):
    api.ok("createMcpServer", id="meeting", command=sys.executable, args=["-c", SERVER], connectTimeoutSeconds=120)
    model_server.reply("", calls=[("meeting__meet", {"name": name}) for name in "abc"])
    assert results(api.ask(agent)) == list("abc")


def test_no_more_than_the_limit_are_under_way(api, agent, calls):
    names = [str(number) for number in range(MAX_OVERLAPPING + 2)]
    calls.script(*(("look", name, "go") for name in names))
    run = api.start(agent)
    calls.until(*(f"+{name}" for name in names[:MAX_OVERLAPPING]))
    calls.go()
    run = api.wait(run)
    steps = [event["kind"] for event in run["events"]["nodes"] if event["kind"].startswith("tool_")]
    assert (steps.index("tool_result"), results(run)) == (MAX_OVERLAPPING, names)


def test_a_write_waits_for_the_reads_before_it_and_holds_up_the_calls_after_it(api, agent, calls):
    calls.script(
        ("look", "a", "-b"), ("look", "b"), ("change", "c"), ("change", "d"), ("look", "e", "-f"), ("look", "f")
    )
    run = api.ask(agent)
    assert calls.notes.take()[3:8] == ["-a", "+c", "-c", "+d", "-d"]
    assert results(run) == list("abcdef")


def test_a_write_that_is_switched_off_while_it_waits_is_not_made(api, agent, calls):
    calls.script(("look", "a", "go"), ("change", "b"))
    run = api.start(agent)
    calls.until("+a")
    api.switch("PROGRAM", "change", enabled=False)
    try:
        calls.go()
        assert [result["refused"] for result in data_of(api.wait(run), "tool_result")] == [False, True]
    finally:
        api.switch("PROGRAM", "change", enabled=True)
    assert calls.notes.take() == ["+a", "-a"]


def test_an_approval_is_asked_after_the_earlier_reads_and_before_the_later_ones(api, model, calls):
    agent = api.create(model=model, tools={"resources": {"peek": {"permission": "always_ask"}}})
    calls.script(("look", "a", "-b"), ("look", "b"), ("peek", "c", "-d"), ("look", "d"))
    run = api.ask(agent)
    assert (run["status"], results(run)) == ("PAUSED", ["a", "b"])
    assert sorted(calls.notes.take()) == ["+a", "+b", "-a", "-b"]
    assert results(api.answer(run)) == list("abcd")
    assert sorted(calls.notes.take()) == ["+c", "+d", "-c", "-d"]


def test_a_rate_lets_the_first_calls_through(api, model, calls):
    policy = {"tools": ["look"], "action": "RATE_LIMIT", "rate": {"max": 2, "per": "1h"}}
    calls.script(("look", "a", "-b"), ("look", "b"), ("look", "c"))
    run = api.ask(api.create(model=model, tools={"policies": [policy]}))
    assert [result["refused"] for result in data_of(run, "tool_result")] == [False, False, True]


def test_a_run_that_a_reads_code_starts_waits_for_the_earlier_calls(api, agent, calls):
    calls.script(("look", "a", "-c"), ("consult", "b"), ("look", "c", "-b"))
    run = api.ask(agent)
    steps = [event["kind"] for event in run["events"]["nodes"] if event["kind"] in ("tool_result", "delegated")]
    assert steps == ["tool_result", "delegated", "tool_result", "tool_result"]


def test_a_cancelled_run_makes_none_of_the_calls_that_waited(api, agent, calls):
    calls.script(("look", "a", "go"), ("look", "b", "go"), ("change", "c"))
    run = api.start(agent)
    calls.until("+a", "+b")
    api.ok("cancelRun", id=run["id"])
    calls.go()
    calls.until("-a", "-b")
    assert api.ask(agent, conversationId=run["conversationId"])["status"] == "SUCCEEDED"
    assert (api.run(run)["status"], "+c" in calls.notes.take()) == ("CANCELLED", False)


def test_after_a_kill_only_the_unfinished_reads_are_made_again(installation, calls):
    server = installation.serve()
    programs.save(server.api, "meeting", SOURCE)
    agent = server.api.create(model=server.api.add_provider(calls.model_server))
    calls.script(("change", "a"), ("look", "b", "go"), ("look", "c", "go"), ("change", "d"))
    run = server.api.start(agent)
    calls.until("+b", "+c")
    server.kill()
    calls.notes.take()
    calls.go()
    assert results(installation.serve().api.wait(run)) == calls.told() == list("abcd")
    made = calls.notes.take()
    assert (sorted(made[:4]), made[4:]) == (["+b", "+c", "-b", "-c"], ["+d", "-d"])
