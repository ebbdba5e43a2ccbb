"""Documents at the size limit, and what they do to other requests meanwhile."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from retinue.core.problems import Refused
from retinue.documents.envelope import read_document
from tests.bench.timing import Connection

SIZE = 8 * 2**20 - 100

PLAN = "query($text: String!) { planDocument(input: {text: $text}) { found: problems { code } } }"


def _filled(head, part, tail=""):
    count = (SIZE - len(head) - len(tail)) // len(part(0))
    return head + "".join(map(part, range(count))) + tail


def shapes():
    text = "      " + "A line of instructions. " * 3 + "\n"
    value = "x" * 68
    return {
        "Nine long files": "name: A\nworkspace:\n  files:\n"
        + "".join(f"    {n}.md: |\n" + text * (SIZE // 9 // len(text) - 1) for n in range(9)),
        "95,000 keys": _filled("name: A\nmetadata:\n", lambda n: f"  key_{n:07}: {value}    \n"),
        "The same as JSON": _filled(
            '{"name": "A", "metadata": {', lambda n: f'"key_{n:07}": "{value}", ', '"end": 1}}'
        ),
        "Four million numbers": _filled("name: A\nmetadata: {a: [", lambda _: "1,", "]}"),
        "Only opening brackets": _filled("a: ", lambda _: "["),
    }


def report(rig):
    server = rig.installation().serve()
    columns = ("Result", "Reading it", "Its whole plan", "The slowest other request")
    add = rig.table("Large documents", "8 MiB, ms", columns=columns)
    server.api.query(PLAN, text="name: To warm up")
    for name, text in shapes().items():
        start = time.perf_counter()
        with suppress(Refused):
            read_document(text)
        reading = time.perf_counter() - start
        planner = Connection.to(server)
        other = Connection.to(server)
        slowest = 0
        body = json.dumps({"query": PLAN, "variables": {"text": text}})
        with ThreadPoolExecutor(1) as pool:
            start = time.perf_counter()
            planned = pool.submit(lambda: (planner.post(body), time.perf_counter()))  # noqa: B023
            while not planned.done():
                asked = time.perf_counter()
                other.query('{ agent(id: "general") { id } }')
                slowest = max(slowest, time.perf_counter() - asked)
                time.sleep(0.02)
        payload, end = planned.result()
        result = payload["found"][0]["code"] if payload["found"] else "Planned"
        add(name, result, *(f"{taken * 1000:,.0f}" for taken in (reading, end - start, slowest)))
