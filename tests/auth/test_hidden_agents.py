"""With markers in a restricted agent's id, name and texts, nothing that an outsider is shown holds one.

Open agents are tied to it in every way that there is, in an order that a seed chooses. Then an outsider tries every
query, page and change, from the schema and the routes, on the things that this has made.
"""

import json
import random
import re
from contextlib import closing

import pytest

from tests.auth.test_every_operation import ECHO, NEEDS, deep_answer
from tests.support import work
from tests.support.acting import key_of
from tests.support.client import faults
from tests.support.model_server import ModelServer
from tests.support.operations import Sender, fields, routes
from tests.support.publishing import FINISH, publish, publishable
from tests.support.sharing import people, share
from tests.support.suites import case, run_suite, save_cases
from tests.support.world import DOWNLOADS, World

ID, NAME, TEXT = "okapi", "Narwhal", "pangolin"
ABOUT_RUNS = r"[rR]un|[sS]uite|conversation|activity|tests|chat|work"


class Ties:
    """Each `tie_` method connects an open agent to the marked one, and returns the ids of what it has made."""

    def __init__(self, world):
        self.world, self.api, self.script = world, world.api, world.model_server
        changes = {"model": world.model, "description": TEXT, "systemPrompt": TEXT, "finish": FINISH}
        changes |= {kind: {"mode": "NONE"} for kind in ("tools", "skills", "mcp")}
        created = self.api.ok("createAgent", "agent { id revision }", id=ID, name=NAME, changes=changes)
        self.marked = publish(self.api, created["agent"])

    def _open(self, **changes):
        return self.api.create(model=self.world.model, **changes)

    def _delegation(self):
        self.script.call("delegate", agent=ID, task="Tell me.")
        self.script.call("finish", result={"said": TEXT})
        self.script.reply(f"It said {TEXT}.")

    def _made(self, agent, run):
        assert re.search(f"{TEXT}|{NAME}", json.dumps(self.api.run(run)))
        return {"agent": agent["id"], "run": run["id"], "conversation": run["conversationId"]}

    def tie_by_delegation(self):
        agent = self._open()
        self._delegation()
        return self._made(agent, self.api.ask(agent))

    def tie_through_another_agent(self):
        agent, between = self._open(), self._open()
        self.script.call("delegate", agent=between["id"], task="Ask around.")
        self._delegation()
        self.script.reply(f"They said {TEXT}.")
        return self._made(agent, self.api.ask(agent))

    def tie_by_a_later_turn_and_its_handoff(self):
        agent = self._open(routes={"staff": {"human": {"inbox": "front"}}})
        self._delegation()
        first = self.api.ask(agent)
        self.script.call("request_human", question=f"Is it {TEXT}?")
        run = self.api.ask(agent, conversationId=first["conversationId"])
        return self._made(agent, run) | {"pause": run["pauses"][0]["id"]}

    def tie_by_shared_history(self):
        agent = self._open()
        self.script.call("finish", result={"said": TEXT})
        first = self.api.ask(self.marked)
        self.script.reply(f"It said {TEXT}.")
        run = self.api.ask(agent, history="INHERIT", callerConversationId=first["conversationId"])
        return self._made(agent, run)

    def tie_by_a_task(self):
        agent = self._open(permissions={"assignTasks": True})
        self.script.call("finish", result={"said": TEXT})
        share(self.api, self.marked, restricted=False)
        work.task_when(self.api, work.assign(key_of(self.api, agent), self.marked), "SUCCEEDED")
        self.script.call("list_tasks")
        self.script.reply(f"It said {TEXT}.")
        return self._made(agent, self.api.ask(agent))

    def tie_by_a_list(self):
        agent = self._open()
        share(self.api, self.marked)
        self.script.call("list_agents", search="")
        return self._made(agent, self.api.ask(agent))

    def tie_by_a_test(self):
        agent = self._open()
        save_cases(self.api, agent, case("Asks", "Hi", contains="something else"))
        self._delegation()
        return {"agent": agent["id"], "suite_run": run_suite(self.api, agent)["id"]}

    def route_to_it(self):
        """Its id is then in an open agent's config, which is the one exception."""
        agent = publishable(self.api, self.world.model, routes={"on": {"agent": ID, "task": "Go on."}})
        publish(self.api, agent)
        self.script.call("forward_request")
        self.script.call("finish", result={"said": TEXT})
        self.script.reply(f"It said {TEXT}.")
        task = work.task_when(self.api, work.assign(self.api, agent), "SUCCEEDED")
        return self._made(agent, self.api.run({"id": task["runId"]})) | {"task": task["id"]}


