"""A draft as YAML text. What is typed there becomes edits of the one draft, and the draft becomes the text."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from retinue.agents.drafts import draft_saving, drafts
from retinue.agents.drafts.draft_edits import Seen, edit_draft, seen_document
from retinue.agents.drafts.drafts import TEXT, Draft, Unparsed
from retinue.agents.heads import SavedAgent, get_agent
from retinue.agents.managed import editable_agent
from retinue.core.actor import Actor
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document, Json, same
from retinue.core.data.paths import Path, is_within, parse_path
from retinue.core.data.places import found_at, rewritten
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.documents.agent_work import write_agent
from retinue.documents.channel_commands import OPERATIONS, drafted_section, edited_rows
from retinue.documents.commands import CREDENTIALS, parse_commands, split_commands, with_commands
from retinue.documents.credentials import masked
from retinue.documents.envelope import Declaration, read_document, write_document
from retinue.documents.kinds import AGENT
from retinue.documents.kinds.agent import file_problems
from retinue.documents.kinds.agent_channels import CHANNELS, channels_section, checked_channels
from retinue.documents.kinds.agent_tests import TESTS, as_section, checked_section, with_revision
from retinue.documents.kinds.base import Saved, Write
from retinue.documents.outcome import Operation, Outcome
from retinue.documents.work import Work, operations_of
from retinue.publishing.suites.store import suite_of
from retinue.spec.config import NamedConfig, parse_config
from retinue.spec.fields import FIELDS, KEYED_MAPS, SECTIONS
from retinue.spec.patch import Leaves, Patch, assemble, leaves, without_default
from retinue.spec.workspace import asset_content

_CONTROL = "yaml"


@dataclass(frozen=True)
class DraftText:
    text: str
    base: str  # The last text that became edits. What is typed is compared with it.
    problems: list[Problem]
    operations: list[Operation]


@dataclass(frozen=True)
class Typed:
    text: str
    base: str
    said: Declaration | Refused
    earlier: Declaration | Refused  # What `base` says.


@dataclass(frozen=True)
class _Understood:
    edits: Leaves
    shown: Leaves  # What the text had at those paths before.
    commands: Document  # The sections that it changes. None takes one away.


def read_typed(text: str, base: str) -> Typed:
    """Parse the typed text and its base. This is slow, so don't call it on the event loop or in a write."""

    def read(text: str) -> Declaration | Refused:
        try:
            return read_document(text)
        except Refused as refused:
            return refused

    return Typed(text, base, read(text), read(base))


async def draft_text(database: Database, actor: Actor, agent_id: str, typed: Typed | None = None) -> DraftText:
    """Return the draft as YAML, with its problems or its plan.

    `typed` is what the page shows, if it was typed there. No YAML is read or written while others wait to write.
    """
    shown, draft = await database.read_slowly(_shown, actor, agent_id, typed)
    if shown.problems or not draft.paths:
        return shown
    try:
        read = database.rehearse if draft.commands else database.read_slowly
        return replace(shown, operations=await read(_plan, actor, agent_id, draft))
    except Refused as refused:
        return replace(shown, problems=await asyncio.to_thread(_located, shown.text, refused.problems))


def _shown(session: Session, actor: Actor, agent_id: str, typed: Typed | None) -> tuple[DraftText, Draft]:
    agent = get_agent(session, actor, agent_id)
    draft = drafts.get_draft(session, actor, agent)
    if held := draft.unparsed.get(TEXT):
        try:
            _understand(session, agent, draft, agent.stored.document(session), read_typed(held.text, held.base))
        except Refused as refused:
            return DraftText(held.text, held.base, refused.problems, []), draft
        return DraftText(held.text, held.base, [Problem(Code.INVALID, held.error)], []), draft
    text = typed.text if typed and _matches_draft(agent, draft, typed) else _as_text(session, agent, draft)
    return DraftText(text, text, [], []), draft


def _matches_draft(agent: SavedAgent, draft: Draft, typed: Typed) -> bool:
    """Tell whether the typed text still matches the draft, and so can stay.

    It falls behind when other fields are edited while it has a problem.
    """
    if isinstance(typed.said, Refused):
        return False
    try:
        said, _ = _said(agent, typed.said)
    except Refused:
        return False
    drafted = leaves(agent.stored.fields) | draft.patch.edits
    paths = {*_written_edits(draft), *(path for path in said if path in FIELDS)}

    def shown(values: Leaves, path: Path) -> Json:
        return masked(without_default(path, values.get(path)), AGENT.credentials, path)

    return all(same(shown(said, path), shown(drafted, path)) for path in paths)


