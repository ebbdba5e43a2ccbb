import asyncio
import contextvars
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from retinue import Agent, AgentConfig, Conversation, RetinueError, Run, RunPaused, agent_async, llm, llm_async
from retinue import agent as call_agent
from retinue.runtime.code_runs.scope import CodeContext, current_scope
from tests.support import programs
from tests.support.client import data_of, results
from tests.support.installation import eventually
from tests.support.model_server import ANSWER, ModelServer

pytestmark = [pytest.mark.own_catalog, pytest.mark.usefixtures("in_process"), pytest.mark.heavy]

SOURCE = '''
import asyncio, concurrent.futures, pathlib
from retinue import Agent, agent, agent_async, llm, program

def effect(name):
    with pathlib.Path(__file__).with_name("effects.txt").open("a") as file:
        file.write(name + " ")

class Clerk(Agent):
    method_options = {"file_away": {"tool": True, "risk": "read"}, "unlisted": {"tool": False}}

    def file_away(self, document, copies=1):
        """File a document."""
        return [llm(document) for _ in range(copies)]

    def unlisted(self): ...

file_away, unlisted = Clerk().file_away, Clerk().unlisted

@program(timeout=5)
def two_steps() -> str:
    effect("before")
    first, second = llm("First"), agent("Second")
    effect("after")
    return f"{first}, {second}"

@program(risk="read")
async def side_by_side(agents: list[str]) -> list[str]:
    return await asyncio.gather(*(agent_async("Work", agent_id=each) for each in agents))

@program(risk="read")
async def blocking() -> str:
    return agent("Never sent")

@program(risk="read")
def pooled() -> list[str]:
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return list(pool.map(agent, ["Unbound"]))

@program(risk="read", timeout=1)
def again() -> str:
    return agent("Again")
'''


@pytest.fixture(scope="module", autouse=True)
def _programs(shared, shop):
    assert programs.save(shared.servers[0].api, "clerk", SOURCE)["error"] is None


@pytest.fixture(autouse=True)
def effects(shared, shop):
    shop.take_calls()
    file = shared.data / "programs" / "effects.txt"
    file.write_text("")
    return lambda: file.read_text().split()


def children(api, run):
    return [api.run({"id": id}) for id in api.run(run)["childIds"]]


def test_a_bound_method_is_an_agentic_program_that_a_model_calls_as_the_ambient_agent(api, model, model_server):
    listed = programs.program(api, "file_away")
    assert (listed["kind"], listed["description"], listed["calls"]) == ("agentic", "File a document.", ["retinue.llm"])
    assert [each["type"] for each in listed["parameters"]["properties"].values()] == ["string", "integer"]
    assert (programs.program(api, "unlisted"), "Agentic" in api.http.get("/programs/file_away").text) == (None, True)

    model_server.call("file_away", document="A letter", copies=12)
    run = api.ask(api.create(model=model, systemPrompt="Saved"), overrides={"systemPrompt": "Overridden"})
    assert (json.loads(results(run)[0]), len(run["childIds"]), run["childTokens"]) == ([ANSWER] * 12, 12, 12 * 18)
    assert model_server.requests[1].messages == [("system", "Overridden"), ("user", "A letter")]


def test_a_method_that_is_run_by_hand_is_one_run_with_its_children(api, model, model_server):
    api.update(api.agent("general"), model=model)
    output, is_error = programs.run(api, "file_away", document="By hand", copies=2)
    *_, run = api.query("{ runs(first: 3) { nodes { id status childIds } } }")["nodes"]
    assert (json.loads(output), is_error, run["status"], len(run["childIds"])) == ([ANSWER] * 2, False, "SUCCEEDED", 2)
    assert "Clerk.file_away" in api.http.get("/runs").text
    assert api.http.get(f"/runs/{run['id']}").is_success


def test_code_stays_within_its_parents_ceiling_depth_and_budget(api, agent, model, model_server):
    model_server.call("side_by_side", agents=[agent["id"]])
    run = api.ask(api.create(model=model, tools={"disabled": ["refund"]}))
    assert ("refund" in model_server.requests[1].tools, data_of(run, "delegated")[0]["withheld"]) == (False, ["refund"])

    for _ in range(4):
        model_server.call("again")
    run = api.ask(agent)
    for _ in range(3):
        (run,) = children(api, run)
    assert "at most 3 deep" in results(run)[0]

    model_server.call("file_away", document="Costly", copies=9)
    run = api.ask(api.create(model=model, budget={"tokens": 54}))
    assert (len(run["childIds"]), run["problem"]["path"]) == (2, "budget.tokens")

    model_server.call("blocking")
    assert "agent_async" in results(api.ask(agent))[0]


def test_in_a_server_a_thread_that_lost_the_scope_is_refused(api, server, model, model_server):
    api.update(api.agent("general"), model=model)
    model_server.call("pooled")
    run = server.user("editor").ask(api.create(model=model, tools={"disabled": ["refund"]}))
    assert ["refund" in request.tools for request in model_server.requests] == [False, False]
    assert "copy_context" in results(run)[0]


