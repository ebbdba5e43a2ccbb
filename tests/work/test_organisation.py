from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from retinue import wiring
from retinue.agents.saving import create_agent, update_agent
from retinue.core.db.paging import Window
from retinue.spec.patch import Patch
from retinue.work import organisation
from tests.support.client import faults
from tests.support.documents import apply, document, done, plan
from tests.support.installation import unique
from tests.support.publishing import at

CYCLE = [("INVALID", "profile.reports_to")]


def reporting(manager):
    return {"profile": {"reportsTo": manager["id"]}}


def test_a_cycle_is_refused_and_a_missing_manager_is_kept(api):
    top = api.create()
    middle = api.create(**reporting(top))
    low = api.create(**reporting(middle))
    assert faults(api.try_update(top, reporting(top))) == CYCLE
    (problem,) = api.try_update(top, reporting(low))["problems"]
    assert " → ".join(agent["id"] for agent in (top, low, middle, top)) in problem["message"]

    assert any("Missing" in line for line in api.agent(top["id"], "deletion { referenced }")["deletion"]["referenced"])
    api.ok("deleteAgent", **at(top))
    middle = api.agent(middle["id"])
    assert middle["document"]["profile"] == {"reports_to": top["id"]}
    assert ("MISSING_REFERENCE", "profile.reports_to") in faults(middle["readiness"]["warnings"])
    query = "query($id: ID) { organisation(under: $id, first: 200) { nodes { id agent { id } reportCount } } }"
    assert {"id": top["id"], "agent": None, "reportCount": 1} in api.query(query)["nodes"]
    assert [post["id"] for post in api.query(query, id=middle["id"])["nodes"]] == [low["id"]]
    assert faults(api.send("createAgent", name="Back", id=top["id"], changes=reporting(low))) == CYCLE


def test_in_one_apply_only_the_outcome_counts(api):
    one, two, files = unique("one"), unique("two"), unique("set")

    def both(above_one, above_two):
        pairs = ((one, above_one), (two, above_two))
        return [document("Agent", id=name, name=name, profile={"reports_to": above}) for name, above in pairs]

    (problem,) = plan(api, *both(two, one), fileSet=files)["problems"]
    assert (problem["path"], problem["source"], problem["line"] > 1) == ("profile.reports_to", "0.yaml", True)
    assert faults(apply(api, *both(two, one), fileSet=files)) == CYCLE
    assert api.agent(one) is None
    done(apply(api, *both(None, one), fileSet=files))
    done(apply(api, *both(two, None), fileSet=files))
    assert api.agent(one)["document"]["profile"] == {"reports_to": two}


@pytest.mark.postgres
def test_of_two_saves_that_each_close_half_of_a_cycle_one_is_refused(api, shared):
    one, two = api.create(), api.create()
    with shared.database() as database, ThreadPoolExecutor() as pool:
        with database.writing() as session:
            update_agent(session, wiring.operator(session), one["id"], 1, Patch({("profile", "reports_to"): two["id"]}))
            other = pool.submit(api.try_update, two, reporting(one))
            with suppress(TimeoutError):  # If nothing made it wait for this transaction, it would be done by then.
                other.result(0.5)
        assert faults(other.result()) == CYCLE


def test_a_large_chart_shows_a_bounded_part_and_counts_the_rest(shared, monkeypatch):
    monkeypatch.setattr(organisation, "MAX_SHOWN", 20)
    with shared.database() as database, database.writing() as session:
        admin = wiring.operator(session)

        def add(name, manager):
            return create_agent(session, admin, name, Patch({("profile", "reports_to"): manager}), unique("a")).id

        top = add("Top", None)
        leads = [add(f"Lead {n}", top) for n in range(3)]
        staff = [add(f"Staff {n:02}", lead) for lead in leads[:2] for n in range(14)]
        found = organisation.chart(session, admin, Window(), top, levels=2)
        assert [(len(post.reports), post.report_count) for post in found.page.items] == [(12, 14), (5, 14), (0, 0)]
        first = organisation.chart(session, admin, Window(10), leads[0])
        rest = organisation.chart(session, admin, Window(10, first.page.end_cursor), leads[0])
        assert [post.id for post in first.page.items + rest.page.items] == staff[:14]
        assert [post.id for post in rest.line] == [top, leads[0]]
        session.rollback()
