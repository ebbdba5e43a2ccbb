"""Keeping, saving and discarding drafts.

A draft holds each text with the one that it began from, since a Program file has no history to look that up in.
Line ends are LF in a draft, as in a browser's box. A save gives a skill its own back.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import delete
from sqlmodel import col, select

from retinue.auth.tables import User
from retinue.catalog.changes import begin_change
from retinue.catalog.drafts import set_aside
from retinue.catalog.drafts.set_aside import SetAside
from retinue.catalog.drafts.subjects import Saved, Subject, SubjectKind, Texts, read_saved
from retinue.catalog.drafts.tables import CatalogDraftRow, CatalogSetAsideRow
from retinue.catalog.programs.syncing import sync_programs
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import text_hash
from retinue.core.data.validation import unstorable
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.merge import Choice, Merge, Overlap

MAX_DRAFTS = 200
MAX_TEXT_BYTES = 4 * 2**20  # More than can be saved, so that a text that is too long can be cut down in its draft.

_NAMESAKE = "namesake"  # The incarnation of a draft that has text which was typed for another subject of its name.


class Edit(NamedTuple):
    base: str
    text: str


@dataclass(frozen=True)
class ListedDraft:
    subject: Subject
    updated_at: datetime


@dataclass(frozen=True)
class CatalogDraft:
    """One user's edits to a subject, which may be none, beside what is saved."""

    subject: Subject
    saved: Saved
    edits: dict[str, Edit]  # It may hold texts that are not changed, to make the subject anew if it is deleted.
    incarnation: str | None  # That of the subject when the draft began.

    @property
    def changes(self) -> dict[str, Edit]:
        return {field: edit for field, edit in self.edits.items() if edit.text != edit.base}

    @property
    def hash(self) -> str:
        """A hash of the draft. Its first part tells a tab that is only behind from one that shows a namesake."""
        parts = (text_hash(json.dumps(part, sort_keys=True))[:24] for part in (self.incarnation, self.changes))
        return ".".join(parts)

    @property
    def saved_hash(self) -> str:
        return text_hash(json.dumps([self.saved.texts, self.saved.incarnation]))

    @property
    def is_deleted(self) -> bool:
        return self.saved.incarnation is None and not self.subject.is_new

    @property
    def is_replaced(self) -> bool:
        """Whether what has the subject's name is not the one that the draft began from."""
        return self.saved.incarnation not in (None, self.incarnation)

    @cached_property
    def saved_texts(self) -> Texts:
        """The texts as they are saved. For a deleted subject, these are what the draft began from."""
        began = {field: edit.base for field, edit in self.edits.items()} if self.is_deleted else {}
        return {field: _with_lf(text) for field, text in self.saved.texts.items()} | began

    @property
    def texts(self) -> Texts:
        """What the user's form shows."""
        return self.saved_texts | {field: edit.text for field, edit in self.changes.items()}

    @property
    def is_behind(self) -> bool:
        return any(edit.base != self.saved_texts[field] for field, edit in self.changes.items())

    @cached_property
    def merges(self) -> dict[str, Merge]:
        return {field: Merge((), edit.base, self.saved_texts[field], edit.text) for field, edit in self.changes.items()}

    def merge_with(self, field: str, edit: Edit) -> Merge:
        """Merge what a tab typed with what the draft has got meanwhile, which counts as the saved side."""
        edit = _checked(self, field, edit)
        return Merge((), edit.base, self.texts[field], edit.text)


class ChangedElsewhere(Refused):
    """An edit to lines that another tab has changed in the draft. Its author must first be shown those."""

    def __init__(self, draft: CatalogDraft, overlaps: dict[str, list[Overlap]]) -> None:
        message = "Another tab has changed the same lines. Choose which text to keep."
        super().__init__(*(Problem(Code.CONFLICT, message, field) for field in overlaps))
        self.hash = draft.hash
        self.overlaps = overlaps


class NeedsChoices(Refused):
    """A save that would undo what someone else did. The user must first be shown that."""


def get_draft(session: Session, actor: Actor, subject: Subject) -> CatalogDraft:
    saved = read_saved(session, actor, subject)
    row = session.get(CatalogDraftRow, _key(actor, subject))
    if row is None:
        return CatalogDraft(subject, saved, {}, saved.incarnation)
    data = json.loads(session.database.keyring.open(row.sealed, _place(actor, subject)))
    edits = {field: Edit(*edit) for field, edit in data["edits"].items()}
    return CatalogDraft(subject, saved, edits, data["incarnation"])


