import sys
from contextlib import closing

import pytest

from tests.faults.small_disk import filled, on_small_disk
from tests.support.client import kinds, results
from tests.support.installation import Installation, eventually
from tests.support.model_server import ANSWER
from tests.support.shop import Shop
from tests.support.visitors import Visitor, embedded

FULL = "The disk is full"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The small disk is a tmpfs.")


@pytest.fixture
def installation(tmp_path):
    with closing(Installation(tmp_path)) as installation:
        yield installation


def test_a_full_disk_is_named_reads_go_on_runs_stand_still_and_all_recovers(installation, model_server):
    with on_small_disk(installation) as disk:
        server = installation.serve()
        api, shop = server.api, Shop(server.api, installation.folder)
        model = api.add_provider(model_server)
        agent, visitor = api.create(model=model), Visitor(server, embedded(api, model)[1])
        remote = {"RETINUE_URL": api.url, "RETINUE_TOKEN": api.token}

        (shop.folder / "stall").touch()
        model_server.call("refund", customer="in the tool")
        calling = api.start(agent)
        eventually(shop.take_calls)
        gate = model_server.hold("One moment", calls=[("refund", {"customer": "about to be"})])
        answering = api.start(agent)
        api.until(answering, "text_delta")
        asked = len(model_server.requests)

        with filled(disk):
            # SQLite's log may have room of its own left, which large saves use up, and then the smallest.
            for size in (100_000, 0):
                for number in range(2_000):
                    payload = api.try_update(agent, {"systemPrompt": f"{size} {number} {'x' * size}"})
                    if payload["problems"]:
                        break
                    agent = payload["agent"]
                assert [(p["code"], FULL in p["message"]) for p in payload["problems"]] == [("UNAVAILABLE", True)]
            for number in range(200):
                if api.send(
                    "editDraft", id=agent["id"], expectedRevision=agent["revision"], changes={"name": f"N{number}"}
                )["problems"]:
                    break
            gate.set()
            (shop.folder / "stall").unlink()

            assert FULL in api.send("startRun", agentId=agent["id"], message="Hi")["problems"][0]["message"]
            page = api.http.post(f"/agents/{agent['id']}/duplicate", data={"name": "Copy"})
            assert (page.status_code, FULL in page.text) == (502, True)
            typing = {"field:description": "Typed " * 2_000, "expected_revision": agent["revision"]}
            part = api.http.post(f"/agents/{agent['id']}/draft", data=typing, headers={"HX-Request": "true"})
            assert FULL in part.json()["problems"][0]["message"]
            for arguments, env in [
                ("agents create New", remote),
                ("agents create New", None),
                ("token create t", None),
            ]:
                said = installation.cli(*arguments.split(), env=env, status=1)
                assert (FULL in said, "Traceback" in said) == (True, False), said
            turned_away = visitor.post("turns", message="Hi")
            assert (turned_away.status_code, "disk" in turned_away.text) == (503, False)

            assert api.agent(agent["id"])["document"] == agent["document"]
            assert agent["id"] in installation.cli("agents", "list", env=remote)
            for path in ("/agents", f"/agents/{agent['id']}", f"/agents/{agent['id']}/activity"):
                assert api.http.get(path, follow_redirects=True).status_code == 200
            assert [api.run(run)["status"] for run in (calling, answering)] == ["RUNNING"] * 2
            assert (shop.take_calls(), len(model_server.requests)) == ([], asked)

        for run in map(api.wait, (calling, answering)):
            assert (run["output"], results(run), "retry" in kinds(run)) == (ANSWER, ["refund done"], False)
        assert shop.take_calls() == [("refund", {"customer": "about to be", "amount": 5})]
        assert api.ask(api.update(agent, description="Room again"))["output"] == ANSWER
        assert FULL in server.output
        installation.cli("audit", "verify")
