"""What a server costs once it has many runs, many sign-ins at once, or many calls in one round."""

import random
import statistics
import string
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.copies import copy_runs
from tests.bench.rig import milliseconds
from tests.bench.tables import progress
from tests.bench.timing import Connection, beside_others, seconds
from tests.bench.usage import forget_peak, megabytes
from tests.support.client import Client, results
from tests.support.publishing import publishable

REAL_RUNS = 100
PROMPT_BYTES = 10_000
IDLE_SECONDS = 10
SAMPLES = 3
SIGN_INS = 25
CALLS = 10

_ACTIVITY = "query($id: ID) { activity(agentId: $id) { total { runs } } }"
_SEARCH = "query($search: String) { runs(filter: {search: $search}) { nodes { id } } }"
_DELETION = "query($id: ID!) { agent(id: $id) { deletion { owned ended referenced } } }"
_SIZE = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()",
    "postgresql": "SELECT pg_database_size(current_database())",
}


def _words(chance, count):
    return " ".join("".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(count))


def _stored_bytes(database):
    with database.engine.connect() as connection:
        return connection.exec_driver_sql(_SIZE[connection.dialect.name]).scalar()


def _fill(rig, installation, size):
    """Give one agent that many runs, each in a conversation of its own. Return it, and the bytes that a run takes."""
    chance = random.Random(2)
    server = installation.serve()
    model = server.api.add_provider(rig.model_server, makeDefault=True)
    agent = publishable(server.api, model, systemPrompt=_words(chance, PROMPT_BYTES // 8))
    ids = []
    for _ in range(REAL_RUNS):
        rig.model_server.reply(_words(chance, 50))
        run = server.api.ask(agent, f"Question {_words(chance, 10)}")
        ids += [run["id"], run["conversationId"]]
    server.stop()
    with installation.database() as database:
        before = _stored_bytes(database)
        taken = seconds(lambda: copy_runs(database.engine, ids, size // REAL_RUNS - 1))
        progress(f"Making {size:,} runs took {taken:.0f} s.")
        return agent, (_stored_bytes(database) - before) / (size - REAL_RUNS)


def _many_runs(rig, add):
    size = max(rig.options.runs // REAL_RUNS, 2) * REAL_RUNS
    installation = rig.installation()
    agent, stored = _fill(rig, installation, size)
    rig.analyse()
    add("Stored for a run, whose agent has a 10 KB prompt", f"{stored / 1000:.1f} KB")

    server = installation.serve()
    connection = Connection.to(server)
    assert server.api.ask()["output"]  # Of another agent.
    before = rig.usage(server.process)
    time.sleep(IDLE_SECONDS)
    idle = (rig.usage(server.process) - before).cpu_seconds / IDLE_SECONDS
    add(f"Idle at {size:,} runs: share of one core", f"{idle:.1%}")

    def activity():
        assert connection.query(_ACTIVITY, id=agent["id"])["total"]["runs"] == size

    def search(word, found):
        assert len(connection.query(_SEARCH, search=word)["nodes"]) == found

    reads = {
        "Activity's figures, of all those runs": activity,
        "Activity's page": lambda: connection.get(f"/agents/{agent['id']}/activity"),
        "Search, no run matches": lambda: search("unheard", 0),
        "Search, all match": lambda: search("question", 50),
        "`deletion` of their agent": lambda: connection.query(_DELETION, id=agent["id"]),
    }
    for name, read in reads.items():
        taken, others = zip(*(beside_others(server, read) for _ in range(SAMPLES)), strict=True)
        figures = (milliseconds(statistics.median(times) * 1000) for times in (taken, others))
        add(f"{name}; the slowest other request", "{} ms; {} ms".format(*figures))
    server.stop()


def _sign_ins(server, add):
    names = [server.user("viewer").name for _ in range(SIGN_INS)]

    def sign_in(name):
        with Client(server.api.url).http as browser:
            assert browser.post("/login", data={"name": name, "password": "correct horse"}).status_code == 303

    forget_peak(server.process.pid)
    before = megabytes(server.process.pid)
    with ThreadPoolExecutor(SIGN_INS) as pool:
        taken = seconds(lambda: list(pool.map(sign_in, names)))
    more = megabytes(server.process.pid, "VmHWM") - before
    add(f"{SIGN_INS} sign-ins at once: time; more memory at the peak", f"{taken:.1f} s; {more:.0f} MB")


def _calls(rig, server, add):
    program = str(Path(__file__).with_name("slow_tool.py"))
    server.api.ok("createMcpServer", id="slow", command=sys.executable, args=["-P", program])
    agent = server.api.create(model=server.api.add_provider(rig.model_server))

    def look_up(count):
        rig.model_server.reply("", calls=[("slow__look_up", {"number": number}) for number in range(count)])
        answers = sorted(results(server.api.ask(agent)))
        assert answers == [f"Record {number}" for number in range(count)], answers

    look_up(1)
    add(f"A run with {CALLS} read-only calls of 1 s in one round", f"{seconds(lambda: look_up(CALLS)):.1f} s")


def report(rig):
    add = rig.table("Growth", "Measure")
    _many_runs(rig, add)
    server = rig.installation().serve()
    _sign_ins(server, add)
    _calls(rig, server, add)
