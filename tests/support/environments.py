"""Short ways to set up projects, and agents that have a shell."""

from tests.support.client import results
from tests.support.installation import eventually, unique


def add_project(api, parent, **fields):
    """Its id, and its new folder."""
    project = unique("project")
    (parent / project).mkdir()
    api.ok("createProject", id=project, folder=str(parent / project), **fields)
    return project, parent / project


def add_profile(api, **fields):
    return api.ok("createEnvironmentProfile", "profile { id }", id=unique("profile"), **fields)["profile"]["id"]


def with_shell(api, model, *more_tools, **environment):
    api.switch("PROGRAM", "shell", enabled=True)
    tools = {
        "mode": "SELECTED",
        "allowed": ["shell", *more_tools],
        "resources": {"shell": {"permission": "always_allow"}},
    }
    return api.create(model=model, tools=tools, environment=environment)


def shell(api, model_server, agent, *commands):
    """What each command gave."""
    model_server.reply("", calls=[("shell", {"command": command}) for command in commands])
    return results(api.ask(agent))


def finish_after(api, model_server, agent, calls, change):
    """The results of calls that a run makes after a change during its first round."""
    gate = model_server.hold("One moment", calls=calls)
    asked = len(model_server.requests)
    run = api.start(agent)
    eventually(lambda: len(model_server.requests) > asked)
    change()
    gate.set()
    return results(api.wait(run))
