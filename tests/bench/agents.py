"""Many agents, each with a 2 KB prompt and no tools."""

import random
import string

from retinue import wiring
from retinue.agents.saving import create_agent
from retinue.spec.patch import Patch
from tests.bench.timing import Connection

PROMPT = "".join(random.Random(0).choices(string.ascii_lowercase + " ", k=2048))

_HTMX = {"HX-Request": "true"}
GET = "query($id: ID!) { agent(id: $id) { id name revision document } }"
LIST = "query($search: String) { agents(search: $search) { nodes { id name revision updatedAt } } }"
READINESS = "{ agents { nodes { id name readiness { ready } } } }"
SAVE = """mutation($id: ID!, $revision: Int!, $prompt: String!) { updateAgent(input:
    {id: $id, expectedRevision: $revision, changes: {systemPrompt: $prompt}}) {
    agent { revision } problems { code } } }"""
RUN = """mutation($id: ID!) { startRun(input: {agentId: $id, message: "Hi", wait: true}) {
    run { output } problems { code } } }"""


def prepare(installation, model_server, size):
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(size)]
    with installation.database() as database, database.writing() as session:
        actor = wiring.operator(session)
        fields = Patch.of({"system_prompt": PROMPT, "description": "Answers questions", "tools": {"mode": "none"}})
        ids = [create_agent(session, actor, f"{word} helper", fields).id for word in words]
    server = installation.serve()
    server.api.add_provider(model_server, makeDefault=True)
    connection = Connection.to(server)
    revisions = dict.fromkeys(ids, 1)

    def save(number):
        agent_id = chance.choice(ids)
        saved = connection.query(SAVE, id=agent_id, revision=revisions[agent_id], prompt=f"{PROMPT} {number}")
        revisions[agent_id] = saved["agent"]["revision"]

    def search(word, found):
        assert len(connection.query(LIST, search=word)["nodes"]) == found

    def run(_):
        assert connection.query(RUN, id=chance.choice(ids))["run"]["output"]

    return {
        "Get one": lambda _: connection.query(GET, id=chance.choice(ids)),
        "List 50": lambda _: connection.query(LIST),
        "List 50 with readiness": lambda _: connection.query(READINESS),
        "Search, one match": lambda _: search(chance.choice(words), 1),
        "Search, all match": lambda _: search("helper", 50),
        "Save a revision": save,
        "Editor page": lambda _: connection.get(f"/agents/{chance.choice(ids)}"),
        "Tab switch": lambda _: connection.request("GET", f"/agents/{chance.choice(ids)}/programs", None, _HTMX),
        "A run with one model request": run,
    }


def report(rig):
    sides = [prepare(rig.installation(), rig.model_server, size) for size in (1_000, 100_000)]
    rig.compare_sizes("Many agents", "ms at 1,000 → 100,000 agents (ratio)", *sides)
