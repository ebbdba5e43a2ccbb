"""What 0.1.0 had left to do is done after the upgrade."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import text
from sqlmodel import select

from retinue import wiring
from retinue.core.settings import Settings
from retinue.notices.tables import Webhook
from retinue.notices.webhooks import update_webhook
from retinue.serving.channels.model import ChannelCredentials
from retinue.serving.channels.providers import sealed
from retinue.serving.channels.tables import Endpoint
from tests.kept.filling import PROVIDER
from tests.kept.make import FOLDER
from tests.kept.test_kept_databases import then as then
from tests.kept.test_kept_databases import unpack
from tests.support import work
from tests.support.chat_services import Receiver
from tests.support.installation import eventually
from tests.support.model_server import ANSWER
from tests.support.site import serving

PAST = "'2000-01-01 00:00:00.000000'"
# Each row as that release stored it once a process had claimed it, and before that process had finished.
UNFINISHED = (
    f"UPDATE notices SET state = 'pending', due_at = {PAST}",
    "UPDATE notices SET pause_id = (SELECT id FROM pauses WHERE closed_at IS NULL)",
    f"UPDATE channel_endpoints SET state = 'connecting', errand = 'reconnect', errand_at = {PAST}",
    f"UPDATE channel_replies SET state = 'pending', text = 'Left over', due_at = {PAST} WHERE number = 1",
    "UPDATE channel_messages SET outcome = NULL WHERE run_id NOT NULL",
    "UPDATE run_extractions SET status = 'queued', finished_at = NULL",
    f"UPDATE agent_duties SET due_at = {PAST} WHERE state = 'active'",
    "UPDATE suite_runs SET status = 'running', finished_at = NULL",
    "INSERT INTO workflow_status (workflow_uuid, name, status, queue_name, application_name, created_at, updated_at)"
    " VALUES ('run_1:1', 'run', 'ENQUEUED', 'runs', 'retinue', 1, 1)",
)
DONE = (
    "SELECT 1 FROM notices WHERE state = 'delivered'",
    "SELECT 1 FROM channel_endpoints WHERE state = 'connected' AND errand IS NULL",
    "SELECT 1 FROM run_extractions WHERE status = 'done' AND attempts = 2",
    "SELECT 1 FROM runs WHERE entry = 'heartbeat' AND status = 'succeeded'",
    "SELECT 1 FROM suite_runs WHERE status = 'interrupted'",
    "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM workflow_status)",
)


@pytest.fixture
def kept():
    return FOLDER / "0.1.0.zip"


def test_each_kind_of_pending_work_is_finished(kept, then, installation, model_server):
    if installation.settings.database_url:
        pytest.skip("The kept database is SQLite's.")
    unpack(kept, installation)
    with closing(sqlite3.connect(installation.data / "retinue.db")) as stored, stored:
        assert all(stored.execute(statement).rowcount for statement in UNFINISHED)
    installation.env["RETINUE_OUTBOUND_ALLOW"] = "127.0.0.1"
    installation.settings = Settings(data=installation.data, database_url=None, outbound_allow=["127.0.0.1"])
    installation.token = then["token"]
    with Receiver() as receiver, serving() as site, installation.database() as database:
        with database.writing() as session:  # The services of that time are gone.
            webhook = session.exec(select(Webhook)).one()
            update_webhook(session, wiring.operator(session), webhook.id, webhook.revision, f"{site.url}/slack")
            endpoint = session.exec(select(Endpoint)).one()
            endpoint.document = endpoint.document | {"address": receiver.url}
            credentials = ChannelCredentials(signing_secret=receiver.credentials["signingSecret"])
            endpoint.sealed = sealed(database, endpoint, credentials)
        api = installation.serve(options=["--no-runs"]).api
        revision = api.query("query($id: ID!) { provider(id: $id) { revision } }", id=PROVIDER)["revision"]
        api.ok("updateProvider", id=PROVIDER, expectedRevision=revision, baseUrl=f"{model_server.url}/v1", apiKey="key")
        installation.serve()

        def holds(query):
            with database.reading() as session:
                return session.run(text(query)).first()

        assert [receiver.next_reply().text for _ in range(2)] == ["Left over", ANSWER]
        for query in DONE:
            eventually(lambda query=query: holds(query))
        assert len(site.requests) == 1
        worker = {"id": "night-shift"}
        work.act(api, "resume", worker)
        work.task_when(api, work.tasks_of(api, worker)[-1], "SUCCEEDED")
    assert not any("Traceback" in server.output for server in installation.servers)
