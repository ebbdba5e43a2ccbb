"""`channels` and `channel_operations`, in one document, in files and in the editor."""

import jsonschema
import pytest
import yaml

from retinue.documents.export import export_agents
from retinue.documents.schema import document_schema
from retinue.wiring import operator
from tests.documents.test_editing import typed
from tests.documents.test_many_documents import pulled
from tests.support.chat_services import CHANNEL
from tests.support.client import faults
from tests.support.documents import apply, apply_one, document, done, plan, plan_one
from tests.support.installation import eventually, unique


def channels(api, agent):
    return {channel["id"]: channel for channel in api.agent(agent["id"], f"channels {{ {CHANNEL} }}")["channels"]}


def setup(name, action, **more):
    return {"id": name, "input": {"action": action, **more}}


def test_a_plan_asks_the_provider_nothing_and_an_apply_connects_and_shows_no_credential(
    shared, api, telegram, receiver
):
    agent, token = api.create(), telegram.credentials["botToken"]
    operations = {
        "create": [
            {"provider": "telegram", "settings": {"address": telegram.url}},
            {"provider": "webhook", "id": "crm", "settings": {"address": receiver.url}},
        ],
        "setup": [setup("telegram", "configure", credentials={"bot_token": token}), setup("crm", "configure")],
    }
    text = document("Agent", id=agent["id"], channel_operations=operations)
    planned = plan_one(api, text)
    assert (len(done(planned)), channels(api, agent), telegram.requests, planned["receipts"]) == (4, {}, [], [])

    applied = apply_one(api, text, agent)
    assert applied["receipts"][0]["token"].startswith("whsec_")
    eventually(lambda: channels(api, agent)["telegram"]["state"] == "CONNECTED")
    shown = applied["agent"]["yaml"]
    assert [row["id"] for row in yaml.safe_load(shown)["spec"]["channels"]] == ["crm", "telegram"]
    assert (applied["agent"]["revision"], done(apply_one(api, shown, agent))) == (1, [])
    for written in (text, shown):
        jsonschema.validate(yaml.safe_load(written), document_schema())
    everything = f"{planned} {applied['operations']} {shown} {shared.dump()}"
    assert not any(secret in everything for secret in (token, applied["receipts"][0]["token"]))


def test_rows_keep_what_they_omit_and_lose_what_their_lists_lack(api):
    agent, settings = api.create(), {"allow_direct_messages": False, "communication_instructions": "Be brief."}
    rows = [{"id": "a", "provider": "webhook", "settings": settings, "rooms": [{"id": "r1"}, {"id": "r2"}]}]
    done(apply_one(api, {"channels": [*rows, {"id": "b", "provider": "slack"}]}, agent))
    assert done(apply_one(api, {"channels": [{"id": "b"}, {"id": "a"}]}, agent)) == []

    row = {"id": "a", "settings": {"allow_direct_messages": None}, "rooms": [{"id": "r2"}]}
    summaries = [operation["summary"] for operation in apply_one(api, {"channels": [row]}, agent)["operations"]]
    assert 'Remove the channel "b", with its credentials and links' in summaries
    (saved,) = channels(api, agent).values()
    assert (saved["settings"]["allowDirectMessages"], saved["settings"]["communicationInstructions"]) == (
        True,
        "Be brief.",
    )
    assert [room["enabled"] for room in saved["rooms"]] == [False, True]


REMOVE, REVOKE = setup("a", "remove"), {"channel_id": "a", "person_id": "1"}
CONFLICTS = [
    ({"channels": [{"id": "a", "name": "New"}]}, {"setup": [REMOVE]}, "channel_operations.setup[0]"),
    ({"channels": []}, {"setup": [setup("a", "configure")]}, "channel_operations.setup[0]"),
    ({"channels": []}, {"revoke_identity_links": [REVOKE]}, "channel_operations.revoke_identity_links[0]"),
    ({}, {"setup": [REMOVE], "revoke_identity_links": [REVOKE]}, "channel_operations.revoke_identity_links[0]"),
    ({}, {"setup": [setup("a", "pause"), REMOVE]}, "channel_operations.setup[1]"),
    ({}, {"revoke_identity_links": [REVOKE, REVOKE]}, "channel_operations.revoke_identity_links[1]"),
    ({}, {"create": [{"provider": "slack"}], "setup": [setup("b", "pause")]}, "channel_operations.setup[0].id"),
    ({}, {"setup": [setup("a", "pause", credentials={})]}, "channel_operations.setup[0].input.credentials"),
    ({"channels": [{"id": "a", "provider": "slack"}]}, {}, "channels[0].provider"),
    ({"channels": [{"id": "a"}, {"id": "a"}]}, {}, "channels[1].id"),
    ({"channels": [{"id": "renamed", "provider": "webhook", "revision": 1}]}, {}, "channels[0].id"),
    ({"channels": [{"id": "a", "revision": 7, "name": "Stale"}]}, {}, "channels[0].revision"),
    ({"channels": [{"id": "a", "settings": {"colour": None}}]}, {}, "channels[0].settings.colour"),
]


