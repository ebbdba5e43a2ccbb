"""Bringing files up to date with what has been changed here. The caller edits the files."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document, Json, same
from retinue.core.data.paths import Path, format_path
from retinue.core.data.places import found_at, rewritten
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused
from retinue.documents import applied, embedded
from retinue.documents.commands import parse_commands, split_commands, with_definitions
from retinue.documents.credentials import variable_of
from retinue.documents.envelope import Declaration
from retinue.documents.export import File, as_file
from retinue.documents.kinds import AGENT, KINDS
from retinue.documents.kinds.base import Kind, Saved
from retinue.documents.many import with_resets
from retinue.documents.work import changed_paths

_PRESETS = ("tools", "presets")
_UPDATES = ("secrets", "update")


@dataclass(frozen=True)
class FileEdit:
    source: str
    steps: Path  # From the top of the file.
    value: Json
    remove: bool = False


@dataclass
class Pull:
    edits: list[FileEdit] = field(default_factory=list)
    unfiled: list[tuple[Kind, str, Document]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def files(self) -> list[File]:
        """Write the things that have no file yet as files.

        This is slow, so don't call it on the event loop or in a transaction.
        """
        return [as_file(*thing) for thing in self.unfiled]


def pull_documents(
    session: Session, actor: Actor, declarations: Sequence[Declaration], everything: bool, force: bool
) -> Pull:
    """Return the edits that bring the files up to date.

    This also records where the files agree already, so call it again once they are edited.
    """
    actor.require(Permission.EDIT)
    pull = Pull()
    problems = []
    for declaration in declarations:
        kind = declaration.kind
        name = str(declaration.id)
        try:
            with declaration.locating():
                if saved := kind.read(session, actor, name):
                    pull.edits += _edits(session, actor, declaration, saved, force)
                else:
                    missing = Problem(Code.NOT_FOUND, f'There is no {kind.noun} "{name}" here.', "id")
                    pull.warnings.append(declaration.locate(missing))
        except Refused as refused:
            problems += refused.problems
    if problems:
        raise Refused(*problems)
    declared = {(declaration.kind.name, declaration.id) for declaration in declarations}
    for kind in KINDS.values() if everything else ():
        for name in kind.ids(session, actor):
            if (kind.name, name) not in declared and (saved := kind.read(session, actor, name)):
                pull.unfiled.append((kind, name, saved.fields))
    return pull


def _edits(session: Session, actor: Actor, declaration: Declaration, saved: Saved, force: bool) -> Iterator[FileEdit]:
    kind = declaration.kind
    name = str(declaration.id)
    fields, commands = split_commands(declaration.fields) if kind is AGENT else (declaration.fields, {})
    row = applied.last_applied(session, kind, name, saved)
    declared = kind.leaves(fields)
    merged = kind.merge(saved.fields, with_resets(declared, row))
    stored = found_at(saved.fields, kind.credentials)
    found = found_at(fields, kind.credentials)
    credentials = {path: value for path, value in found.items() if isinstance(value, str) or variable_of(value)}
    # A pull reads no credential, and takes each that the files give for the stored one.
    unread = rewritten(merged, credentials, lambda path, _: stored.get(path, "unread"))
    unread = rewritten(unread, [("sealed", "*")], stored.get)  # Those that stand in its arguments or its address.
    theirs = kind.leaves(kind.check(session, actor, name, saved, unread))
    ours = kind.leaves(saved.fields)
    shown = kind.leaves(kind.shown(saved.fields))
    differing = changed_paths(kind, saved.fields, kind.merge({}, theirs))
    absent = [path for path in ours if path not in declared]
    changed = applied.changed_here(kind, saved, row) if row else [*differing, *absent]
    wanted = [path for path in dict.fromkeys(changed) if path in differing or path in absent]
    # If it was never applied, nothing says which side has changed.
    both = [
        path
        for path in wanted
        if path in differing and (not applied.is_as_applied(row, path, theirs.get(path)) if row else path in declared)
    ]
    if both and not force:
        raise _disagreement(both, was_applied=row is not None)
    pulled = _pull_embedded(session, actor, commands, force)
    if pulled.get("secrets") != commands.get("secrets"):
        origin = declaration.origin_of(_UPDATES)
        yield FileEdit(str(origin.parsed.source), (*origin.within, *_UPDATES), pulled["secrets"]["update"])
    if pulled.get("tools") != commands.get("tools") and (
        _PRESETS not in wanted or same(shown.get(_PRESETS), declared.get(_PRESETS))
    ):
        origin = declaration.origin_of(_PRESETS)
        presets = with_definitions(declared[_PRESETS], pulled)
        yield FileEdit(str(origin.parsed.source), (*origin.within, *_PRESETS), presets)
    for path in wanted:
        if not same(shown.get(path), declared.get(path)):
            # Where the file says how to get a credential, that stays.
            value = rewritten(shown.get(path), kind.credentials, credentials.get, path)
            if path == _PRESETS and value:
                value = with_definitions(value, pulled)
            origin = declaration.origin_of(path) if path in declared else declaration.origins[0]
            remove = value is None and origin is declaration.origins[0]
            yield FileEdit(str(origin.parsed.source), (*origin.within, *path), value, remove)
    for origin in declaration.origins if ("name",) in wanted else ():
        if origin.parsed.position(steps := (*origin.within, "id"))[0] < len(steps):  # Its name gave it its id.
            yield FileEdit(str(origin.parsed.source), steps, name)
    applied.remember(session, actor, kind, name, saved, declared, None, pending=[*differing, *wanted])


def _pull_embedded(session: Session, actor: Actor, commands: Document, force: bool) -> Document:
    """Return an agent's commands with what has been changed here in the presets and secrets that they set."""
    pulled = deepcopy(commands)
    # The other commands are not for a pull to judge.
    updates = commands["secrets"].get("update") if isinstance(commands.get("secrets"), dict) else None
    setting = {"tools": commands.get("tools", {}), "secrets": {"update": updates or []}}
    for thing in embedded.embedded_in(parse_commands(setting)):
        if (saved := thing.read(session, actor)) is None:
            continue
        row = thing.last_applied(session, saved)
        differences = thing.differences(session, actor, saved)
        fields: Json = pulled
        for step in thing.path:
            fields = fields[step]
        for name, theirs in differences.items():
            ours = saved.fields.get(name)
            if row and applied.is_as_applied(row, (name,), ours):
                continue  # Only the file has changed.
            if not (force or (row and applied.is_as_applied(row, (name,), theirs))):
                raise _disagreement([(*thing.path, name)], was_applied=row is not None)
            fields[name] = ours
        embedded.remember(session, actor, thing, pending=differences)
    return pulled


def _disagreement(paths: Sequence[Path], was_applied: bool) -> Refused:
    cause = "was changed both here and in the file" if was_applied else "differs here, and the file was never applied"
    message = f"This {cause}. Make them agree, or let --force overwrite the file's."
    return Refused(*(Problem(Code.CONFLICT, message, format_path(path)) for path in paths))
