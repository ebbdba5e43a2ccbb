"""One person's unsaved edits to an agent, and how they are kept. A draft may be invalid: it keeps whatever was typed.

Each edit keeps the saved value that it began from. That is what lets it be merged with whatever is saved later.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cached_property

from sqlalchemy import bindparam, delete, insert, select, update
from sqlmodel import col

from retinue.agents.checks import check_change
from retinue.agents.heads import SavedAgent
from retinue.agents.narrowing import without_side_gains
from retinue.agents.revisions import stored_revision
from retinue.agents.tables import DraftRow
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document, Json, same
from retinue.core.data.paths import Path, format_path, parse_path
from retinue.core.db import Session
from retinue.core.ids import new_id
from retinue.core.problems import Code, Problem, Refused
from retinue.spec.config import NamedConfig, parse_config
from retinue.spec.flows.credentials import masked
from retinue.spec.merge import Merge
from retinue.spec.patch import Leaves, Patch, is_leaf, leaves

TEXT: Path = ("yaml",)  # Where the whole document's text is kept while it can't become edits.
HELD_TEXT = "Text that has a problem"  # Shown in its place, since it may have a credential anywhere in it.
MAX_SET_ASIDE = 20

_IS_OWN = (col(DraftRow.agent_key) == bindparam("key")) & (col(DraftRow.user_id) == bindparam("user"))
_OWN = select(col(DraftRow.base_revision), col(DraftRow.sealed)).where(_IS_OWN)
_ADD = insert(DraftRow)
_REPLACE = update(DraftRow).where(_IS_OWN)
_REMOVE = delete(DraftRow).where(_IS_OWN)
_OPENED = "opened drafts"


@dataclass(frozen=True)
class Unparsed:
    """Text that is not a value yet, such as half-written JSON."""

    text: str
    error: str = field(compare=False)
    base: str = field(default="", compare=False)  # For the whole document: its text when it last became edits.


@dataclass(frozen=True)
class Edit:
    """What a draft has at one path: a field, a managed file, `TEXT`, or a section of the YAML's commands."""

    value: Json | Unparsed = field(repr=False)
    base: Json  # The saved value that it began from.
    revision: int  # A revision that has that value.
    stamp: int = 0  # The draft's stamp when this was written.
    tab: str = ""  # The browser tab that wrote it.
    control: str = ""  # Which of that tab's ways to type wrote it. Empty for a button and for the API.
    typed: Json | Unparsed = field(default=None, repr=False)  # What was sent, before another tab's text was merged in.

    def merge_with(self, path: Path, saved: Leaves) -> Merge | None:
        """Return how this meets what is saved at its path, or None if it is no value of a field."""
        if isinstance(self.value, Unparsed) or not is_leaf(path):
            return None
        return Merge(path, self.base, saved.get(path), self.value)

    def moved_onto(self, path: Path, saved: Leaves) -> "Edit":
        """Return the edit with what was saved since merged in. Where the two overlap, it keeps its side and base."""
        merge = self.merge_with(path, saved)
        if merge is None:
            return self
        narrow = merge.narrowed()
        return replace(self, value=narrow.mine, base=narrow.base)


@dataclass(frozen=True)
class SetAside:
    """A value that lost a choice between two, and is in no revision. Its author can put it back."""

    id: str
    path: Path
    value: Json | Unparsed = field(repr=False)
    winner: Json = field(repr=False)  # What was kept in its place, if that is known.
    at: datetime

    @property
    def shown(self) -> Json:
        """The value as it may be shown: with plain credentials masked, or as text if it didn't parse."""
        if self.path == TEXT:
            return HELD_TEXT
        return self.value.text if isinstance(self.value, Unparsed) else masked(self.value, self.path)

    def put_into(self, drafted: Json) -> Json | Unparsed:
        """Return the drafted value with the choice made the other way. What has changed elsewhere in it stays."""
        if isinstance(self.value, Unparsed):
            return self.value
        return Merge(self.path, self.winner, drafted, self.value).result()


