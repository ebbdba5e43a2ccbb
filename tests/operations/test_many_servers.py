"""Servers and workers that share a PostgreSQL database and nothing else."""

import signal
from pathlib import Path

import openai
import pytest

from tests.support import programs
from tests.support.client import faults, kinds, results
from tests.support.installation import eventually
from tests.support.machines import Worker, elsewhere, let_time_pass
from tests.support.model_server import ANSWER
from tests.support.notes import Notes
from tests.support.protocols import Chat, Peer, served
from tests.support.shop import Shop

pytestmark = [pytest.mark.postgres, pytest.mark.needs_postgres]

GREET = "from retinue import program\n\n@program(risk='read')\ndef greet() -> str:\n    'Greet.'\n    return {!r}\n"


def status(api, run):
    return api.run(run, "status")["status"]


def test_a_server_leaves_runs_to_a_worker_and_both_see_the_same_streams_catalog_and_programs(
    installation, model_server
):
    api = installation.serve(options=["--no-runs"]).api
    model = api.add_provider(model_server)
    agent, file = api.create(model=model), programs.save(api, "greet", GREET.format("First"))
    gate, _ = model_server.hold("Streamed across"), model_server.hold()
    streamed, cancelled, last = (api.start(agent) for _ in range(3))

    keyless = {"RETINUE_DATA": str(installation.folder / "keyless")}
    assert "The instance key is missing" in installation.cli("worker", env=keyless, status=1)
    assert (status(api, streamed), model_server.requests) == ("QUEUED", [])

    env = elsewhere(installation, max_runs=1)
    worker, folder = Worker(installation, env), Path(env["RETINUE_DATA"], "programs")
    assert api.until(streamed, "text_delta")["data"]["text"].strip() == "Streamed"
    assert programs.run(api, "greet") == ("First", False)  # A worker with an empty folder has deleted nothing.
    assert [status(api, run) for run in (streamed, cancelled, last)] == ["RUNNING", "QUEUED", "QUEUED"]
    gate.set()
    assert api.wait(streamed)["output"] == "Streamed across"

    api.until(cancelled, "text_delta")
    api.ok("cancelRun", id=cancelled["id"])
    assert api.wait(last)["output"] == ANSWER  # So the worker's one place is free, though the model still holds on.

    def greeting():
        model_server.call("greet")
        return results(api.ask(agent))

    assert greeting() == ["First"]
    changed = programs.save(api, "greet", GREET.format("Second"), expectedHash=file["hash"])
    assert greeting() == ["Second"]

    (folder / "greet.py").write_text(GREET.format("By hand"))
    eventually(lambda: programs.run(api, "greet") == ("By hand", False))
    stale = api.send("saveProgramFile", name="greet.py", source="", expectedHash=changed["hash"])
    assert faults(stale) == [("CONFLICT", "expected_hash")]

    # The run is accepted with the tool, and only the worker's own catalog can tell it of the switch.
    gate = model_server.hold("One moment", calls=[("greet", {})])
    run = api.start(agent)
    api.until(run, "text_delta")
    api.switch("PROGRAM", "greet", enabled=False)
    gate.set()
    (refusal,) = results(api.wait(run))
    assert "By hand" not in refusal

    (now,) = api.query("{ programFiles { hash } }")
    api.ok("deleteProgramFile", name="greet.py", expectedHash=now["hash"])
    eventually(lambda: not (folder / "greet.py").exists())
    assert api.query("{ programFiles { name } }") == []
    assert "Traceback" not in worker.output


@pytest.mark.parametrize("fate", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.thorough)])
def test_the_runs_of_a_silent_worker_are_taken_over_and_no_call_is_made_twice(installation, model_server, fate):
    worker = Worker(installation, elsewhere(installation))
    api = installation.serve(options=["--no-runs"]).api
    shop, agent = Shop(api, installation.folder), api.create(model=api.add_provider(model_server))
    gate = model_server.hold("Lost words")
    talking = api.start(agent)
    api.until(talking, "text_delta")
    (installation.folder / "stall").touch()
    model_server.call("refund", customer="C-1")
    refunding = api.start(agent)
    eventually(Notes(installation.folder / "shop.jsonl").all)

    worker.process.send_signal(fate)
    second = installation.serve(env=elsewhere(installation))  # It sweeps before it says that it is up.
    assert (status(api, talking), status(api, refunding), len(model_server.requests)) == ("RUNNING", "RUNNING", 2)
    with installation.database() as database:
        let_time_pass(database)
    assert api.wait(talking)["output"] == ANSWER
    assert api.until(refunding, "paused")["data"]["pause_kind"] == "outcome_unknown"

    # One that was only stalled comes back, and can write nothing more to those runs.
    gate.set()
    (installation.folder / "stall").unlink()
    worker.process.send_signal(signal.SIGCONT)
    if fate == signal.SIGSTOP:
        second.stop()
    assert api.answer(api.run(refunding), approve=False)["status"] == "SUCCEEDED"
    assert kinds(api.run(talking)) == ["user_message", "started", "retry", "message", "finished"]
    assert shop.take_calls() == [("refund", {"customer": "C-1", "amount": 5})]


def test_two_servers_share_a2a_tasks_and_rates(installation, model_server):
    first, second = installation.serve(), installation.serve(env=elsewhere(installation), options=["--no-runs"])
    agent = served(first.api, first.api.add_provider(model_server), {"rateLimits": {"visitor": {"max": 2}}})
    here, there = Peer(first, agent), Peer(second, agent)
    model_server.hold("Begun here")
    pieces = here.pieces("Hi")
    assert next(pieces).strip() == "Begun"
    assert next(there.subscribe(here.task.id)).strip() == "Begun"
    there.cancel(here.task.id)
    list(pieces)
    assert (here.state, there.state) == ("CANCELED", "CANCELED")

    assert (there.ask("Again"), there.context) == (ANSWER, here.context)
    assert [task.id for task in here.list().tasks] == [there.task.id, here.task.id]
    for server in (first, second):
        with pytest.raises(openai.RateLimitError):
            Chat(server, agent).ask("One too many")
