import json

import pytest

from retinue.catalog.providers.weights import engine_installed
from tests.runtime.test_runs import CITY

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = pytest.mark.skipif(not engine_installed(), reason="mistralrs has no wheel for this machine")


def test_the_starter_model_becomes_the_default(installation):
    assert f"The default model is local:{SMALLEST}" in installation.cli("models", "starter", SMALLEST)
    assert installation.serve().api.create("Helper")["readiness"]["ready"]


@pytest.mark.heavy
def test_an_agent_with_only_a_name_answers_through_a_real_model(installation):
    installation.cli("models", "starter", SMALLEST)
    api = installation.serve().api
    agent = api.create("Helper")

    run = api.start(agent, "What is the capital of France?")
    with api.events(run) as events:
        streamed = "".join(event["data"]["text"] for event in events if event["kind"] == "text_delta")
    run = api.run(run)

    assert "Paris" in run["output"]
    assert streamed
    assert run["output"].startswith(streamed)
    assert run["inputTokens"] > 0

    closed = CITY | {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "additionalProperties": False}
    result = api.ask(agent, "Name the capital of France in JSON.", responseSchema=closed)
    assert json.loads(result["output"])["city"] in ("Paris", "Rome")
    assert "8192" in api.ask(agent, "a b " * 9000)["problem"]["message"]


def test_a_folder_that_holds_no_model_is_refused_with_the_cause(shared, tmp_path):
    assert "config.json" in shared.cli("models", "starter", str(tmp_path), status=1)
