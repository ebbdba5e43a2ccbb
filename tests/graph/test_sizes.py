"""What a client may send over a WebSocket, and how large an answer may be."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from tests.bench.usage import forget_peak, megabytes
from tests.graph.test_endpoint import exchange, open_socket

REFUSAL = "The limit for an answer is 64 MiB. Ask for a smaller page, or for fewer fields."
REVISIONS = 40


def aliased(field, times):
    return " ".join(f"a{number}: {field}" for number in range(times))


@pytest.fixture(scope="module")
def large(shared):
    """An agent with many revisions, each of which has another file of a million characters."""
    api = shared.servers[0].api
    agent = api.create()
    for number in range(REVISIONS):
        agent = api.update(agent, workspace={"files": {"notes.md": f"{number:04}" * 250_000}})
    return agent["id"]


def history(agent, selection):
    return f'{{ agent(id: "{agent}") {{ {aliased(f"revisions(first: 200) {{ nodes {{ {selection} }} }}", 40)} }} }}'


def signed_in(socket, api):
    answer = exchange(socket, type="connection_init", payload={"Authorization": f"Bearer {api.token}"})
    assert answer["type"] == "connection_ack"


@pytest.mark.postgres
@pytest.mark.parametrize("selection", ["document", "config { workspace { files } }"])
def test_an_answer_past_the_limit_is_refused_with_little_memory(server, large, selection):
    viewer = server.user("viewer")
    forget_peak(server.process.pid)
    before = megabytes(server.process.pid)
    answer = viewer.post(history(large, selection))
    assert answer == {"errors": [{"message": REFUSAL, "extensions": {"code": "LIMIT_EXCEEDED"}}]}
    assert megabytes(server.process.pid, "VmHWM") - before < 200  # The answer would have 1,600.


def test_an_answer_within_the_limit_is_whole(api, large):
    nodes = api.query(f'{{ agent(id: "{large}") {{ revisions {{ nodes {{ document }} }} }} }}')["revisions"]["nodes"]
    starts = [node["document"]["workspace"]["files"]["notes.md"][:4] for node in nodes[:REVISIONS]]
    assert starts == [f"{number:04}" for number in reversed(range(REVISIONS))]


def test_long_aliases_count(api, large):
    query = f'{{ agent(id: "{large}") {{ revisions {{ nodes {{ {"x" * 2_000_000}: number }} }} }} }}'
    assert api.post(query)["errors"][0]["message"] == REFUSAL


def test_the_limit_holds_over_server_sent_events_and_a_websocket(api, large):
    request = {"query": history(large, "document")}
    assert REFUSAL in api.http.post("/graphql", json=request, headers={"Accept": "text/event-stream"}).text
    with open_socket(api) as socket:
        signed_in(socket, api)
        assert REFUSAL in str(exchange(socket, type="subscribe", id="1", payload=request))


def test_each_event_of_a_subscription_has_the_limit_to_itself(api, agent, model_server):
    model_server.reply("é" * 250_000)  # As JSON, each of these takes six bytes.
    run = api.ask(agent)
    query = f'subscription {{ runEvents(runId: "{run["id"]}") {{ kind {aliased("data", 50)} }} }}'
    stream = api.http.post("/graphql", json={"query": query}, headers={"Accept": "text/event-stream"}).text
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith("data: {")]
    assert [event["errors"][0]["message"] for event in events if not event.get("data")] == [REFUSAL]
    assert events[-1]["data"]["runEvents"]["kind"].lower() == "finished"


def test_a_mutation_whose_answer_is_too_large_is_made_and_not_reported_as_refused(api, large):
    revision = api.agent(large)["revision"]
    pages = aliased("revisions { nodes { document } }", 3)
    change = f'id: "{large}", expectedRevision: {revision}, changes: {{description: "Changed"}}'
    answer = api.post(
        f"""mutation {{
            updateAgent(input: {{{change}}}) {{ agent {{ {pages} }} small: agent {{ revision }} problems {{ code }} }}
            createApiToken(input: {{name: "after"}}) {{ token }}
        }}"""
    )
    assert answer["data"]["updateAgent"] == {"agent": None, "small": {"revision": revision + 1}, "problems": []}
    assert answer["data"]["createApiToken"]["token"]
    (error,) = answer["errors"]
    assert error["extensions"] == {"code": "ANSWER_INCOMPLETE"}
    assert "`updateAgent` has run" in error["message"]


def test_a_websocket_without_a_token_is_closed_after_a_few_bytes(api):
    with open_socket(api) as socket, pytest.raises(ConnectionClosed, match=r"1009.*64 KiB"):
        exchange(socket, type="connection_init", payload={"padding": "x" * 66_000})


def test_a_websocket_with_a_token_has_the_limits_of_a_body(server, api):
    with open_socket(api) as socket:
        signed_in(socket, api)
        assert exchange(socket, type="ping", payload={"padding": "x" * 17_000_000}) == {"type": "pong"}
        with pytest.raises(ConnectionClosed, match=r"1009.*2,000,000 keys and values"):
            exchange(socket, type="ping", payload={"padding": [0] * 2_000_001})


@pytest.mark.parametrize("message", ["[" * 50_000, "[]", "1" * 5000, b"{}"], ids=["deep", "list", "digits", "bytes"])
def test_a_websocket_refuses_what_is_no_message(api, message):
    with open_socket(api) as socket:
        socket.send(message)
        with pytest.raises(ConnectionClosed, match="4400"):
            socket.recv()


def test_a_list_of_plain_fields_reads_as_it_does_beside_a_resolved_one(api, large):
    plain = "id title: name revision updatedAt ... on Agent { createdAt } revision @skip(if: true)"
    quick = api.query(f"{{ agents {{ nodes {{ {plain} }} }} }}")["nodes"]
    ordinary = api.query(f"{{ agents {{ nodes {{ {plain} readiness {{ ready }} }} }} }}")["nodes"]
    assert quick == [{key: value for key, value in node.items() if key != "readiness"} for node in ordinary] != []
