import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from sqlmodel import SQLModel

from retinue import wiring
from retinue.agents.heads import Lock, get_agent
from retinue.audit.log import record, record_for_agent
from retinue.conversations.content import Content
from retinue.core.db import Database
from retinue.core.db.startup import migrate
from retinue.core.problems import Code, Refused, refusal
from retinue.core.settings import Settings
from retinue.resolver.resolution import Selection
from retinue.runtime.effects import UNKNOWN
from retinue.runtime.records import run_by_id
from retinue.runtime.start.accept import RunRequest, start_run
from tests.support.client import faults, kinds, results
from tests.support.installation import eventually
from tests.support.log import breaks, copy_of, put_back, restoring, sql, sweep_after, verify
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.own_catalog

NO_RUN = "DELETE FROM runs WHERE id = :run"
NO_HEAD = "DELETE FROM log_heads WHERE chain = :conversation"
NO_CONVERSATION = [
    f"DELETE FROM {rows} = :conversation" for rows in ("runs WHERE conversation_id", "conversations WHERE id")
]
NO_CHAIN = [f"DELETE FROM {table} WHERE chain = :chain" for table in ("audit_entries", "log_anchors", "log_heads")]
HEAD_BACK = """UPDATE log_heads SET position = 4,
    mac = (SELECT mac FROM run_events WHERE run_id = :first AND position = 4) WHERE chain = :conversation"""
DELTA = """INSERT INTO run_events (run_id, sequence, kind, data, created_at)
    VALUES (:run, 99, 'text_delta', '{}', '2030-01-01 00:00:00')"""
CHECKPOINT = """UPDATE log_heads SET checkpoint = '{"position": 1, "mac": "", "swept": 1}' WHERE chain = :chain"""
ITS_SNAPSHOT = "(SELECT snapshot_hash FROM runs WHERE id = :run)"
EDIT_TEXT = "UPDATE run_texts SET text = text || ' ' WHERE hash"
OTHER_SNAPSHOT = f"""UPDATE runs SET snapshot_hash = (SELECT min(hash) FROM run_texts WHERE hash <> {ITS_SNAPSHOT})
    WHERE id = :run"""
ANSWER, SAVE = "WHERE run_id = :run AND kind = 'message'", "WHERE chain = :chain AND position = 2"

# By the chain of the first break: its kind, its link, a part of its message, and what was done.
TAMPERING = {
    "conversation": [
        ("edited", 7, "Event {run}.", f"UPDATE run_events SET data = '{{}}' {ANSWER}"),
        ("edited", 7, "(message)", f"UPDATE run_events SET created_at = '2020-01-01 00:00:00' {ANSWER}"),
        ("removed", 7, "the link before it is gone", f"DELETE FROM run_events {ANSWER}"),
        ("removed", 1, "{run}.1", "DELETE FROM runs WHERE id = :first"),
        ("added", None, "{run}.99", DELTA),
        ("cut", 8, "had 8 links", "DELETE FROM run_events WHERE run_id = :run AND kind = 'finished'"),
        ("cut", 5, "head was moved", NO_RUN, HEAD_BACK),
        ("cut", None, "head is gone", NO_HEAD),
        ("cut", 1, "no sweep removed it", *NO_CONVERSATION),
        ("cut", 1, "no sweep removed it", *NO_CONVERSATION, NO_HEAD),
        ("edited", 5, "snapshot, agent or caller of run {run}", "UPDATE runs SET revision = 1 WHERE id = :run"),
        ("edited", 5, "snapshot, agent or caller of run {run}", OTHER_SNAPSHOT),
        ("edited", None, "The snapshot of run", f"{EDIT_TEXT} = {ITS_SNAPSHOT}"),
        (
            "edited",
            5,
            "message, snapshot, agent or caller of run {run}",
            "UPDATE runs SET message = 'Other' WHERE id = :run",
        ),
        ("edited", 8, "output or outcome of run {run}", "UPDATE runs SET output = 'Other' WHERE id = :run"),
    ],
    "agent": [
        ("edited", 2, "(agent.update)", f"UPDATE audit_entries SET actor = 'Other' {SAVE}"),
        ("edited", 3, "{conversation}", "UPDATE log_anchors SET swept = true WHERE chain = :chain"),
        ("edited", None, "checkpoint", CHECKPOINT),
        ("removed", 2, "the link before it is gone", f"DELETE FROM audit_entries {SAVE}"),
        ("cut", 4, "had 4 links", "DELETE FROM log_anchors WHERE chain = :chain AND position = 4"),
        ("cut", None, "head is gone", *NO_CHAIN),
    ],
    "instance": [
        ("edited", 1, "(user.create)", "UPDATE audit_entries SET details = '{}' WHERE action = 'user.create'")
    ],
}


