"""A version that 0.1.0 published is fixed at what it gets when the installation is upgraded."""

import pytest
from sqlalchemy import select, update

from retinue.agents.tables import VersionRow
from retinue.catalog.mcp.tables import ServerRow, ToolList
from tests.support.client import READINESS, results
from tests.support.mcp_servers import add_server
from tests.support.publishing import BARE, FINISH, at, publish, publishable, review


def as_released(installation):
    with installation.database() as database, database.writing() as session:
        for row in session.run(select(VersionRow)).all():
            pins = {name: row.pins[name] for name in ("skills", "presets", "outside")}
            own = update(VersionRow).filter_by(agent_key=row.agent_key, number=row.number)
            session.run(own.values(pins=pins, has_all_pins=False))
        for row in session.run(select(ToolList)).all():
            tools = [{key: value for key, value in tool.items() if key != "classified"} for tool in row.tools]
            session.run(update(ToolList).filter_by(server_id=row.server_id).values(tools=tools))
        session.run(update(ServerRow).values(tools_hash="of the older list"))


@pytest.mark.postgres
def test_an_older_version_runs_as_it_did_and_gains_nothing_afterwards(installation, model_server):
    server = installation.serve()
    api = server.api
    model = api.add_provider(model_server, makeDefault=True)
    shop = add_server(api, installation.folder, numbered=2)
    api.ok("createSkill", id="knots", description="Knots")
    sub, gone = (publish(api, publishable(api, model, finish=FINISH)) for _ in range(2))
    names = {"tools": "calculator", "skills": "knots", "mcp": shop.id}
    chosen = {section: {"mode": "SELECTED", "allowed": [name]} for section, name in names.items()}
    agent = publish(api, api.create(**chosen, routes={"go": {"agent": sub["id"]}}))
    stale = publish(api, publishable(api, model, routes={"go": {"agent": gone["id"]}}))
    api.ok("deleteAgent", **at(gone))
    api.ok("createAgent", id=gone["id"], name="Namesake", changes=BARE)
    api.ask(agent)
    api.switch("PROGRAM", "calculator", enabled=False)
    server.stop()

    as_released(installation)
    api = installation.serve().api

    def warnings(of):
        return [found["path"] for found in api.agent(of["id"], READINESS)["readiness"]["warnings"]]

    api.switch("PROGRAM", "calculator", enabled=True)
    assert (review(api, agent)["isLive"], warnings(agent), warnings(stale)) == (True, [], ["routes.go.agent"])

    api.add_provider(model_server, model="newer", makeDefault=True)
    shop.change(numbered=3)
    api.ok("refreshMcpServer", id=shop.id)
    api.ok("deleteSkill", id="knots", expectedRevision=1)
    api.ask(agent)
    before, after = model_server.requests
    assert after.body == before.body
    assert {"model", "mcp.mode", "skills.mode"} <= set(warnings(agent))


def test_an_older_version_keeps_its_tools_risks_and_gets_no_deleted_preset_back(installation, model_server):
    server = installation.serve()
    api = server.api
    model = api.add_provider(model_server)
    shop = add_server(api, installation.folder, numbered=1, defined={"note": ("Note.", {}, {"destructiveHint": False})})
    api.ok("createPreset", id="writing", include=[{"server": shop.id, "risk": "WRITE"}])
    api.ok("createPreset", id="sums", include=[{"name": "calculator"}])
    tools = {"mode": "SELECTED", "presets": ["writing", "sums"]}
    agent = publish(api, publishable(api, model, tools=tools, mcp={"mode": "SELECTED", "allowed": [shop.id]}))
    api.ok("deletePreset", id="sums", expectedRevision=1)
    server.stop()

    as_released(installation)
    api = installation.serve().api
    api.ok("refreshMcpServer", id=shop.id)
    model_server.call(shop.tool("note"))
    run = api.ask(agent)
    assert (run["pauses"], results(run)) == ([], ["note done"])
    assert "calculator" not in model_server.requests[-1].tools
