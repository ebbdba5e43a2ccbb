"""A version that 0.1.0 published is fixed at what it gets when the installation is upgraded."""

import pytest
from sqlalchemy import select, update

from retinue.agents.tables import VersionRow
from tests.support.client import READINESS
from tests.support.mcp_servers import add_server
from tests.support.publishing import BARE, FINISH, at, publish, publishable, review


def as_released(installation):
    with installation.database() as database, database.writing() as session:
        for row in session.run(select(VersionRow)).all():
            pins = {name: row.pins[name] for name in ("skills", "presets", "outside")}
            own = update(VersionRow).filter_by(agent_key=row.agent_key, number=row.number)
            session.run(own.values(pins=pins, has_all_pins=False))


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
