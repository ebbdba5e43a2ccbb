import json
import sys
import uuid

import pytest

from tests.support.client import faults
from tests.support.programs import program, run
from tests.support.site import serving

pytestmark = pytest.mark.heavy

SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "tags": {"type": "array"}, "count": {"type": "integer", "default": 2}},
    "required": ["text"],
}
ECHO = [sys.executable, "-c", "import sys, json; print(json.dumps([sys.argv[1:], json.load(sys.stdin)]))"]


@pytest.fixture
def name(api):
    name = f"a{uuid.uuid4().hex[:8]}"
    yield name
    if left := program(api, name):
        api.ok("deleteApplication", name=name, expectedRevision=left["application"]["revision"])


@pytest.fixture
def create(api, name):
    return lambda **fields: faults(
        api.send("createApplication", **{"name": name, "description": "A test.", "parameters": SCHEMA} | fields)
    )


def test_a_command_gets_each_value_as_it_is(api, name, create):
    assert create(command=[*ECHO, "{text}", "--count={count}", "{{text}}", "{tags}"]) == []
    text = "a b; $(echo c) {count}"
    assert json.loads(run(api, name, text=text)[0]) == [[text, "--count=2", "{text}"], {"text": text, "count": 2}]
    assert json.loads(run(api, name, text="", tags=["x", 1])[0])[0] == ["", "--count=2", "{text}", "x", "1"]
    for arguments, cause in [
        ({"text": "--help"}, "as an option"),
        ({"text": "a", "tags": ["-x"]}, "as an option"),
        ({"text": 1}, "not of type"),
        ({"text": "a", "other": 1}, "other"),
        ({}, "required"),
    ]:
        output, is_error = run(api, name, **arguments)
        assert (is_error, cause in output) == (True, True), output
    api.ok("updateApplication", name=name, expectedRevision=1, command=[*ECHO, "--", "{text}"])
    assert json.loads(run(api, name, text="-x")[0])[0] == ["--", "-x"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [(["sleep", "30"], "within 1 seconds"), (["false"], "exit status 1"), (["not-installed"], "could not be started")],
)
def test_a_command_that_fails_says_why(api, name, create, command, cause):
    assert create(command=command, timeout=1) == []
    output, is_error = run(api, name, text="x" * 200_000)
    assert (is_error, cause in output) == (True, True), output


def test_a_faulty_definition_is_refused_at_its_field(create):
    for fields, path in [
        ({}, "command"),
        ({"command": ["{text}"]}, "command"),
        ({"command": ["echo", "{typo}"]}, "command"),
        ({"command": ["bash", "-lc", "echo {text}"]}, "command"),
        ({"command": ["echo"], "name": "load_skill"}, "name"),
        ({"command": ["echo"], "parameters": {"type": "nothing"}}, "parameters"),
        ({"command": ["echo"], "parameters": {"type": "object", "$ref": "other.json"}}, "parameters"),
        ({"command": ["echo"], "headers": {"A": "b"}}, "headers"),
        ({"url": "http://{text}/"}, "url"),
        ({"url": "http://host.test/{tags}"}, "url"),
        ({"url": "ftp://host.test/"}, "url"),
        ({"url": "http://host.test/", "headers": {"A": "b\r\nC: d"}}, "headers"),
        ({"url": "http://host.test/", "headers": {"A": None}}, "headers"),
    ]:
        assert create(**fields) == [("INVALID", path)], fields
    assert create(command=["echo"], name="shell") == [("CONFLICT", "name")]


def test_an_operation_quotes_its_arguments_and_keeps_its_headers_sealed(shared, api, name, create):
    token = f"token-{name}"
    with serving() as site, serving() as other:
        assert create(url=f"{site.url}/items/{{text}}", headers={"Authorization": f"Bearer {token}"}) == []
        assert run(api, name, text="a/b?c#d é", tags=["x&y", 1]) == ("ok", False)
        assert site.requests[0].path == "/items/a%2Fb%3Fc%23d%20%C3%A9?count=2&tags=x%26y&tags=1"
        assert run(api, name, text="..")[1]

        api.ok("updateApplication", name=name, expectedRevision=1, method="POST", headers={"Authorization": None})
        site.pages = {"/items/echo": (401, {}, token.encode()), "/items/away": (307, {"Location": other.url}, b"")}
        assert run(api, name, text="echo") == ("HTTP 401\n***REDACTED***", True)
        sent = site.requests[-1]
        assert (sent.method, sent.body, sent.headers["authorization"]) == ("POST", b'{"count": 2}', f"Bearer {token}")
        assert "another origin" in run(api, name, text="away")[0]
        assert other.requests == []

    secret = f"program.{name}.authorization"
    assert program(api, name)["application"]["headers"] == {"Authorization": secret}
    pages = "".join(api.http.get(f"/{path}/{name}").text for path in ("programs", "program-applications"))
    assert token not in shared.dump() + pages
    assert faults(api.send("deleteApplication", name=name, expectedRevision=1)) == [("CONFLICT", "expected_revision")]
    api.ok("deleteApplication", name=name, expectedRevision=2)
    assert program(api, name) is None
    assert {"id": secret} not in api.query("{ secrets { id } }")


def test_only_an_admin_manages_applications(server, name, create):
    assert create(command=["true"]) == []
    editor, forbidden = server.user("editor"), [("FORBIDDEN", None)]
    assert faults(editor.send("createApplication", name="mine", description="D", command=["true"])) == forbidden
    assert faults(editor.send("updateApplication", name=name, expectedRevision=1, risk="READ")) == forbidden
    assert faults(editor.send("deleteApplication", name=name, expectedRevision=1)) == forbidden
    assert editor.http.get(f"/program-applications/{name}").status_code == 403
    assert "Only an admin may run" in editor.http.get(f"/programs/{name}").text
