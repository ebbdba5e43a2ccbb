"""What an impact and its dialog forecast is what readiness and the request show afterwards."""

import random
import re
from dataclasses import dataclass

import pytest

from tests.support import memory, programs
from tests.support.installation import unique
from tests.support.mcp_servers import add_server

pytestmark = pytest.mark.own_catalog

NONE = {"mode": "NONE"}
LISTS = ("losing", "gaining", "naming", "noLongerReady")
PROBLEMS = "readiness { ready blockers { message } warnings { message } }"


def source(*names):
    functions = (f"@program(risk='read')\ndef {name}() -> str:\n    return 'done'\n" for name in names)
    return "from retinue import program\n" + "".join(functions)


def selected(*names, **more):
    return {"mode": "SELECTED", "allowed": list(names), **more}


def impact(api, kind, name, change="DELETE"):
    lists = " ".join(f"{field} {{ id }}" for field in LISTS)
    query = f"""query($k: CatalogKind!, $n: String!, $c: CatalogChange!) {{
        impact(kind: $k, name: $n, change: $c) {{ {lists} }} }}"""
    return {
        field: {agent["id"] for agent in agents} for field, agents in api.query(query, k=kind, n=name, c=change).items()
    }


def dialog(api, path):
    """The text of a delete dialog, with the part that it loads."""
    page = api.http.get(path, headers={"HX-Request": "true"}).text
    (address,) = re.findall(r'hx-get="([^"]*/impact[^"]*)"', page)
    return page + api.http.get(address.replace("&amp;", "&")).text


def test_deleting_what_is_off_or_fails_to_load_lists_the_agents_that_name_it(api, model):
    off, broken, skill = unique("off").replace("-", "_"), unique("broken").replace("-", "_"), unique("skill")
    programs.save(api, off, source(off))
    programs.save(api, broken, source(broken) + "def (")
    api.ok("createSkill", id=skill, description="Off", body="Off", categories=[skill])
    api.switch("PROGRAM", off, enabled=False)
    api.switch("SKILL", skill, enabled=False)
    paths = [f"/program-files/{off}.py/delete", f"/program-files/{broken}.py/delete", f"/skills/{skill}/delete"]
    assert all("No agent is affected" in dialog(api, path) for path in paths)

    agent = api.create(model=model, tools=selected(off, broken), skills=selected(categories=[skill]))
    for path in paths:
        text = dialog(api, path)
        assert (f'/agents/{agent["id"]}"' in text, "No agent is affected" in text) == (True, False)


def test_deleting_a_memory_space_or_its_project_says_which_agents_stop(api, model, tmp_path):
    shared, project = memory.add_space(api)["id"], unique("project")
    api.ok("createProject", id=project, folder=str(tmp_path))
    spaces = {"readSpaces": [shared, f"project:{project}"]}
    reader = api.create(model=model, memory={"mode": "READ_ONLY"} | spaces)
    dormant = api.create(model=model, memory=spaces)
    expected = {"losing": {reader["id"]}, "gaining": set(), "naming": {dormant["id"]}, "noLongerReady": {reader["id"]}}
    assert impact(api, "MEMORY_SPACE", shared) == impact(api, "PROJECT", project) == expected
    assert "1 agent would stop being ready" in dialog(api, f"/memory/{shared}/delete")
    assert api.agent(reader["id"])["readiness"]["ready"]


def test_deleting_a_file_says_who_gains_the_programs_of_one_that_waited_for_its_name(api, model):
    taken, extra = unique("taken").replace("-", "_"), unique("extra").replace("-", "_")
    first = programs.save(api, taken, source(taken))
    assert programs.save(api, extra, source(taken, extra))["error"]
    agent = api.create(model=model, tools=selected(extra))
    assert agent["id"] in impact(api, "PROGRAM_FILE", first["name"])["gaining"]
    api.ok("deleteProgramFile", name=first["name"], expectedHash=first["hash"])
    assert api.agent(agent["id"])["readiness"]["warnings"] == []


@dataclass(frozen=True)
class Seen:
    """One head or live version, as readiness and a request to its model show it."""

    ready: bool
    problems: frozenset
    has: frozenset  # Its tools and skills. Nothing while it is not ready.


