"""Documents at the size limit, and what they do to other requests meanwhile."""

import json
from contextlib import suppress

from retinue.core.problems import Refused
from retinue.documents.envelope import read_document
from tests.bench.timing import Connection, beside_others, seconds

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


def _read(text):
    with suppress(Refused):
        read_document(text)


def _measure(server, text):
    connection = Connection.to(server)
    body = json.dumps({"query": PLAN, "variables": {"text": text}})
    problems = []
    times = [seconds(lambda: _read(text))]
    times += beside_others(server, lambda: problems.extend(connection.post(body)["found"]))
    return "Refused" if problems else "Planned", *(f"{taken * 1000:,.0f}" for taken in times)


def report(rig):
    server = rig.installation().serve()
    server.api.query(PLAN, text="name: To warm up")
    columns = ("Result", "Reading it", "Its whole plan", "The slowest other request")
    add = rig.table("Large documents", "8 MiB, ms", columns=columns)
    for name, text in shapes().items():
        add(name, *_measure(server, text))