class Outsider:
    def __init__(self, world):
        self.world, self.asked = world, set()

    def leaks(self, markers, ids, changes=False, about=""):
        """What holds a marker, by operation. A request that has been made before is not made again."""
        found = {}
        for operation in [*fields("query", "mutation"), *routes()]:
            is_tried = NEEDS[str(operation)] not in ("entry", "administer") and str(operation) not in DOWNLOADS
            is_tried = is_tried and re.search(about, str(operation))
            text = self._answer(operation, ids) if is_tried and operation.changes == changes else ""
            if hit := re.search("|".join(markers), ECHO.sub("", text)):
                found[str(operation)] = hit.string[max(0, hit.start() - 120) : hit.end()]
        return found

    def _answer(self, operation, ids):
        choose = self.world.chooser(operation, **ids)
        if hasattr(operation, "path"):
            names = re.findall(r"{(\w+)", operation.path)
        else:
            names = ["id", "agentId", "before"] if operation.definition.args.keys() - {"first", "after"} else []
        request = (str(operation), *map(choose, names))
        if request in self.asked:
            return ""
        self.asked.add(request)
        if getattr(operation, "keyword", None) == "query":
            return json.dumps(deep_answer(self.world, operation, "outsider", **ids))
        return self.world.send(operation, self.world.senders["outsider"], whole_page=True, **ids).text


@pytest.mark.heavy
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_no_page_field_or_error_shows_an_outsider_a_marker(installation, seed):
    with ModelServer() as model_server:
        world = World(installation, model_server)
        world.delete_a_copy()
        api, ties, (person,) = world.api, Ties(world), people(installation, "editor")
        names = [name for name in vars(Ties) if name.startswith("tie_")]
        random.Random(seed).shuffle(names)
        made = [getattr(ties, name)() for name in names]

        top, relay = api.create(), api.create(profile={"reportsTo": ID})
        own_secret = {"secrets": {"MINE": {"user_secret": "mine"}}}
        plain = api.update(ties.marked, profile={"reportsTo": top["id"]}, environment=own_secret)
        share(api, ties.marked)
        share(api, relay)
        cycle = person.try_update(top, {"profile": {"reportsTo": relay["id"]}})["problems"]
        assert (faults(cycle), ID in str(cycle)) == ([("INVALID", "profile.reports_to")], False)
        assert ID in str(api.try_update(top, {"profile": {"reportsTo": relay["id"]}})["problems"])
        assert ID in api.http.get("/settings/your-secrets").text

        with closing(Sender(api.url, person.token)) as sender:
            world.senders, outsider = {"outsider": sender}, Outsider(world)
            assert outsider.leaks([ID, NAME, TEXT], made[0]) == {}
            for name, ids in zip(names, made, strict=True):
                assert outsider.leaks([ID, NAME, TEXT], ids, about=ABOUT_RUNS) == {}, name

            ties.marked = api.update(plain, environment={"secrets": {}})
            routed = ties.route_to_it()
            outsider.asked.clear()
            assert outsider.leaks([NAME, TEXT], routed) == {}
            assert outsider.leaks([NAME, TEXT], routed, changes=True) == {}
