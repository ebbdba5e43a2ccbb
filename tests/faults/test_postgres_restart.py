"""These have a cluster of their own, whatever the option."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest

from retinue.runtime.feed import RECHECK_SECONDS
from tests.faults.load import Load, Refunder
from tests.support import postgres
from tests.support.chat_services import Receiver
from tests.support.client import kinds
from tests.support.installation import Installation, eventually
from tests.support.model_server import ANSWER
from tests.support.protocols import Chat, served

AWAY = "The database can't be reached"

# CI installs PostgreSQL for its second pass, which takes these markers.
pytestmark = [pytest.mark.postgres, pytest.mark.database]


class SlowReceiver(Receiver):
    """It has taken a reply, and says so only when `gate` is set."""

    def _accept(self, *reply):
        super()._accept(*reply)
        self.gate.wait(60)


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
    with Refunder() as refunder, ThreadPoolExecutor() as pool, SlowReceiver() as channel:
        load = Load(installation, api, refunder)
        gate, agent = model_server.hold(), served(api, api.add_provider(model_server))
        held = api.start(agent)
        api.until(held, "text_delta")
        second_gate, chat = model_server.hold(), pool.submit(Chat(server, agent).ask, "Hi")
        eventually(lambda: len(model_server.requests) == 2)
        channel.gate = Event()
        channel.attach(api, agent)
        with api.events(held) as followed, load.going(server) as advance:
            advance()
            channel.ask("Hi")
            cluster.stop("fast")
            for each in (gate, second_gate, channel.gate):
                each.set()
            page, part = api.http.get("/agents"), api.http.get("/agents", headers={"HX-Request": "true"})
            assert (page.status_code, AWAY in page.text) == (502, True)
            assert part.json()["problems"][0]["code"] == "UNAVAILABLE"
            assert api.post("{ agents { nodes { id } } }")["errors"][0]["extensions"] == {"code": "UNAVAILABLE"}
            assert api.http.get("/v1/models").status_code == 503
            assert AWAY in installation.cli(
                "agents", "list", "--url", api.url, env={"RETINUE_TOKEN": api.token}, status=1
            )
            assert [api.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            time.sleep(RECHECK_SECONDS)  # A stream that has nothing to say looks at its credential meanwhile.
            cluster.start()
            assert (list(followed)[-1]["kind"], chat.result()) == ("finished", ANSWER)
            for mode in ("immediate", "fast"):
                advance()
                cluster.stop(mode)
                cluster.start()
            advance()
        load.check(api)
        assert (channel.channel["undeliveredReplies"], len(channel.replies)) == ([], 1)

    held = api.run(held)
    assert (held["output"], kinds(held).count("message"), len(model_server.requests)) == (ANSWER, 1, 3)
    assert any(AWAY in refusal for refusal in load.refusals)
    assert server.process.poll() is None
    assert not re.search(r"ERROR retinue\.(serving|flows)", server.output)  # The outage is no fault of theirs.
