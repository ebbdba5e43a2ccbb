"""An agent that 0.1.0 stored gets no MCP tool that it lacked, and readiness says what needs a decision."""

import json
import sqlite3
from contextlib import closing

import pytest
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from retinue.agents.heads import get_agent
from retinue.agents.revisions import get_revision
from retinue.agents.saving import create_agent
from retinue.core.db.startup import alembic_config
from retinue.spec.patch import Patch
from retinue.wiring import operator
from tests.kept.make import FOLDER
from tests.kept.test_kept_databases import unpack

SHOP = {"check_code", "list_orders", "refund", "send_code"}
OFFERED = 'capabilities { tools { entries(search: "shop__", status: AVAILABLE) { nodes { name } } } }'
# Each agent's fields, the tools that it gets, and words of a warning. The comments say what 0.1.0 gave it.
STORED = {
    "keeper": ({}, SHOP, "shop__check_code, shop__refund, shop__send_code needs approval"),  # All, and unasked.
    "manager": ({"mcp": {"mode": "selected", "allowed": ["shop__refund"]}}, set(), "among the denied tools"),  # None.
    "night-shift": ({"tools": {"mode": "selected", "allowed": ["shop__refund"]}}, {"refund"}, "needs approval"),  # All.
    "front-desk": ({"tools": {"mode": "selected", "presets": ["deleted"]}}, set(), 'no preset "deleted"'),  # All.
    "asking": ({"tools": {"disabled": ["refund"]}}, SHOP, 'Did you mean "shop__refund"?'),  # All, in silence.
}


def test_stored_agents_get_no_more_tools_and_are_told_what_to_decide(installation):
    unpack(FOLDER / "0.1.0.zip", installation)
    with closing(sqlite3.connect(installation.data / "retinue.db")) as database, database:
        for agent_id, (fields, _, _) in STORED.items():
            document = json.dumps({"name": agent_id} | fields)
            assert database.execute("UPDATE agents SET document = ? WHERE id = ?", (document, agent_id)).rowcount
    if installation.settings.database_url:
        installation.cli("migrate-data")
    api = installation.serve().api

    for agent_id, (_, tools, words) in STORED.items():
        agent = api.agent(agent_id, f"{OFFERED} readiness {{ warnings {{ message }} }}")
        names = {node["name"].removeprefix("shop__") for node in agent["capabilities"]["tools"]["entries"]["nodes"]}
        assert names == tools, agent_id
        assert any(words in warning["message"] for warning in agent["readiness"]["warnings"]), agent_id


@pytest.mark.postgres
def test_a_name_that_gave_nothing_is_denied_in_the_head_and_in_its_revision(installation):
    scripts = ScriptDirectory.from_config(alembic_config()).walk_revisions()
    migration = next(script.module for script in scripts if "choosing_tools" in script.path)
    patch = Patch({("mcp", "mode"): "selected", ("mcp", "allowed"): ["wiki", "wiki__find", "shop__refund"]})
    with installation.database() as database:
        with database.writing() as session:
            create_agent(session, operator(session), "Clerk", patch)
        with database.engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
            migration.downgrade()
            migration.upgrade()
        with database.reading() as session:
            head = get_agent(session, operator(session), "clerk")
            denied = [each.stored.config.tools.disabled for each in (head, get_revision(session, head, 1))]
    assert denied == [["shop__refund"]] * 2
