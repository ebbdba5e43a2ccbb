"""A server of 0.1.0 was killed with one run finished, one in mid-answer and one queued.

`killed/0.1.0.zip` has the database and the key that it left, with DBOS's workflows and the run's delta. Each run's
message says which it is. The key is made up.
"""

import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.kept.filling import PROVIDER
from tests.kept.make import FOLDER
from tests.support.client import kinds
from tests.support.log import verify
from tests.support.model_server import ANSWER


def test_its_running_and_queued_runs_finish_once(installation, model_server):
    if installation.settings.database_url:
        pytest.skip("The kept database is SQLite's.")
    with zipfile.ZipFile(FOLDER / "killed" / "0.1.0.zip") as archive:
        archive.extractall(installation.data)
    with closing(sqlite3.connect(installation.data / "retinue.db")) as stored, stored:
        stored.execute("UPDATE processes SET heartbeat_at = '2000-01-01 00:00:00.000000'")
        stored.execute("UPDATE runs SET started_at = datetime() WHERE status = 'running'")  # Or its time is used up.
        left = stored.execute("SELECT id, status FROM runs ORDER BY number").fetchall()
    assert [status for _, status in left] == ["succeeded", "running", "queued"]

    api = installation.serve(options=["--no-runs"]).api  # The model of that time is gone.
    api.ok("updateProvider", id=PROVIDER, expectedRevision=1, baseUrl=f"{model_server.url}/v1", apiKey="key")
    installation.serve()

    finished, running, queued = (api.wait({"id": run_id}) for run_id, _ in left)
    assert [run["output"] for run in (finished, running, queued)] == [ANSWER] * 3
    assert kinds(running) == ["user_message", "started", "retry", "message", "finished"]
    assert kinds(queued) == ["user_message", "started", "message", "finished"]
    assert sorted(request.messages[-1][1] for request in model_server.requests) == ["Queued", "Running"]
    search = "query($text: String!) { runs(filter: {search: $text}) { nodes { id } } }"
    for text, run in (("finished scripted", finished), ("running scripted", running), ("queued scripted", queued)):
        assert api.query(search, text=text)["nodes"] == [{"id": run["id"]}]
    with installation.database() as database:
        assert verify(database).breaks == []
    assert not any("Traceback" in server.output for server in installation.servers)