def test_operations_that_conflict_are_refused_and_nothing_is_written(api):
    agent = api.create()
    api.ok("createChannel", agentId=agent["id"], provider="WEBHOOK", id="a")
    before = channels(api, agent)
    for fields, operations, path in CONFLICTS:
        refused = apply_one(api, fields | {"channel_operations": operations, "description": "Not saved"}, agent)
        assert [at for _, at in faults(refused)] == [path]
    assert (channels(api, agent), api.agent(agent["id"])["revision"]) == (before, 1)


def test_files_declare_channels_again_and_again_notice_drift_and_take_no_operations(api):
    agent, row = {"id": unique("filed")}, {"id": "crm", "provider": "webhook", "name": "CRM"}
    text = document("Agent", **agent, name="Filed", channels=[row])
    done(apply(api, text))
    assert done(plan(api, text)) == []
    api.ok("updateChannel", agentId=agent["id"], id="crm", expectedRevision=1, name="Changed here")
    assert faults(plan(api, text)) == [("CONFLICT", "channels")]
    once = document("Agent", **agent, name="Filed", channel_operations={"setup": [setup("crm", "pause")]})
    assert ("INVALID", "channel_operations") in faults(plan(api, once))


@pytest.mark.parametrize("meanwhile", ["added", "changed"])
def test_a_draft_masks_a_credential_and_undoes_nothing_that_was_done_meanwhile(api, slack, meanwhile):
    agent, (token, secret) = api.create(), slack.credentials.values()
    api.ok("createChannel", agentId=agent["id"], provider="SLACK", settings={"address": slack.url})
    base = api.agent(agent["id"], "yaml")["yaml"]
    operation = "  channel_operations: {{setup: [{{id: slack, input: {{action: configure, credentials: {}}}}}]}}\n"
    credentials = "{{bot_token: '{}', signing_secret: '{}'}}"
    typed(api, agent, base + operation.format(credentials.format(token, secret)), base)
    masked = base + operation.format(credentials.format("***REDACTED***", "***REDACTED***"))
    edited = masked.replace("name: Slack", "name: Team").replace("configure", "reconnect")
    assert 'Reconnect the channel "slack"' in typed(api, agent, edited, masked)
    page = api.http.get(f"/agents/{agent['id']}/advanced").text
    assert ("name: Team" in page, token in page, secret in page) == (True, False, False)

    if meanwhile == "changed":
        api.ok("updateChannel", agentId=agent["id"], id="slack", expectedRevision=1, name="Theirs")
        assert faults(api.send("saveDraft", id=agent["id"])) == [("CONFLICT", "channels[0].revision")]
        return
    api.ok("createChannel", agentId=agent["id"], provider="WEBHOOK")
    api.ok("saveDraft", id=agent["id"])
    eventually(lambda: channels(api, agent)["slack"]["state"] == "CONNECTED")
    assert [channel["name"] for channel in channels(api, agent).values()] == ["Team", "Webhook"]


def test_a_stale_list_removes_no_channel_that_was_set_up_meanwhile(api, receiver):
    agent = api.create()
    api.ok("createChannel", agentId=agent["id"], provider="SLACK")
    stale = api.agent(agent["id"], "yaml")["yaml"]
    receiver.attach(api, agent)

    assert faults(apply_one(api, stale, agent)) == [("CONFLICT", "channels")]
    assert receiver.channel["state"] == "CONNECTED"
    rows, removal = [{"id": "slack"}, {"id": receiver.id}], {"setup": [setup(receiver.id, "remove")]}
    done(apply_one(api, {"channels": rows, "channel_operations": removal}, agent))
    assert list(channels(api, agent)) == ["slack"]


def test_a_pull_brings_a_new_channel_to_the_file_and_an_export_has_none(shared, api, receiver):
    agent = {"id": unique("filed")}
    done(apply(api, text := document("Agent", **agent, name="Filed", channels=[{"id": "a", "provider": "slack"}])))
    assert pulled(api, text)["edits"] == []
    receiver.attach(api, agent)
    assert faults(plan(api, text)) == [("CONFLICT", "channels")]

    (edit,) = pulled(api, text)["edits"]
    assert [row["id"] for row in edit["value"]] == ["a", receiver.id]
    assert receiver.credentials["signingSecret"] not in str(edit)
    text = document("Agent", **agent, name="Filed", channels=edit["value"])
    assert (pulled(api, text)["edits"], done(plan(api, text))) == ([], [])
    with shared.database() as database, database.reading() as session:
        (file,) = export_agents(session, operator(session), [agent["id"]])
    assert "channels" not in file.text
