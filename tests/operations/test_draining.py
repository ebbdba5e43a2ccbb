import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from a2a.utils.errors import A2AError

from tests.support.client import kinds
from tests.support.installation import eventually
from tests.support.machines import Worker
from tests.support.model_server import ANSWER
from tests.support.protocols import Chat, Peer, served
from tests.support.visitors import Visitor, embedded

PATIENT = {"RETINUE_DRAIN_SECONDS": "200"}
FOLLOW = "subscription($id: ID!) { runEvents(runId: $id) { kind } }"


@pytest.mark.postgres
def test_a_stopping_server_finishes_its_runs_takes_no_more_and_at_a_second_signal_hands_over(
    installation, model_server
):
    server = installation.serve(env=PATIENT)
    api = server.api
    agent, key = embedded(api, api.add_provider(model_server))
    gate, visitor = model_server.hold("Finished in time"), Visitor(server, key)
    short = api.start(agent)
    api.until(short, "text_delta")
    model_server.hold("Lost words")
    long = visitor.say()
    api.until(long, "text_delta")

    sse = {"json": {"query": FOLLOW, "variables": {"id": long["id"]}}, "headers": {"Accept": "text/event-stream"}}
    with (
        api.http.stream("POST", "/graphql", **sse) as subscription,
        visitor.events(long) as widget,
        api.events(short) as events,
        ThreadPoolExecutor() as pool,
    ):
        server.process.terminate()
        eventually(lambda: "Waiting up to 200 s for 2 runs" in server.output)
        waiting = pool.submit(api.ask, agent, "Late")
        eventually(lambda: api.query("{ runs { nodes { message } } }")["nodes"][0]["message"] == "Late")
        gate.set()
        assert list(events)[-1]["data"]["status"] == "succeeded"

        server.process.send_signal(signal.SIGTERM)
        # Each of these would raise if its connection were cut instead of ended.
        assert "turn" not in [name for name, _ in widget]
        last = [line for line in subscription.iter_lines() if line.startswith("data: {")][-1]
        late = waiting.result()
    (error,) = json.loads(last.removeprefix("data: "))["errors"]
    assert (error["extensions"]["code"], "is stopping" in error["message"]) == ("UNAVAILABLE", True)
    assert (late["status"], len(model_server.requests), server.process.wait(60)) == ("QUEUED", 2, 0)
    assert ("Left 1 run" in server.output, "Traceback" in server.output, "ERROR" in server.output) == (
        True,
        False,
        False,
    )

    api = installation.serve().api
    assert [api.wait(run)["output"] for run in (short, long, late)] == ["Finished in time", ANSWER, ANSWER]
    assert "retry" not in kinds(api.run(short))


@pytest.mark.thorough
@pytest.mark.postgres
def test_a_worker_stops_when_its_runs_end_or_its_time_is_up_and_a_command_follows_through_a_restart(
    installation, model_server
):
    server = installation.serve(options=["--no-runs"])
    agent = server.api.create(model=server.api.add_provider(model_server))
    worker, gate = Worker(installation, PATIENT), model_server.hold("In time")
    run = server.api.start(agent)
    server.api.until(run, "text_delta")
    worker.process.terminate()
    eventually(lambda: "Stopping" in worker.output)
    gate.set()
    assert (worker.process.wait(60), server.api.run(run)["output"]) == (0, "In time")

    worker = Worker(installation, {"RETINUE_DRAIN_SECONDS": "0.5"})
    model_server.hold("Streamed early")
    env = {"RETINUE_URL": server.url, "RETINUE_TOKEN": installation.token}
    with installation.spawn("run", agent["id"], "Hi", env=env, fork=True, stdout=subprocess.PIPE) as command:
        assert command.stdout.read(8) == "Streamed"
        worker.process.terminate()
        assert (worker.process.wait(60), "Left 1 run" in worker.output) == (0, True)
        server.stop()
        installation.serve(server.port)
        assert (command.stdout.read().strip(), command.wait()) == (ANSWER, 0)


@pytest.mark.thorough
def test_the_chat_and_the_protocols_streams_end_cleanly(installation, model_server):
    server = installation.serve()
    agent = served(server.api, server.api.add_provider(model_server))
    for _ in range(3):
        model_server.hold()
    run = server.api.start(agent)
    with ThreadPoolExecutor() as pool, server.api.http.stream("GET", f"/runs/{run['id']}/stream") as page:
        chat = pool.submit(lambda: list(Chat(server, agent).pieces("Hi")))
        peer = pool.submit(lambda: list(Peer(server, agent).pieces("Hi")))
        eventually(lambda: len(model_server.requests) == 3)
        server.stop()
        assert b"event: done" not in page.read()
    for client, error in [(chat, openai.APIError), (peer, A2AError)]:
        with pytest.raises(error, match="is stopping"):
            client.result()
    assert ("Traceback" in server.output, "ERROR" in server.output) == (False, False)
