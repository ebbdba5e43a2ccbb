from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlmodel import select

from retinue.catalog.secrets.tables import SecretProposal
from tests.support.acting import empty_inbox_afterwards, key_of, proposals, propose
from tests.support.client import faults
from tests.support.installation import unique

pytestmark = pytest.mark.usefixtures(empty_inbox_afterwards.__name__)


def decide(client, proposal, decision, **fields):
    return client.send("decideSecretProposal", "proposal { status }", id=proposal["id"], decision=decision, **fields)


def fetched(key, alias):
    return key.send("fetchSecret", "value", alias=alias)["value"]


def test_a_proposed_value_is_never_shown_and_an_admins_approval_binds_it(server, shared, api, agent):
    key, editor, name, value = key_of(api, agent), server.user("editor"), unique("s"), unique("proposed")
    proposal = propose(key, name, f"I was issued {value}.", value=value, variable="LEDGER", alias="BOOKS")
    assert (proposal["status"], proposal["isNew"], proposal["reason"]) == (
        "PENDING",
        True,
        "I was issued ***REDACTED***.",
    )
    inbox = api.http.get("/inbox").text
    assert name in inbox
    assert value not in inbox
    assert (fetched(key, "BOOKS"), proposals(key_of(api, api.create()), agent)) == (None, [])
    assert faults(key.send("proposeSecret", secret=name, reason="Again", variable="LEDGER", alias="BOOKS")) == [
        ("CONFLICT", "secret")
    ]
    assert (
        faults(decide(editor, proposal, "APPROVE")) == faults(decide(key, proposal, "APPROVE")) == [("FORBIDDEN", None)]
    )

    assert decide(api, proposal, "APPROVE")["proposal"] == {"status": "APPROVED"}
    bound = {"secret": name}
    assert api.agent(agent["id"])["document"]["environment"] == {"env": {"LEDGER": bound}, "secrets": {"BOOKS": bound}}
    assert fetched(key, "BOOKS") == value
    assert faults(decide(api, proposal, "REJECT", reason="Too late")) == [("CONFLICT", "id")]
    assert faults(key.send("proposeSecret", secret=name, reason="Mine", value="another")) == [("CONFLICT", "secret")]
    assert faults(key.send("proposeSecret", secret=name, reason="For nothing")) == [("INVALID", "secret")]
    log = api.query("{ auditLog(first: 200) { nodes { action target } } }")["nodes"]
    assert [e["action"] for e in log if e["target"] == proposal["id"]] == [
        "secret_proposal.approve",
        "secret_proposal.create",
    ]
    assert value not in shared.dump()


def test_a_rejection_needs_a_reason_which_the_agent_reads_and_a_proposal_expires(server, shared, api, agent):
    key, responder = key_of(api, agent), server.user("responder")
    rejected, old = propose(key, unique("s")), propose(key, unique("s"), value=unique("value"))
    assert faults(key.send("proposeSecret", secret="s", reason=" ")) == [("INVALID", "reason")]
    assert faults(decide(api, rejected, "APPROVE")) == [("INVALID", "value")]
    assert faults(decide(responder, rejected, "REJECT")) == [("INVALID", "reason")]

    def age(by):
        with shared.database() as database, database.writing() as session:
            row = session.exec(select(SecretProposal).filter_by(id=old["id"])).one()
            row.expires_at -= by
            return row.sealed

    age(timedelta(days=13, hours=23))
    assert len(proposals(key, None, "PENDING")) == 2
    assert age(timedelta(hours=1))
    assert faults(decide(api, old, "APPROVE")) == [("CONFLICT", "id")]
    assert decide(responder, rejected, "REJECT", reason="Use the shared one.")["problems"] == []
    assert [(p["status"], p["decisionReason"]) for p in proposals(key, None)] == [
        ("EXPIRED", None),
        ("REJECTED", "Use the shared one."),
    ]
    assert (age(timedelta()), proposals(key, None, "PENDING")) == (None, [])
    api.ok("deleteAgent", id=agent["id"], expectedRevision=1)
    assert proposals(api, agent) == []


def test_a_document_decides_proposals_with_its_own_changes_in_one_revision(api, agent):
    key, stored, value = key_of(api, agent), unique("s"), unique("typed")
    api.ok("createSecret", id=stored, value=unique("value"))
    binding, new, unwanted = propose(key, stored, alias="A"), propose(key, unique("s"), alias="B"), propose(key, "x")
    text = f"""description: Decided
secrets:
  proposals:
    - {{id: {binding["id"]}, decision: approve}}
    - {{id: {new["id"]}, decision: approve, value: {value}}}
    - {{id: {unwanted["id"]}, decision: reject, reason: No need.}}
"""

    def apply(text, to=agent):
        return api.send("applyDocument", "operations { summary }", agentId=to["id"], expectedRevision=1, text=text)

    assert faults(apply(text, api.create())) == [("NOT_FOUND", "secrets.proposals[0].id")]
    assert faults(apply(text.replace(", reason: No need.", ""))) == [("INVALID", "secrets.proposals[2].reason")]
    assert faults(apply(f"{text}environment: {{secrets: {{B: {{secret: {stored}}}}}}}")) == [
        ("INVALID", "secrets.proposals[1].id")
    ]
    assert len(proposals(key, None, "PENDING")) == 3
    assert value not in str(apply(text))
    saved = api.agent(agent["id"])
    assert (saved["revision"], list(saved["document"]["environment"]["secrets"])) == (2, ["A", "B"])
    assert (fetched(key, "B"), [p["status"] for p in proposals(key, None)]) == (
        value,
        ["REJECTED", "APPROVED", "APPROVED"],
    )


@pytest.mark.postgres
def test_of_decisions_at_the_same_time_one_counts(api, agent):
    proposal = propose(key_of(api, agent), unique("s"), value=unique("value"), alias="A")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda d: decide(api, proposal, d, reason="So."), ["APPROVE", "REJECT"] * 2))
    (won,) = (answer["proposal"]["status"] for answer in answers if answer["proposal"])
    assert sorted(map(faults, answers)) == [[], *[[("CONFLICT", "id")]] * 3]
    assert api.agent(agent["id"])["revision"] == (2 if won == "APPROVED" else 1)


def test_a_secret_that_is_switched_off_is_given_to_nothing_until_it_is_on_again(api, model):
    name, value = unique("s"), unique("value")
    api.ok("createSecret", id=name, value=value, description="Kept")
    agent = api.create(model=model, environment={"secrets": {"A": {"secret": name}}})
    key = key_of(api, agent)
    for secret in (name, f"provider.{model['provider']}"):
        api.ok("updateSecret", id=secret, expectedRevision=1, enabled=False)
    assert faults(key.send("fetchSecret", alias="A")) == [("FORBIDDEN", None)]
    assert [path for _, path in faults(api.agent(agent["id"])["readiness"]["blockers"])] == [
        "environment.secrets.A",
        "model",
    ]
    text = f"secrets: {{update: [{{id: {name}, input: {{enabled: true}}}}]}}"
    api.ok("applyDocument", agentId=agent["id"], expectedRevision=1, text=text)
    assert fetched(key, "A") == value
    assert {"id": name, "description": "Kept", "enabled": True} in api.query("{ secrets { id description enabled } }")
