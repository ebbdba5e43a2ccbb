import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import delete, select, update

from retinue import wiring
from retinue.agents.heads import get_agent
from retinue.agents.schedules import exhausted
from retinue.agents.tables import SpendRow
from retinue.core import clock
from retinue.core.problems import Refused
from retinue.runtime.spending import ledger
from retinue.runtime.tables import Reservation, Run
from retinue.spec.config import AgentConfig, parse_config
from tests.support.client import RUN, faults
from tests.support.installation import eventually
from tests.support.protocols import request, served
from tests.support.publishing import BARE, publish, publishable, save_suite

TOKENS, COST = ("LIMIT_EXCEEDED", "budget.monthly_tokens"), ("LIMIT_EXCEEDED", "budget.monthly_cost")
UNPRICED = ("NOT_READY", "budget.monthly_cost")
USUAL = 18  # Tokens of the scripted model's answer.


def priced(api, model):
    """At a dollar for a thousand tokens."""
    prices = {"inputPrice": "1000", "outputPrice": "1000"}
    api.ok("updateModel", id=model["provider"], expectedRevision=1, model=model["id"], **prices)
    return model


def spending(api, agent, selection="tokens"):
    return api.agent(agent["id"], f"spending {{ {selection} }}")["spending"]


def try_run(api, agent, **fields):
    return api.send("startRun", f"run {{ {RUN} }}", agentId=agent["id"], message="Hi", **fields)


def readiness(api, agent):
    found = api.agent(agent["id"])["readiness"]
    return faults(found["blockers"]), faults(found["warnings"])


def saved(session, agent):
    return get_agent(session, wiring.operator(session), agent["id"])


@pytest.fixture
def database(shared):
    with shared.database() as database:
        yield database


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("budget", "fault"),
    [({"monthlyCost": "200"}, COST), pytest.param({"monthlyTokens": 200_000}, TOKENS, marks=pytest.mark.thorough)],
)
def test_monthly_ceilings_hold_under_fifty_concurrent_callers_on_two_processes(
    installation, model_server, budget, fault
):
    apis = [installation.serve().api, installation.serve().api]
    agent = publishable(apis[0], priced(apis[0], apis[0].add_provider(model_server)), budget=budget)
    gate = threading.Event()
    for _ in range(50):
        model_server.reply(usage=(100, 20_900), gate=gate)

    def runs(status):
        query = "query($s: RunStatus) { runs(filter: {status: $s}) { nodes { problem { code path } } } }"
        return [run["problem"] for run in apis[0].query(query, s=status)["nodes"]]

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda api: api.ok("startRun", agentId=agent["id"], message="Hi"), apis * 25))
    # No answer ends before all have begun, so a look at what is spent would have let all of them through.
    eventually(lambda: len(model_server.requests) > 1 and not runs("QUEUED"))
    gate.set()
    eventually(lambda: not runs("RUNNING"))

    assert (len(runs("SUCCEEDED")), faults(runs("FAILED"))) == (10, [fault] * 40)
    assert len(model_server.requests) == 10  # The tenth begins at 189,000 tokens, and is the one that passes.
    assert spending(apis[1], agent, "tokens cost") == {"tokens": 210_000, "cost": "210.000000"}
    assert [faults(try_run(api, agent)) for api in apis] == [[fault]] * 2


