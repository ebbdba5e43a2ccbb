import asyncio

import pytest
from sqlalchemy import event

from retinue import wiring
from retinue.agents.heads import count_agents, list_agents
from retinue.agents.saving import create_agent, update_agent
from retinue.core.db.paging import Window
from retinue.spec.patch import Patch
from retinue_graph.framework.context import Context
from retinue_graph.schema import schema

pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def database(new_installation):
    with new_installation() as installation, installation.database() as database:
        with database.writing() as session:
            actor = wiring.operator(session)
            files = Patch.of({"instruction_files": [{"path": "a.md"}], "workspace": {"files": {"a.md": "A"}}})
            for number in range(260):
                create_agent(session, actor, f"Worker {number % 130:03}", files)
            create_agent(session, actor, "Équipe Support", Patch.of({"description": "Handles refunds. 负责退款问题"}))
            create_agent(session, actor, "🙂 100%", Patch.of({"description": "Old words"}), "smile")
            update_agent(session, actor, "smile", 1, Patch.of({"description": "New words"}))
        yield database


def walk(database, text=None):
    ids, after = [], None
    with database.reading() as session:
        actor = wiring.operator(session)
        while True:
            page = list_agents(session, actor, Window(37, after), text)
            ids, after = ids + [agent.id for agent in page.items], page.end_cursor
            if not page.has_next:
                assert count_agents(session, actor, text) == len(ids)
                return ids


def test_pages_hold_each_agent_once_with_the_default_first(database):
    ids = walk(database)
    assert (len(ids), len(set(ids)), ids[:4]) == (263, 263, ["general", "equipe-support", "worker-000", "worker-000-2"])


@pytest.mark.parametrize(
    ("text", "found"),
    [
        *((text, ["equipe-support"]) for text in ("EQUIPE", "ppor", "refund", "退款", "support  équipe")),
        *((text, ["smile"]) for text in ("🙂", "%", "new")),
        ("worker 017", ["worker-017", "worker-017-2"]),
        *((text, []) for text in ("old", "support worker", "'; DROP TABLE agents; --", "_")),
    ],
)
def test_search(database, text, found):
    assert walk(database, text) == found


def test_a_word_that_most_agents_have_finds_them_all(database):
    assert len(walk(database, "work")) == 260


def test_a_page_with_readiness_takes_as_many_queries_for_fifty_agents_as_for_two(database):
    query = """query($first: Int!) { agents(first: $first, search: "worker") { nodes {
        document readiness { ready } config { workspace { files } } revisions(first: 2) { nodes { number } } } } }"""

    async def count(first):
        statements = []

        def note(connection, cursor, statement, *_):
            statements.append(statement)

        with database.reading() as session:
            context = Context(wiring.Installation(database, None, None, None, None), wiring.operator(session))
        event.listen(database.engine, "before_cursor_execute", note)
        result = await schema.execute(query, {"first": first}, context)
        event.remove(database.engine, "before_cursor_execute", note)
        assert len(result.data["agents"]["nodes"]) == first
        return len(statements)

    asyncio.run(count(1))  # Loads the catalog.
    assert 0 < asyncio.run(count(2)) == asyncio.run(count(50)) <= 8
