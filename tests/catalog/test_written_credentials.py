"""Credentials in the arguments and addresses of servers and applications, and which variables count as secrets."""

import json
import sys
from urllib.parse import unquote
from uuid import uuid4

import pytest
from sqlalchemy import update

from retinue.catalog.mcp.tables import ServerRow
from retinue.catalog.programs.tables import ApplicationRow
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import json_hash
from retinue.documents.tables import AppliedRow
from tests.support import memory
from tests.support.client import faults, results
from tests.support.documents import apply, document, done, plan, shown, sources
from tests.support.installation import unique
from tests.support.mcp_servers import Sample, read_server, remove_server, saved_server
from tests.support.programs import program, run
from tests.support.sharing import people
from tests.support.site import serving

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
BACKWARDS = [sys.executable, "-c", "import sys; print(' '.join(sys.argv[1:])[::-1])"]


@pytest.fixture
def name():
    return unique("a").replace("-", "_")


@pytest.fixture
def password():
    return unique("sword fish").replace(" ", "")


def secrets_of(api, owner):
    return {each["id"]: each["version"] for each in api.query("{ secrets { id version } }") if owner in each["id"]}


def echoed(api, model, model_server, sample, text):
    model_server.call(sample.tool("echo"), text=text)
    return results(api.ask(api.create(model=model, mcp={"mode": "SELECTED", "allowed": [sample.id]})))[0]


@pytest.mark.parametrize("way", ["graphql", "page", "yaml"])
def test_a_password_in_a_servers_arguments_is_sealed_on_every_way_in(shared, api, name, password, way):
    fields = {"id": name, "command": "no-such-program"}
    args = ["--password", password]
    if way == "graphql":
        told = api.send("createMcpServer", "mcpServer { args }", args=args, **fields)
    elif way == "page":
        form = {"transport": "stdio", "args": " ".join(args), "timeout_seconds": 1, "connect_timeout_seconds": 1}
        told = api.http.post("/mcp", data=fields | form).text
    else:
        text = document("McpServer", args=args, **fields)
        told = plan(api, text), apply(api, text)

    (editor,) = people(shared, "editor")
    assert read_server(editor, name, "args") == {"args": ["--password", "${sealed:value1}"]}
    seen = [str(told), editor.http.get(f"/mcp/{name}").text, shown(editor, "McpServer", name), shared.dump()]
    assert [text for text in seen if password in text] == []
    remove_server(api, name)
    assert secrets_of(api, name) == {}


def test_a_viewer_sees_no_arguments_and_of_an_address_only_the_host(shared, api, name):
    command, url = ["no-such-program", "--door", "sesame"], "http://127.0.0.1:1/sesame?door=sesame"
    api.send("createMcpServer", id=f"{name}1", command=command[0], args=command[1:])
    done(apply(api, document("McpServer", id=f"{name}2", url=url)))
    api.ok("createApplication", name=f"{name}1", description="A test.", command=command)
    api.ok("createApplication", name=f"{name}2", description="A test.", url=url)
    viewer, editor = people(shared, "viewer", "editor")
    for each, shows in [(f"{name}1", "no-such-program"), (f"{name}2", "127.0.0.1:1/")]:
        for person in (viewer, editor):
            seen = [shown(person, kind, each) for kind in ("McpServer", "Program")]
            seen += [person.http.get(f"/{page}/{each}").text for page in ("mcp", "programs")]
            seen += [str(read_server(person, each, "command args url")), str(program(person, each))]
            assert [(shows in text, "sesame" in text) for text in seen] == [(True, person is editor)] * 6
        remove_server(api, each)


def test_a_doubtful_value_is_taken_out_only_of_its_own_errors_and_a_plain_one_of_nothing(api, name):
    notes, door, coin = str(uuid4()), unique("door"), unique("coin")
    with serving() as site:
        url = f"{site.url}/{notes}/${{sealed:door}}?token=${{plain:{coin}}}"
        api.ok("createApplication", name=name, description="A test.", url=url, sealed={"door": door})
        for status, expected in [(200, notes), (404, f"HTTP 404\n{REDACTED}")]:
            site.pages[f"/{notes}/{door}?token={coin}"] = (status, {}, f"{notes} {door} {coin}".encode())
            assert run(api, name)[0] == f"{expected} {REDACTED} {coin}"


