from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from retinue.core.db import Database
from retinue.core.settings import Settings
from retinue.monitoring.metrics import Metrics
from retinue.web.framework.probes import PROBE_ROUTES

TOKEN = "a-token-for-prometheus"


@pytest.mark.parametrize("url", ["sqlite:///{folder}/absent/retinue.db", "postgresql://retinue@/retinue?host={folder}"])
def test_without_its_database_a_process_is_alive_but_not_ready_and_still_has_metrics(tmp_path, url):
    database = Database(Settings(database_url=url.format(folder=tmp_path), metrics_token=TOKEN))
    client = TestClient(Starlette(routes=PROBE_ROUTES), headers={"Authorization": f"Bearer {TOKEN}"})
    client.app_state.update(installation=SimpleNamespace(database=database, draining=False), metrics=Metrics())
    answers = [(answer.status_code, answer.json()["status"]) for answer in map(client.get, ("/healthz", "/readyz"))]
    assert answers == [(200, "ok"), (503, "no_database")]
    assert "\nretinue_database_up 0.0\n" in client.get("/metrics").text
    database.close()
