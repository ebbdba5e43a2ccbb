"""Who can use a file, and how long it lasts."""

import asyncio
from datetime import timedelta

import pytest
from sqlalchemy import text

from retinue.conversations.uploads import MAX_BYTES, read_upload
from retinue.core import clock
from retinue.core.problems import Refused
from retinue.integrity.conversations import check_conversation
from retinue.integrity.findings import Broken, Verification
from retinue.operations.retention.sweep import sweep
from retinue.runtime.removal import lock_family, remove_family
from tests.support.client import Client, faults
from tests.support.files import encoded, png, try_upload, upload
from tests.support.memory import pdf


def test_nobody_else_can_attach_or_fetch_a_file_until_its_conversation_is_shared(server, agent):
    owner, other = server.user("editor"), server.user("editor")
    file = upload(owner, "cat.png", png())

    def fetches(client):
        answers = [
            client.http.get(f"/files/{file}").status_code == 200,
            client.query(f'{{ file(id: "{file}") {{ name }} }}') is not None,
            client.post(f'{{ fileContent(id: "{file}") }}')["data"] == {"fileContent": encoded(png())},
        ]
        assert len(set(answers)) == 1
        return answers[0]

    assert [fetches(client) for client in (owner, other, server.api)] == [True, False, False]
    file = upload(owner, "a.txt", b"Mine")
    run = owner.ask(agent, attachments=[file])
    assert owner.run(run, "attachments { name size }") == {"attachments": [{"name": "a.txt", "size": 4}]}
    assert [client.http.get(f"/files/{file}").status_code for client in (owner, other, server.api)] == [200, 404, 404]
    owner.ok("shareConversation", id=run["conversationId"], shared=True)
    assert other.http.get(f"/files/{file}").content == b"Mine"
    taken = other.send("startRun", agentId=agent["id"], message="Hi", attachments=[file])
    assert faults(taken) == [("NOT_FOUND", "attachments")]
    assert upload(other, "a.txt", b"Mine") != file
    reading_only = Client(server.url, owner.ok("createApiToken", "token", name="reads", role="VIEWER")["token"])
    assert faults(try_upload(reading_only, "cat.png", png())) == [("FORBIDDEN", None)]


@pytest.mark.parametrize(
    ("name", "content", "media_type", "disposition"),
    [
        ("page.html", b"<p>Hi</p><script>alert(1)</script>", "application/octet-stream", "attachment"),
        ("logo.svg", b"<svg onload='alert(1)'/>", "application/octet-stream", "attachment"),
        ("fees.pdf", pdf("Fees"), "application/octet-stream", "attachment"),
        ("cat.html", png(), "image/png", "inline"),
    ],
    ids=["html", "svg", "pdf", "picture"],
)
def test_a_file_is_never_served_as_active_content(api, name, content, media_type, disposition):
    response = api.http.get(f"/files/{upload(api, f'../Grüße {name}', content)}")
    assert (response.content, response.headers["content-type"]) == (content, media_type)
    assert response.headers["content-disposition"] == f"{disposition}; filename*=UTF-8''Gr%C3%BC%C3%9Fe%20{name}"
    assert response.headers["content-security-policy"].endswith("sandbox")
    assert response.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", lambda: b"", "a.txt: It is empty"),
        ("a.png", lambda: b"<html>", "must be PNG, JPEG, GIF or WebP"),
        ("a.bin", lambda: bytes(range(256)), "It is not text. Send a picture"),
        ("a.pdf", lambda: pdf("Secret", password="word"), "encrypted"),
        ("a.png", lambda: png() + bytes(MAX_BYTES), "20 MiB"),
    ],
)
def test_a_file_that_no_model_could_use_is_refused_with_the_cause(name, content, cause):
    with pytest.raises(Refused, match=cause):
        asyncio.run(read_upload(name, content()))


def test_a_message_has_at_most_ten_files_and_a_retry_must_have_the_same(api, agent):
    many = api.send("startRun", agentId=agent["id"], message="Hi", attachments=[str(n) for n in range(11)])
    assert faults(many) == [("LIMIT_EXCEEDED", "attachments")]
    asked = {"idempotencyKey": agent["id"], "attachments": [upload(api, "a.txt", b"One")]}
    assert api.ask(agent, **asked)["id"] == api.ask(agent, **asked)["id"]
    assert api.send("startRun", agentId=agent["id"], message="Hi", **asked | {"attachments": []})["problems"]


@pytest.mark.postgres
def test_a_file_is_stored_once_is_vouched_for_and_ends_with_its_last_conversation(
    installation, model_server, monkeypatch
):
    server = installation.serve()
    api = server.api
    agent = api.create(model=api.add_provider(model_server, model="gpt-4o"))
    file = upload(api, "cat.png", png())
    first = api.ask(agent, attachments=[file])["conversationId"]
    assert upload(api, "cat.png", png()) == file
    second = api.ask(agent, attachments=[file])["conversationId"]
    unsent = upload(api, "dog.png", png(1))
    server.stop()

    async def check(database):
        def stored(session):
            return set(session.run(text("SELECT file_id FROM file_contents")).scalars())

        def delete(session, conversation):
            remove_family(session, lock_family(session, conversation))

        def tampered(session, statement):
            session.run(text(statement))
            check_conversation(session, first, Verification())

        await database.read(check_conversation, first, Verification())
        for statement in (
            "UPDATE file_contents SET content = substr(content, 1, 20)",
            "UPDATE file_contents SET text = 'Other words'",
            "DELETE FROM file_contents",
            "UPDATE runs SET files = NULL",
        ):
            with pytest.raises(Broken):
                await database.rehearse(tampered, statement)
        await sweep(database)
        assert await database.read(stored) == {file, unsent}
        later = clock.now() + timedelta(hours=25)
        monkeypatch.setattr(clock, "now", lambda: later)
        await sweep(database)
        await database.write(delete, first)
        assert await database.read(stored) == {file}
        await database.write(delete, second)
        assert await database.read(stored) == set()

    with installation.database() as database:
        asyncio.run(check(database))


@pytest.mark.postgres
def test_a_backup_has_the_files(installation, model_server, tmp_path):
    server = installation.serve()
    agent = server.api.create(model=server.api.add_provider(model_server, model="gpt-4o"))
    files = [upload(server.api, f"{shade}.png", png(shade)) for shade in range(6)]
    conversation = server.api.ask(agent, attachments=files)["conversationId"]
    installation.cli("backup", tmp_path / "backup.zip")
    server.api.ok("deleteConversation", id=conversation)
    assert server.api.http.get(f"/files/{files[0]}").status_code == 404
    server.stop()
    installation.cli("restore", tmp_path / "backup.zip", "--replace")
    api = installation.serve().api
    assert [api.http.get(f"/files/{file}").content for file in files] == [png(shade) for shade in range(6)]
