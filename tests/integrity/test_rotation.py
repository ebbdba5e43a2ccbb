import re

import pytest
from sqlmodel import select

from retinue import wiring
from retinue.agents.drafts.draft_edits import Seen, edit_draft
from retinue.agents.drafts.drafts import get_draft
from retinue.agents.heads import get_agent
from retinue.audit.log import record_for_agent
from retinue.catalog.drafts import store as catalog_drafts
from retinue.catalog.drafts.subjects import Subject, SubjectKind
from retinue.catalog.secrets.store import create_secret, reveal
from retinue.core.crypto.instance_key import keep_key
from retinue.core.problems import Refused
from retinue.notices.subscriptions import push_key
from retinue.operations import rotation
from retinue.runtime import journal
from retinue.runtime.pauses.pauses import read_answer, take_secure_input
from retinue.runtime.tables import Pause, PauseKind
from tests.support.acting import key_of, proposals, propose
from tests.support.adapters import shell, with_adapter
from tests.support.chat_services import Receiver
from tests.support.log import breaks, sql, sweep_after, verify
from tests.support.publishing import BARE, publish

NEW = "a new key of more than 32 characters"


def sealed_with(installation, keyring):
    return re.findall(f"{keyring.key_id}:[A-Za-z0-9+/]{{20}}", installation.dump())


@pytest.mark.postgres
def test_nothing_stays_under_the_old_key_and_the_log_outlives_a_rotation_and_a_lost_key(installation, model_server):
    server = installation.serve()
    api, editor = server.api, server.user("editor")
    agent = api.create(model=api.add_provider(model_server), routes={"staff": {"human": {}}})
    first = api.ask(agent)
    model_server.call("request_human", question="Anyone?")
    waiting = api.ask(agent, conversationId=first["conversationId"])
    head, claim = api.ok("anchorLog", "head")["head"], journal.Claim(waiting["id"])
    with installation.database() as database, database.writing() as session:
        old, actor = database.keyring, wiring.operator(session)
        create_secret(session, actor, "mail", "value")
        edit_draft(session, actor, agent["id"], Seen(1), {("description",): "Unsaved"})
        skill = catalog_drafts.get_draft(session, actor, Subject(SubjectKind.SKILL))
        catalog_drafts.edit_draft(session, actor, skill.subject, skill.hash, {"body": catalog_drafts.Edit("", "Half")})
        public = push_key(session, actor)
        secure = Pause(**dict(session.exec(select(Pause)).one()) | {"kind": PauseKind.SECURE_INPUT, "key": "code"})
        journal.store_step(session, claim, "code", read_answer(session, secure, None, "1234").step)

    with pytest.raises(Refused, match=f"Stop every server.*{server.port}"):
        rotation.rotate_key(installation.settings)
    assert [file.name for file in installation.data.glob("instance*")] == ["instance.key"]
    server.stop()
    count = len(sealed_with(installation, old))
    assert count >= 6
    with installation.database() as stale:
        assert f"Sealed {count} values" in installation.cli("rotate-key")
        with pytest.raises(Refused, match="was rotated"), stale.writing() as session:
            keep_key(session)
    assert sealed_with(installation, old) == []

    with installation.database() as database:
        new = database.keyring
        assert (new.key_id != old.key_id, new.id, new.digest("text")) == (True, old.id, old.digest("text"))
        with database.writing() as session:
            draft = get_draft(session, actor, get_agent(session, actor, agent["id"]))
            assert (reveal(session, "mail"), draft.patch.edits) == ("value", {("description",): "Unsaved"})
            assert catalog_drafts.get_draft(session, actor, skill.subject).texts["body"] == "Half"
            assert (push_key(session, actor), take_secure_input(session, claim, "code")) == (public, "1234")
        again = installation.serve(server.port)
        assert editor.query("{ me { name } }")["name"] == editor.name
        editor.close()
        assert again.api.reply(waiting, "Here.")["status"] == "SUCCEEDED"
        again.stop()
        before = verify(database, head)
        assert (before.breaks, before.unchecked) == ([], 0)

    (installation.data / "instance.key").unlink()
    wiring.reset_key(installation.settings)
    with installation.database() as database:
        with database.writing() as session:
            record_for_agent(session, actor, get_agent(session, actor, agent["id"]).key, "agent.update", agent["id"])
            assert catalog_drafts.list_drafts(session, actor) == []
        after = verify(database, head)
        assert (after.breaks, after.unchecked, after.links > 0) == ([], before.links, True)
        assert sweep_after(database, 400)["links"] > 0
        assert breaks(database, head) == []
        sql(database, "UPDATE audit_entries SET actor = 'Other' WHERE action = 'key.reset'")
        assert breaks(database) == [("instance", "edited")]


