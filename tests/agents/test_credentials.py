import json

from retinue.catalog.secrets.store import reveal
from tests.support.client import faults
from tests.support.installation import unique

TOKEN = "routes.carrier.a2a.auth.token"


def remote(token, card="https://carrier.example/card.json", name="carrier"):
    return {name: {"a2a": {"card_url": card, "auth": {"kind": "bearer", "token": token}}}}


def token_of(api, agent):
    return api.agent(agent["id"])["document"]["routes"]["carrier"]["a2a"]["auth"]["token"]


def test_plain_secrets_become_sealed_references_and_are_nowhere_else(api, shared):
    signing, first, second, client = (unique("plain-value") for _ in range(4))
    oauth = {"card_url": "https://bank.example", "auth": {"kind": "oauth_client_credentials", "client_secret": client}}
    routes = {"bank": {"a2a": oauth}}
    changes = {"verifiers": {"site": {"kind": "host_jwt", "secret": signing}}, "routes": routes | remote(first)}
    request = {"name": unique("agent"), "changes": changes, "idempotencyKey": unique("key")}
    agent, again = (api.ok("createAgent", "agent { id revision document }", **request)["agent"] for _ in range(2))
    assert agent == again
    assert agent["document"]["verifiers"]["site"]["secret"] == {"secret": f"{agent['id']}.site.secret"}

    assert api.update(agent, routes=routes | remote(first))["revision"] == 1
    assert api.update(agent, routes=remote(second))["revision"] == 2
    assert token_of(api, agent) == {"secret": f"{agent['id']}.carrier.token-2"}

    conflict = api.send(
        "updateAgent", "conflicts { submitted }", id=agent["id"], expectedRevision=1, changes={"routes": remote(first)}
    )
    assert conflict["conflicts"] == [{"submitted": remote("***REDACTED***")}]
    names = ("site.secret", "carrier.token", "carrier.token-2", "bank.client_secret")
    with shared.database() as database, database.reading() as session:
        values = [reveal(session, f"{agent['id']}.{name}") for name in names]
    assert values == [signing, first, second, client]
    assert "plain-value" not in shared.dump()


def test_only_an_admin_gives_binds_or_redirects_a_secret(api, server):
    editor, agent = server.user("editor"), api.create(routes=remote(plain := unique("plain-value")))
    bound = token_of(api, agent)

    def attempt(**changes):
        return faults(editor.send("updateAgent", id=agent["id"], expectedRevision=1, changes=changes))

    for routes in (remote(plain), remote({"secret": "another"}), remote(bound, "https://elsewhere.example")):
        assert attempt(routes=routes) == [("FORBIDDEN", TOKEN)]
    assert attempt(verifiers={"v": {"kind": "host_jwt", "secret": bound}}) == [("FORBIDDEN", "verifiers.v.secret")]
    assert attempt(routes=remote("***REDACTED***")) == [("INVALID", TOKEN)]
    assert faults(editor.send("duplicateAgent", id=agent["id"])) == [("FORBIDDEN", TOKEN)]
    assert attempt(routes=remote(bound, name="renamed"), description="Edited") == []


def test_a_draft_hides_its_plain_secret_and_does_not_run_before_it_is_saved(api, agent, shared):
    routes = remote(unique("plain-value"))
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"routes": routes})
    draft = api.agent(agent["id"], "draft { changes { after } problems { path } }")["draft"]
    assert draft == {"changes": [{"after": remote("***REDACTED***")}], "problems": []}
    pages = ("dialogs/review", "flow", "advanced")
    review, view, yaml = (api.http.get(f"/agents/{agent['id']}/{page}").text for page in pages)
    assert "***REDACTED***" in review
    assert "Saving seals it" in view

    selections = {"agentId": agent["id"], "draft": True}, {"config": {"routes": routes}}
    refused = [api.send("startRun", message="Hello", **selection) for selection in selections]
    assert [faults(answer) for answer in refused] == [[("INVALID", TOKEN)]] * 2
    assert "Save first" in refused[0]["problems"][0]["message"]

    api.ok("saveDraft", id=agent["id"])
    assert token_of(api, agent) == {"secret": f"{agent['id']}.carrier.token"}
    assert "plain-value" not in review + view + yaml + json.dumps(refused) + shared.dump()


def test_a_document_with_a_plain_secret_is_planned_and_applied_without_showing_it(api, shared):
    agent = api.create()
    text = json.dumps({"routes": remote(unique("plain-value"))})
    request = {"text": text, "agentId": agent["id"], "expectedRevision": 1}
    plan = api.ok("planDocument", "operations { summary after }", **request)
    applied = api.ok("applyDocument", "operations { summary after }", **request, idempotencyKey=unique("key"))
    assert [operation["after"] for operation in plan["operations"]] == [remote("***REDACTED***"), None]
    assert token_of(api, agent) == {"secret": f"{agent['id']}.carrier.token"}
    assert "plain-value" not in json.dumps([plan, applied]) + shared.dump()
