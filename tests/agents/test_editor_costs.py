"""What the editor's page and its typing leave undone, and that they come to the same without it."""

import pytest
from sqlalchemy import event

from retinue import wiring
from retinue.agents.drafts.draft_edits import Seen
from retinue.agents.drafts.drafts import stored_draft
from retinue.agents.heads import get_agent
from retinue.core.crypto.sealing import Keyring
from retinue.resolver.assessment import are_ready, assess_agents
from retinue.web.editor.typed_edits import take_typing

pytestmark = pytest.mark.postgres

ONLY_WARNED = {"tools": {"disabled": ["no_such_tool"]}, "profile": {"reportsTo": "nobody"}}
BLOCKED = [
    {"mcp": {"required": ["no-such-server"]}},
    {"tools": {"disabled": ["memory_search"]}},
    {"tools": {"resources": {"create_skill": {"bind": {"no_such_argument": {"const": 1}}}}}},
    {"memory": {"mode": "READ_ONLY", "readSpaces": ["shared:no-such-space"]}},
]


def test_the_list_of_agents_finds_every_blocker_without_looking_for_warnings(shared, api, model):
    ids = [api.create(model=model, **changes)["id"] for changes in (ONLY_WARNED, *BLOCKED)]

    with shared.database() as database, database.reading() as session:
        agents = [get_agent(session, wiring.operator(session), agent_id) for agent_id in ids]
        whole = [found.readiness for found in assess_agents(session, agents)]
        brief = [found.readiness for found in assess_agents(session, agents, wants_warnings=False)]
        ready = are_ready(session, agents)

    assert ready == [True, False, False, False, False]
    assert [each.blockers for each in brief] == [each.blockers for each in whole]
    assert (len(whole[0].warnings), brief[0].warnings) == (2, [])


def test_a_batch_of_typing_unseals_the_draft_and_reads_the_files_once(shared, api, monkeypatch):
    agent = api.create(workspace={"files": {"a.md": "A long text"}})
    statements = []
    unsealed = []
    unseal = Keyring.open

    def type_into(database, stamp, text):
        with database.writing() as session:
            seen = Seen(agent["revision"], stamp, "tab")
            return take_typing(session, wiring.operator(session), agent["id"], seen, {"description": text}, {}, None)

    with shared.database() as database:
        first = type_into(database, 0, "One")
        event.listen(database.engine, "before_cursor_execute", lambda _, __, sql, *___: statements.append(sql))
        monkeypatch.setattr(Keyring, "open", lambda *given: unsealed.append(given) or unseal(*given))
        type_into(database, first.stamp, "One, two")

        assert len(unsealed) == 1
        assert sum("FROM agent_files" in sql for sql in statements) == 1
        assert not any("FROM agent_revisions" in sql for sql in statements)
        with database.reading() as session:
            actor = wiring.operator(session)
            draft = stored_draft(session, actor, get_agent(session, actor, agent["id"]))
        assert draft.patch.edits == {("description",): "One, two"}