def test_a_servers_doubtful_argument_is_left_in_results(api, model, model_server, name, password, tmp_path):
    api.send("createMcpServer", id=name, command="no-such-program", args=["--authentication", "interactive"])
    with saved_server(api, tmp_path, {"env": {"DBPASS": password}}) as sample:
        assert echoed(api, model, model_server, sample, f"interactive {password}") == f"interactive {REDACTED}"
    remove_server(api, name)


def test_a_server_gets_the_real_values_and_an_edit_keeps_replaces_or_drops_them(api, tmp_path, password):
    with serving() as site:
        name, url = unique("mcp"), f"{site.url}/mcp?api_key={password}"

        def reached(revision, **changes):
            api.send("updateMcpServer", id=name, expectedRevision=revision, **changes)
            return site.requests[-1].path, list(secrets_of(api, name).values())

        created = api.send("createMcpServer", "mcpServer { url }", id=name, url=url, connectTimeoutSeconds=2)
        assert (site.requests[-1].path, password in str(created)) == (f"/mcp?api_key={password}", False)
        assert reached(1, url=created["mcpServer"]["url"] + "&v=2") == (f"/mcp?api_key={password}&v=2", [1])
        assert reached(2, url=f"{site.url}/mcp?api_key=another") == ("/mcp?api_key=another", [2])
        assert reached(3, sealed={"value1": "a-third"}) == ("/mcp?api_key=a-third", [3])
        stray = api.send("updateMcpServer", id=name, expectedRevision=4, sealed={"other": "unused"})
        assert faults(stray) == [("INVALID", "sealed")]
        assert reached(4, url=f"{site.url}/mcp") == ("/mcp", [])
        remove_server(api, name)


def test_an_application_gets_its_real_values_and_an_argument_cannot_ask_for_them(shared, api, name, password):
    command = [*BACKWARDS, f"--token={password}", "{text}"]
    api.ok("createApplication", name=name, description="A test.", parameters=TEXT, command=command)
    assert run(api, name, text="${sealed:value1}")[0][::-1].strip() == f"--token={password} ${{sealed:value1}}"

    with serving() as site:
        url = f"{site.url}/orders/{{text}}?api_key={password}%2B"
        site.pages[f"/orders/7?api_key={password}%2B"] = (200, {}, f"You sent {password}+".encode())
        api.ok("updateApplication", name=name, expectedRevision=1, command=None, url=url)
        assert run(api, name, text="7") == (f"You sent {REDACTED}", False)
    assert program(api, name)["application"]["url"].endswith("/orders/{text}?api_key=${sealed:value1}")
    assert password not in api.http.get(f"/programs/{name}").text + shown(api, "Program", name) + shared.dump()
    api.ok("deleteApplication", name=name, expectedRevision=2)
    assert secrets_of(api, name) == {}


@pytest.mark.parametrize("kind", ["McpServer", "Program"])
def test_a_file_with_a_credential_in_it_is_applied_once_and_no_plan_tells_an_editor_of_it(shared, api, name, kind):
    def file(value, **more):
        url = f"https://tools.example/v1?api_key={value}"
        fields = {"url": url} if kind == "McpServer" else {"application": {"description": "A test.", "url": url}}
        return document(kind, id=name, **fields | more)

    first, second, third = (unique("value") for _ in range(3))
    assert f"SET {kind} {name} sealed.value1" in done(apply(api, file(first)))
    assert done(plan(api, file(first))) == []
    pull = (
        "mutation($s: [SourceInput!]!) { pullDocuments(input: {sources: $s}) { edits { source } problems { code } } }"
    )
    assert api.query(pull, s=sources([file(first)])) == {"edits": [], "problems": []}
    (editor,) = people(shared, "editor")
    assert faults(plan(editor, file(first))) == faults(plan(editor, file(second))) != []

    changed = apply(api, file(second))
    assert (done(changed), second in str(changed)) == ([f"SET {kind} {name} sealed.value1"], False)
    assert done(plan(api, shown(api, kind, name).replace("revision:", "#"))) == []

    apart = file("${sealed:key}", sealed={"key": {"from_env": "KEY"}})
    done(apply(api, apart, variables={"KEY": third}))
    assert done(plan(api, apart, variables={"KEY": third})) == []
    assert [secret.rpartition(".")[2] for secret in secrets_of(api, name)] == ["key"]


