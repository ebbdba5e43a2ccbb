"""How a draft ends: it is compared with what others have saved, and saved or discarded."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from retinue.agents.drafts.drafts import Draft, Edit, drafted_config, get_draft, store_draft, stored_draft
from retinue.agents.heads import Lock, SavedAgent, get_agent
from retinue.agents.managed import editable_agent
from retinue.agents.revisions import get_revision, has_revision
from retinue.agents.saving import Conflict, require_own_revision, update_agent
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document, Json, same
from retinue.core.data.paths import Path, format_path
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.diff import Comparison, changed_leaves, in_field_order
from retinue.spec.fields import KEYED_MAPS
from retinue.spec.merge import FILE_LIST, Merge, is_file_list
from retinue.spec.patch import Leaves, leaves

Resolve = Callable[[Merge], Json]  # Gives a path's value, from its three sides.


class NotAsShown(Refused):
    """The draft or the head has changed since they were shown."""

    def __init__(self) -> None:
        message = "Your draft or the agent has changed since you last looked. Look at the changes again."
        super().__init__(Problem(Code.CONFLICT, message, "expected_stamp"))


def shown_stamp(draft: Draft) -> str:
    """Return a stamp for what a review shows, which depends on both the head and the draft."""
    return f"{draft.head_revision}.{draft.stamp}"


def parse_stamp(stamp: str) -> tuple[int, int]:
    """Return the head's revision and the draft's own stamp."""
    revision, _, own = stamp.partition(".")
    if not all(part.isascii() and part.isdigit() and len(part) < 16 for part in (revision, own)):
        raise refusal(Code.INVALID, "Give the `stamp` of your draft as it was read.", "expected_stamp")
    return int(revision), int(own)


def compare_draft(session: Session, actor: Actor, agent: SavedAgent, revision: int | None = None) -> list[Comparison]:
    """Compare the draft with a revision, by default the head.

    There is a row for each path that the draft changes, or that was saved since the draft began.
    """
    draft = stored_draft(session, actor, agent)
    saved = _document(session, agent, revision or agent.revision)
    rows = {path: Comparison(merge, True) for path, merge in draft.merges(leaves(saved)).items()}
    if has_revision(session, agent, draft.base_revision):
        began = _document(session, agent, draft.base_revision)
        old = leaves(began)
        for path, value in changed_leaves(began, saved).items():
            rows.setdefault(path, Comparison(Merge(path, old.get(path), value, old.get(path)), False))
    return [rows[path] for path in in_field_order(rows)]


def rebase_draft(
    session: Session,
    actor: Actor,
    agent_id: str,
    revision: int,
    resolutions: Mapping[Path, Resolve],
    stamp: str | None = None,
    tab: str = "",
) -> str:
    """Move the draft onto a revision, and return its `shown_stamp`. Each path that overlaps needs a resolution.

    What the draft had at a path is set aside if a part of it is not kept.
    """
    agent = editable_agent(session, actor, agent_id)
    require_own_revision(session, agent, revision)
    draft = stored_draft(session, actor, agent)
    if stamp is not None and draft.edits and parse_stamp(stamp) != (revision, draft.stamp):
        raise NotAsShown
    saved = leaves(_document(session, agent, revision))
    values: Leaves = {}
    for path, merge in draft.merges(saved).items():
        if path in resolutions:
            values[path] = resolutions[path](merge)
        elif merge.overlaps:
            raise refusal(Code.CONFLICT, "Choose which value to keep.", format_path(path))
        else:
            values[path] = merge.result()
        if not same(values[path], merge.result()):
            draft = draft.with_set_aside(path, merge.result(), values[path])
    values = _with_kept_files_listed(session, agent, draft, values, saved)

    # Text that is no value yet was not compared, so it keeps its base.
    edits = {path: e if path in draft.unparsed else replace(e, revision=revision) for path, e in draft.edits.items()}
    for path, value in values.items():
        if same(value, saved.get(path)):
            edits.pop(path, None)
        elif path in edits and same(value, edits[path].value):
            edits[path] = replace(edits[path], base=saved.get(path))
        else:
            edits[path] = Edit(value, saved.get(path), revision, draft.next_stamp(), tab)
    new_stamp = store_draft(session, actor, agent.key, replace(draft, edits=edits))
    return shown_stamp(Draft(revision, stamp=new_stamp))


def draft_to_save(session: Session, actor: Actor, agent: SavedAgent, merge: bool, stamp: str | None) -> Draft:
    """Return the draft merged with the head, or refuse it.

    With the `stamp` of a review, the draft and the head must be as the review showed them, and `merge` is then implied.
    """
    draft = get_draft(session, actor, agent)
    if not draft.edits:
        return draft
    if stamp is not None and parse_stamp(stamp) != (agent.revision, draft.stamp):
        raise NotAsShown
    saved = agent.stored.document(session)
    drafted_config(session, actor, agent, draft, saved)
    if draft.overlapping(saved) or any(edit.revision != agent.revision for edit in draft.edits.values()):
        rows = compare_draft(session, actor, agent)
        overlapping = [row for row in rows if row.overlaps]
        # Restoring a revision replaces everything, so it can't be merged with what it has not been shown.
        may_merge = (merge or stamp is not None) and "revisions" not in draft.commands
        if overlapping or not may_merge:
            submitted = [row for row in rows if row.is_submitted]
            raise Conflict(agent, draft.base_revision, overlapping if may_merge else submitted)
    return draft


def save_draft(
    session: Session, actor: Actor, agent_id: str, merge: bool = False, stamp: str | None = None
) -> SavedAgent:
    """Save a draft that has no commands. Without a draft nothing happens, so a second click is harmless."""
    agent = editable_agent(session, actor, agent_id)
    draft = draft_to_save(session, actor, agent, merge, stamp)
    if not draft.edits:
        return agent
    saved = update_agent(session, actor, agent_id, agent.revision, draft.patch)
    store_draft(session, actor, agent.key, replace(draft, edits={}))
    return saved


def discard_draft(session: Session, actor: Actor, agent_id: str, stamp: str | None = None) -> None:
    """Discard the actor's edits, and keep what is set aside.

    With a `stamp`, refuse if the draft has changed since it was shown.
    """
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    draft = stored_draft(session, actor, replace(agent, managed=False))
    if stamp is not None and draft.edits and parse_stamp(stamp)[1] != draft.stamp:
        raise NotAsShown
    store_draft(session, actor, agent.key, replace(draft, edits={}))


def _document(session: Session, agent: SavedAgent, revision: int) -> Document:
    return get_revision(session, agent, revision).stored.document(session)


def _with_kept_files_listed(session: Session, agent: SavedAgent, draft: Draft, values: Leaves, saved: Leaves) -> Leaves:
    """Return the values with each kept file back in the list of instruction files.

    This is for a file that one side removed and the other edited, and whose text was kept.
    """
    listed = values.get(FILE_LIST, saved.get(FILE_LIST)) or []
    for path, merge in draft.merges(saved).items():
        was_removed = path[:-1] in KEYED_MAPS and merge.overlaps and None in (merge.saved, merge.mine)
        is_kept = was_removed and values[path] is not None
        began = draft.edits[path].revision
        if not (is_kept and is_file_list(listed) and has_revision(session, agent, began)):
            continue
        for index, entry in enumerate(_document(session, agent, began).get("instruction_files", [])):
            if entry["path"] == path[-1] and all(other["path"] != path[-1] for other in listed):
                listed = [*listed[:index], entry, *listed[index:]]
                values = values | {FILE_LIST: listed}
    return values
