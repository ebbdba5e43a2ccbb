"""What code hands from one run to another keeps its label."""

import pytest

from retinue import Conversation, Run
from retinue import agent as call_agent
from tests.runtime.test_memory import EXTRACTION, WRITES, extracted, try_to_leak
from tests.sdk.test_nesting import Script
from tests.support import programs
from tests.support.client import results
from tests.support.memory import texts

pytestmark = [pytest.mark.own_catalog, pytest.mark.usefixtures("in_process"), pytest.mark.heavy]

SOURCE = """
from retinue import Run, program

@program(risk="read")
def result_of(id: str) -> str:
    return Run(id).result()

@program(risk="read")
def events_of(id: str) -> str:
    return str(Run(id).events())
"""


@pytest.fixture(scope="module", autouse=True)
def _programs(shared):
    assert programs.save(shared.servers[0].api, "readers", SOURCE)["error"] is None


@pytest.mark.parametrize("way", ["child", "events"])
@pytest.mark.parametrize("has_agent", [False, True])
def test_a_method_that_was_given_text_without_writes_writes_no_more(api, agent, model, model_server, has_agent, way):
    writer, before, after = api.create(model=model, memory=WRITES), Conversation(), Conversation()
    quiet = api.ask(agent, "MARK-secret")

    def work():
        model_server.call("memory_remember", text="Open")
        call_agent("Hi", agent_id=writer["id"], conversation=before)
        if way == "child":
            model_server.reply("MARK-secret")
            said = call_agent("Tell", agent_id=agent["id"])
        else:
            said = Run(quiet["id"]).events()[0].data["text"]
        model_server.call("memory_remember", text=said)
        call_agent(said, agent_id=writer["id"], conversation=after)

    (Script.from_spec(writer["id"]) if has_agent else Script()).do(work)

    assert "can't write" in results(api.run({"id": after.runs[0].id}))[0]
    assert api.run({"id": after.runs[0].id}, EXTRACTION)["extraction"] is None
    if not has_agent:
        assert extracted(api, {"id": before.runs[0].id})["status"] == "DONE"
    assert texts(api, f"agent:{writer['id']}") == ["Open"]


@pytest.mark.parametrize("name", ["result_of", "events_of"])
def test_a_program_that_reads_another_run_passes_its_label_on(api, agent, model, model_server, name):
    model_server.reply("MARK-secret")
    quiet, writer = api.ask(agent), api.create(model=model, memory=WRITES)
    model_server.call(name, id=quiet["id"])
    assert "MARK-secret" in results(try_to_leak(api, model_server, writer))[0]
    assert texts(api, f"agent:{writer['id']}") == ["Fact MARK-open"]
