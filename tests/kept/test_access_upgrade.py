"""What 0.1.0 left open is closed by the upgrade: keys of owners without access, and runs that heard a hidden agent."""

from contextlib import closing

import pytest
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from retinue.core.db import Database
from retinue.core.db.startup import alembic_config
from tests.support.client import Client
from tests.support.protocols import with_key
from tests.support.sharing import people, share
from tests.support.visitors import embed_key

AS_RELEASED = (
    "UPDATE credentials SET agent_key = NULL, agent_id = NULL, name = NULL WHERE kind = 'embed'",
    "DELETE FROM run_callers WHERE run_id IN (SELECT id FROM runs WHERE parent_id IS NULL)",
    "DELETE FROM run_callers WHERE agent_key IN (SELECT key FROM agents WHERE id = 'hidden')",
    "UPDATE users SET disabled = true WHERE name = :disabled",
    "UPDATE users SET role = 'viewer' WHERE name = :demoted",
    "DELETE FROM agent_shares WHERE user_id IN (SELECT id FROM users WHERE name = :unshared)",
)


def migrate_again(installation, **names):
    """Undo and redo this one migration, around the changes that make its tables as 0.1.0 left them."""
    script = next(
        each for each in ScriptDirectory.from_config(alembic_config()).walk_revisions() if "key_owners" in each.path
    )
    with (
        closing(Database(installation.settings)) as database,
        database.engine.begin() as connection,
        Operations.context(MigrationContext.configure(connection)),
    ):
        script.module.downgrade()
        for statement in AS_RELEASED:
            connection.execute(text(statement), names)
        script.module.upgrade()


@pytest.mark.postgres
def test_keys_tokens_and_runs_get_no_more_than_their_access_allows(installation, model_server):
    server = installation.serve()
    api, model = server.api, server.api.add_provider(model_server)
    kept, disabled, demoted, unshared = cast = people(installation, *["editor"] * 4)
    hidden, front, _ = (api.create(name, model=model) for name in ("Hidden", "Front", "Between"))
    for person in cast:
        with_key(person, hidden)
        embed_key(person, hidden)
    share(api, hidden, *((person, "write") for person in cast))
    before = api.ask(front)
    model_server.call("delegate", agent="between", task="Ask.")
    model_server.call("delegate", agent="hidden", task="Tell.")
    during, after = (api.ask(front, conversationId=before["conversationId"]) for _ in range(2))
    server.stop()

    migrate_again(installation, disabled=disabled.name, demoted=demoted.name, unshared=unshared.name)
    api = installation.serve().api
    outsider = Client(api.url, unshared.token)
    seen = [
        bool(outsider.run({"id": run}, "id")) for run in (before["id"], during["id"], *during["childIds"], after["id"])
    ]
    assert seen == [True, False, False, False]

    api.ok("updateUser", id=disabled.id, expectedRevision=1, disabled=False)
    api.ok("updateUser", id=demoted.id, expectedRevision=1, role="EDITOR")
    keys = api.query("{ ownedKeys { owner agentId state } }")
    assert keys == [
        {"owner": person.name, "agentId": "hidden", "state": "WORKING" if person is kept else "STOPPED"}
        for person in cast
        for _ in ("API key", "embed key")
    ]
    assert disabled.name not in str(api.query("{ apiTokens { user } }"))
