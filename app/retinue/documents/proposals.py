"""`secrets.proposals`: decisions that are made with the save of an agent's document."""

from collections.abc import Sequence
from dataclasses import replace

from retinue.agents.proposals.decisions import Decided, ProposalDecision, settle
from retinue.core.data.canonical import same
from retinue.core.data.paths import within_path
from retinue.core.problems import Code, refusal
from retinue.documents.kinds import AGENT
from retinue.documents.kinds.base import Write
from retinue.documents.outcome import Action, Operation
from retinue.documents.work import Work


def decide_proposals(work: Work, change: Write, decisions: Sequence[Decided]) -> Write:
    """The change with the bindings that are approved, so that one revision has all of it."""
    saved = change.saved.fields.get("environment", {}) if change.saved else {}
    for index, decided in enumerate(decisions):
        with within_path("secrets", "proposals", index):
            proposal = settle(work.session, work.actor, decided, change.id)
            for field, name in proposal.targets if decided.decision is ProposalDecision.APPROVE else ():
                entries = change.fields.get("environment", {}).get(field, {})
                if not same(saved.get(field, {}).get(name), entries.get(name)):
                    message = f"environment.{field}.{name} is edited in the same save. Do one or the other."
                    raise refusal(Code.INVALID, message, "id")
                bound = entries | {name: {"secret": proposal.secret}}
                change = replace(change, fields=AGENT.merge(change.fields, {("environment", field): bound}))
        summary = f'{decided.decision.capitalize()} the proposal of the secret "{proposal.secret}"'
        operation = Operation(AGENT.name, change.id, Action.COMMAND, f"secrets.proposals[{index}]", summary)
        work.note(operation, decided.id, decided.reason, decided.value)
    return change