class Generated:
    """A small catalog with something of each kind, and random agents that use it, of which some are live."""

    def __init__(self, api, model, model_server, folder, seed):
        self.api, self.model_server = api, model_server
        self.random = random.Random(seed)
        self.stem = stem = f"made{seed}"
        self.file = programs.save(api, stem, source(f"{stem}_a", f"{stem}_b"))
        api.ok("createApplication", name=f"{stem}_app", description="The date.", command=["date"])
        api.ok("createSkill", id=stem, description=f"About {stem}", body="Body")
        add_server(api, folder, {"id": stem}, numbered=2)
        api.ok("createPreset", id=stem, include=[{"name": f"{stem}_b"}, {"name": f"{stem}__tool_0000"}])
        self.space = memory.add_space(api)["id"]
        self.agents = [api.create(model=model, **self.config()) for _ in range(5)]
        self.states = [(agent["id"], "HEAD") for agent in self.agents]
        for agent in self.agents[:2]:
            api.ok("publishAgent", id=agent["id"], expectedRevision=1)
            api.update(agent, **self.config())
            self.states.append((agent["id"], "LIVE"))

    def config(self):
        def some(*choices):
            return [choice for choice in choices if self.random.random() < 0.4]

        stem = self.stem
        servers = some(stem, f"{stem}__tool_0001")
        return {
            "tools": selected(*some(f"{stem}_a", f"{stem}_app"), presets=some(stem), disabled=some(f"{stem}_b")),
            "skills": selected(*some(stem)),
            "mcp": selected(*servers, required=some(stem) if servers else []),
            "memory": {"mode": "READ_ONLY", "readSpaces": ["self", *some(self.space)]},
        }

    def changes(self):
        """Entries are switched off and on, and then all are deleted, some of them while they are off."""
        stem = self.stem
        entries = [("PROGRAM", f"{stem}_a"), ("PROGRAM", f"{stem}_app"), ("SKILL", stem), ("MCP_SERVER", stem)]
        off = self.random.sample(entries, 2)
        yield from ((*entry, "DISABLE") for entry in off)
        yield (*off[0], "ENABLE")
        yield (*self.random.choice(entries), "RESTRICT")
        deleted = [*entries[1:], ("PROGRAM_FILE", self.file["name"]), ("PRESET", stem), ("MEMORY_SPACE", self.space)]
        yield from ((*entry, "DELETE") for entry in self.random.sample(deleted, len(deleted)))

    def make(self, kind, name, change):
        if change != "DELETE":
            values = {"restricted": True} if change == "RESTRICT" else {"enabled": change == "ENABLE"}
            self.api.switch(kind, name, **values)
        elif kind == "PROGRAM_FILE":
            self.api.ok("deleteProgramFile", name=name, expectedHash=self.file["hash"])
        elif kind == "PROGRAM":
            self.api.ok("deleteApplication", name=name, expectedRevision=1)
        else:
            self.api.ok(f"delete{kind.title().replace('_', '')}", id=name, expectedRevision=1)

    def see(self, agent_id, target):
        readiness = self.api.ok("resolve", PROBLEMS, agentId=agent_id, target=target)["readiness"]
        problems = frozenset(problem["message"] for problem in (*readiness["blockers"], *readiness["warnings"]))
        if not readiness["ready"]:
            return Seen(False, problems, frozenset())
        assert self.api.ask({"id": agent_id}, target=target)["status"] == "SUCCEEDED"
        return Seen(True, problems, frozenset(self.model_server.requests[-1].tools))

    def look(self):
        return [self.see(*state) for state in self.states]


@pytest.mark.parametrize("seed", range(2))
def test_what_an_impact_forecasts_is_what_readiness_and_the_request_show(api, model, model_server, tmp_path, seed):
    generated = Generated(api, model, model_server, tmp_path, seed)
    ours = {agent["id"] for agent in generated.agents}
    before = generated.look()
    forecast_kinds = set()
    for kind, name, change in generated.changes():
        forecast = {field: agents & ours for field, agents in impact(api, kind, name, change).items()}
        shown = api.http.get("/catalog/switch", params={"kind": kind.lower(), "name": name, "change": change.lower()})
        generated.make(kind, name, change)
        after = generated.look()
        steps = [(agent, old, new) for (agent, _), old, new in zip(generated.states, before, after, strict=True)]

        listed = set().union(*forecast.values())
        assert set(re.findall(r'/agents/([^"]+)"', shown.text)) & ours == listed
        assert forecast["noLongerReady"] == {agent for agent, old, new in steps if old.ready and not new.ready}
        assert {agent for agent, old, new in steps if new.problems - old.problems} <= listed
        # No request is made for what is not ready, and a preset's tools may be named beside it.
        judged = ours - {agent for agent, old, new in steps if not (old.ready and new.ready)}
        lost = {agent for agent, old, new in steps if old.has - new.has} & judged
        gained = {agent for agent, old, new in steps if new.has - old.has} & judged
        assert lost <= forecast["losing"] if kind == "PRESET" else lost == forecast["losing"] & judged, (kind, change)
        assert gained == forecast["gaining"] & judged, (kind, change)
        forecast_kinds |= {field for field, agents in forecast.items() if agents}
        before = after
    assert forecast_kinds >= {"losing", "noLongerReady"}