def test_an_agent_warns_at_80_percent_refuses_at_100_and_begins_each_month_anew(api, model, model_server, database):
    agent = publishable(api, priced(api, model), budget={"monthlyCost": 1})
    page = f"/agents/{agent['id']}/activity"
    for tokens, expected in [(799, ([], [])), (1, ([], [COST])), (200, ([COST], []))]:
        model_server.reply(usage=(tokens, 0))
        assert api.ask(agent)["status"] == "SUCCEEDED"
        assert readiness(api, agent) == expected
        assert ("has used 80% of its monthly ceiling of $1.00" in api.http.get(page).text) == (tokens == 1)
    assert "has reached its monthly ceiling of $1.00" in api.http.get(page).text
    assert faults(try_run(api, agent)) == [COST]
    month = spending(api, agent, "exhausted costCeiling tokenCeiling days { day tokens }")
    assert month.pop("days")[-1] == {"day": str(clock.now().date()), "tokens": 1000}
    assert month == {"exhausted": True, "costCeiling": "1.00", "tokenCeiling": None}

    with database.writing() as session:
        own = saved(session, agent)
        session.run(delete(Run).where(Run.agent_key == own.key))
        assert exhausted(session, own).path == "budget.monthly_cost"
    assert "Cost this month" in api.http.get(page).text
    copy = api.ok("duplicateAgent", "agent { id }", id=agent["id"], name="A copy")["agent"]
    assert spending(api, copy) == {"tokens": 0}

    with database.writing() as session:
        last_month = clock.now().date().replace(day=1) - timedelta(days=1)
        session.run(update(SpendRow).where(SpendRow.agent_key == own.key).values(day=last_month))
    assert (api.ask(agent)["status"], spending(api, agent)) == ("SUCCEEDED", {"tokens": USUAL})


def test_the_live_versions_ceiling_binds_the_head_a_draft_and_overrides_until_another_is_published(
    api, model, database
):
    agent = publish(api, publishable(api, model, budget={"monthlyTokens": 100}))
    for ceiling in (50, 1000):
        overridden = try_run(api, agent, overrides={"budget": {"monthlyTokens": ceiling}})
        assert faults(overridden) == [("FORBIDDEN", "budget.monthly_tokens")]
    with database.writing() as session:
        ledger.charge(session, ledger.Payers({saved(session, agent).key: None}), 100, None)
    agent = api.update(agent, budget={"monthlyTokens": 1000})

    assert [faults(try_run(api, agent, **how)) for how in ({}, {"target": "HEAD"}, {"draft": True})] == [[TOKENS]] * 3
    assert api.ask(publish(api, agent))["status"] == "SUCCEEDED"


def test_a_public_entry_at_the_ceiling_answers_429_until_next_month_and_names_no_amount(server, api, model):
    agent = served(api, model, budget={"monthlyTokens": USUAL})
    body = {"model": agent["id"], "messages": [{"role": "user", "content": "Hi"}]}
    first, second = (request(server, agent, "POST", "/v1/chat/completions", json=body) for _ in range(2))
    reopens = clock.now() + timedelta(seconds=int(second.headers["Retry-After"]))
    assert (first.status_code, second.status_code, reopens.day, reopens.hour) == (200, 429, 1, 0)
    assert "ceiling" not in second.text


def test_a_child_is_charged_to_itself_and_its_parent_and_is_held_to_both(api, model, model_server):
    child = publishable(api, model)
    parent = api.create(model=model, **BARE | {"tools": {"mode": "ALL"}}, budget={"monthlyTokens": 4 * USUAL})
    model_server.call("delegate", agent=child["id"], task="Help")
    first = api.run({"id": api.ask(parent)["childIds"][0]})
    assert "monthly_tokens" not in first["snapshot"]["config"].get("budget", {})
    assert (spending(api, parent), spending(api, child)) == ({"tokens": 3 * USUAL}, {"tokens": USUAL})

    model_server.call("delegate", agent=child["id"], task="Help")
    second = api.ask(parent)
    assert (faults([second["problem"]]), len(model_server.requests)) == ([TOKENS], 4)
    assert api.ask(child)["status"] == "SUCCEEDED"


