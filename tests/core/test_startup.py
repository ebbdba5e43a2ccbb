import subprocess

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text
from sqlmodel import SQLModel

from retinue import wiring
from retinue.agents.heads import count_agents
from retinue.catalog.secrets.store import create_secret, list_secrets, reveal
from retinue.conversations.tables import SEARCH_INDEX
from retinue.core.crypto.sealing import Keyring
from retinue.core.db.startup import alembic_config, migrate
from retinue.core.problems import Refused
from retinue.memory.tables import SEARCH_TABLE

pytestmark = pytest.mark.postgres


def test_the_migrations_make_the_declared_tables_and_can_be_undone(installation):
    with installation.database() as database:
        with database.engine.begin() as connection:
            declared = {"include_name": lambda name, *_: not str(name).startswith((SEARCH_TABLE, SEARCH_INDEX))}
            assert compare_metadata(MigrationContext.configure(connection, opts=declared), SQLModel.metadata) == []
            config = alembic_config()
            config.attributes["connection"] = connection
            command.downgrade(config, "base")
            assert inspect(connection).get_table_names() == ["alembic_version"]
        migrate(database)
        assert "agents" in inspect(database.engine).get_table_names()


def test_processes_that_start_together_migrate_and_seed_once(installation):
    processes = [installation.spawn("login-link", fork=True, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    with installation.database() as database, database.reading() as session:
        assert count_agents(session, wiring.operator(session)) == 1


def test_a_database_of_an_unknown_version_is_left_alone(installation):
    with installation.database() as database:
        with database.writing() as session:
            session.run(text("UPDATE alembic_version SET version_num = 'future'"))
        with pytest.raises(Refused, match="schema version future"), installation.database():
            pass
        with database.reading() as session:
            assert session.run(text("SELECT version_num FROM alembic_version")).scalar() == "future"


def test_a_lost_key_gives_a_message_and_no_new_key(installation):
    with installation.database() as database, database.writing() as session:
        create_secret(session, wiring.operator(session), "mail", "value")
    file = installation.data / "instance.key"
    key = file.read_text()
    assert file.stat().st_mode & 0o077 == 0
    with pytest.raises(Refused, match="not lost"):
        wiring.reset_key(installation.settings)

    file.unlink()
    assert "The instance key is missing" in installation.cli("serve", "--port", "0", "--no-open", status=1)
    assert not file.exists()
    assert "RETINUE_SECRET_KEY is not the one" in installation.cli(
        "login-link", env={"RETINUE_SECRET_KEY": "x" * 32}, status=1
    )

    file.write_text(f"\ufeff{key.strip()}\r\n\r\n", encoding="utf-8")
    with installation.database() as database, database.reading() as session:
        assert reveal(session, "mail") == "value"

    file.unlink()
    assert "Deleted 1 secret" in installation.cli("reset-key", "--yes")
    with installation.database() as database, database.reading() as session:
        assert (list_secrets(session, wiring.operator(session)), count_agents(session, wiring.operator(session))) == (
            [],
            1,
        )


def test_a_sealed_value_opens_only_with_its_key_and_in_its_place():
    keyring = Keyring("a" * 32)
    sealed = keyring.seal("value", "here")
    assert (sealed.partition(":")[0], keyring.open(sealed, "here")) == (keyring.id, "value")
    with pytest.raises(Refused, match="damaged"):
        keyring.open(sealed, "elsewhere")
    with pytest.raises(Refused, match="another key"):
        Keyring("b" * 32).open(sealed, "here")
