"""The time from start to the first page, the memory at rest, and 500 conversations that stream at once."""

import asyncio
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx2

from tests.bench.timing import Connection
from tests.support.installation import eventually

NOUN = "footprint"
STARTS, STREAMS = 5, 500
_START = 'mutation { startRun(input: {message: "Hi"}) { run { id } } }'
_EVENTS = "subscription($id: ID!) { runEvents(runId: $id) { kind data } }"


def _megabytes(server, field):
    """Linux only."""
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1000


def _seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


async def _stream_all(server, model_server):
    """The model holds every answer after its first word, until each client has had that word."""
    gates, begun = [model_server.hold() for _ in range(STREAMS)], []
    options = {"headers": server.api.http.headers, "timeout": 600, "limits": httpx2.Limits(max_connections=None)}

    async def converse(client):
        run = (await client.post("/graphql", json={"query": _START})).json()["data"]["startRun"]["run"]
        body = {"query": _EVENTS, "variables": run}
        async with client.sse("/graphql", method="POST", json=body) as source:
            async for sent in source:
                event = sent.json()["data"]["runEvents"] if sent.event == "next" else {"kind": None}
                if event["kind"] == "text_delta" and run not in begun:
                    begun.append(run)
                    for gate in gates if len(begun) == STREAMS else ():
                        gate.set()
                if event["kind"] == "finished":
                    return event["data"]["status"] == "succeeded"
        return False

    async with httpx2.AsyncClient(base_url=server.url, **options) as client:
        succeeded = await asyncio.gather(*(converse(client) for _ in range(STREAMS)))
    return len(begun), sum(succeeded)


def report(installation, model_server):
    imports, starts = [], []
    installation.serve().stop()
    for _ in range(STARTS):
        imports.append(_seconds(lambda: subprocess.run([sys.executable, "-c", "import strawberry, sqlmodel, dbos"])))
        starts.append(_seconds(lambda: Connection.to(installation.serve()).get("/agents/general")))
        idle = _megabytes(installation.servers[-1], "VmRSS")
        installation.servers[-1].stop()
    server = installation.serve()
    server.api.add_provider(model_server, makeDefault=True)
    eventually(lambda: server.api.ask()["output"])
    warm, start = _megabytes(server, "VmRSS"), time.perf_counter()
    at_once, succeeded = asyncio.run(_stream_all(server, model_server))
    print("\n| Measure | Figure |\n| --- | --- |")
    print(f"| Importing Strawberry, SQLModel and DBOS | {statistics.median(imports):.2f} s |")
    print(f"| Start to first page | {statistics.median(starts):.2f} s |")
    print(f"| Memory after the first page; after the first run | {idle:.0f} MB; {warm:.0f} MB |")
    print(f"| Of {STREAMS} conversations: streaming at once; completed | {at_once}; {succeeded} |")
    print(
        f"| Time for those; peak memory | {time.perf_counter() - start:.1f} s; {_megabytes(server, 'VmHWM'):.0f} MB |"
    )
