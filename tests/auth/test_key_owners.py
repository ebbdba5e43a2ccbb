"""A key lasts as long as its owner's access."""

import re

import pytest

from tests.support.client import Client, faults
from tests.support.installation import unique
from tests.support.protocols import request, with_key
from tests.support.publishing import publish, publishable
from tests.support.sharing import people, share
from tests.support.visitors import Visitor, embed_key, knock

pytestmark = pytest.mark.postgres


class Keys:
    """A published agent, with an invoke key and an embed key that one user has made."""

    def __init__(self, server, model, owner):
        self.server, self.owner = server, owner
        self.agent = with_key(owner, publish(server.api, publishable(server.api, model)))
        self.embed = embed_key(owner, self.agent)
        self.ids = [key["id"] for key in self.listed()]

    def listed(self):
        found = self.server.api.agent(self.agent["id"], "apiKeys { id owner state } embedKeys { id owner state }")
        return found["apiKeys"] + found["embedKeys"]

    def state(self):
        """Their one owner and state as listed, after checking that the entries agree with it."""
        ((owner, state),) = {(key["owner"], key["state"]) for key in self.listed()}
        answers = request(self.server, self.agent, "GET", "/v1/models"), knock(self.server, self.embed)
        assert [answer.is_success for answer in answers] == [state == "WORKING"] * 2
        return owner, state


@pytest.fixture
def keys(shared, server, model):
    return Keys(server, model, *people(shared, "editor"))


def revision_of(api, user):
    return next(each["revision"] for each in api.query("{ users { id revision } }") if each["id"] == user.id)


def update_user(api, user, **changes):
    api.ok("updateUser", id=user.id, expectedRevision=revision_of(api, user), **changes)


def in_group(api, keys):
    group = api.ok("createGroup", "group { id }", name=unique("team"), userIds=[keys.owner.id])["group"]["id"]
    share(api, keys.agent, (group, "write"))
    return group


def offered(page):
    return re.findall(r'name="take_over" value="(\w+)"', page.text)


@pytest.mark.parametrize("loss", ["disabled", "role", "share", "membership", "group"])
def test_a_key_stops_with_its_owners_access_and_only_a_new_owner_revives_it(api, keys, loss):
    owner, group = keys.owner, in_group(api, keys)
    assert keys.state() == (owner.name, "WORKING")
    {
        "disabled": lambda: update_user(api, owner, disabled=True),
        "role": lambda: update_user(api, owner, role="VIEWER"),
        "share": lambda: share(api, keys.agent, (group, "read")),
        "membership": lambda: api.ok("updateGroup", id=group, expectedRevision=1, userIds=[]),
        "group": lambda: api.ok("deleteGroup", id=group, expectedRevision=1),
    }[loss]()
    assert keys.state() == (owner.name, "STOPPED")

    update_user(api, owner, disabled=False, role="EDITOR")
    share(api, keys.agent, restricted=False)
    assert keys.state() == (owner.name, "STOPPED")
    for path in (f"/agents/{keys.agent['id']}/publish", f"/agents/{keys.agent['id']}/advanced", "/settings/keys"):
        page = api.http.get(path).text
        assert (owner.name in page, "Stopped" in page, f"{keys.ids[0]}/take-over" in page) == (True, True, True), path

    api.ok("takeOverKeys", ids=keys.ids)
    assert keys.state() == ("admin", "WORKING")


def test_a_stopped_embed_key_shuts_out_the_visitors_that_it_has_let_in(server, api, keys):
    visitor = Visitor(server, keys.embed)
    headers = {"Authorization": f"Bearer {visitor.token}"}
    assert api.http.get("/widget/conversation", headers=headers).status_code == 200
    update_user(api, keys.owner, role="RESPONDER")
    assert api.http.get("/widget/conversation", headers=headers).status_code == 404