def test_only_variables_that_are_secrets_are_taken_out_of_results_and_memory(api, model, model_server, tmp_path):
    token, marked, plain = (unique(stem) for stem in ("first", "marked", "plain"))
    env = {"NODE_ENV": "production", "API_KEY": token, "GREETING": marked}
    fields = {"env": env, "alwaysSecret": ["GREETING"], "plainEnv": {"PUBLIC_KEY": plain}}
    text = " ".join([*env.values(), plain, "staging"])
    expected = f"production {REDACTED} {REDACTED} {plain} staging"
    with saved_server(api, tmp_path, fields) as sample:
        assert echoed(api, model, model_server, sample, text) == expected
        changes = dict.fromkeys(env) | {"NODE_ENV": "staging", "API_KEY": unique("second")}
        api.ok("updateMcpServer", id=sample.id, expectedRevision=1, env=changes)
        assert echoed(api, model, model_server, sample, text) == expected

        agent = api.create(model=model, memory={"mode": "READ_WRITE"})
        model_server.reply("", calls=[("memory_remember", {"text": text}), (sample.tool("environment"), {})])
        api.ask(agent)
        assert expected in memory.texts(api, f"agent:{agent['id']}")
        assert sample.noted("environments")[0]["env"].items() >= {"NODE_ENV": "staging", "PUBLIC_KEY": plain}.items()

        page = api.http.get(f"/mcp/{sample.id}").text + shown(api, "McpServer", sample.id)
        assert (page.count(plain), "staging" in page) == (2, False)
        for wrong, path in [({"plainEnv": {"NODE_ENV": "x"}}, "plain_env"), ({"alwaysSecret": ["X"]}, "always_secret")]:
            assert faults(api.send("updateMcpServer", id=sample.id, expectedRevision=2, **wrong)) == [("INVALID", path)]


def test_only_headers_that_are_secrets_are_taken_out_of_results(api, name, password):
    marked = unique("marked")
    with serving() as site:
        site.pages["/"] = (200, {}, f"application/json {password} {marked}".encode())
        headers = {"Accept": "application/json", "Authorization": f"Bearer {password}", "X-Door": marked}
        fields = {"url": f"{site.url}/", "headers": headers, "alwaysSecret": ["x-door"]}
        api.ok("createApplication", name=name, description="A test.", **fields)
        assert run(api, name)[0] == f"application/json {REDACTED} {REDACTED}"


def test_a_plain_header_reaches_a_remote_server(api, model, model_server, tmp_path):
    sample = Sample(tmp_path)
    with sample.listening() as url:
        api.ok("createMcpServer", id=sample.id, url=f"{url}/mcp", plainHeaders={"X-Region": "europe"})
        model_server.call(sample.tool("environment"))
        assert json.loads(results(api.ask(api.create(model=model)))[0])["headers"]["x-region"] == "europe"
    remove_server(api, sample.id)


@pytest.mark.postgres
def test_what_an_earlier_release_stored_in_the_open_is_sealed_and_its_files_still_agree(installation, password):
    server = installation.serve()
    with serving() as site:
        address = f"{site.url}/?api_key={password}"

        def files(url):
            application = {"description": "A test.", "url": url}
            return document("McpServer", id="crm", url=url), document("Program", id="find", application=application)

        done(apply(server.api, *files(site.url)))
        server.api.send("createMcpServer", id="line", command="no-such-program")
        server.stop()
        with installation.database() as database, database.writing() as session:
            settings = session.get_one(ServerRow, "crm").settings | {"url": address}
            released = {key: value for key, value in settings.items() if not key.startswith(("plain_", "always_"))}
            session.run(update(ServerRow).values(settings=released, oauth={"client": {}, "tokens": {}, "sealed": []}))
            row, line = session.get_one(ServerRow, "line"), f"/bin/false --password {password}"
            row.settings, row.problem = row.settings | {"command": line}, f'The command "{line}" was not found.'
            definition = session.get_one(ApplicationRow, "find").definition | {"url": address}
            del definition["always_secret"]
            session.run(update(ApplicationRow).values(definition=definition))
            for name, path, value in [
                ("crm", "url", address),
                ("find", "application", {"description": "A test.", "url": address}),
            ]:
                session.run(update(AppliedRow).filter_by(id=name).values(hashes={path: json_hash(value)}))

        api = (server := installation.serve()).api
        assert server.output.count("Viewers could see it") == 3
        assert password not in installation.dump()
        assert read_server(api, "crm", "signedIn") == {"signedIn": True}
        run(api, "find")
        assert unquote(site.requests[-1].path) == f"/?api_key={password}"
        again = plan(api, *files(address))
        assert (done(again), again["warnings"]) == ([], [])
        assert len(done(plan(api, *files(f"{address}2&v=2")))) == 4
