"""A tool whose server doesn't say what it can do asks, until an admin says."""

import pytest

from tests.support.client import faults, results
from tests.support.documents import apply, document, done
from tests.support.installation import unique
from tests.support.mcp_servers import Sample, read_server, remove_server, saved_server

HINTED = {"bare": None, "not_reading": {"readOnlyHint": False}, "adding": {"destructiveHint": False}}


@pytest.fixture
def sample(api, tmp_path):
    with saved_server(api, tmp_path, numbered=1, hinted=HINTED) as sample:
        yield sample


def risks(api, sample):
    tools = read_server(api, sample.id, "tools { nodes { name risk classified } }")["tools"]["nodes"]
    return {tool["name"].partition("__")[2]: tool["classified"] and tool["risk"] for tool in tools}


def classify(api, sample, **fields):
    return api.send(
        "classifyMcpTools", id=sample.id, expectedRevision=read_server(api, sample.id)["revision"], **fields
    )


def test_a_tool_of_unknown_risk_asks_until_an_admin_classifies_it(server, api, sample, model, model_server):
    agent = api.create(model=model, tools={"mode": "NONE"}, mcp={"mode": "SELECTED", "allowed": [sample.id]})

    def status(tool):
        model_server.call(sample.tool(tool))
        run = api.ask(agent)
        if run["status"] == "PAUSED":
            api.ok("cancelRun", id=run["id"])
        else:
            assert results(run) == [f"{tool} done"]
        return run["status"]

    assert [status(tool) for tool in HINTED] == ["PAUSED", "PAUSED", "SUCCEEDED"]
    assert [call["name"] for call in sample.calls] == ["adding"]
    (warning,) = agent["readiness"]["warnings"]
    assert f"{sample.tool('bare')}, {sample.tool('not_reading')} needs approval" in warning["message"]

    assert faults(classify(server.user("editor"), sample, unclassified="READ")) == [("FORBIDDEN", None)]
    (typo,) = classify(api, sample, tools=[{"name": "bar", "risk": "READ"}])["problems"]
    assert 'Did you mean "bare"?' in typo["message"]
    classify(api, sample, tools=[{"name": sample.tool("adding"), "risk": "DESTRUCTIVE"}], unclassified="WRITE")
    assert [status(tool) for tool in HINTED] == ["SUCCEEDED", "SUCCEEDED", "PAUSED"]
    assert api.agent(agent["id"])["readiness"]["warnings"] == []


@pytest.mark.postgres
def test_risks_outlast_an_edit_and_a_later_tool_asks_again(api, sample):
    classify(api, sample, unclassified="READ")
    sample.change(hinted=HINTED | {"later": None})
    api.ok("updateMcpServer", id=sample.id, expectedRevision=2, description="Edited")
    classify(api, sample, tools=[{"name": "not_reading", "risk": None}])
    assert risks(api, sample) == {
        "adding": "write",
        "bare": "read",
        "later": False,
        "not_reading": False,
        "tool_0000": "read",
    }
    stale = api.send("classifyMcpTools", id=sample.id, expectedRevision=1, unclassified="READ")
    assert faults(stale) == [("CONFLICT", "expected_revision")]


def test_a_document_states_risks_tool_by_tool_or_all_at_once(api, sample):
    text = document("McpServer", **sample.fields, risks={sample.tool("bare"): "destructive", "*": "read"})
    done(apply(api, text))
    assert risks(api, sample) == {"adding": "write", "bare": "destructive", "not_reading": "read", "tool_0000": "read"}
    revision = read_server(api, sample.id)["revision"]
    done(apply(api, text))
    assert read_server(api, sample.id, "revision risks") == {
        "revision": revision,
        "risks": {"*": "read", "bare": "destructive"},
    }


@pytest.mark.parametrize(
    ("lists", "count"),
    [
        ({"include": [{"risk": "DESTRUCTIVE"}]}, 0),
        ({"include": [{"risk": "WRITE"}]}, 1),
        ({"include": [{"name": "*"}], "exclude": [{"risk": "WRITE"}]}, 1),
    ],
)
def test_a_preset_takes_no_unclassified_tool_by_its_risk(api, sample, model, lists, count):
    api.ok("createPreset", id=(preset := unique("preset")), **lists)
    tools = {"mode": "NONE", "presets": [preset]}
    agent = api.create(model=model, tools=tools, mcp={"mode": "SELECTED", "allowed": [sample.id]})
    assert api.agent(agent["id"], "capabilities { tools { availableCount } }")["capabilities"]["tools"] == {
        "availableCount": count
    }


def test_a_new_risk_for_a_tool_that_is_not_listed_is_refused(api, sample):
    slip = {"bar": "destructive", "*": "write"}
    updated = api.send("updateMcpServer", id=sample.id, expectedRevision=1, risks=slip)
    for refused in (updated, apply(api, document("McpServer", **sample.fields, risks=slip))):
        assert faults(refused) == [("NOT_FOUND", "risks")]
        assert refused["problems"][0]["message"].endswith('Did you mean "bare"?')


def test_a_mistyped_risk_of_a_new_server_holds_back_the_wildcard_and_publishing(api, model, tmp_path):
    sample = Sample(tmp_path, hinted=HINTED)
    text = document("McpServer", **sample.fields, risks={"bar": "destructive", "*": "write"})
    receipt = apply(api, text)["receipts"][-1]
    try:
        assert (receipt["ok"], 'Did you mean "bare"?' in receipt["summary"]) == (False, True)
        assert read_server(api, sample.id, "riskWarnings") == {"riskWarnings": [receipt["summary"]]}
        assert risks(api, sample)["bare"] is False
        agent = api.create(model=model, tools={"mode": "NONE"}, mcp={"mode": "SELECTED", "allowed": [sample.id]})
        assert ("NOT_READY", "mcp.mode") in faults(api.send("publishAgent", id=agent["id"], expectedRevision=1))
        assert 'name="risk.bar"' in api.http.get(f"/mcp/{sample.id}").text
        classify(api, sample, tools=[{"name": "bar", "risk": None}])
        assert risks(api, sample)["bare"] == "write"
    finally:
        remove_server(api, sample.id)


def test_an_admins_risk_lapses_when_the_server_raises_its_own_and_can_be_stated_again(api, sample):
    classify(api, sample, unclassified="READ")
    sample.change(hinted=HINTED | {"bare": {"destructiveHint": True}})
    api.ok("testMcpServer", id=sample.id)
    assert (risks(api, sample)["bare"], risks(api, sample)["not_reading"]) == ("destructive", "read")
    classify(api, sample, tools=[{"name": "bare", "risk": "READ"}])
    sample.change(numbered=2)
    api.ok("testMcpServer", id=sample.id)
    assert (risks(api, sample)["bare"], risks(api, sample)["tool_0001"]) == ("read", "read")