def test_a_rotation_that_is_cut_short_loses_nothing_and_a_key_in_a_variable_needs_its_successor(
    installation, monkeypatch
):
    def crash(*_, **__):
        raise SystemExit

    def key_in_use():
        with installation.database() as database, database.reading() as session:
            assert reveal(session, "mail") == "value"
            return database.keyring.key_id

    with installation.database() as database, database.writing() as session:
        create_secret(session, wiring.operator(session), "mail", "value")
    old, file = key_in_use(), installation.data / "instance.key"
    for steps, committed in ((["record", "abandon_rotation"], False), (["finish_rotation"], True)):
        text = file.read_text()
        with monkeypatch.context() as patched, pytest.raises(SystemExit):  # noqa: PT012
            for step in steps:
                patched.setattr(rotation, step, crash)
            rotation.rotate_key(installation.settings)
        assert (file.read_text(), key_in_use() != old) == (text, committed)
    assert file.stat().st_mode & 0o077 == 0

    current = file.read_text().strip()
    file.unlink()
    given = type(installation.settings)(**dict(installation.settings) | {"secret_key": current})
    for secret, cause in ((None, "Give the new one"), ("short", "32 or more"), (current, "in use")):
        with pytest.raises(Refused, match=cause):
            rotation.rotate_key(given, secret)
    said = installation.cli("rotate-key", env={"RETINUE_SECRET_KEY": current, "RETINUE_NEW_SECRET_KEY": NEW})
    assert ("Set RETINUE_SECRET_KEY" in said, NEW in said, file.exists()) == (True, False, False)
    file.write_text(NEW)
    key_in_use()


def test_channels_own_secrets_and_proposals_outlive_a_rotation_and_can_be_set_again_after_a_reset(installation):
    server = installation.serve()
    api = server.api
    agent = publish(api, with_adapter(api, shell("echo Hello"), **BARE))
    personal = with_adapter(
        api, shell('echo "$MINE" | tr a-z A-Z'), environment={"env": {"MINE": {"user_secret": "own"}}}
    )
    api.ok("createUserSecret", id="own", value="my-own-value")
    first, _ = (propose(key_of(api, agent), name, value=f"value-of-{name}") for name in ("first", "second"))
    with Receiver() as receiver:
        receiver.attach(api, agent)
        server.stop()
        rotation.rotate_key(installation.settings)
        server = installation.serve(server.port)
        assert (receiver.ask("Hi"), api.ask(personal)["output"]) == ("Hello", "MY-OWN-VALUE")
        api.ok("decideSecretProposal", id=first["id"], decision="APPROVE")
        with installation.database() as database, database.reading() as session:
            assert reveal(session, "first") == "value-of-first"

        server.stop()
        (installation.data / "instance.key").unlink()
        wiring.reset_key(installation.settings)
        installation.serve(server.port)
        assert (receiver.channel["state"], receiver.write("Hi")) == ("UNCONFIGURED", 404)
        assert api.query("{ userSecrets { id } }") == []
        assert [proposal["needsValue"] for proposal in proposals(api, agent, "PENDING")] == [True]
        receiver.act("CONFIGURE", credentials=receiver.credentials)
        assert receiver.ask("Again") == "Hello"
