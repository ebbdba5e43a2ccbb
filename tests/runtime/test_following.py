"""Following a run: what its text costs, and that every reader gets all of it once."""

import asyncio
import time
from collections import Counter
from contextlib import aclosing, asynccontextmanager

import pytest
from sqlalchemy import event

from retinue import wiring
from retinue.conversations.content import Content
from retinue.core.problems import Code, Refused, refusal
from retinue.resolver.resolution import Selection
from retinue.runtime import deltas, feed
from retinue.runtime.live_text import MAX_UNSTORED
from retinue.runtime.start import accept
from tests.support.installation import eventually
from tests.support.visitors import Visitor, embedded

pytestmark = pytest.mark.postgres

WORDS = [f"wörd{number} " for number in range(300)]


@pytest.fixture(scope="module")
def database(shared):
    with shared.database() as database:
        yield database


@pytest.fixture
def stored_once(monkeypatch):
    """Only the first piece of an answer is stored before its end."""
    monkeypatch.setattr(deltas, "STORE_SECONDS", 600)
    monkeypatch.setattr(deltas, "SQLITE_STORE_SECONDS", 600)


class RunHere:
    """A run in the test's own process. The test's server is then another process, which can only read the database."""

    def __init__(self, here, actor, run_id):
        self.feed = here.feed
        self.actor = actor
        self.id = run_id
        self.checks = 0
        self.is_revoked = False

    def check(self, _session):
        self.checks += 1
        if self.is_revoked:
            raise refusal(Code.FORBIDDEN, "Revoked.")

    def follow(self, after=0):
        return aclosing(self.feed.follow(self.id, self.check, after))

    async def hear(self, text, after=0):
        """Follow until that text has come, and return the last sequence number."""
        heard = ""
        async with self.follow(after) as news:
            async for batch in news:
                heard += text_of(map(dict, batch))
                if len(heard) >= len(text):
                    assert heard == text
                    return batch[-1].sequence
        raise AssertionError(f"It ended after {heard!r}")


@asynccontextmanager
async def running(database, agent):
    async with asyncio.timeout(120), wiring.as_command(database) as here:
        actor = await database.read(wiring.operator)
        request = accept.RunRequest(Content.of("Hi"), Selection(agent["id"]))
        run = await database.write(accept.start_run, actor, request, here.launcher)
        yield RunHere(here, actor, run.id)


def text_of(events):
    return "".join(event["data"]["text"] for event in events if event["kind"] == "text_delta")


def hear(events, text):
    """Read deltas until that text has come, and return the last sequence number."""
    heard = ""
    for one in events:
        heard += text_of([one])
        if len(heard) >= len(text):
            assert heard == text
            return one["sequence"]
    raise AssertionError(f"It ended after {heard!r}")


def test_a_long_answer_costs_writes_and_checks_by_its_seconds_and_no_read_for_its_pieces(database, agent, model_server):
    dictation = model_server.dictate()
    counts = Counter()

    def count(_connection, _cursor, statement, *_):
        counts["writes"] += statement.startswith("INSERT INTO run_events")
        counts["reads"] += "FROM run_events" in statement

    async def converse():
        async with running(database, agent) as run, run.follow() as news:
            dictation.say(WORDS[0])
            while not text_of(map(dict, await anext(news))):
                pass
            event.listen(database.engine, "before_cursor_execute", count)
            run.checks = 0
            start = time.monotonic()
            for word in WORDS[1:41]:
                dictation.say(word)
                assert text_of(map(dict, await anext(news))) == word
            seconds = time.monotonic() - start
            event.remove(database.engine, "before_cursor_execute", count)
            assert 1 <= run.checks <= seconds / feed.RECHECK_SECONDS + 1
            pause = deltas.SQLITE_STORE_SECONDS if database.is_sqlite else deltas.STORE_SECONDS
            assert 1 <= counts["writes"] <= seconds / pause + 2
            assert counts["reads"] == 0
            dictation.end()
            await run.feed.settled(run.id)

    asyncio.run(converse())


def test_a_reader_resumes_anywhere_in_this_process_or_another(database, api, agent, model_server):
    dictation = model_server.dictate()

    def elsewhere(run, after, text):
        with api.events({"id": run.id}, after) as events:
            return hear(events, text)

    async def converse():
        async with running(database, agent) as run:
            places = [0]
            for word in WORDS[:8]:
                dictation.say(word)
                places.append(await run.hear(word, places[-1]))
            for number, place in enumerate(places[:-1]):
                rest = "".join(WORDS[number:8])
                assert await run.hear(rest, place) == places[-1]
                assert await asyncio.to_thread(elsewhere, run, place, rest) == places[-1]
            dictation.end()
            async with run.follow(places[-1]) as news:
                assert [event.kind async for batch in news for event in batch] == ["message", "finished"]

    asyncio.run(converse())


