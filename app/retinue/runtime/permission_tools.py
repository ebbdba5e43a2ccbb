"""The tools that an agent's permissions give its model. The rules are those that hold for its key."""

from collections.abc import Callable

from retinue.agents import making, proposals
from retinue.agents.permissions import require_may
from retinue.catalog.secrets.store import scrub_all
from retinue.catalog.secrets.tables import ProposalStatus
from retinue.core.actor import Actor, Entry, as_agent
from retinue.core.canonical import Document, Json
from retinue.core.db import Session
from retinue.core.paging import Window
from retinue.core.problems import Code, refusal
from retinue.resolver.permissions import TOOL_FLAGS, permission_tool_names
from retinue.resolver.shapes import Shape
from retinue.resolver.snapshot import Snapshot
from retinue.runtime import journal
from retinue.runtime.attempt import Attempt
from retinue.runtime.children import acting_for, authority_runs
from retinue.runtime.own_tools import Outcome, OwnCall, OwnTool, strings
from retinue.runtime.records import lineage
from retinue.runtime.tables import Conversation, Run
from retinue.spec.config import AgentConfig
from retinue.spec.patch import Patch
from retinue.spec.permissions import Flag

Act = Callable[[Session, Actor, Document, list[AgentConfig]], str]


def _create_agent(session: Session, actor: Actor, given: Document, ceilings: list[AgentConfig]) -> str:
    texts = {name: given[name] for name in ("description", "system_prompt")}
    changes = Patch.of(given.get("config", {}) | texts)
    return f"Created the agent {making.create_agent(session, actor, given['name'], changes, ceilings=ceilings).id}."


def _create_skill(session: Session, actor: Actor, given: Document, _: list[AgentConfig]) -> str:
    skill = making.create_skill(session, actor, {"id": given["name"]} | {k: given[k] for k in ("description", "body")})
    return f"Created the skill {skill.name}. Later runs can load it, and other agents once an admin grants it."


def _propose_secret(session: Session, actor: Actor, given: Document, _: list[AgentConfig]) -> str:
    proposal = proposals.propose_secret(session, actor, given)
    rejected = proposals.list_proposals(session, actor, Window(), status=ProposalStatus.REJECTED).items
    reason = next((other.decision_reason for other in rejected if other.secret == proposal.secret), None)
    earlier = f" An earlier proposal of it was rejected: {reason}" if reason else ""
    return f"Proposed as {proposal.id}. If a person approves, later runs have it.{earlier}"


def _with_optional(schema: Document, **properties: Document) -> Document:
    return schema | {"properties": schema["properties"] | properties, "additionalProperties": False}


_AGENT = _with_optional(
    strings(name="What people call it.", description="What it is for.", system_prompt="How it works."),
    config={
        "type": "object",
        "description": 'Other fields, such as {"tools": {"mode": "selected", "allowed": ["calculator"]}, '
        '"budget": {"rounds": 4}}. Without them it has your model, tools and limits.',
    },
)
_SKILL = strings(
    name="Lower-case words with hyphens.", description="What it does and when to use it.", body="Its instructions."
)
# No value: what a model writes is stored with its run. The person who approves a new secret enters it.
_SECRET = _with_optional(
    strings(secret="The secret's name, such as github-token.", reason="Why you need it."),
    variable={"type": "string", "description": "The environment variable that should hold it."},
    alias={"type": "string", "description": "The alias by which your API key should fetch it."},
)
_TOOLS: dict[str, tuple[str, Document, Act]] = {
    "create_agent": ("Create an agent, which can do no more than you.", _AGENT, _create_agent),
    "create_skill": ("Save instructions as a new skill.", _SKILL, _create_skill),
    "propose_secret": ("Ask a person for a secret. Never give its value.", _SECRET, _propose_secret),
}


def permission_tools(attempt: Attempt) -> list[OwnTool]:
    snapshot, run = attempt.snapshot, attempt.run
    is_public = run.entry is not None and Entry(run.entry).is_public
    if is_public or run.agent_key is None or snapshot.shape is not Shape.ORDINARY:
        return []
    return [_tool(attempt, name) for name in permission_tool_names(snapshot.agent_config, snapshot.model.info.tools)]


def _tool(attempt: Attempt, name: str) -> OwnTool:
    description, parameters, act = _TOOLS[name]

    def commit(session: Session, claim: journal.Claim, key: str, arguments: Document) -> str:
        """The change commits with its step, so a replay doesn't make it again."""
        acting_for(session, attempt.run)
        ceilings = _ceilings(session, attempt.run, TOOL_FLAGS[name])
        if session.get_one(Conversation, lineage(session, attempt.run.id)[0].conversation_id).is_test:
            raise refusal(Code.FORBIDDEN, "A test run creates and proposes nothing.")
        given = _scrubbed(session, arguments)
        text = act(session, _actor_of(attempt.run), given, ceilings)
        journal.store_step(session, claim, key, text)
        return text

    async def run(call: OwnCall) -> Outcome:
        key = f"{call.key}:written"
        return Outcome(attempt.steps.get(key) or await attempt.write(commit, key, call.arguments))

    return OwnTool(name, description, parameters, run)


def _ceilings(session: Session, run: Run, flag: Flag) -> list[AgentConfig]:
    """The run, and each that delegated to it, began with the flag and still has it. Returns their configs."""
    configs = {above.id: Snapshot.model_validate(above.snapshot).agent_config for above in lineage(session, run.id)}
    if any(config.permissions.is_low_trust for config in configs.values()):
        raise refusal(Code.FORBIDDEN, "This run works for a low-trust agent.")
    binding = authority_runs(session, run)
    for above in binding:
        if above.agent_key is None or not configs[above.id].permissions.allows(flag):
            whose = "This run" if above.id == run.id else "The run that delegated this one"
            raise refusal(Code.FORBIDDEN, f"{whose} does not have permissions.{flag}.")
        require_may(session, _actor_of(above), flag)
    return [configs[above.id] for above in binding]


def _actor_of(run: Run) -> Actor:
    assert run.agent_key
    return as_agent(run.agent_key, run.snapshot["agent_id"], f"run {run.id}")


def _scrubbed(session: Session, value: Json) -> Json:
    """A secret that someone has told the model must not reach a revision."""
    if isinstance(value, dict):
        return {key: _scrubbed(session, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(session, item) for item in value]
    return scrub_all(session, value) if isinstance(value, str) else value
