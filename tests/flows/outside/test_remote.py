import asyncio
import json
import logging

import pytest

from retinue import wiring
from retinue.catalog.secrets.store import create_secret
from retinue.core.problems import Refused
from retinue.flows.remote.target import RemoteResult, ask_remote
from retinue.spec.flows.routes import RemoteTarget
from tests.support.remote_agent import CLIENT_ID, CLIENT_SECRET, TOKEN, RemoteAgent

SHAPE = {"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["days"]}
OAUTH = {"kind": "oauth_client_credentials", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "scopes": ["ask"]}
BEARER = {"kind": "bearer", "token": TOKEN}


@pytest.fixture
def call(database):
    def call(remote, shape=SHAPE, inputs=None, **fields):
        target = RemoteTarget.model_validate({"card_url": remote.card_url, "finish": {"schema": shape}} | fields)
        return ask_remote(database, target, "When?", inputs or {"order": "A1"}, "message-1")

    return call


@pytest.fixture
def ask(call):
    return lambda remote, **fields: asyncio.run(call(remote, **fields))


@pytest.fixture
def remote():
    with RemoteAgent("Soon.", {"days": 2}) as remote:
        yield remote


def calls(remote):
    return [request for request in remote.requests if request.url.path.startswith("/a2a")]


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_a_task_or_a_message_is_the_answer(ask, version, binding):
    with RemoteAgent("Soon.", {"days": 2}, auth="header", version=version, binding=binding) as remote:
        for remote.ending in ("completed", "message"):
            answer = ask(remote, auth={"kind": "api_key", "token": TOKEN})
            assert (answer.text, json.dumps(answer.result)) == ("Soon.", '{"days": 2}')
        assert vars(remote.asked[0]) == {"text": "When?", "data": {"order": "A1"}, "message_id": "message-1"}
        assert {request.headers["a2a-version"] for request in calls(remote)} == {version}


def test_the_result_must_fit_the_schema(ask, remote):
    remote.data = {"days": "two"}
    with pytest.raises(Refused, match="days: 'two' is not of type 'integer'"):
        ask(remote)
    remote.data = None
    with pytest.raises(Refused, match=r"no structured result\. It said: Soon"):
        ask(remote)
    assert ask(remote, shape=None) == RemoteResult("Soon.", None)


def test_an_agent_of_plain_text_gets_and_gives_json_as_text(ask, remote):
    remote.card["defaultInputModes"], remote.text, remote.data = ["text/plain"], '```json\n{"days": 3}\n```', None
    assert ask(remote).result == {"days": 3}
    assert (remote.asked[0].text, remote.asked[0].data) == ('When?\n{"order": "A1"}', None)


def test_a_number_that_would_be_rounded_is_not_sent(ask, remote):
    with pytest.raises(Refused, match=r"round the number in customer\.id"):
        ask(remote, inputs={"customer": {"id": 2**53 + 1}})
    assert remote.requests == []


def test_a_task_that_does_not_complete_is_refused_with_its_cause(ask, remote):
    causes = {"failed": "failed", "rejected": "rejected", "input_required": "more input", "auth_required": "a sign-in"}
    for remote.ending, cause in causes.items():
        with pytest.raises(Refused, match=rf"{cause}.*It said: Soon"):
            ask(remote)
    assert len(remote.cancelled) == 2  # Those that would wait for ever.


@pytest.mark.parametrize("place", ["bearer", "header", "query", "cookie"])
def test_a_token_goes_where_the_card_says_and_never_comes_back(ask, database, place, caplog):
    caplog.set_level(logging.INFO)
    with database.writing() as session:
        create_secret(session, wiring.operator(session), place, f"{TOKEN}\n")
    auth = {"kind": "bearer" if place == "bearer" else "api_key", "token": {"secret": place}}
    with RemoteAgent(f"Got {TOKEN}", {"days": 1, "echo": [TOKEN]}, auth=place) as remote:
        assert ask(remote, auth=auth) == RemoteResult("Got ***REDACTED***", {"days": 1, "echo": ["***REDACTED***"]})
        card_request = remote.requests[0]
        assert not {"authorization", "key", "cookie"} & {*card_request.headers, *card_request.query_params}
        with pytest.raises(Refused, match="refused the route's credentials"):
            ask(remote, auth=auth | {"token": "not the token"})
        with pytest.raises(Refused, match="wants credentials"):
            ask(remote)
    assert not [r for r in caplog.records if "2B1234" in r.getMessage() and not r.name.startswith("uvicorn")]


def test_a_scheme_can_be_named_and_must_be_of_the_kind(ask):
    with RemoteAgent(data={"days": 1}, auth="query") as remote:
        del remote.card["securityRequirements"]
        assert ask(remote, auth={"kind": "api_key", "token": TOKEN, "scheme": "query"}).result
        remote.requests.clear()
        for auth, cause in (
            (BEARER | {"scheme": "query"}, 'no security scheme "query" for bearer'),
            ({"kind": "bearer"}, "needs a token"),
            (BEARER | {"token": "two\nlines"}, "line break"),
        ):
            with pytest.raises(Refused, match=cause):
                ask(remote, auth=auth)
        assert calls(remote) == []


def test_an_access_token_is_kept_until_it_expires_or_is_refused(ask, time):
    with RemoteAgent(data={"days": 1}, auth="oauth", ending="message") as remote:
        ask(remote, auth=OAUTH)
        remote.text = remote.access_tokens[0]
        assert ask(remote, auth=OAUTH).text == "***REDACTED***"
        assert remote.grants == [{"grant_type": "client_credentials", "scope": "ask"}]
        time.advance(hours=1)
        ask(remote, auth=OAUTH)
        assert len(remote.grants) == 2
        remote.access_tokens.clear()
        remote.takes_basic = False
        ask(remote, auth=OAUTH)
        assert (len(remote.grants), len(remote.asked)) == (3, 4)
        with pytest.raises(Refused, match=r"invalid_client.*REDACTED") as caught:
            ask(remote, auth=OAUTH | {"client_secret": "a wrong secret"})
        assert "a wrong secret" not in str(caught.value)


def test_the_token_address_is_found_in_any_card_and_passes_the_policy(ask, site):
    with RemoteAgent(data={"days": 1}, auth="oauth", ending="message", version="0.3") as remote:
        schemes = remote.card["securitySchemes"]
        flows = schemes["oauth"]["flows"]
        flows["authorizationCode"] = {"authorizationUrl": site.url, "tokenUrl": site.url, "scopes": {}}
        assert ask(remote, auth=OAUTH).result
        flows["clientCredentials"]["tokenUrl"] = f"http://localhost:{site.port}/token"
        with pytest.raises(Refused, match="not a public address"):
            ask(remote, auth=OAUTH)
        assert site.requests == []
        site.pages["/openid"] = (200, {}, json.dumps({"token_endpoint": f"{remote.url}/token"}).encode())
        schemes["oauth"] = {"type": "openIdConnect", "openIdConnectUrl": f"{site.url}/openid"}
        assert ask(remote, auth=OAUTH).result
        assert len(remote.grants) == 2


def test_nothing_goes_to_another_origin_than_the_cards(ask, remote, site):
    (own,) = remote.card["supportedInterfaces"]
    remote.card["supportedInterfaces"] = [own | {"url": f"{site.url}/a2a"}]
    with pytest.raises(Refused, match="must share its card's origin"):
        ask(remote, auth=BEARER)
    remote.card["supportedInterfaces"].append(own)
    assert ask(remote, auth=BEARER).result
    with pytest.raises(Refused, match="not a public address"):
        ask(remote, card_url=f"http://localhost:{site.port}/card")
    assert site.requests == []

    remote.requests.clear()
    card = remote.card | {"supportedInterfaces": [own | {"url": f"{site.url}/a2a"}]}
    site.pages = {"/card": (200, {}, json.dumps(card).encode()), "/a2a": (307, {"Location": own["url"]}, b"")}
    with pytest.raises(Refused, match="redirects to another origin"):
        ask(remote, card_url=f"{site.url}/card", auth=BEARER)
    assert remote.requests == []


def test_what_is_no_card_or_no_answer_is_refused(ask, remote, site):
    remote.card["supportedInterfaces"][0]["url"] = f"{site.url}/a2a"
    card = (200, {}, json.dumps(remote.card).encode())
    for pages, cause in (
        ({"/card": (404, {}, b"")}, "status 404"),
        ({"/card": (200, {}, b"<html>")}, "does not hold an agent card"),
        ({"/card": (200, {}, b"[]")}, "does not hold an agent card"),
        ({"/card": (200, {}, b"{}")}, "has no JSONRPC"),
        ({"/card": card, "/a2a": (500, {}, b"")}, "HTTP Error 500"),
        ({"/card": card, "/a2a": (200, {}, b'{"result": {}}')}, "neither task nor message"),
        ({"/card": card, "/a2a": (200, {}, b" " * 3_000_000)}, "2 MiB"),
    ):
        site.pages = pages
        with pytest.raises(Refused, match=cause):
            ask(remote, card_url=f"{site.url}/card")


def test_a_poll_is_repeated_after_an_outage_and_the_task_is_not(ask, remote):
    remote.outages = [None, 503]
    assert ask(remote).result == {"days": 2}
    assert (remote.outages, len(remote.asked)) == ([], 1)


@pytest.mark.parametrize("by", ["budget", "caller"])
def test_a_task_that_is_given_up_is_cancelled(call, remote, time, by):
    async def give_up():
        asking = asyncio.create_task(call(remote))
        while not (remote.asked or asking.done()):  # noqa: ASYNC110 (it is set by another thread)
            await asyncio.sleep(0.001)
        time.advance(seconds=120) if by == "budget" else asking.cancel()
        await asking

    remote.ending = "working"
    ending = pytest.raises(Refused, match="120 seconds") if by == "budget" else pytest.raises(asyncio.CancelledError)
    with ending:
        asyncio.run(give_up())
    assert len(remote.cancelled) == 1


def test_the_budget_covers_a_request_that_hangs(ask, remote, site):
    with pytest.raises(Refused, match="did not finish within 1 second"):
        ask(remote, card_url=f"{site.url}/hang", budget={"seconds": 1})
