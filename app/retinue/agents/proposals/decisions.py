"""Approving and rejecting an agent's proposal of a secret."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Self

from pydantic import Field, model_validator
from sqlmodel import select

from retinue.agents.bindings import bound_secrets
from retinue.agents.heads import Lock, SavedAgent, agents_by_key, get_agent
from retinue.agents.managed import editable_agent
from retinue.agents.proposals.proposals import erase_expired, list_proposals
from retinue.agents.saving import update_agent
from retinue.audit.log import record_for_agent
from retinue.auth.share_rule import permits
from retinue.catalog.changes import begin_change
from retinue.catalog.current import current_catalog
from retinue.catalog.secrets.store import create_secret, get_secret
from retinue.catalog.secrets.tables import ProposalStatus, SecretProposal
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Value, raise_faults, validate
from retinue.core.db import Session
from retinue.core.db.paging import MAX_PAGE, Window
from retinue.core.problems import Code, refusal
from retinue.spec.patch import Leaves, Patch


class ProposalDecision(StrEnum):
    """What a person says to a proposal."""

    APPROVE = "approve"
    REJECT = "reject"


class Decided(Value):
    """A decision on one of the agent's proposals."""

    id: str = Field(description="The proposal's id.")
    decision: ProposalDecision
    reason: str = Field(default="", max_length=2_000, description="The agent can read it. A rejection needs one.")
    value: str | None = Field(default=None, repr=False, description="For a new secret that came without one.")

    @model_validator(mode="after")
    def _says_why_not(self) -> Self:
        if self.decision is ProposalDecision.REJECT and not self.reason.strip():
            raise_faults([(("reason",), "Say why it is rejected.")])
        return self


def decide_proposal(session: Session, actor: Actor, fields: Document, in_pages: bool = False) -> SecretProposal:
    """Approve or reject a proposal.

    An approval stores the secret, and saves the binding as a new revision of the agent.
    """
    actor.require(Permission.RESPOND)
    proposal = settle(session, actor, validate(Decided, fields))
    if proposal.status is ProposalStatus.APPROVED and proposal.targets:
        agent_id = proposal.agent_id
        agent = (
            editable_agent(session, actor, agent_id) if in_pages else get_agent(session, actor, agent_id, Lock.CHANGE)
        )
        environment = agent.stored.fields.get("environment", {})
        bound = {"secret": proposal.secret}
        edits: Leaves = {("environment", at): environment.get(at, {}) | {name: bound} for at, name in proposal.targets}
        note = f'Bound the secret "{proposal.secret}", as the agent proposed'
        update_agent(session, actor, agent.id, agent.revision, Patch(edits), message=note)
    return proposal


def settle(session: Session, actor: Actor, decided: Decided, agent_id: str | None = None) -> SecretProposal:
    """Record a decision, and store the secret if it is approved.

    The caller saves the binding, in the same transaction.
    """
    approves = decided.decision is ProposalDecision.APPROVE
    actor.require(Permission.RESPOND)
    if approves:
        begin_change(session, actor)
    proposal = session.exec(select(SecretProposal).filter_by(id=decided.id).with_for_update()).first()
    is_shared = proposal and permits(session, actor, proposal.agent_key, Permission.RESPOND)
    if proposal is None or not is_shared or agent_id not in (None, proposal.agent_id):
        raise refusal(Code.NOT_FOUND, f"{'This agent has' if agent_id else 'There is'} no such proposal.", "id")
    if proposal.status is not ProposalStatus.PENDING:
        how = f"was {proposal.status} by {proposal.decided_by}" if proposal.decision else "has expired"
        raise refusal(Code.CONFLICT, f"This proposal {how}.", "id")
    if approves:
        _store(session, actor, proposal, decided.value)
    proposal.decision = ProposalStatus.APPROVED if approves else ProposalStatus.REJECTED
    proposal.decided_by = actor.label
    proposal.decided_at = clock.now()
    proposal.decision_reason = decided.reason.strip() or None
    proposal.sealed = None
    session.flush()
    erase_expired(session)
    details = {"agent": proposal.agent_id, "secret": proposal.secret}
    record_for_agent(session, actor, proposal.agent_key, f"secret_proposal.{decided.decision}", proposal.id, **details)
    return proposal


def _store(session: Session, actor: Actor, proposal: SecretProposal, given: str | None) -> None:
    if bool(given) != proposal.needs_value:
        cause = "This proposal takes no value from you." if given else "The agent gave no value, so give one."
        raise refusal(Code.INVALID, cause, "value")
    if not proposal.is_new:
        get_secret(session, actor, proposal.secret)
        return
    value = given or session.database.keyring.open(str(proposal.sealed), proposal.place)
    create_secret(session, actor, proposal.secret, value, f"Proposed by the agent {proposal.agent_id}.")


def pending_proposals(session: Session, actor: Actor) -> list[tuple[SecretProposal, list[str]]]:
    """Return the pending proposals, each with cautions for an admin about what else its approval would do.

    The agent's own words may not say so.
    """
    pending = list_proposals(session, actor, Window(MAX_PAGE), status=ProposalStatus.PENDING).items
    if not (pending and actor.may(Permission.ADMINISTER)):
        return [(proposal, []) for proposal in pending]
    catalog = current_catalog(session)
    bound = bound_secrets(session)
    agents = agents_by_key(session, actor, [proposal.agent_key for proposal in pending])

    def cautions(proposal: SecretProposal, agent: SavedAgent | None) -> Iterator[str]:
        users = list(catalog.users_of_secret(proposal.secret))
        if proposal.secret in bound:
            users.append("an agent")
        if users and proposal.is_new:
            yield f"This name is referred to already, by {', '.join(users)}, which would get the value too."
        elif users:
            yield f"This secret is used by {', '.join(users)}."
        for field, name in proposal.targets:
            if agent and name in agent.stored.fields.get("environment", {}).get(field, {}):
                yield f"It would replace what {name} is now."
        if agent and agent.live_version and proposal.variable:
            yield "The live version gets the variable only when the agent is published again."

    return [(proposal, list(cautions(proposal, agent))) for proposal, agent in zip(pending, agents, strict=True)]