def list_drafts(session: Session, actor: Actor) -> list[ListedDraft]:
    """Return the actor's own drafts, newest first, of the kinds that they may edit."""
    row = CatalogDraftRow
    query = select(row.kind, row.name, row.path, row.updated_at).where(row.user_id == actor.user_id)
    return [
        ListedDraft(Subject(SubjectKind(kind), name, path), updated_at)
        for kind, name, path, updated_at in session.exec(query.order_by(col(row.updated_at).desc()))
        if actor.may(SubjectKind(kind).permission)
    ]


def edit_draft(
    session: Session,
    actor: Actor,
    subject: Subject,
    expected_hash: str,
    edits: Mapping[str, Edit],
    seen_hash: str | None = None,
    choices: Mapping[str, Sequence[Choice]] | None = None,
) -> CatalogDraft:
    """Put texts into the draft. If it has changed since `expected_hash`, they are merged into it by line.

    Lines that overlap take `choices`, and the `hash` that the user was shown them with.
    """
    draft = _locked(session, actor, subject)
    edits = {field: _checked(draft, field, edit) for field, edit in edits.items()}
    if expected_hash == draft.hash:
        return _store(session, actor, draft, edits)
    incarnation_hash, separator, _ = expected_hash.partition(".")
    if not separator:
        raise refusal(Code.CONFLICT, "Your draft has never had this hash.", "expected_hash")
    is_namesake = not draft.hash.startswith(f"{incarnation_hash}.")
    choices = choices if choices and seen_hash == draft.hash else {}
    merges = {field: draft.merge_with(field, edit) for field, edit in edits.items()}
    unsettled = {
        field: merge.overlaps
        for field, merge in merges.items()
        if field in draft.changes and merge.overlaps and len(choices.get(field, ())) != len(merge.overlaps)
    }
    if unsettled:
        raise ChangedElsewhere(draft, unsettled)
    for field, merge in merges.items():
        # What overlaps with a save, or was typed for a namesake, keeps its base, so that the draft's save asks.
        if field in draft.changes or not (merge.overlaps or is_namesake):
            text = set_aside.choose(session, actor, subject, field, merge, choices.get(field, ()), is_between_tabs=True)
            edits[field] = Edit(draft.texts[field], text)
    return _store(session, actor, replace(draft, incarnation=_NAMESAKE) if is_namesake else draft, edits)


def list_set_aside(session: Session, actor: Actor, draft: CatalogDraft) -> list[SetAside]:
    """Return what can be put back into the draft, newest first.

    The name that was typed for a new subject is left out once that is saved, since it has no box to go back into.
    """
    return [entry for entry in set_aside.list_set_aside(session, actor, draft.subject) if entry.field in draft.texts]


def put_back(session: Session, actor: Actor, subject: Subject, set_aside_id: str) -> CatalogDraft:
    """Put lines that were set aside into the draft. Those that they replace are set aside in their turn."""
    draft = _locked(session, actor, subject)
    entry = next((entry for entry in list_set_aside(session, actor, draft) if entry.id == set_aside_id), None)
    if entry is None:
        raise refusal(Code.NOT_FOUND, "That text is not among those that are set aside.", "set_aside_id")
    current = draft.texts[entry.field]
    text = entry.put_into(current)
    set_aside.forget(session, entry)
    replaces_own = entry.field in draft.changes or not entry.is_own
    set_aside.set_aside(session, actor, subject, entry.field, text, current, is_own=replaces_own)
    return _store(session, actor, draft, {entry.field: Edit(current, text)})


def _store(session: Session, actor: Actor, draft: CatalogDraft, edits: Mapping[str, Edit]) -> CatalogDraft:
    """Store the edits, and return the draft.

    A text that the draft has changed already keeps its base, whatever the edit says.
    """
    subject = draft.subject
    kept = {field: Edit(text, text) for field, text in draft.saved_texts.items()} | draft.changes
    for field, edit in edits.items():
        kept[field] = Edit(draft.changes.get(field, edit).base, edit.text)
    if all(edit.text == edit.base for edit in kept.values()):
        _delete(session, actor, subject)
    elif not draft.edits and len(list_drafts(session, actor)) >= MAX_DRAFTS:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_DRAFTS} drafts. Save or discard one.")
    else:
        text = json.dumps({"edits": kept, "incarnation": draft.incarnation})
        sealed = session.database.keyring.seal(text, _place(actor, subject))
        session.merge(CatalogDraftRow(**_key(actor, subject), sealed=sealed, updated_at=clock.now()))
    session.flush()
    return get_draft(session, actor, subject)