def test_a_key_that_acts_as_its_agent_needs_an_owner_who_is_still_an_admin(shared, server, api, model):
    keys = Keys(server, model, *people(shared, "admin"))
    made = keys.owner.ok("createApiKey", "token", agentId=keys.agent["id"], name="own", scope="AGENT")
    acting = Client(api.url, made["token"])
    assert acting.agent(keys.agent["id"], "id")
    update_user(api, keys.owner, role="EDITOR")
    assert acting.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401
    owned = api.query("query($id: ID) { ownedKeys(ownerId: $id) { scope state } }", id=keys.owner.id)
    assert [(key["scope"], key["state"]) for key in owned] == [
        ("INVOKE", "WORKING"),
        (None, "WORKING"),
        ("AGENT", "STOPPED"),
    ]
    assert "take-over" in shared.cli("doctor")
    shared.cli("keys", "take-over", api.agent(keys.agent["id"], "apiKeys { id }")["apiKeys"][1]["id"])
    assert acting.agent(keys.agent["id"], "id")


@pytest.mark.parametrize("dialog", ["user", "share", "group", "delete group"])
def test_the_dialog_that_takes_access_away_lists_the_keys_and_takes_them_over_with_the_change(api, keys, dialog):
    group = in_group(api, keys)
    path, form = {
        "user": (f"/settings/users/{keys.owner.id}", {"role": "editor", "disabled": "on"}),
        "share": (f"/agents/{keys.agent['id']}/share", {"restricted": "on"}),
        "group": (f"/settings/groups/{group}", {"name": unique("team")}),
        "delete group": (f"/settings/groups/{group}/delete", {}),
    }[dialog]
    page = api.http.get(path)
    assert offered(page) == keys.ids
    ((field, revision),) = re.findall(r'name="(expected_\w+)" value="(\d+)"', page.text)
    form["take_over"] = keys.ids

    assert api.http.post(path, data=form | {field: int(revision) + 1}).status_code == 409
    assert keys.state() == (keys.owner.name, "WORKING")
    assert api.http.post(path, data=form | {field: revision}).status_code == 303
    assert keys.state() == ("admin", "WORKING")


def test_a_group_is_not_said_to_stop_a_key_whose_owner_has_another_share(api, keys):
    def relying():
        groups = api.query("{ groups { id relyingKeys { id } } }")
        return [key["id"] for each in groups if each["id"] == group for key in each["relyingKeys"]]

    group = in_group(api, keys)
    assert relying() == keys.ids
    share(api, keys.agent, (group, "write"), (keys.owner, "write"))
    assert relying() == []
    api.ok("deleteGroup", id=group, expectedRevision=1)
    assert keys.state() == (keys.owner.name, "WORKING")


def test_an_editor_is_told_of_the_keys_and_cannot_take_them_over(shared, keys):
    (other,) = people(shared, "editor")
    page = other.http.get(f"/agents/{keys.agent['id']}/share")
    assert (keys.agent["keyName"] in page.text, offered(page)) == (True, [])
    assert faults(other.send("takeOverKeys", ids=keys.ids)) == [("FORBIDDEN", None)]


def test_an_expiring_token_neither_makes_nor_takes_over_a_key_that_outlasts_it(api, keys):
    made = api.ok("createApiToken", "token apiToken { expiresAt }", name="short", expiresIn="1h")
    short, of_it = Client(api.url, made["token"]), {"agentId": keys.agent["id"], "name": "new"}
    assert faults(short.send("createApiKey", expiresIn="2h", **of_it)) == [("FORBIDDEN", "expires_in")]
    assert short.ok("createApiKey", "apiKey { expiresAt }", **of_it)["apiKey"] == made["apiToken"]
    assert short.ok("createEmbedKey", "embedKey { expiresAt }", origins=[], **of_it)["embedKey"] == made["apiToken"]
    assert faults(short.send("takeOverKeys", ids=keys.ids)) == [("FORBIDDEN", "ids")]
    assert faults(api.send("takeOverKeys", ids=[*keys.ids, "token_none"])) == [("NOT_FOUND", "ids")]
    assert {key["owner"] for key in keys.listed() if key["id"] in keys.ids} == {keys.owner.name}


def test_enabling_a_user_again_revives_no_token(shared, api):
    (user,) = people(shared, "editor")
    update_user(api, user, disabled=True)
    update_user(api, user, disabled=False)
    assert user.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401
    assert user.name not in [token["user"] for token in api.query("{ apiTokens { user } }")]