def type_text(session: Session, actor: Actor, agent_id: str, seen: Seen, typed: Typed) -> None:
    """Put typed YAML into the draft.

    Only what differs from its base is edited, so that text which is behind the other tabs undoes nothing.
    """
    agent = editable_agent(session, actor, agent_id)
    saved, _ = seen_document(session, actor, agent, seen)
    draft = drafts.get_draft(session, actor, agent)
    if TEXT in draft.edits and draft.edits[TEXT].revision < seen.revision:
        # Text that has a problem is not rewritten when the page moves on to a newer revision.
        seen = replace(seen, revision=draft.edits[TEXT].revision, carries_over=True)
        saved, _ = seen_document(session, actor, agent, seen)
    try:
        found = _understand(session, agent, draft, saved, typed)
    except Refused as refused:
        held = Unparsed(typed.text, f"The YAML has a problem. {refused.problems[0]}", typed.base)
        edit_draft(session, actor, agent_id, seen, {TEXT: held}, control=_CONTROL)
    else:
        edit_draft(session, actor, agent_id, seen, found.edits | {TEXT: None}, found.shown, _CONTROL, found.commands)


def save_draft(session: Session, actor: Actor, agent_id: str, merge: bool = False, stamp: str | None = None) -> Outcome:
    """Save the draft's edits and carry out its commands, together.

    Without a draft nothing happens, so a retry is harmless.
    """
    agent = editable_agent(session, actor, agent_id)
    if not drafts.stored_draft(session, actor, agent).commands:
        draft_saving.save_draft(session, actor, agent_id, merge, stamp)
        return Outcome(agent_id=agent_id)
    draft = draft_saving.draft_to_save(session, actor, agent, merge, stamp)
    work = Work(session, actor, outcome=Outcome(agent_id=agent_id))
    change = _change(session, actor, agent, draft, agent.stored.document(session))
    write_agent(work, change, parse_commands(draft.commands))
    draft_saving.discard_draft(session, actor, agent_id)
    return work.outcome


def shown_commands(draft: Draft) -> Document:
    return dict(masked(draft.commands, CREDENTIALS))


def _written_edits(draft: Draft) -> Leaves:
    """Return the edits that the YAML shows: all but binary files. What a text leaves out stays in the draft."""
    return {
        path: value
        for path, value in draft.patch.edits.items()
        if not (path[:-1] in KEYED_MAPS and isinstance(value, str) and asset_content(value))
    }


def _as_text(session: Session, agent: SavedAgent, draft: Draft) -> str:
    """Write the draft as YAML. A reset appears as null, and only the files that the draft changes have their text."""
    values = leaves(agent.stored.fields) | _written_edits(draft)
    order = {path: index for index, path in enumerate(FIELDS)}
    fields = assemble(dict(sorted(values.items(), key=lambda item: order.get(item[0], order.get(item[0][:-1], 0)))))
    tests = {TESTS: draft.commands[TESTS]} if TESTS in draft.commands else with_revision(session, agent.key)
    beside = drafted_section(session, agent.key, draft.commands) | tests
    return write_document(AGENT, agent.id, with_commands(AGENT.masked(fields), shown_commands(draft)) | beside)


def _change(session: Session, actor: Actor, agent: SavedAgent, draft: Draft, saved: Document) -> Write:
    config = drafts.drafted_config(session, actor, agent, draft, saved)
    suite = suite_of(session, agent.key)
    tests = checked_section(draft.commands[TESTS], suite) if TESTS in draft.commands else as_section(suite)
    channels = checked_channels(session, agent.key, drafted_section(session, agent.key, draft.commands).get(CHANNELS))
    beside = as_section(suite) | channels_section(session, agent.key)
    before = Saved(str(agent.key), agent.revision, saved | beside, suite=suite)
    return Write(agent.id, before, config.document() | tests | channels)


def _plan(session: Session, actor: Actor, agent_id: str, draft: Draft) -> list[Operation]:
    agent = get_agent(session, actor, agent_id)
    change = _change(session, actor, agent, draft, agent.stored.document(session))
    if not draft.commands:
        return list(operations_of(AGENT, change))
    work = Work(session, actor)
    write_agent(work, change, parse_commands(draft.commands))
    return work.outcome.operations


def _located(text: str, problems: list[Problem]) -> list[Problem]:
    try:
        return list(map(read_document(text).locate, problems))
    except Refused:
        return problems


