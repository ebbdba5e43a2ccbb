import json
import os
import subprocess

import pytest
from sqlalchemy import text

from retinue.cli.doctor import begins_own_paths
from retinue.operations.doctor.examination import examine
from tests.support.installation import eventually


@pytest.fixture
def troubles(installation, monkeypatch):
    """Examines in this process, with these variables changed. Gives what is neither ok nor skipped."""

    def troubles(**variables):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", installation.env | {f"RETINUE_{n}": str(v) for n, v in variables.items()})
            found = [
                (name, f)
                for name, findings in examine(begins_own_paths).items()
                for f in findings
                if f.status in ("warning", "failed")
            ]
        assert all(finding.fix for _, finding in found)
        # The machine's disk and the test cluster's fsync=off are not the test's doing.
        kept = [(name, f) for name, f in found if name != "disk" and "fsync" not in f.message]
        return "\n".join(f"{f.status} {name}: {f.message} {f.fix}" for name, f in kept)

    return troubles


def files(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.postgres
def test_the_doctor_finds_what_is_wrong_with_an_installation_and_changes_nothing(installation, model_server, troubles):
    assert "warning data_folder" in troubles()
    assert not installation.data.exists()

    server = installation.serve(options=["--no-runs"])
    assert troubles().startswith("warning models: No model is chosen")
    server.api.add_provider(model_server, makeDefault=True)
    assert troubles() == ""
    report = json.loads(installation.cli("doctor", "--json"))
    assert report["ok"] is True
    assert {
        "check": "processes",
        "status": "ok",
        "message": "Processes alive: 1. Runs queued or running: 0.",
        "fix": None,
    } in report["checks"]

    server.api.start({"id": "general"})
    server.api.send("createMcpServer", id="absent", command=str(installation.folder / "absent"))
    (installation.data / "programs").mkdir(exist_ok=True)
    (installation.data / "programs" / "broken.py").write_text("def (")
    eventually(lambda: "broken.py did not load" in troubles())
    server.stop()
    before = files(installation.data)
    assert "No process is alive to carry out 1 unfinished run" in troubles()
    assert 'MCP server "absent" is not found' in troubles()
    assert "failed instance_key: The key in RETINUE_SECRET_KEY is not the one" in troubles(SECRET_KEY="x" * 32)
    assert files(installation.data) == before

    key = installation.data / "instance.key"
    key.chmod(0o644)
    assert "chmod 600" in troubles()
    with installation.database() as database:
        key.unlink()
        assert "failed instance_key: There is no" in troubles()
        assert not key.exists()
        for statement, expected in [
            ("ALTER TABLE providers RENAME TO gone", "failed models: The check could not be made"),
            (
                "UPDATE alembic_version SET version_num = '0001'",
                "warning schema: The tables are at version 0001, before",
            ),
            ("UPDATE alembic_version SET version_num = '9999'", "failed schema: The tables are at version 9999"),
        ]:
            with database.writing() as session:
                session.run(text(statement))
            assert expected in troubles()
            assert expected in troubles()  # So nothing was migrated.


def test_the_doctor_goes_on_past_bad_settings_and_a_database_that_it_cannot_read(installation, troubles):
    folder = installation.folder
    (folder / "junk.db").write_text("Not a database. " * 100)
    found = troubles(
        LOG_FORMAT="xml",
        METRICS_TOKEN="hunter2",
        PUBLC_URL="x",
        PUBLIC_URL="http://agents.example/agents",
        WORKSPACE_ROOTS=f"{folder}{os.pathsep}{folder / 'absent'}",
        DATABASE_URL=f"postgresql://retinue:hunter2@/retinue?host={folder}&password=hunter2",
    )
    for expected in [
        "failed settings: RETINUE_LOG_FORMAT",
        "failed settings: RETINUE_METRICS_TOKEN",
        "Did you mean RETINUE_PUBLIC_URL?",
        "contains the data folder",
        "absent is not a folder",
        "has no TLS",
        "No proxy is trusted",
        "X-Forwarded-Prefix: /agents",
        "failed database: Could not read postgresql://",
    ]:
        assert expected in found
    assert "hunter2" not in found
    assert "failed database: RETINUE_DATABASE_URL is not usable" in troubles(DATABASE_URL="mysql://x")
    for name in ("old.db", "old.db.moved"):
        (folder / name).touch()
    assert "failed database: This installation has moved" in troubles(DATABASE_URL=f"sqlite:///{folder}/old.db")
    assert "failed data_folder" in troubles(DATA=folder / "junk.db")
    assert "Every address is a trusted proxy" in troubles(TRUSTED_PROXIES="0.0.0.0/0")

    env = {"RETINUE_DATABASE_URL": f"sqlite:///{folder}/junk.db"}
    process = installation.spawn("doctor", env=env, fork=True, stdout=subprocess.PIPE)
    printed = process.communicate()[0]
    assert process.returncode == 1
    assert [
        part for part in ("not a database", "Fix: ", "retinue restore", "skipped  schema") if part not in printed
    ] == []
