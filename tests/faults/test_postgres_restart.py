"""These have a cluster of their own, whatever the option."""

from contextlib import closing

import pytest

from tests.faults.load import Load, Refunder
from tests.support import postgres
from tests.support.client import kinds
from tests.support.installation import Installation
from tests.support.model_server import ANSWER

AWAY = "The database can't be reached"

# CI installs PostgreSQL for its second pass, which takes these markers.
pytestmark = [pytest.mark.postgres, pytest.mark.database]


@pytest.fixture
def cluster(request):
    if not request.config.getoption("--postgres"):
        pytest.skip("It runs with --postgres.")
    with postgres.cluster() as cluster:
        yield cluster


@pytest.fixture
def installation(cluster, tmp_path):
    with closing(Installation(tmp_path, f"{cluster}/postgres")) as installation:
        yield installation


def test_a_busy_server_says_that_postgresql_is_away_and_goes_on_when_it_is_back(cluster, installation, model_server):
    server = installation.serve()
    api = server.api
    with Refunder() as refunder:
        load = Load(installation, api, refunder)
        gate = model_server.hold()
        held = api.start(api.create(model=api.add_provider(model_server)))
        api.until(held, "text_delta")
        with api.events(held) as followed, load.going(server) as advance:
            advance()
            cluster.stop("fast")
            gate.set()
            page, part = api.http.get("/agents"), api.http.get("/agents", headers={"HX-Request": "true"})
            assert (page.status_code, AWAY in page.text) == (502, True)
            assert part.json()["problems"][0]["code"] == "UNAVAILABLE"
            assert api.post("{ agents { nodes { id } } }")["errors"][0]["extensions"] == {"code": "UNAVAILABLE"}
            assert api.http.get("/v1/models").status_code == 503
            assert AWAY in installation.cli(
                "agents", "list", "--url", api.url, env={"RETINUE_TOKEN": api.token}, status=1
            )
            cluster.start()
            assert list(followed)[-1]["kind"] == "finished"
            for mode in ("immediate", "fast"):
                advance()
                cluster.stop(mode)
                cluster.start()
            advance()
        load.check(api)

    held = api.run(held)
    assert (held["output"], kinds(held).count("message"), len(model_server.requests)) == (ANSWER, 1, 1)
    assert any(AWAY in refusal for refusal in load.refusals)
    assert server.process.poll() is None