def _understand(session: Session, agent: SavedAgent, draft: Draft, seen: Document, typed: Typed) -> _Understood:
    """Return the edits and commands in a typed text. Refuse it if they would put something invalid in the draft."""
    if isinstance(typed.said, Refused):
        raise typed.said
    with typed.said.locating():
        new, asked = _said(agent, typed.said)
        old: Leaves = {}
        before: Document = {}
        with suppress(Refused):
            old, before = (old, before) if isinstance(typed.earlier, Refused) else _said(agent, typed.earlier)
        commands = _edited_commands(draft.commands, before, asked)
        was, becomes = ([said.pop((TESTS,))] if (TESTS,) in said else [] for said in (old, new))
        if not same(was, becomes):
            commands.pop(TESTS, None)
            commands |= _changed_tests(session, agent, draft, *becomes) if becomes else {}
        was, becomes = ([said.pop((CHANNELS,))] if (CHANNELS,) in said else [] for said in (old, new))
        if not same(was, becomes):
            commands.pop(CHANNELS, None)
            commands |= edited_rows(session, agent.key, draft.commands, was, becomes)
        saved = leaves(seen)
        edits = {path: saved.get(path) for path in old if path not in new}
        edits |= {path: value for path, value in new.items() if path not in old or not same(value, old[path])}
        edits = _with_drafted_credentials(edits, draft.patch.edits)
        problems = _problems(seen, Patch(draft.patch.edits | edits).apply(seen), edits)
        try:
            parse_commands(commands)
        except Refused as refused:
            problems += refused.problems
        if problems:
            raise Refused(*problems)
    # What a text leaves out stands for the saved value. If the draft has another, the text is behind.
    shown = {path: old.get(path, saved.get(path)) for path in edits if old}
    names = [name for name in draft.commands | commands if not same(draft.commands.get(name), commands.get(name))]
    shown = _with_drafted_credentials(shown, draft.patch.edits)
    return _Understood(edits, shown, {name: commands.get(name) for name in names})


def _edited_commands(drafted: Document, before: Document, asked: Document) -> Document:
    """Return the draft's commands with the typed changes.

    A section that wasn't touched stays as the draft has it: another tab may have changed it, or saved it.
    """
    changed = [name for name in before | asked if not same(before.get(name), asked.get(name))]
    kept = {name: section for name, section in drafted.items() if name not in changed}
    return kept | _with_drafted_values({name: asked[name] for name in changed if name in asked}, drafted)


def _changed_tests(session: Session, agent: SavedAgent, draft: Draft, given: Json) -> Document:
    """Return the tests if they differ from the saved ones.

    They come with the revision that they were edited from, which the save expects.
    """
    suite = suite_of(session, agent.key)
    section = checked_section(given, None)
    if section == as_section(suite):
        return {}
    revision = (given or {}).get("revision", draft.commands.get(TESTS, {}).get("revision", suite.revision))
    return {TESTS: {"revision": revision, **section.get(TESTS, {"cases": []})}}


def _said(agent: SavedAgent, declaration: Declaration) -> tuple[Leaves, Document]:
    if declaration.kind is not AGENT:
        raise refusal(Code.INVALID, "This is not an agent's document. `retinue apply` takes the other kinds.")
    if declaration.id not in (None, agent.id):
        raise refusal(Code.INVALID, f"An id can't be changed. This agent's is \"{agent.id}\".", "id")
    if "managed" in declaration.fields:
        raise refusal(Code.INVALID, "This is set in the files that `retinue apply` reads.", "managed")
    if "offered" in declaration.fields:
        raise refusal(Code.INVALID, "This is no part of a draft. Set it with Share… in the agent's menu.", "offered")
    fields, commands = split_commands(declaration.fields)
    said: Leaves = {}
    for path, value in leaves(fields).items():
        if value is None and (path in SECTIONS or path in KEYED_MAPS):
            files: list[Path] = [(*keyed, name) for keyed in KEYED_MAPS for name in agent.stored.files]
            said |= {inner: None for inner in [*FIELDS, *files] if is_within(inner, path) and inner not in KEYED_MAPS}
        else:
            said[path] = value
    return said, commands


def _problems(seen: Document, document: Document, edits: Leaves) -> list[Problem]:
    """Return the problems at the edited paths. The others are the draft's, and are shown at their fields."""
    unknown = {
        path: None
        for path, value in edits.items()
        if value is None and path not in FIELDS and path[:-1] not in KEYED_MAPS
    }
    try:
        parse_config(NamedConfig, assemble(leaves(document) | unknown))
    except Refused as refused:
        return [p for p in refused.problems if p.path is None or Patch(edits).touches(parse_path(p.path))]
    return file_problems(seen, document) if any(path[0] == "workspace" for path in edits) else []


def _with_drafted_credentials(edits: Leaves, drafted: Leaves) -> Leaves:
    """Replace each mask in a verifier or a route with the value that the draft has in its place."""
    typed = found_at(assemble(drafted), AGENT.credentials)

    def keep(path: Path, value: Json) -> Json:
        return typed.get(path, value) if value == REDACTED else value

    return {path: rewritten(value, AGENT.credentials, keep, path) for path, value in edits.items()}


def _with_drafted_values(commands: Document, drafted: Document) -> Document:
    """Replace each mask in the commands with the value that was typed for the same secret or channel credential."""

    def owner(document: Document, path: Path) -> tuple[Path, str]:
        entry = document[str(path[0])][path[1]][path[2]]
        if path[0] == OPERATIONS:
            return (OPERATIONS, path[-1]), str(entry.get("id"))
        return path[:2], str(entry.get("id") or entry[path[3]].get("name"))

    def keep(path: Path, value: Json) -> Json:
        return typed.get(owner(commands, path), value) if value == REDACTED else value

    typed = {owner(drafted, path): value for path, value in found_at(drafted, CREDENTIALS).items()}
    return dict(rewritten(commands, CREDENTIALS, keep))