def test_an_ambient_inline_config_keeps_its_instruction_files(ref, model_server):
    files = {"A.md": "From a file.", "Blank.md": ""}
    config = {"model": ref, "workspace": {"files": files}, "instruction_files": [{"path": path} for path in files]}
    model_server.call("file_away", document="A letter")
    call_agent("Hi", config=config)
    assert model_server.requests[1].messages == [("system", "From a file."), ("user", "A letter")]


def test_a_function_whose_child_pauses_goes_on_from_that_line(api, shop, agent, model_server, effects):
    model_server.call("two_steps")
    model_server.reply("One")
    model_server.call("close_account", customer="c")
    model_server.reply("Two")
    run = api.ask(agent)
    assert (run["status"], effects()) == ("PAUSED", ["before"])

    run = api.answer(run)
    assert (run["status"], results(run), effects()) == ("SUCCEEDED", ["One, Two"], ["before", "after"])
    assert (len(shop.take_calls()), len(model_server.requests), run["childTokens"]) == (1, 5, 3 * 18)


def test_the_ambient_agent_stays_at_its_runs_revision(api, model, model_server):
    agent = api.create(model=model, systemPrompt="Old")
    model_server.call("close_account", customer="c")
    model_server.call("again")
    run = api.ask(agent)
    api.update(agent, systemPrompt="New")
    assert results(api.answer(run, approve=False))[-1] == ANSWER
    assert [request.messages[0][1] for request in model_server.requests] == ["Old"] * 4


@pytest.mark.parametrize("again", [True, False])
def test_in_another_process_it_begins_again_only_if_a_person_agrees(api, shop, agent, model_server, effects, again):
    model_server.call("two_steps")
    model_server.reply("One")
    model_server.call("close_account", customer="c")
    run = api.ask(agent)
    with pytest.raises(RunPaused, match="repeats what its own code did") as asked:
        Run(run["id"]).answer(True)
    assert (asked.value.kind, effects()) == ("outcome_unknown", ["before"])

    assert asked.value.answer(again) == ANSWER
    assert [child["status"] for child in children(api, run)] == ["SUCCEEDED", "SUCCEEDED" if again else "CANCELLED"]
    assert effects() == (["before", "before", "after"] if again else ["before"])
    assert [request.messages[-1][1] for request in model_server.requests].count("First") == 1
    assert len(shop.take_calls()) == again


def test_children_that_run_side_by_side_may_each_pause(api, shop, agent, model_server):
    with ModelServer() as one, ModelServer() as two:
        one.call("close_account", customer="one")
        gate = two.hold("Wait for it", calls=[("close_account", {"customer": "two"})])
        model_server.call("side_by_side", agents=[api.create(model=api.add_provider(s))["id"] for s in (one, two)])
        run = api.ask(agent)
        gate.set()
        eventually(lambda: len(api.run(run)["pauses"]) == 2)
        first, second = api.run(run)["pauses"]

        assert api.answer({"pauses": [second]})["status"] == "PAUSED"
        run = api.answer({"pauses": [first]})
        assert (json.loads(results(run)[0]), len(one.requests), len(two.requests)) == ([ANSWER] * 2, 2, 2)
    assert sorted(arguments["customer"] for _, arguments in shop.take_calls()) == ["one", "two"]


class Script(Agent):
    method_options = {"do": {}, "do_async": {}}  # noqa: RUF012

    def do(self, work):
        return work()

    async def do_async(self, work):
        return await work()


def test_a_methods_agent_is_ambient_and_a_named_one_inherits_nothing_but_its_limits(api, agent, ref, model_server):
    def work():
        llm("Ambient", conversation=chat)
        call_agent("Named", agent_id=agent["id"])
        Script({"model": ref, "system_prompt": "Inner"}).do(lambda: llm("Inner"))
        llm("Inline", config={"model": ref})
        llm("Restored", inherit_from=chat)
        raise KeyError("lost")

    chat, config = Conversation(), AgentConfig(model=ref, system_prompt="Outer", tools={"disabled": ["refund"]})
    with pytest.raises(KeyError):
        Script(config).do(work)

    prompts = [dict(request.messages).get("system") for request in model_server.requests]
    assert prompts == ["Outer", None, "Inner", None, "Outer"]
    assert "Ambient" in str(model_server.requests[-1].messages)
    assert ("refund" in model_server.requests[1].tools, "look_up" in model_server.requests[1].tools) == (False, True)
    run = api.run({"id": api.run({"id": chat.runs[0].id}, "parentId")["parentId"]})
    assert (run["status"], len(run["childIds"]), run["childTokens"]) == ("FAILED", 5, 5 * 18)
    assert ("KeyError" in run["problem"]["message"], current_scope()) == (True, CodeContext())


def test_a_method_has_no_history_to_inherit(ref, model_server):
    Script({"model": ref, "context": {"history": "inherit"}}).do(lambda: llm("Alone"))
    assert model_server.requests[0].messages == [("user", "Alone")]


