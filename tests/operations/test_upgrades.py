"""Upgrading the schema, and moving to PostgreSQL."""

import subprocess
import sys
import zipfile
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import text

from retinue.core.db import Database
from retinue.core.db.startup import alembic_config, known_version, latest_version
from retinue.core.problems import Refused
from retinue.core.settings import Settings
from retinue.operations.copying import table_names
from retinue.operations.recovery.moving import move_to_postgres
from retinue.operations.recovery.restore import restore_backup
from retinue.operations.upgrading import KEPT_BACKUPS
from tests.support.client import results
from tests.support.installation import Installation
from tests.support.log import breaks, sql
from tests.support.machines import Worker, elsewhere
from tests.support.model_server import ANSWER

pytestmark = pytest.mark.postgres

SCRIPT = """
import sys
from retinue.sdk.engine import current_caller
current_caller()
print("open", flush=True)
sys.stdin.read()
"""


def make_older(installation):
    """As the release before the latest migration had it."""
    with closing(Database(installation.settings)) as database, database.engine.begin() as connection:
        config = alembic_config()
        config.attributes["connection"] = connection
        command.downgrade(config, "-1")


def version(installation):
    with closing(Database(installation.settings)) as database:
        return known_version(database)


def leave_runs(installation, model_server):
    """A server with a paused, a running and a queued run."""
    server = installation.serve(env={"RETINUE_MAX_RUNS": "1"})
    ask = {"resources": {"calculator": {"permission": "always_ask"}}}
    agent = server.api.create(model=server.api.add_provider(model_server), tools=ask)
    model_server.call("calculator", expression="6 * 7")
    model_server.hold("Lost words")
    paused, running = server.api.ask(agent), server.api.start(agent)
    server.api.until(running, "text_delta")
    runs = paused, running, server.api.start(agent)
    assert [server.api.run(run)["status"] for run in runs] == ["PAUSED", "RUNNING", "QUEUED"]
    return server, runs


def finish_runs(installation, paused, *others):
    api = installation.serve().api
    assert [api.wait(run)["output"] for run in others] == [ANSWER, ANSWER]
    assert results(api.answer(paused)) == ["42"]
    with installation.database() as database:
        assert breaks(database) == []


def test_an_upgrade_waits_for_the_older_server_backs_up_and_strands_no_run(installation, model_server, tmp_path):
    older, runs = leave_runs(installation, model_server)
    make_older(installation)
    refusal = installation.cli("agents", "list", env=elsewhere(installation, database_url=_url(installation)), status=1)
    assert ("an older one is using" in refusal, older.url in refusal) == (True, True)
    assert version(installation) != latest_version()

    older.stop()
    finish_runs(installation, *runs)
    (backup,) = (installation.data / "backups").iterdir()
    assert str(backup) in installation.servers[-1].output
    key = (installation.data / "instance.key").read_text().strip()
    assert restore_backup(Settings(data=tmp_path, database_url=None, secret_key=key), backup).given_up == {"run": 3}


def _url(installation):
    return installation.env.get("RETINUE_DATABASE_URL", f"sqlite:///{installation.data}/retinue.db")


def test_whoever_has_the_database_open_holds_off_an_upgrade_and_so_does_a_backup_that_fails(installation):
    with installation.database():
        make_older(installation)
        assert "an older one is using" in installation.cli("login-link", status=1)

    backups = installation.data / "backups"
    backups.write_text("In the way")
    with pytest.raises(Refused, match="was not upgraded"), installation.database():
        pass
    assert version(installation) != latest_version()
    installation.cli("login-link", env={"RETINUE_BACKUP_BEFORE_UPGRADE": "false"})
    assert version(installation) == latest_version()

    backups.unlink()
    backups.mkdir()
    for name in ["mine.zip", *(f"before-upgrade-200{year}.zip" for year in range(KEPT_BACKUPS))]:
        (backups / name).touch()
    make_older(installation)
    with installation.database():
        *older, newest, mine = sorted(backups.iterdir())
    assert ([file.stem[-4:] for file in older], zipfile.is_zipfile(newest), mine.name) == (
        ["2001", "2002"],
        True,
        "mine.zip",
    )


@pytest.mark.thorough
def test_a_script_holds_off_an_upgrade_until_it_is_killed(installation):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], env=installation.env, text=True, **pipes) as script:
        assert script.stdout.readline() == "open\n"
        make_older(installation)
        assert "an older one is using" in installation.cli("login-link", status=1)
        script.kill()
    installation.cli("login-link")
    assert version(installation) == latest_version()


@pytest.mark.thorough
def test_a_worker_that_finds_the_database_upgraded_stops(installation):
    worker = Worker(installation)
    with installation.database() as database:
        sql(database, "UPDATE alembic_version SET version_num = 'future'")
    assert (worker.process.wait(60), "schema version future" in worker.output) == (1, True)


@pytest.mark.needs_postgres
def test_migrate_data_moves_all_or_nothing_and_the_runs_go_on(installation, model_server, tmp_path):
    url = installation.env["RETINUE_DATABASE_URL"]
    with closing(Installation(tmp_path)) as source, closing(Database(installation.settings)) as target:

        def refused(cause, to=url):
            with pytest.raises(Refused, match=cause):
                move_to_postgres(source.settings, to)
            with target.engine.connect() as connection:
                return table_names(connection)

        refused("There is no installation")
        server, runs = leave_runs(source, model_server)
        refused("Name the target", None)
        refused("Name the target", "mysql://host/name")
        assert refused("Stop every server") == []
        server.kill()

        with source.database() as database:
            sql(database, "INSERT INTO run_texts VALUES ('odd', 'a' || char(0))")
        assert refused("A row of run_texts can't be copied") == []
        with source.database() as database:
            sql(database, "DELETE FROM run_texts WHERE hash = 'odd'")

        with target.writing() as session:
            session.run(text("CREATE TABLE theirs (a integer)"))
        assert refused("is not empty") == ["theirs"]
        with target.writing() as session:
            session.run(text("DROP TABLE theirs"))

        source.cli("migrate-data", url)
        source.env["RETINUE_DATABASE_URL"], source.settings = url, Settings(data=source.data, database_url=url)
        finish_runs(source, *runs)
