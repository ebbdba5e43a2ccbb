"""One agent with every tool of a large MCP server."""

from tests.bench.agents import RUN
from tests.bench.tables import progress
from tests.bench.timing import Connection
from tests.support.mcp_servers import add_server

RESOLVE = """{ resolve(input: {agentId: "general"}) { readiness { ready } capabilities { tools {
    availableCount excludedCount entries { nodes { name status } } } } problems { code } } }"""


def prepare(installation, model_server, size):
    server = installation.serve()
    server.api.add_provider(model_server, makeDefault=True)
    add_server(server.api, installation.folder, {"id": "large"}, numbered=size, page_size=1000)
    connection = Connection.to(server)
    page = Connection.to(server).get("/agents/general/programs")
    progress(f"With {size:,} tools the editor's page has {len(page):,} bytes.")

    def run(_):
        assert connection.query(RUN, id="general")["run"]["output"]

    return {
        "Resolve": lambda _: connection.query(RESOLVE),
        "Programs tab": lambda _: connection.get("/agents/general/programs"),
        "A picker page": lambda _: connection.get("/agents/general/picker?field=tools.disabled"),
        "A picker search with one match": lambda _: connection.get(
            "/agents/general/picker?field=tools.disabled&search=0042"
        ),
        "A run with one model request": run,
    }


def report(rig):
    sides = [prepare(rig.installation(), rig.model_server, size) for size in (100, 10_000)]
    rig.compare_sizes("Many tools", "ms at 100 → 10,000 tools (ratio)", *sides)
