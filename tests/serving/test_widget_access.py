"""Embed keys, visitor tokens and rates."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlmodel import select

from retinue.core import clock
from retinue.core.data.canonical import text_hash
from retinue.serving.callers import Unauthenticated
from retinue.serving.widget.tables import VisitorRow
from retinue.serving.widget.visitors import find_visitor, forget_visitors
from tests.support.client import Client, faults
from tests.support.publishing import at, publish, publishable
from tests.support.visitors import KEY, ORIGIN, Visitor, embed_key, embedded, knock

OTHER = "https://help.example"
ALLOW = "access-control-allow-origin"
STAFF = {"staff": {"when": {"slot": "stuck", "eq": True}, "human": {"timeout": "2d"}}}
HANDS_OFF = {"state": {"stuck": {"type": "boolean"}}, "routes": STAFF}


def test_a_key_opens_a_published_agent_to_its_exact_origins_and_the_live_versions(server, api, model):
    agent = publishable(api, model, profile={"display": "Front desk"})
    key = embed_key(api, agent, "HTTPS://Shop.example:443/", ORIGIN)
    assert key["origins"] == [ORIGIN]
    assert key["snippet"] == f'<script src="{server.url}/widget/widget.js" data-key="{key["id"]}" async></script>'
    assert api.agent(agent["id"], f"embedKeys {{ {KEY} }}")["embedKeys"] == [key]
    assert [knock(server, key, route=route).status_code for route in ("appearance", "visitors")] == [404, 404]

    agent = api.update(publish(api, agent), publish={"origins": [OTHER]}, profile={"display": "Unpublished"})
    look = knock(server, key, route="appearance")
    assert (look.json()["name"], look.headers[ALLOW]) == ("Front desk", ORIGIN)
    assert not {"set-cookie", "access-control-allow-credentials"} & {*knock(server, key).headers}
    for origin in (OTHER, "http://shop.example", f"{ORIGIN}:8443", f"{ORIGIN}.example", "null", server.url, None):
        refused = knock(server, key, origin)
        assert (refused.status_code, ALLOW in refused.headers) == (403, False)

    publish(api, agent)
    here, there = Visitor(server, key), Visitor(server, key, OTHER)
    assert here.request("GET", "conversation", headers={"Origin": OTHER}).status_code == 403
    change = {"agentId": agent["id"], "id": key["id"], "expectedRevision": 1}
    assert faults(api.send("updateEmbedKey", **change, origins=["*.example"])) == [("INVALID", "origins[0]")]
    assert here.status == 200
    api.ok("updateEmbedKey", **change, origins=[])
    assert (here.status, there.status) == (403, 200)
    assert faults(api.send("updateEmbedKey", **change, name="Late")) == [("CONFLICT", "expected_revision")]
    twin = api.send("createEmbedKey", agentId=agent["id"], name=key["name"], origins=[])
    assert faults(twin) == [("CONFLICT", "name")]


def test_revoking_a_key_ends_its_tokens_streams_and_runs_at_once(server, api, model, model_server):
    agent, key = embedded(api, model, tools={"mode": "SELECTED", "allowed": ["list_agents"]})
    visitor, bystander = Visitor(server, key), Visitor(server, embed_key(api, agent))
    assert faults(api.send("revokeEmbedKey", agentId="general", id=key["id"])) == [("NOT_FOUND", "id")]
    gate = model_server.hold("One moment", calls=[("list_agents", {})])
    turn = visitor.say()
    with visitor.events(turn) as events:
        next(events)
        api.ok("revokeEmbedKey", agentId=agent["id"], id=key["id"])
        gate.set()
        assert {name for name, _ in events} <= {"edit"}  # Words may still come for a moment.
    ended = api.wait(turn)  # The stream cancels it, if that learns of the revocation first.
    assert ended["status"] == "CANCELLED" or "revoked" in ended["problem"]["message"]
    assert (visitor.status, knock(server, key).status_code, bystander.status) == (401, 404, 200)


def test_a_key_outlasts_its_makers_sign_in_and_goes_with_its_agent(server, api, model):
    agent, editor = publish(api, publishable(api, model)), server.user("editor")
    key = embed_key(editor, agent)
    api.ok("updateUser", id=editor.id, expectedRevision=1, password="another password")
    visitor = Visitor(server, key)
    copy = api.ok("duplicateAgent", "agent { embedKeys { id } }", id=agent["id"])["agent"]
    assert copy["embedKeys"] == []
    assert "1 embed key" in api.agent(agent["id"], "deletion { owned }")["deletion"]["owned"]
    api.ok("deleteAgent", **at(agent))
    assert (visitor.status, knock(server, key).status_code) == (401, 404)


def test_a_token_reads_nothing_of_anothers_and_no_credential_stands_in_for_another(server, api, model, model_server):
    agent, key = embedded(api, model, **HANDS_OFF)
    owner, other = Visitor(server, key), Visitor(server, key)
    answered = owner.ask("MARK-private")
    model_server.call("set_stuck", value=True)
    model_server.call("request_human", question="MARK-for-staff")
    waiting = owner.ask()
    other.ask()
    attempts = [
        other.request("GET", f"turns/{answered['id']}/events"),
        other.post(f"turns/{answered['id']}/rating", rating="up"),
        other.post(f"turns/{answered['id']}/speech"),
        other.post(f"turns/{waiting['id']}/cancel"),
        *(anyone.post(f"inputs/{waiting['waiting']['id']}", value="Yes") for anyone in (other, owner)),
    ]
    assert [attempt.status_code for attempt in attempts] == [404] * 6
    assert (len(other.turns), "MARK" in other.seen + model_server.requests[-1].text) == (1, False)
    assert (owner.turns[-1]["status"], "MARK-for-staff" in owner.seen) == ("paused", False)

    for secret in (owner.token, key["id"]):
        http = Client(server.url, secret).http
        assert http.post("/graphql", json={"query": "{ me { id } }"}).status_code == 401
        assert http.post(f"/agents/{agent['id']}/widget/preview/visitors").status_code == 401
        assert http.get("/v1/models").status_code == 401
    scopes = ("INVOKE", "AGENT")
    made = [api.ok("createApiKey", "token apiKey { id }", agentId=agent["id"], name=s, scope=s) for s in scopes]
    for secret in (key["id"], api.token, *(k["token"] for k in made), *(k["apiKey"]["id"] for k in made)):
        assert Client(server.url, secret).http.get("/widget/conversation").status_code == 401
        assert secret == key["id"] or knock(server, {"id": secret}).status_code == 404
    assert len(api.agent(agent["id"], "apiKeys { id }")["apiKeys"]) == 2
    assert server.user("viewer").http.post(f"/agents/{agent['id']}/widget/preview/visitors").status_code == 403
    assert owner.post(f"turns/{waiting['id']}/cancel").json()["status"] == "cancelled"


def test_a_token_ends_when_idle_or_after_a_day_unless_a_handoff_is_open(
    shared, server, api, model, model_server, monkeypatch
):
    _, key = embedded(api, model, publish={"idleTtl": "10m"}, **HANDS_OFF)
    silent, answered, waiting = visitors = [Visitor(server, key) for _ in range(3)]
    answered.ask()
    model_server.call("set_stuck", value=True)
    model_server.call("request_human", question="Help?")
    turn, now = waiting.ask(), clock.now()
    hashes = [text_hash(visitor.token) for visitor in visitors]

    def is_let_in(session, visitor):
        try:
            return bool(find_visitor(session, visitor.token, ORIGIN, None))
        except Unauthenticated:
            return False

    def after(session, **time):
        monkeypatch.setattr(clock, "now", lambda: now + timedelta(**time))
        return [visitor for visitor in visitors if is_let_in(session, visitor)]

    with shared.database() as database, database.writing() as session:
        rows = [session.exec(select(VisitorRow).filter_by(hash=hashed)).one() for hashed in hashes]
        assert silent.token not in repr(rows)
        assert after(session, minutes=9) == visitors
        rows[0].created_at = rows[1].created_at = now - timedelta(minutes=5)
        assert after(session, minutes=9) == [answered, waiting]
        assert after(session, minutes=10) == after(session, hours=23) == [waiting]
        forget_visitors(session)
        assert after(session, hours=47) == [waiting]
        forget_visitors(session)
        assert session.exec(select(VisitorRow).filter_by(key_id=key["id"])).all() == rows[2:]
        session.rollback()  # Other tests' visitors are not to be swept.
    waiting.post(f"turns/{turn['id']}/cancel")


def test_a_visitor_and_an_address_are_told_when_to_come_back(server, api, model):
    limits = {"visitor": {"max": 2, "per": "1m"}, "ip": {"max": 3, "per": "1h"}}
    agent, key = embedded(api, model, publish={"rateLimits": limits})
    first, second, _ = (Visitor(server, key) for _ in range(3))
    first.ask(), first.ask(), second.ask()
    for refused, longest in [(first.post("turns", message="Hi"), 3600), (knock(server, key), 3600)]:
        assert (refused.status_code, 0 < int(refused.headers["retry-after"]) <= longest) == (429, True)
        assert "Retry-After" in refused.headers["access-control-expose-headers"]
    disguised = second.request("POST", "turns", json={"message": "Hi"}, headers={"X-Forwarded-For": "192.0.2.1"})
    assert (disguised.status_code, int(disguised.headers["retry-after"]) > 60) == (429, True)

    publish(api, api.update(agent, publish={"rateLimits": {"ip": {"max": 50}}}))
    refused = first.post("turns", message="Hi")
    assert (refused.status_code, int(refused.headers["retry-after"]) <= 60) == (429, True)
    assert second.ask()["status"] == "succeeded"


@pytest.mark.postgres
def test_rates_hold_under_fifty_callers_on_two_processes(installation, model_server):
    servers = [installation.serve(env={"RETINUE_TRUSTED_PROXIES": "127.0.0.1"}) for _ in range(2)]
    api = servers[0].api
    limits = {"visitor": {"max": 4}, "ip": {"max": 7}}
    _, key = embedded(api, api.add_provider(model_server), publish={"rateLimits": limits})
    model_server.hold()

    def together(request):
        with ThreadPoolExecutor(50) as pool:
            return list(pool.map(lambda n: request(n, servers[n % 2]), range(50)))

    def statuses(responses):
        assert all("retry-after" in response.headers for response in responses if response.status_code == 429)
        return Counter(response.status_code for response in responses)

    def coming_from(address):
        return {"X-Forwarded-For": f"198.51.100.1, {address}"}  # Only the last is the proxy's word.

    def say(server, issued, address):
        headers = {"Authorization": f"Bearer {issued.json()['token']}"} | coming_from(address)
        return server.api.http.post("/widget/turns", json={"message": "Hi"}, headers=headers)

    one_network = together(lambda n, server: knock(server, key, headers=coming_from(f"2001:db8::{n + 1}")))
    assert statuses(one_network) == {201: 7, 429: 43}
    issued = together(lambda n, server: knock(server, key, headers=coming_from(f"192.0.2.{n}")))
    assert statuses(issued) == {201: 50}

    one_visitor = together(lambda n, server: say(server, issued[0], f"192.0.2.{n}"))
    assert statuses(one_visitor) == {201: 1, 409: 3, 429: 46}  # Four count, and one turn runs at a time.
    issued[0] = knock(servers[0], key)
    one_address = together(lambda n, server: say(server, issued[n], "203.0.113.9"))
    assert statuses(one_address) == {201: 7, 429: 43}
    assert len(api.query("{ runs { nodes { id } } }")["nodes"]) == 8
