"""The tools that an agent's permissions give its model. The rules are those that hold for its key."""

from collections.abc import Awaitable, Callable

from retinue.agents import created_by_agents
from retinue.agents.access.permissions import require_may
from retinue.agents.proposals import proposals
from retinue.catalog.entries import Tool
from retinue.catalog.secrets.scrubbing import all_values, scrub_json
from retinue.catalog.secrets.tables import ProposalStatus
from retinue.conversations.tables import Conversation
from retinue.core.actor import Actor, as_agent
from retinue.core.data.canonical import Document, Json
from retinue.core.db import Session
from retinue.core.db.paging import Window
from retinue.core.problems import Code, refusal
from retinue.resolver.acting_tools import CREATE_AGENT, CREATE_SKILL, PROPOSE_SECRET, TOOL_FLAGS, is_permitted
from retinue.runtime import journal
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.children import acting_for, authority_runs
from retinue.runtime.attempt.run_tools import RunTool, RunToolCall, ToolOutput
from retinue.runtime.records import lineage
from retinue.runtime.snapshots import config_of
from retinue.runtime.tables import Run
from retinue.runtime.tools.acting import acting_tools
from retinue.spec.config import AgentConfig
from retinue.spec.patch import Patch

Act = Callable[[Session, Actor, Document, list[AgentConfig]], str]


def _create_agent(session: Session, actor: Actor, given: Document, ceilings: list[AgentConfig]) -> str:
    texts = {name: given[name] for name in ("description", "system_prompt")}
    changes = Patch.of(given.get("config", {}) | texts)
    agent = created_by_agents.create_agent(session, actor, given["name"], changes, ceilings=ceilings)
    return f"Created the agent {agent.id}."


def _create_skill(session: Session, actor: Actor, given: Document, _: list[AgentConfig]) -> str:
    skill = created_by_agents.create_skill(
        session, actor, {"id": given["name"]} | {k: given[k] for k in ("description", "body")}
    )
    return f"Created the skill {skill.name}. Later runs can load it, and other agents once an admin grants it."


def _propose_secret(session: Session, actor: Actor, given: Document, _: list[AgentConfig]) -> str:
    proposal = proposals.propose_secret(session, actor, given)
    rejected = proposals.list_proposals(session, actor, Window(), status=ProposalStatus.REJECTED).items
    reason = next((other.decision_reason for other in rejected if other.secret == proposal.secret), None)
    earlier = f" An earlier proposal of it was rejected: {reason}" if reason else ""
    return f"Proposed as {proposal.id}. If a person approves, later runs have it.{earlier}"


_ACTS: list[tuple[Tool, Act]] = [
    (CREATE_AGENT, _create_agent),
    (CREATE_SKILL, _create_skill),
    (PROPOSE_SECRET, _propose_secret),
]


def permission_tools(attempt: Attempt) -> list[RunTool]:
    return acting_tools(attempt, ((tool, _running(attempt, tool.name, act)) for tool, act in _ACTS))


def _running(attempt: Attempt, name: str, act: Act) -> Callable[[RunToolCall], Awaitable[ToolOutput]]:
    def commit(session: Session, claim: journal.Claim, key: str, arguments: Document) -> str:
        """Make the change in one transaction with its step, so that a replay doesn't do it again."""
        acting_for(session, attempt.run)
        ceilings = _ceilings(session, attempt.run, name)
        if session.get_one(Conversation, lineage(session, attempt.run.id)[0].conversation_id).is_test:
            raise refusal(Code.FORBIDDEN, "A test run creates and proposes nothing.")
        given = _scrubbed(session, arguments)
        text = act(session, _actor_of(attempt.run), given, ceilings)
        journal.store_step(session, claim, key, text)
        return text

    async def run(call: RunToolCall) -> ToolOutput:
        key = f"{call.key}:written"
        return ToolOutput(attempt.steps.get(key) or await attempt.write(commit, key, call.arguments))

    return run


def _ceilings(session: Session, run: Run, name: str) -> list[AgentConfig]:
    """Require that the run and each that delegated to it had the flag and still has it. Return their configs."""
    configs = {above.id: config_of(session, above) for above in lineage(session, run.id)}
    if any(config.permissions.is_low_trust for config in configs.values()):
        raise refusal(Code.FORBIDDEN, "This run works for a low-trust agent.")
    binding = authority_runs(session, run)
    flag = TOOL_FLAGS[name]
    for above in binding:
        whose = "This run" if above.id == run.id else "The run that delegated this one"
        if above.agent_key is None or not configs[above.id].permissions.allows(flag):
            raise refusal(Code.FORBIDDEN, f"{whose} does not have permissions.{flag}.")
        if not is_permitted(configs[above.id], name):
            raise refusal(Code.FORBIDDEN, f'{whose} denies "{name}".')
        require_may(session, _actor_of(above), flag)
    return [configs[above.id] for above in binding]


def _actor_of(run: Run) -> Actor:
    assert run.agent_key
    assert run.agent_id
    return as_agent(run.agent_key, run.agent_id, f"run {run.id}")


def _scrubbed(session: Session, value: Json) -> Json:
    """Remove secrets from a value, so that one which the model was told doesn't reach a revision."""
    return scrub_json(value, all_values(session))