@pytest.fixture(scope="module")
def talk(shared, database):
    """An agent that was saved twice, and its conversation of two runs."""
    api = shared.servers[0].api
    with ModelServer() as model_server:
        agent = api.update(api.create(model=api.add_provider(model_server)), description="Changed")
        first = api.ask(agent)
        run = api.ask(agent, "Zoë \u2028 🙂", conversationId=first["conversationId"])
    (key,) = sql(database, "SELECT key FROM agents WHERE id = :id", id=agent["id"])
    names = {"run": run["id"], "first": first["id"], "conversation": run["conversationId"]}
    return names | {"agent": agent["id"], "chain": f"agent:{key}", "instance": ""}


@pytest.mark.parametrize(("chain", "case"), [(chain, case) for chain, cases in TAMPERING.items() for case in cases])
def test_what_is_edited_removed_or_cut_off_is_found(database, talk, chain, case):
    kind, position, message, *statements = case
    assert breaks(database) == []
    with restoring(database):
        sql(database, *statements, **talk)
        found = verify(database).breaks[0]
    assert (found.chain, found.kind, found.position) == (f"{chain} {talk[chain]}".strip(), kind, position)
    assert message.format(**talk) in found.message


def test_a_conversation_that_was_set_back_is_found_by_its_anchor_even_if_it_goes_on(api, database, agent):
    first = api.ask(agent)
    broken = [(f"conversation {first['conversationId']}", "cut")]
    with restoring(database):
        earlier = copy_of(database, ["conversations", "runs", "run_events", "log_heads"])
        api.ask(agent, "To be denied", conversationId=first["conversationId"])
        (heads,) = (table for table in earlier if table.name == "log_heads")
        shared_heads = [row for row in copy_of(database)[heads] if row["chain"] != first["conversationId"]]
        earlier[heads] = shared_heads + [row for row in earlier[heads] if row["chain"] == first["conversationId"]]
        put_back(database, earlier)
        assert breaks(database) == broken
        api.ask(agent, "In its place", conversationId=first["conversationId"])
        assert breaks(database) == broken


def test_a_cut_of_every_tail_is_seen_only_with_a_kept_head(shared, server, database, agent):
    api, remote = server.api, {"RETINUE_URL": server.url, "RETINUE_TOKEN": server.api.token}
    first = api.ask(agent)
    earlier = copy_of(database)
    api.ask(agent, "To be denied", conversationId=first["conversationId"])
    head = shared.cli("audit", "head", env=remote).strip()
    assert api.ok("anchorLog", "head", previous=head)["head"] == head
    api.update(agent, description="The log goes on")
    assert shared.cli("audit", "verify", "--head", head, env=remote).startswith("The log is intact")

    put_back(database, earlier)
    assert breaks(database) == []
    for _ in range(5):
        api.ok("createSignInLink", id=api.query("{ me { id } }")["id"])
    with shared.spawn("audit", "verify", "--json", "--head", head, env=remote, fork=True, stdout=-1) as command:
        found = json.load(command.stdout)
    assert (command.returncode, found["intact"]) == (1, False)
    assert [(fault["chain"], fault["kind"]) for fault in found["breaks"]] == [("instance", "CUT")]

    assert api.post('{ verifyLog(head: "7:abc") { intact } }')["errors"][0]["extensions"]["code"] == "INVALID"
    editor = server.user("editor")
    assert editor.post("{ verifyLog { intact } }")["errors"][0]["extensions"]["code"] == "FORBIDDEN"
    assert editor.send("anchorLog")["problems"][0]["code"] == "FORBIDDEN"
    assert faults(api.send("anchorLog", previous=head)) == [("CONFLICT", "previous")]
    editor.close()


@pytest.mark.postgres
def test_text_that_is_still_streaming_is_no_break_and_a_kept_head_covers_its_run(api, database, agent, model_server):
    gate = model_server.hold()
    run = api.start(agent)
    api.until(run, "text_delta")
    head = api.ok("anchorLog", "head")["head"]
    assert breaks(database, head) == []
    with restoring(database):
        sql(database, *NO_CONVERSATION, NO_HEAD, conversation=run["conversationId"])
        assert breaks(database, head) == [(f"conversation {run['conversationId']}", "cut")]
    api.ok("cancelRun", id=run["id"])
    gate.set()
    assert breaks(database, head) == []