def test_guards_summaries_extraction_and_tests_are_all_in_the_ledger(api, model, model_server):
    api.set_window(model, 2000)
    agent = publishable(api, model, scope={"topics": ["all"], "strict": True}, memory={"mode": "READ_WRITE"})
    conversation = None
    for _ in range(3):
        model_server.reply("yes")
        conversation = api.ask(agent, "word " * 500, conversationId=conversation)["conversationId"]
    save_suite(api, agent, 0, "Hello")
    model_server.reply("yes")
    api.ok("runSuite", agentId=agent["id"], wait=True)

    eventually(lambda: len(model_server.extractions) == 3)
    assert (len(model_server.requests), bool(model_server.summaries)) == (8, True)
    eventually(lambda: spending(api, agent) == {"tokens": (11 + len(model_server.summaries)) * USUAL})


def test_a_guard_that_meets_the_ceiling_fails_its_run_and_a_dead_process_holds_nothing_up(
    api, model, model_server, database
):
    agent = publishable(api, model, budget={"monthlyTokens": 100}, scope={"topics": ["all"], "strict": True})
    with database.writing() as session:
        key, later = saved(session, agent).key, clock.now() + timedelta(hours=1)
        session.add(Reservation(request_id="dead", agent_key=key, tokens=100, micro_dollars=0, expires_at=later))
    waiting = api.start(agent)
    api.until(waiting, "started")
    model_server.reply("yes", usage=(50, 50))
    behind = api.start(agent)
    api.until(behind, "started")
    assert model_server.requests == []

    with database.writing() as session:
        session.run(update(Reservation).where(Reservation.agent_key == key).values(expires_at=clock.now()))
    assert faults([api.wait(run)["problem"] for run in (waiting, behind)]) == [TOKENS] * 2
    with database.reading() as session:
        assert session.run(select(Reservation).where(Reservation.agent_key == key)).all() == []
    assert len(model_server.requests) == 1


def test_a_cancelled_answer_is_charged_by_estimate_and_a_refused_request_is_not(api, model, model_server):
    agent = publishable(api, model, budget={"monthlyTokens": 10_000})  # Room for one reservation at a time.
    model_server.reply("No", status=401)
    assert (api.ask(agent)["status"], spending(api, agent)) == ("FAILED", {"tokens": 0})

    model_server.hold("Cut short")
    run = api.start(agent, "word " * 400)
    api.until(run, "text_delta")
    api.ok("cancelRun", id=run["id"])
    assert api.ask(agent)["status"] == "SUCCEEDED"
    assert 500 < spending(api, agent)["tokens"] - USUAL < 510


def test_a_cost_ceiling_needs_a_price_for_every_model_that_it_covers(api, model, model_server):
    paid, ceiling = priced(api, api.add_provider(model_server)), {"monthlyCost": "5"}
    assert readiness(api, publishable(api, model, budget={"monthlyTokens": 5})) == ([], [])
    assert readiness(api, publishable(api, model, budget=ceiling)) == ([UNPRICED], [])
    guarded = publishable(api, paid, budget=ceiling, scope={"topics": ["a"], "strict": True, "classifierModel": model})
    assert readiness(api, guarded) == ([UNPRICED], [])

    agent = publish(api, publishable(api, paid, budget=ceiling))
    assert faults(try_run(api, agent, overrides={"model": model})) == [UNPRICED]
    agent = api.try_update(agent, {"model": model}, resetFields=["budget"])["agent"]
    assert (readiness(api, agent), faults(try_run(api, agent, target="HEAD"))) == (([], [UNPRICED]), [UNPRICED])
    assert model_server.requests == []


def test_money_has_one_stored_form_and_nonsense_is_refused():
    def stored(amount):
        return parse_config(AgentConfig, {"budget": {"monthly_cost": amount}}).document()["budget"]["monthly_cost"]

    assert {stored(amount) for amount in (50, 50.0, "5e1", "50.000")} == {"50.00"}
    assert [stored(amount) for amount in (0.1, "12.3450", 1e-6)] == ["0.10", "12.345", "0.000001"]
    for amount in (0, -1, "0.0000001", "NaN", "1e999", "$5", True):
        with pytest.raises(Refused, match=r"^budget\.monthly_cost: "):
            stored(amount)