def discard_draft(session: Session, actor: Actor, subject: Subject, expected_hash: str) -> CatalogDraft:
    draft = _locked(session, actor, subject)
    if draft.edits:
        _expect(draft, expected_hash)
        _delete(session, actor, subject)
    return get_draft(session, actor, subject)


def discard_all_catalog_drafts(session: Session, actor: Actor) -> int:
    actor.require(Permission.ADMINISTER)
    session.run(delete(CatalogSetAsideRow))
    return session.run(delete(CatalogDraftRow)).rowcount


async def save_draft(
    database: Database,
    actor: Actor,
    subject: Subject,
    expected_hash: str,
    seen_saved_hash: str | None = None,
    choices: Mapping[str, Sequence[Choice]] | None = None,
) -> Subject:
    """Merge the draft into what is saved, and return what was saved.

    Overlaps, a deleted subject and a namesake each take the `saved_hash` that the user was shown them with.
    The lines that are not chosen are set aside.
    """
    saved = await database.write(_save, actor, subject, expected_hash, seen_saved_hash, choices or {})
    if subject.kind is SubjectKind.PROGRAM_FILE:
        await sync_programs(database, reload={saved.name})
    return saved


def _save(
    session: Session,
    actor: Actor,
    subject: Subject,
    expected_hash: str,
    seen_saved_hash: str | None,
    choices: Mapping[str, Sequence[Choice]],
) -> Subject:
    begin_change(session, actor, subject.kind.permission)
    draft = _locked(session, actor, subject)
    _expect(draft, expected_hash)
    is_seen = seen_saved_hash == draft.saved_hash
    if (draft.is_deleted or draft.is_replaced) and not is_seen:
        fate = "deleted" if draft.is_deleted else "replaced by another of its name"
        raise _needs_choices(f"This was {fate} after your draft began.", "seen_saved_hash")
    texts = dict(draft.saved_texts)
    for field, merge in draft.merges.items():
        chosen = choices.get(field, ())
        if merge.overlaps and not (is_seen and len(chosen) == len(merge.overlaps)):
            raise _needs_choices("Someone has changed the same lines. Choose what to keep of each overlap.", field)
        texts[field] = set_aside.choose(session, actor, subject, field, merge, chosen)
    _delete(session, actor, subject)  # First, since a file that is written can't be rolled back.
    saved = draft.saved.write(texts)
    if subject.is_new:
        set_aside.move_set_aside(session, actor, subject, saved)
    return saved


def _needs_choices(message: str, path: str) -> NeedsChoices:
    return NeedsChoices(*refusal(Code.CONFLICT, message, path).problems)


def _locked(session: Session, actor: Actor, subject: Subject) -> CatalogDraft:
    """Return the draft with its user's row locked, so that their tabs take turns even where there is no draft yet."""
    session.get(User, actor.user_id, with_for_update={"key_share": True})
    return get_draft(session, actor, subject)


def _expect(draft: CatalogDraft, expected_hash: str) -> None:
    if expected_hash != draft.hash:
        message = "Your draft has changed elsewhere, such as in another tab."
        raise refusal(Code.CONFLICT, message, "expected_hash")


def _checked(draft: CatalogDraft, field: str, edit: Edit) -> Edit:
    if field not in draft.saved.texts:
        raise refusal(Code.INVALID, f"The texts of this draft are {', '.join(draft.saved.texts)}.", "edits")
    for text in edit:
        if problems := list(unstorable(text, (field,))):
            raise Refused(*problems)
        if len(text.encode()) > MAX_TEXT_BYTES:
            raise refusal(Code.LIMIT_EXCEEDED, "The limit for a text in a draft is 4 MiB.", field)
    return Edit(_with_lf(edit.base), _with_lf(edit.text))


def _with_lf(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _key(actor: Actor, subject: Subject) -> dict[str, str]:
    return {"user_id": actor.user_id, "kind": subject.kind.value, "name": subject.name, "path": subject.path}


def _place(actor: Actor, subject: Subject) -> str:
    return f'the draft of {subject.kind} "{subject.name}/{subject.path}" by {actor.user_id}'


def _delete(session: Session, actor: Actor, subject: Subject) -> None:
    if row := session.get(CatalogDraftRow, _key(actor, subject)):
        session.delete(row)
        session.flush()