@dataclass(frozen=True)
class Draft:
    head_revision: int
    edits: dict[Path, Edit] = field(default_factory=dict)
    stamp: int = 0  # It grows with each change, so a page can tell whether it still shows the draft.
    set_aside: list[SetAside] = field(default_factory=list)  # Newest first. They outlast a save.

    @property
    def paths(self) -> list[Path]:
        return list(self.edits)

    @property
    def base_revision(self) -> int:
        """The revision that the oldest edit began from."""
        return min((edit.revision for edit in self.edits.values()), default=self.head_revision)

    @cached_property
    def unparsed(self) -> dict[Path, Unparsed]:
        return {path: edit.value for path, edit in self.edits.items() if isinstance(edit.value, Unparsed)}

    @cached_property
    def patch(self) -> Patch:
        return Patch({path: e.value for path, e in self.edits.items() if is_leaf(path) and path not in self.unparsed})

    @cached_property
    def commands(self) -> Document:
        """The sections of the document's text that the save carries out."""
        return {str(path[0]): edit.value for path, edit in self.edits.items() if not is_leaf(path) and path != TEXT}

    def merges(self, saved: Leaves) -> dict[Path, Merge]:
        """Return how each edit of a field's value merges with what is saved, by path."""
        return {path: merge for path, edit in self.edits.items() if (merge := edit.merge_with(path, saved))}

    def overlapping(self, saved: Document) -> list[Path]:
        """Return the paths at which a save over this document needs a choice."""
        return [path for path, merge in self.merges(leaves(saved)).items() if merge.overlaps]

    def next_stamp(self) -> int:
        """Return a higher stamp. It follows the clock, so that a new draft's stamps exceed those of an earlier one."""
        return max(self.stamp + 1, int(clock.now().timestamp() * 1000))

    def with_set_aside(self, path: Path, value: Json | Unparsed, winner: Json | Unparsed = None) -> "Draft":
        if value is None or not (is_leaf(path) or path == TEXT):  # A command may hold a secret's value.
            return self
        others = [old for old in self.set_aside if not (old.path == path and same_value(old.value, value))]
        new = SetAside(new_id("text"), path, value, None if isinstance(winner, Unparsed) else winner, clock.now())
        return replace(self, set_aside=[new, *others][:MAX_SET_ASIDE])


def same_value(a: Json | Unparsed, b: Json | Unparsed) -> bool:
    return a == b if isinstance(a, Unparsed) or isinstance(b, Unparsed) else same(a, b)


def may_draft(actor: Actor, agent: SavedAgent) -> bool:
    return actor.may(Permission.EDIT) and not (agent.managed or agent.read_only)


def stored_draft(session: Session, actor: Actor, agent: SavedAgent) -> Draft:
    """Return the actor's draft as it was typed. It is empty if they have none, and while files manage the agent."""
    return draft_of(session, actor, agent.key, agent.revision) if may_draft(actor, agent) else Draft(agent.revision)


def draft_of(session: Session, actor: Actor, agent_key: int, head_revision: int) -> Draft:
    """Return the actor's draft of any agent, also a deleted one. A transaction unseals each state of it once."""
    row = session.run(_OWN, key=agent_key, user=actor.user_id).first()
    if row is None:
        return Draft(head_revision)
    opened: dict[str, Draft] = session.info.setdefault(_OPENED, {})
    if row.sealed not in opened:
        data = json.loads(session.database.keyring.open(row.sealed, _place(agent_key, actor.user_id)))
        opened[row.sealed] = _draft_from_json(session, agent_key, row.base_revision, data)
    return replace(opened[row.sealed], head_revision=head_revision)


def get_draft(session: Session, actor: Actor, agent: SavedAgent) -> Draft:
    """Return the actor's draft as it is shown and run: with what others have saved since merged into its edits."""
    draft = stored_draft(session, actor, agent)
    if not draft.edits:
        return draft
    saved = leaves(agent.stored.document(session))
    return replace(draft, edits={path: edit.moved_onto(path, saved) for path, edit in draft.edits.items()})


