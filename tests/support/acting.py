"""Agents that act through a key of their own."""

import pytest

from tests.support.client import AGENT, Client
from tests.support.installation import unique

PROPOSAL = "id agentId secret isNew needsValue variable alias reason status decidedBy decisionReason"


def key_of(api, agent):
    return Client(
        api.url, api.ok("createApiKey", "token", agentId=agent["id"], name=unique("key"), scope="AGENT")["token"]
    )


def try_create(key, name="Helper", **changes):
    return key.send("createAgent", f"agent {{ {AGENT} }}", name=name, changes=changes)


def propose(key, secret, reason="To read the ledger.", **fields):
    return key.ok("proposeSecret", f"proposal {{ {PROPOSAL} }}", secret=secret, reason=reason, **fields)["proposal"]


def proposals(client, agent, status=None):
    query = (
        f"query($a: ID, $s: ProposalStatus) {{ secretProposals(agentId: $a, status: $s) {{ nodes {{ {PROPOSAL} }} }} }}"
    )
    return client.query(query, a=agent and agent["id"], s=status)["nodes"]


@pytest.fixture
def empty_inbox_afterwards(api):
    yield
    for proposal in proposals(api, None, "PENDING"):
        api.ok("decideSecretProposal", id=proposal["id"], decision="REJECT", reason="The test is over.")
