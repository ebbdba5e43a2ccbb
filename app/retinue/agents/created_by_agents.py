"""Agents and skills that an agent creates. They can do no more than it can, now or later."""

from collections.abc import Sequence
from dataclasses import replace

from sqlmodel import col, select

from retinue.agents import saving
from retinue.agents.access.grants import granted_agents, set_grant
from retinue.agents.access.makers import line_of, made_by
from retinue.agents.access.permissions import acting_agent, require_may
from retinue.agents.access.sharing import copy_sharing
from retinue.agents.heads import SavedAgent, agents_by_key
from retinue.agents.tables import AgentRow
from retinue.catalog.changes import GENERATION
from retinue.catalog.current import current_catalog
from retinue.catalog.entries import EntryKind
from retinue.catalog.skills import store as skills
from retinue.catalog.skills.tables import Skill
from retinue.catalog.switches import set_switch
from retinue.core.actor import PERMISSIONS, Actor, Role
from retinue.core.data.canonical import Document
from retinue.core.data.paths import format_path
from retinue.core.db import Session
from retinue.core.db.cache import bump
from retinue.core.db.idempotency import once
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.authority import excesses, starting_point
from retinue.spec.config import AgentConfig, NamedConfig, parse_config
from retinue.spec.flows.credentials import masked
from retinue.spec.patch import Patch
from retinue.spec.permissions import Flag

MAX_MADE = 50


def create_agent(
    session: Session,
    actor: Actor,
    name: str,
    changes: Patch | None = None,
    agent_id: str | None = None,
    idempotency_key: str | None = None,
    ceilings: Sequence[AgentConfig] = (),
) -> SavedAgent:
    """Create an agent on behalf of a user or of another agent.

    `ceilings` are configs besides the maker's head, such as its run's, that the new agent may not exceed.
    """
    require_may(session, actor, Flag.CREATE_AGENTS)
    if actor.agent_key is None:
        return saving.create_agent(session, actor, name, changes, agent_id, idempotency_key)
    bump(session, GENERATION)  # Who made whom is cached with the catalog. This also makes makers take turns.
    maker = acting_agent(session, actor)
    editor = _with_role(actor, Role.EDITOR)
    head = maker.stored.config
    start = Patch({("name",): name, ("profile", "reports_to"): maker.id}).apply(starting_point(head))
    config = parse_config(NamedConfig, (changes or Patch()).apply(start))
    if config.name != name:
        raise refusal(Code.INVALID, "The changes give the agent another name than the one beside them.", "name")
    faults = {path: why for ceiling in (head, *ceilings) for path, why in excesses(config, ceiling)}
    if faults:
        raise Refused(*(Problem(Code.FORBIDDEN, why, format_path(path)) for path, why in faults.items()))

    def insert() -> str:
        _require_room(session, maker)
        # What the maker hands down needs no admin again.
        handed = AgentConfig(environment=config.environment, permissions=config.permissions)
        key = saving.insert_agent(session, editor, config, _id_for(session, maker, name, agent_id), allowed=handed)
        session.get_one(AgentRow, key).made_by = maker.key
        session.flush()
        copy_sharing(session, editor, maker.key, key)
        return str(key)

    key = once(session, actor, "agent.create", idempotency_key, [agent_id, masked(config.document())], insert)
    (agent,) = agents_by_key(session, editor, [int(key)])
    if agent is None:
        raise refusal(Code.NOT_FOUND, "The agent that this key created has been deleted.", "idempotency_key")
    return agent


def create_skill(session: Session, actor: Actor, fields: Document) -> Skill:
    """Create a skill on behalf of a user or an agent.

    An agent's skill is restricted and granted to that agent alone, or it would instruct every agent whose skills are
    `all`.
    """
    require_may(session, actor, Flag.CREATE_SKILLS)
    if actor.agent_key is None:
        return skills.create_skill(session, actor, fields)
    admin = _with_role(actor, Role.ADMIN)
    kind = EntryKind.SKILL
    skill = skills.create_skill(session, admin, fields)
    if any(holder != actor.name for holder in granted_agents(session, admin, kind, skill.name)):
        raise refusal(Code.CONFLICT, f'Other agents hold grants for a deleted "{skill.name}". Use another name.', "id")
    switched = current_catalog(session).entry(kind, skill.name).switch_revision
    set_switch(session, admin, kind, skill.name, switched, restricted=True)
    set_grant(session, admin, actor.name, kind, skill.name, True)
    return skill


def _with_role(actor: Actor, role: Role) -> Actor:
    """Lend the agent a role's permissions, for the steps of one action that its flag allows.

    The audit log still names the agent.
    """
    return replace(actor, permissions=PERMISSIONS[role])


def _id_for(session: Session, maker: SavedAgent, name: str, chosen: str | None) -> str:
    """Return the new agent's id, which must begin with its maker's.

    That keeps it from standing in for a missing agent that a route or a policy names.
    """
    prefix = f"{maker.id[:40]}-"
    if chosen is None:
        return next(saving.free_ids(session, prefix + saving.slug(name)))
    if not chosen.startswith(prefix):
        raise refusal(Code.FORBIDDEN, f'The id must begin with "{prefix}".', "id")
    return chosen


def _require_room(session: Session, maker: SavedAgent) -> None:
    """Refuse if the maker's family has created too many agents.

    There is a limit because each new agent gets rate limits of its own.
    """
    makers = made_by(session)

    def founder(key: int) -> int:
        return [key, *line_of(makers, key)][-1]

    alive = session.exec(
        select(AgentRow.key).where(col(AgentRow.made_by).is_not(None), col(AgentRow.deleted_at).is_(None))
    )
    if sum(founder(key) == founder(maker.key) for key in alive) >= MAX_MADE:
        raise refusal(Code.LIMIT_EXCEEDED, f"An agent, with those that it made, creates at most {MAX_MADE} agents.")
