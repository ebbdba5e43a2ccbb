"""A writing call that gave no answer may have worked, so only a person can have it made again."""

import json

import pytest

from retinue.runtime.effects import UNKNOWN
from tests.support import programs
from tests.support.client import results
from tests.support.installation import eventually, unique
from tests.support.site import serving

pytestmark = pytest.mark.own_catalog

SOURCE = """
import asyncio, pathlib
from retinue import program

MADE = pathlib.Path(__file__).with_name("payments.txt")

@program(timeout=0.2)
async def pay(amount: int) -> str:
    earlier = MADE.read_text()
    MADE.write_text(earlier + "x")
    await asyncio.sleep(0 if earlier else 60)
    return "Paid"

@program(risk="read", timeout=0.2)
async def slow_look() -> str:
    await asyncio.sleep(60)

@program
def own_timeout() -> str:
    raise TimeoutError("timed out")
"""


@pytest.fixture(scope="module", autouse=True)
def _programs(shared):
    assert programs.save(shared.servers[0].api, "payments", SOURCE)["error"] is None


@pytest.fixture
def payments(shared):
    file = shared.data / "programs" / "payments.txt"
    file.write_text("")
    return lambda: len(file.read_text())


def waiting(run):
    return run["status"], run["pauses"][-1]["kind"]


def test_a_writing_call_that_times_out_is_made_again_only_on_a_yes(api, agent, model_server, payments):
    model_server.reply("", calls=[("slow_look", {}), ("pay", {"amount": 5})])
    run = api.ask(agent)
    assert (waiting(run), payments(), len(model_server.requests)) == (("PAUSED", "OUTCOME_UNKNOWN"), 1, 1)
    assert (run["pauses"][0]["tool"], "within 0.2 seconds" in run["pauses"][0]["reason"]) == ("pay", True)
    run = api.answer(run)
    assert (run["status"], results(run)[1], payments()) == ("SUCCEEDED", "Paid", 2)


def test_after_a_no_the_model_cannot_make_the_same_call_anew(api, agent, model_server, payments):
    for _ in range(2):
        model_server.call("pay", amount=5)
    model_server.call("pay", amount=6)
    run = api.answer(api.ask(agent), False)
    assert (waiting(run), len(run["pauses"]), payments()) == (("PAUSED", "OUTCOME_UNKNOWN"), 2, 1)
    run = api.answer(run, False)
    assert (["not made again" in text for text in results(run)], payments()) == ([True, True, False], 2)


@pytest.mark.postgres
def test_a_call_stays_in_doubt_above_below_and_in_later_turns(api, agent, model, model_server, payments):
    child = api.create(model=model)
    model_server.call("delegate", agent=child["id"], task="Pay")
    model_server.call("pay", amount=5)
    model_server.reply("I could not pay.")
    model_server.call("pay", amount=5)
    run = api.answer(api.ask(agent), False)
    assert (waiting(run), payments()) == (("PAUSED", "OUTCOME_UNKNOWN"), 1)
    assert 'pay with {"amount": 5}' in json.loads(results(run)[0])["in_doubt"]
    api.answer(run, False)

    model_server.call("delegate", agent=child["id"], task="Pay")
    model_server.call("pay", amount=5)
    later = api.ask(agent, "Any news?", conversationId=run["conversationId"])
    assert (waiting(later), payments()) == (("PAUSED", "OUTCOME_UNKNOWN"), 1)
    assert (api.answer(later)["status"], payments()) == ("SUCCEEDED", 2)
    model_server.call("pay", amount=5)
    assert (api.ask(agent, "In another conversation")["status"], payments()) == ("SUCCEEDED", 3)


def test_a_programs_own_timeout_counts_too(api, agent, model_server):
    model_server.call("own_timeout")
    assert waiting(api.ask(agent)) == ("PAUSED", "OUTCOME_UNKNOWN")


@pytest.mark.parametrize(("path", "pauses"), [("/hang", True), ("/gateway", True), ("/refusing", False)])
def test_an_application_that_gets_no_answer_pauses_too(api, agent, model_server, path, pauses):
    name = unique("pay").replace("-", "_")
    with serving() as site:
        site.pages = {"/gateway": (504, {}, b""), "/refusing": (400, {}, b"")}
        api.ok("createApplication", name=name, description="Pays", url=site.url + path, method="POST", timeout=1)
        model_server.call(name)
        run = api.ask(agent)
        api.ok("deleteApplication", name=name, expectedRevision=1)
    assert (run["status"], len(site.requests)) == ("PAUSED" if pauses else "SUCCEEDED", 1)


@pytest.mark.postgres
def test_a_call_that_a_stop_cuts_short_is_in_the_history_as_unknown(api, agent, shop, model_server):
    (shop.folder / "stall").touch()
    try:
        model_server.call("refund", customer="c")
        run = api.start(agent)
        eventually(shop.take_calls)
        api.ok("cancelRun", id=run["id"])
    finally:
        (shop.folder / "stall").unlink()
    model_server.call("refund", customer="c")
    again = api.ask(agent, "Again", conversationId=run["conversationId"])
    assert (waiting(again), shop.take_calls()) == (("PAUSED", "OUTCOME_UNKNOWN"), [])
    assert UNKNOWN in model_server.requests[-1].text
