"""One person's unsaved edits to an agent. A draft may be invalid: it keeps whatever was typed."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from sqlalchemy import delete
from sqlmodel import col

from retinue.agents.checks import check_change
from retinue.agents.heads import Lock, SavedAgent, get_agent
from retinue.agents.managed import editable_agent
from retinue.agents.narrowing import without_side_gains
from retinue.agents.revisions import get_revision
from retinue.agents.saving import compare_with_base, lock_head, update_agent
from retinue.agents.tables import DraftRow
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.canonical import Document, Json, same
from retinue.core.db import Session
from retinue.core.paths import Path, format_path, parse_path
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.config import NamedConfig, parse_config
from retinue.spec.diff import Comparison
from retinue.spec.fields import FIELDS, KEYED_MAPS
from retinue.spec.patch import Leaves, Patch, leaves

TEXT: Path = ("yaml",)  # Where the whole document's text is kept while it can't become edits.


@dataclass(frozen=True)
class Unparsed:
    """Text that is not a value yet, such as half-written JSON."""

    text: str
    error: str
    base: str = ""  # For the whole document: its text when it last became edits.


@dataclass(frozen=True)
class Writer:
    """One browser tab. It may not overwrite what another has typed since it last showed the draft."""

    id: str
    at: float  # When it showed the draft; in the draft itself, when it wrote.


@dataclass(frozen=True)
class Draft:
    base_revision: int
    patch: Patch = field(default_factory=Patch)
    unparsed: dict[Path, Unparsed] = field(default_factory=dict)
    writers: dict[Path, Writer] = field(default_factory=dict)
    commands: Document = field(default_factory=dict, repr=False)  # From the document's text. Done by the save.

    @property
    def paths(self) -> list[Path]:
        return [*self.patch.edits, *self.unparsed, *((name,) for name in self.commands)]

    def without(self, paths: Collection[Path]) -> "Draft":
        return replace(
            self,
            patch=Patch({path: value for path, value in self.patch.edits.items() if path not in paths}),
            unparsed={path: value for path, value in self.unparsed.items() if path not in paths},
            writers={path: value for path, value in self.writers.items() if path not in paths},
        )


def get_draft(session: Session, actor: Actor, agent: SavedAgent) -> Draft:
    """The actor's draft, which is empty if they have none. While files manage the agent, it is put aside."""
    may_edit = actor.may(Permission.EDIT) and not (agent.managed or agent.read_only)
    row = session.get(DraftRow, (agent.key, actor.user_id)) if may_edit else None
    if row is None:
        return Draft(agent.revision)
    data = json.loads(session.database.keyring.open(row.sealed, _place(actor, agent)))
    unparsed = {parse_path(path): Unparsed(*entry) for path, entry in data["unparsed"].items()}
    writers = {parse_path(path): Writer(*entry) for path, entry in data["writers"].items()}
    return Draft(row.base_revision, Patch.from_json(data["edits"]), unparsed, writers, data["commands"])


def edit_draft(
    session: Session,
    actor: Actor,
    agent_id: str,
    seen_revision: int,
    edits: Mapping[Path, Json | Unparsed],
    writer: Writer | None = None,
    commands: Document | None = None,
) -> None:
    """Add edits that were made while looking at `seen_revision`. One that restores what was seen is dropped."""
    agent = editable_agent(session, actor, agent_id)
    seen = leaves(get_revision(session, agent, seen_revision).stored.document(session))
    current, now = get_draft(session, actor, agent), clock.now().timestamp()
    for path, value in edits.items():
        if path in KEYED_MAPS or not (path in FIELDS or path[:-1] in KEYED_MAPS or path == TEXT):
            raise refusal(Code.INVALID, "A draft changes single fields, and this is not one.", format_path(path))
        last = current.writers.get(path)
        is_unseen = writer and last and last.id != writer.id and last.at > writer.at
        if is_unseen and value != current.unparsed.get(path, current.patch.edits.get(path)):
            raise refusal(Code.CONFLICT, "You have changed this field elsewhere too.", format_path(path))
    old = current.without(edits)
    values, unparsed, writers = dict(old.patch.edits), dict(old.unparsed), dict(old.writers)
    for path, value in edits.items():
        if path in FIELDS and same(value, FIELDS[path].default):
            value = None
        if not same(value, seen.get(path)):
            kept: Leaves = unparsed if isinstance(value, Unparsed) else values
            kept[path] = value
            writers[path] = Writer(writer.id if writer else "", now)
    base = min(old.base_revision, seen_revision) if old.paths else seen_revision
    commands = old.commands if commands is None else commands
    _store(session, actor, agent, Draft(base, Patch(values), unparsed, writers, commands))