def drafted_config(session: Session, actor: Actor, agent: SavedAgent, draft: Draft, saved: Document) -> NamedConfig:
    """Return the head's config with the draft's edits, or raise every problem that would stop it from being saved."""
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


def discard_all_drafts(session: Session, actor: Actor) -> int:
    actor.require(Permission.ADMINISTER)
    return session.run(delete(DraftRow)).rowcount


def store_draft(session: Session, actor: Actor, agent_key: int, draft: Draft) -> int:
    """Keep the draft under its next stamp, and return the stamp that it then has."""
    if not (draft.edits or draft.set_aside):
        session.run(_REMOVE, key=agent_key, user=actor.user_id)
        return 0
    stamp = max([draft.next_stamp(), *(edit.stamp for edit in draft.edits.values())])
    data = {
        "stamp": stamp,
        "paths": {format_path(path): _edit_as_json(edit) for path, edit in draft.edits.items()},
        "set_aside": [
            [old.id, format_path(old.path), _as_json(old.value), old.winner, old.at.isoformat()]
            for old in draft.set_aside
        ],
    }
    sealed = session.database.keyring.seal(json.dumps(data), _place(agent_key, actor.user_id))
    values = {"base_revision": draft.base_revision, "sealed": sealed}
    if not session.run(_REPLACE, key=agent_key, user=actor.user_id, **values).rowcount:
        session.run(_ADD, agent_key=agent_key, user_id=actor.user_id, **values)
    return stamp


def _draft_from_json(session: Session, agent_key: int, base_revision: int, data: Document) -> Draft:
    if "paths" not in data:
        return Draft(base_revision, _edits_of_first_format(session, agent_key, base_revision, data), stamp=1)
    edits = {parse_path(path): _edit_from_json(entry) for path, entry in data["paths"].items()}
    set_aside = [
        SetAside(key, parse_path(path), _from_json(value), winner, datetime.fromisoformat(at))
        for key, path, value, winner, at in data["set_aside"]
    ]
    return Draft(base_revision, edits, data["stamp"], set_aside)


def _edits_of_first_format(session: Session, agent_key: int, base_revision: int, data: Document) -> dict[Path, Edit]:
    """Read the edits of a draft from release 0.1.0, which kept one base revision for the whole draft.

    This can't be a migration, which has no key to unseal the draft with.
    """
    base = leaves(stored_revision(session, agent_key, base_revision).document(session))
    values: Leaves = Patch.from_json(data["edits"]).edits
    values |= {parse_path(path): Unparsed(*entry) for path, entry in data["unparsed"].items()}
    values |= {(name,): section for name, section in data["commands"].items()}
    tabs = {parse_path(path): tab for path, (tab, _) in data["writers"].items()}
    return {
        path: Edit(value, base.get(path), base_revision, stamp=1, tab=tabs.get(path, ""))
        for path, value in values.items()
    }


def _place(agent_key: int, user_id: str | None) -> str:
    return f"the draft of agent {agent_key} by {user_id}"


def _edit_as_json(edit: Edit) -> Document:
    entry = vars(edit) | {"value": _as_json(edit.value), "typed": _as_json(edit.typed)}
    if same_value(edit.typed, edit.value):
        del entry["typed"]  # It may be a long text.
    return entry


def _edit_from_json(entry: Document) -> Edit:
    fields: Document = {"typed": entry["value"]} | entry
    for name in ("value", "typed"):
        fields[name] = _from_json(fields[name])
    return Edit(**fields)


def _as_json(value: Json | Unparsed) -> Document:
    return {"unparsed": asdict(value)} if isinstance(value, Unparsed) else {"parsed": value}


def _from_json(data: Document) -> Json | Unparsed:
    return Unparsed(**data["unparsed"]) if "unparsed" in data else data["parsed"]