def test_a_reader_that_does_not_read_holds_nobody_up_and_then_gets_one_delta(database, agent, model_server):
    dictation = model_server.dictate()

    async def converse():
        async with running(database, agent) as run, run.follow() as slow:
            dictation.say("First ")
            while not text_of(map(dict, await anext(slow))):
                pass
            for word in WORDS:
                dictation.say(word)
            await run.hear("First " + "".join(WORDS))
            assert [event.data["text"] for event in await anext(slow)] == ["".join(WORDS)]
            dictation.end()
            await run.feed.settled(run.id)

    asyncio.run(converse())


@pytest.mark.parametrize("is_cancelled_here", [True, False])
def test_a_cancelled_run_keeps_its_answer_under_a_number_that_no_delta_had(
    database, api, agent, model_server, stored_once, is_cancelled_here
):
    dictation = model_server.dictate()

    async def converse():
        async with running(database, agent) as run:
            dictation.say("Stored. ")
            await asyncio.to_thread(api.until, {"id": run.id}, "text_delta")
            dictation.say("Only seen.")
            seen = await run.hear("Stored. Only seen.")
            if is_cancelled_here:
                await database.write(accept.cancel_run, run.actor, run.id)
            else:
                await asyncio.to_thread(api.ok, "cancelRun", id=run.id)
            async with run.follow(seen) as news:
                return [event async for batch in news for event in batch]

    message, finished = asyncio.run(converse())
    assert message.data["text"] == ("Stored. Only seen." if is_cancelled_here else "Stored. ")
    assert (message.data["partial"], finished.data["status"]) == (True, "cancelled")


def test_readers_get_no_further_ahead_of_the_database_than_a_takeover_skips(
    database, api, agent, model_server, stored_once
):
    dictation = model_server.dictate()

    async def converse():
        async with running(database, agent) as run:
            dictation.say("Stored. ")
            stored = await asyncio.to_thread(api.until, {"id": run.id}, "text_delta")
            dictation.say("x" * 2 * MAX_UNSTORED)
            seen = await run.hear("x" * MAX_UNSTORED, stored["sequence"])
            await asyncio.to_thread(api.ok, "cancelRun", id=run.id)
            async with run.follow(seen) as news:
                return [event.kind async for batch in news for event in batch]

    assert asyncio.run(converse()) == ["message", "finished"]


@pytest.mark.parametrize("keeps_talking", [True, False])
def test_a_failed_check_ends_a_stream_whether_or_not_anything_is_said(database, agent, model_server, keeps_talking):
    dictation = model_server.dictate()

    async def read_on(news):
        async for _ in news:
            if keeps_talking:
                dictation.say("More ")

    async def converse():
        async with running(database, agent) as run, run.follow(await started(run)) as news:
            await anext(news)
            run.is_revoked = True
            run.checks = 0
            if keeps_talking:
                dictation.say("More ")
            with pytest.raises(Refused, match="Revoked"):
                await read_on(news)
            assert run.checks == 1
            dictation.end()
            await run.feed.settled(run.id)

    async def started(run):
        dictation.say("First ")
        return await run.hear("First ")

    asyncio.run(converse())


def test_a_visitors_stream_ends_when_its_origin_is_taken_off(server, api, model, model_server):
    agent, key = embedded(api, model)
    visitor = Visitor(server, key)
    model_server.dictate().say("Begun")
    turn = visitor.say()
    with visitor.events(turn) as events:
        next(events)
        fields = {"agentId": agent["id"], "id": key["id"], "expectedRevision": key["revision"]}
        api.ok("updateEmbedKey", origins=["https://other.example"], **fields)
        assert "turn" not in [name for name, _ in events]
    assert api.run(turn)["status"] == "RUNNING"
    api.ok("cancelRun", id=turn["id"])


def test_after_a_kill_in_mid_answer_a_reader_resumes_with_the_retry(installation, model_server):
    server = installation.serve()
    agent = server.api.create(model=server.api.add_provider(model_server))
    dictation = model_server.dictate()
    model_server.reply("Whole again")
    run = server.api.start(agent)
    with server.api.events(run) as events:
        dictation.say("Stored. ")
        hear(events, "Stored. ")
        eventually(lambda: text_of(server.api.run(run)["events"]["nodes"]))
        dictation.say("Lost before it is stored.")
        seen = hear(events, "Lost before it is stored.")
        server.kill()

    with installation.serve().api.events(run, seen) as events:
        rest = [event for event in events if event["kind"] != "text_delta"]
    assert [event["kind"] for event in rest] == ["retry", "message", "finished"]
    assert rest[1]["data"]["text"] == "Whole again"