@pytest.mark.postgres
def test_the_log_checks_out_after_a_round_trip_and_in_another_database(api, database, agent, model_server, tmp_path):
    odd = {"b": [1.0, -0.0, 1e22, 10**30, 0.1], "a": {"é": "\u2028\\u0000", "10": None, "9": True}}
    model_server.call("calculator", **odd)
    api.ask(agent)
    with database.writing() as session:
        actor = wiring.operator(session)
        record(session, actor, "odd", "values", keys={10: 1, 9: (2,)}, **odd)
        with suppress(Refused), session.begin_nested():
            with session.begin_nested():
                record(session, actor, "undone", "values")
            raise refusal(Code.INVALID, "Undo it.")
    assert sql(database, "SELECT action FROM audit_entries WHERE target = 'values'") == ["odd"]

    other = Database(Settings(data=tmp_path, database_url=None))
    other.keyring = database.keyring
    migrate(other)
    put_back(other, copy_of(database, SQLModel.metadata.tables))
    here, there = verify(database), verify(other)
    assert (there, there.intact) == (here, True)
    sql(other, "UPDATE run_events SET data = '{' WHERE kind = 'tool_call'")
    assert "can't be read" in verify(other).breaks[0].message
    other.close()


@contextmanager
def refusing(database, condition):
    """The database refuses the events that meet the condition."""
    if database.is_sqlite:
        action, drop = "BEGIN SELECT RAISE(ABORT, 'full'); END", "DROP TRIGGER refuse"
        sql(database, f"CREATE TRIGGER refuse BEFORE INSERT ON run_events WHEN {condition} {action}")
    else:
        drop = "ALTER TABLE run_events DROP CONSTRAINT refuse"
        sql(
            database,
            f"ALTER TABLE run_events ADD CONSTRAINT refuse CHECK (NOT ({condition.replace('NEW.', '')})) NOT VALID",
        )
    try:
        yield
    finally:
        sql(database, drop)


@pytest.mark.parametrize(("kind", "calls"), [("message", 0), ("tool_call", 0), ("tool_result", 1)])
def test_a_run_whose_event_cant_be_written_stops(api, database, model, model_server, shop, kind, calls):
    agent = api.create(model=model, tools={"resources": {"refund": {"permission": "always_allow"}}})
    model_server.reply("", calls=[("refund", {"customer": "a"}), ("refund", {"customer": "b"})])
    # The events of its steps have keys. What its end writes about a call that it cut short has none.
    with refusing(database, f"NEW.kind = '{kind}' AND NEW.key IS NOT NULL"):
        run = api.ask(agent)
    assert (run["status"], kinds(run).count(kind), results(run)) == ("FAILED", calls, [UNKNOWN] * calls)
    assert (len(shop.take_calls()), len(model_server.requests)) == (calls, 1)
    assert breaks(database) == []


def test_a_commands_run_that_cant_even_be_ended_fails_once_it_can(database, agent, model_server, caplog):
    async def run():
        async with wiring.as_command(database) as installation:
            actor, request = await database.read(wiring.operator), RunRequest(Content.of("Hi"), Selection(agent["id"]))
            with refusing(database, "NEW.kind != 'user_message'"):
                started = await database.write(start_run, actor, request, installation.launcher)
                await asyncio.to_thread(eventually, lambda: "can't be written" in caplog.text)
            await installation.feed.settled(started.id)
            return await database.read(run_by_id, started.id)

    assert "could not be written" in asyncio.run(run()).problem["message"]
    assert model_server.requests == []


@pytest.mark.postgres
def test_saves_runs_cancels_and_sweeps_at_once_neither_deadlock_nor_look_like_a_break(
    server, api, database, model, model_server, monkeypatch
):
    monkeypatch.setattr("retinue.integrity.verify.LINKS", 7)
    agents = [api.create(model=model) for _ in range(2)]

    def save_both(first, second):
        """As an apply does. Each notes its agents in another order."""
        for _ in range(15):
            with database.writing() as session:
                actor = wiring.operator(session)
                for agent in (first, second):
                    record_for_agent(
                        session, actor, get_agent(session, actor, agent["id"]).key, "agent.update", agent["id"]
                    )
                record(session, actor, "import", "files")
                get_agent(session, actor, agents[0]["id"], Lock.CHANGE)

    def converse(agent):
        for _ in range(4):
            api.ok("cancelRun", id=api.start(agent)["id"])
            assert api.ask(agent)["status"] == "SUCCEEDED"

    logged = len(server.output)
    with ThreadPoolExecutor(6) as pool:
        work = [pool.submit(save_both, *agents), pool.submit(save_both, *agents[::-1])]
        work += [pool.submit(converse, agent) for agent in agents * 2]
        while not all(future.done() for future in work):
            assert breaks(database, api.ok("anchorLog", "head")["head"]) == []
            sweep_after(database, 0)
        for future in work:
            future.result()
    assert (breaks(database), "deadlock" in server.output[logged:]) == ([], False)
    count = "SELECT count(*) FROM audit_entries WHERE action = 'agent.update' AND target = :id"
    assert sql(database, count, id=agents[1]["id"]) == [30]
