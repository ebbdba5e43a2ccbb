"""What jobs cost while there are none, and what becomes of them when their server dies."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event, text
from sqlmodel import select

from retinue import wiring
from retinue.jobs import durable
from retinue.operations.recovery.pending import give_up_pending
from retinue.serving.channels.tables import Inbound
from tests.bench.copies import copy_runs
from tests.support import suites
from tests.support.chat_services import Receiver
from tests.support.installation import eventually
from tests.support.publishing import at, publish, publishable

pytestmark = pytest.mark.postgres

COPIES = 1_000
HISTORY = ("runs", "run_extractions", "pauses", "channel_replies", "conversations")


@contextmanager
def statements_of_this_thread():
    statements = []
    thread = threading.get_ident()

    def note(_connection, _cursor, statement, parameters, *_):
        if threading.get_ident() == thread:
            statements.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", note)
    try:
        yield statements
    finally:
        event.remove(Engine, "before_cursor_execute", note)


def work_of(database, statement, parameters):
    """The steps of SQLite's machine, or the rows that PostgreSQL has looked at."""
    with database.engine.connect() as connection:
        if database.is_sqlite:
            steps = []
            connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)
            connection.exec_driver_sql(statement, parameters).all()
            connection.connection.driver_connection.set_progress_handler(None, 1)
            return len(steps)
        plan = connection.exec_driver_sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).scalar()
        return sum(map(int, re.findall(r'"(?:Actual Rows|Rows Removed by \w+)": (\d+)', json.dumps(plan))))


def test_an_idle_sweep_is_three_statements_that_read_no_ended_work(installation, model_server, monkeypatch):
    server = installation.serve()
    api = server.api
    model = api.add_provider(model_server)
    run = api.ask(api.create(model=model, memory={"mode": "READ_WRITE"}))
    eventually(lambda: api.run(run, "extraction { status }")["extraction"]["status"] == "DONE")
    model_server.call("request_human", question="May they?")
    api.reply(api.ask(api.create(model=model, routes={"staff": {"human": {}}})), "Yes.")
    with Receiver() as receiver:
        receiver.attach(api, publish(api, publishable(api, model))).ask("Hi")
        eventually(lambda: not receiver.channel["undeliveredReplies"])
    server.stop()

    def idle_sweep(engine):
        for _ in range(3):  # These delete the ended workflows, and look at the latest runs once.
            engine._sweep()
        with statements_of_this_thread() as statements:
            engine._sweep()
        return statements

    async def serve(database):
        async with wiring.as_server(database, None) as served:
            return await asyncio.to_thread(idle_sweep, served.drain.engine)

    monkeypatch.setattr(durable, "SWEEP_SECONDS", 3_600)
    with installation.database() as database:
        with database.reading() as session:
            ids = session.run(text("SELECT id FROM runs UNION SELECT id FROM conversations")).scalars().all()
        copy_runs(database.engine, ids, COPIES, only=HISTORY)
        with database.writing() as session:
            message = session.exec(select(Inbound)).one().model_dump(exclude={"number", "id", "run_id"})
            session.add_all(Inbound(id=str(number), **message) for number in range(COPIES))
        if not database.is_sqlite:
            with database.writing() as session:
                session.run(text("ANALYZE"))
        statements = asyncio.run(serve(database))
        assert len(statements) == 3
        assert sum(work_of(database, *statement) for statement in statements) < COPIES / 2


def test_a_suite_run_goes_on_after_a_kill_with_the_draft_and_cases_that_it_began_with(installation, model_server):
    server = installation.serve()
    api = server.api
    agent = publishable(api, api.add_provider(model_server))
    api.ok("editDraft", **at(agent), changes={"systemPrompt": "Drafted"})
    slow = [
        suites.case("Slow", say="slow", finished=True),
        suites.case("Real", say="real", finished=True) | {"real_effects": True},
    ]
    suites.save_cases(api, agent, suites.case("Quick", say="quick", finished=True), *slow)
    gate = model_server.hold()
    held = model_server.replies.pop()
    suites.follow(model_server, {"slow": [held], "real": [held]})
    run = suites.run_suite(api, agent, wait=False, draft=True)
    eventually(lambda: suites.suite_run(api, run)["passed"] and len(model_server.requests) == 3)
    quick = suites.suite_run(api, run)["cases"][0]
    api.ok("editDraft", **at(agent), changes={"systemPrompt": "Edited meanwhile"})
    api.update(agent, description="Saved meanwhile")
    suites.save_cases(api, agent, suites.case("Another", finished=True))

    server.kill()
    gate.set()
    api = installation.serve().api
    eventually(lambda: suites.suite_run(api, run)["status"] != "RUNNING")

    first, second, third = suites.suite_run(api, run)["cases"]
    assert (first, second["status"]) == (quick, "PASSED")
    assert suites.failures(third) == [
        ("say", "Its server stopped. The case has real effects, so it is not played again.")
    ]
    assert sum(request.messages[-1] == ("user", "quick") for request in model_server.requests) == 1
    assert all("Drafted" in request.text for request in model_server.requests)


def test_a_reply_whose_server_dies_in_mid_send_is_sent_again_before_the_next(installation, model_server):
    class Hanging(Receiver):
        def answer(self, request):
            answer = super().answer(request)
            if self.replies:
                gate.wait()
            return answer

    gate = threading.Event()
    server = installation.serve()
    with Hanging() as receiver:
        receiver.attach(server.api, publish(server.api, publishable(server.api, server.api.add_provider(model_server))))
        for answer in ("First", "Second"):
            model_server.reply(answer)
            receiver.write("Hi")
        eventually(lambda: receiver.replies and len(receiver.channel["undeliveredReplies"]) == 2)
        server.kill()
        gate.set()
        installation.serve()
        assert [receiver.next_reply().text for _ in range(3)] == ["First", "First", "Second"]


def test_a_restore_gives_up_a_suite_run_that_a_server_would_go_on_with(installation, model_server):
    api = installation.serve(options=["--no-runs"]).api
    agent = publishable(api, api.add_provider(model_server))
    suites.save_cases(api, agent, suites.case("Waits", finished=True))
    run = suites.run_suite(api, agent, wait=False)
    with installation.database() as database, database.writing() as session:
        assert give_up_pending(session) == {"test run": 1}
    assert (suites.suite_run(api, run)["status"], model_server.requests) == ("INTERRUPTED", [])
