"""Runs that use MCP servers, small and large."""

import json

import pytest

from tests.support.client import data_of, faults, results
from tests.support.mcp_servers import add_server

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]


@pytest.fixture(scope="module")
def large(shared):
    return add_server(shared.servers[0].api, shared.folder, numbered=1000)


def only(sample, **more):
    return {"mode": "SELECTED", "allowed": [sample.id], **more}


@pytest.mark.parametrize(
    ("kind", "model_id"),
    [
        ("OPENAI", "gpt-5"),
        ("ANTHROPIC", "claude-opus-4-8"),
        ("GOOGLE", "gemini-3.1-pro-preview"),
        ("OPENAI_COMPATIBLE", "m"),
    ],
)
def test_the_first_request_has_a_search_and_a_count_and_no_deferred_name(api, large, model_server, kind, model_id):
    agent = api.create(model=api.add_provider(model_server, kind, model_id), mcp=only(large))
    model_server.call("tool_search", query="0777")
    model_server.call(large.tool("tool_0777"))
    run = api.ask(agent)

    first, second, _ = (json.dumps(request.body) for request in model_server.requests)
    assert ("tool_search" in first, "1,000 other tools" in first, large.id in first) == (True, True, False)
    assert large.tool("tool_0777") in second
    assert [data["is_error"] for data in data_of(run, "tool_result")] == [False, False]
    assert "tool_0777" in str(large.calls[-1])


def test_a_thousand_tools_are_all_searchable_and_no_request_passes_the_limit(api, large, model, model_server):
    names = [large.tool(f"tool_{number:04}") for number in range(1000)]
    model_server.reply("", calls=[("tool_search", {"query": " ".join(names[n : n + 5])}) for n in range(0, 1000, 5)])
    api.ask(api.create(model=model, mcp=only(large)))

    told = [text for role, text in model_server.requests[1].messages if role == "tool"]
    assert [tool["name"] for text in told for tool in json.loads(text)["tools"]] == names
    assert names[-1] in model_server.requests[1].tools
    assert len(model_server.requests[1].tools) <= 128


def test_a_required_server_that_is_down_blocks_and_an_optional_one_degrades_visibly(api, model, model_server, tmp_path):
    sample = add_server(api, tmp_path, numbered=1)
    needs, likes = (
        api.create(model=model, mcp=only(sample, required=[sample.id])),
        api.create(model=model, mcp=only(sample)),
    )
    sample.go_down()

    assert (faults([api.ask(needs)["problem"]]), model_server.requests) == ([("UNAVAILABLE", "mcp.required")], [])
    run = api.ask(likes)
    assert (run["status"], sample.id in data_of(run, "notice")[0]["problem"]["message"]) == ("SUCCEEDED", True)
    assert sample.tool("tool_0000") not in model_server.requests[0].tools
    assert faults(api.agent(likes["id"])["readiness"]["warnings"]) == [("UNAVAILABLE", "mcp.mode")]

    sample.come_up()
    model_server.call(sample.tool("tool_0000"))
    assert (len(results(api.ask(needs))), len(sample.calls)) == (1, 1)