def test_in_a_script_a_childs_pause_reaches_the_method_and_outlives_it(api, shop, agent, model_server):
    def work():
        try:
            call_agent("First")
        except RunPaused as pause:
            pause.answer(True)
        call_agent("Second")

    model_server.call("close_account", customer="a")
    model_server.reply()
    model_server.call("close_account", customer="b")
    with pytest.raises(RunPaused) as second:
        Script.from_spec(agent["id"]).do(work)

    assert api.answer(api.run({"id": second.value.run_id}))["output"] == ANSWER
    assert [arguments["customer"] for _, arguments in shop.take_calls()] == ["a", "b"]


def test_method_options_are_checked_when_the_class_is_made():
    for options, cause in (({"doo": {}}, 'mean "do"'), ({"do": {"tol": True}}, 'mean "tool"')):
        with pytest.raises(TypeError, match=cause):
            type("Faulty", (Script,), {"method_options": options})


def test_a_file_cannot_call_an_agent_while_it_loads(api):
    assert "while it loads" in programs.save(api, "eager", "import retinue\nretinue.agent('Hi')")["error"]


@pytest.mark.parametrize("way", ["threads", "tasks"])
def test_fifty_parallel_nested_calls_leak_nothing_into_each_other(api, agent, way):
    modes, chats = ("off", "read_only", "read_write"), [Conversation() for _ in range(50)]

    def own(number):
        overrides = {"model": refs[number % 5], "system_prompt": f"<{number}>", "memory": {"mode": modes[number % 3]}}
        return Script.from_spec(agent["id"], overrides=overrides)

    def in_thread(number):
        try:
            return own(number).do(lambda: llm(f"<{number}>", conversation=chats[number]))
        except RetinueError as error:
            return error
        finally:
            assert current_scope().ambient.overrides.edits == {}

    async def in_task(number):
        try:
            return await own(number).do_async(lambda: llm_async(f"<{number}>", conversation=chats[number]))
        finally:
            assert current_scope().ambient.overrides.edits == {}

    def threads():
        with ThreadPoolExecutor(50) as pool:
            futures = [pool.submit(contextvars.copy_context().run, in_thread, number) for number in range(50)]
            eventually(lambda: len(servers[4].requests) == 10)
            for chat in chats[4::5]:
                chat.runs[0].cancel()
        return [future.result() for future in futures]

    async def tasks():
        started = [asyncio.create_task(in_task(number)) for number in range(50)]
        await asyncio.to_thread(eventually, lambda: len(servers[4].requests) == 10)
        for task in started[4::5]:
            task.cancel()
        outcomes = await asyncio.gather(*started, return_exceptions=True)
        assert await agent_async("Afterwards") == ANSWER
        return outcomes

    with ExitStack() as stack:
        servers = [stack.enter_context(ModelServer()) for _ in range(5)]
        refs = [api.add_provider(server, model=f"model-{index}") for index, server in enumerate(servers)]
        for _ in range(10):
            for index in range(3):
                servers[index].reply(f"From {index}")
            servers[3].reply("No", status=400)
            servers[4].hold()
        outer = Script.from_spec(agent["id"])
        outcomes = outer.do(threads) if way == "threads" else asyncio.run(outer.do_async(tasks))

    parents, cancelled = set(), RetinueError if way == "threads" else asyncio.CancelledError
    for number, outcome in enumerate(outcomes):
        run = api.run({"id": chats[number].runs[0].id}, "status snapshot parentId")
        parents.add(run["parentId"])
        assert (run["status"], outcome if number % 5 < 3 else type(outcome)) == [
            *[("SUCCEEDED", f"From {number % 5}")] * 3,
            ("FAILED", RetinueError),
            ("CANCELLED", cancelled),
        ][number % 5]
        assert run["snapshot"]["config"].get("memory", {}).get("mode", "off") == modes[number % 3]
    for index, server in enumerate(servers):
        assert {request.body["model"] for request in server.requests} == {f"model-{index}"}
        sent = [str(request.messages) for request in server.requests]
        assert sorted((re.findall(r"<(\d+)>", text), "your memory" in text) for text in sent) == sorted(
            ([str(number)] * 2, modes[number % 3] != "off") for number in range(index, 50, 5)
        )
    (parent,) = parents
    assert (api.run({"id": parent})["status"], current_scope()) == ("SUCCEEDED", CodeContext())


@pytest.mark.postgres
def test_children_that_run_side_by_side_keep_to_their_parents_tokens_together(api, agent, model, model_server):
    model_server.call("side_by_side", agents=[agent["id"]] * 20)
    run = api.ask(api.create(model=model, budget={"tokens": 40}))
    # Each request takes 18. The parent's and one child's leave room for a last one to begin.
    assert (run["problem"]["path"], len(model_server.requests), run["childTokens"]) == ("budget.tokens", 3, 36)

    model_server.call("side_by_side", agents=[agent["id"]] * 5)
    run = api.ask(api.create(model=model, budget={"tokens": 1_000}))
    assert (run["status"], run["childTokens"]) == ("SUCCEEDED", 5 * 18)
