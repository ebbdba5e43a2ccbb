import json

import pytest

from tests.support.documents import apply, document
from tests.support.installation import unique
from tests.support.publishing import FINISH, live_version, publish, publishable

pytestmark = pytest.mark.heavy

BARE = {section: {"mode": "none"} for section in ("tools", "skills", "mcp")}


def test_a_folder_is_published_sub_agents_first_and_all_or_nothing(shared, server, api, model, tmp_path):
    parent, sub, file_set = {"id": unique("a-desk")}, {"id": unique("z-billing")}, unique("set")
    remote = {"RETINUE_URL": server.url, "RETINUE_TOKEN": shared.token}

    def write(**sub_fields):
        own = {"name": "Agent", "model": model, **BARE}
        texts = [
            document("Agent", **parent, **own, routes={"bill": {"agent": sub["id"]}}),
            document("Agent", **sub, **own, **sub_fields),
        ]
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.yaml").write_text(text)
        return texts

    def command(*options, status=0):
        return shared.cli("publish", str(tmp_path), "--set", file_set, *options, env=remote, status=status)

    assert apply(api, *write(), fileSet=file_set)["problems"] == []
    assert f"{parent['id']}: NOT_READY: routes.bill.agent" in command(status=1)
    texts = write(finish=FINISH)
    assert "retinue apply" in command(status=1)
    assert [live_version(api, agent) for agent in (parent, sub)] == [None, None]

    apply(api, *texts, fileSet=file_set)
    published = json.loads(command("--json"))
    assert [(entry["agent"], entry["version"]["number"]) for entry in published] == [(sub, 1), (parent, 1)]


def test_one_agent_is_published_listed_and_rolled_back(shared, server, api, model):
    def command(*arguments, status=0):
        return shared.cli(*arguments, "--url", server.url, env={"RETINUE_TOKEN": shared.token}, status=status)

    agent = api.update(publish(api, publishable(api, model)), systemPrompt="Second")
    assert command("publish", agent["id"]) == f"Published revision 2 of {agent['id']} as version 2.\n"
    assert command("agents", "rollback", agent["id"]) == f"Version 1 of {agent['id']} is live.\n"
    rows = [line.split() for line in command("agents", "versions", agent["id"]).splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("2", "withdrawn"), ("1", "live")]
    assert "no version to go back to" in command("agents", "rollback", agent["id"], status=1)