def discard_draft(session: Session, actor: Actor, agent_id: str) -> None:
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    _store(session, actor, agent, Draft(agent.revision))


def discard_all_drafts(session: Session, actor: Actor) -> int:
    actor.require(Permission.ADMINISTER)
    return session.run(delete(DraftRow)).rowcount


def drafted_config(session: Session, actor: Actor, agent: SavedAgent, draft: Draft, saved: Document) -> NamedConfig:
    """The head with the draft's edits. Raises everything that would stop it from being saved."""
    problems = [Problem(Code.INVALID, entry.error, format_path(path)) for path, entry in draft.unparsed.items()]
    try:
        config = parse_config(NamedConfig, draft.patch.apply(saved))
        check_change(session, actor, agent.stored.config, config)
    except Refused as refused:
        problems += refused.problems
    if problems:
        raise Refused(*problems)
    return without_side_gains(session, agent.stored.config, config)


def draft_problems(session: Session, actor: Actor, agent: SavedAgent, draft: Draft, saved: Document) -> list[Problem]:
    try:
        drafted_config(session, actor, agent, draft, saved)
    except Refused as refused:
        return refused.problems
    return []


def compare_draft(session: Session, agent: SavedAgent, draft: Draft) -> list[Comparison]:
    return compare_with_base(session, agent, draft.base_revision, draft.patch)


def rebase_draft(
    session: Session, actor: Actor, agent_id: str, expected_revision: int, keep_mine: Mapping[Path, bool]
) -> Draft:
    """Move the draft onto the head, given a choice for each path that both have changed."""
    agent = lock_head(session, actor, agent_id, expected_revision)
    draft = get_draft(session, actor, agent)
    for row in compare_draft(session, agent, draft):
        if row.overlaps and row.path not in keep_mine:
            raise refusal(Code.CONFLICT, "Choose which value to keep.", format_path(row.path))
    dropped = [path for path, keep in keep_mine.items() if not keep]
    draft = replace(draft.without(dropped), base_revision=agent.revision)
    _store(session, actor, agent, draft)
    return draft


def save_draft(session: Session, actor: Actor, agent_id: str, merge: bool = False) -> SavedAgent:
    """For a draft with no commands. Without a draft nothing happens, so a second click is harmless."""
    agent = editable_agent(session, actor, agent_id)
    draft = get_draft(session, actor, agent)
    if not draft.paths:
        return agent
    drafted_config(session, actor, agent, draft, agent.stored.document(session))
    saved = update_agent(session, actor, agent_id, draft.base_revision, draft.patch, merge)
    _store(session, actor, agent, Draft(saved.revision))
    return saved


def _place(actor: Actor, agent: SavedAgent) -> str:
    return f"the draft of agent {agent.key} by {actor.user_id}"


def _store(session: Session, actor: Actor, agent: SavedAgent, draft: Draft) -> None:
    if not draft.paths:
        session.run(
            delete(DraftRow).where(col(DraftRow.agent_key) == agent.key, col(DraftRow.user_id) == actor.user_id)
        )
        return
    unparsed = {format_path(path): [entry.text, entry.error, entry.base] for path, entry in draft.unparsed.items()}
    writers = {format_path(path): [entry.id, entry.at] for path, entry in draft.writers.items()}
    text = json.dumps(
        {"edits": draft.patch.to_json(), "unparsed": unparsed, "writers": writers, "commands": draft.commands}
    )
    sealed = session.database.keyring.seal(text, _place(actor, agent))
    session.merge(
        DraftRow(agent_key=agent.key, user_id=actor.user_id, base_revision=draft.base_revision, sealed=sealed)
    )
