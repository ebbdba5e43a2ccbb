"""What a draft can be of. Each kind is read as a few named texts, and written from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from retinue.catalog.programs import files
from retinue.catalog.programs.loading import program_files
from retinue.catalog.skills import browsing, store
from retinue.catalog.skills.rules import MAX_BODY_BYTES, MAX_PATH, plain_path
from retinue.core.actor import Actor, Permission
from retinue.core.data.lines import keep_line_ends
from retinue.core.data.validation import storable
from retinue.core.db import Session
from retinue.core.problems import Code, refusal

Texts = dict[str, str]

_NOT_TEXT = "(This is not UTF-8 text, or is over 1 MiB.)"
_EXAMPLE = '''from retinue import program


@program(risk="read")
def count_words(text: str) -> int:
    """Count the words in a text.

    Args:
        text: The text to count.
    """
    return len(text.split())
'''


class SubjectKind(StrEnum):
    SKILL = "skill"
    SKILL_FILE = "skill_file"
    PROGRAM_FILE = "program_file"

    @property
    def permission(self) -> Permission:
        return Permission.ADMINISTER if self is SubjectKind.PROGRAM_FILE else Permission.EDIT


@dataclass(frozen=True)
class Subject:
    """A skill or a Program file by its name, or a skill's file by both name and path. A new one lacks the last."""

    kind: SubjectKind
    name: str = ""
    path: str = ""

    @property
    def is_new(self) -> bool:
        return not (self.path if self.kind is SubjectKind.SKILL_FILE else self.name)


@dataclass(frozen=True)
class Saved:
    """A subject as it is saved. One that is new or deleted has the texts that a new one begins with."""

    texts: Texts
    incarnation: str | None  # Tells it from a namesake. None while it does not exist.
    write: Callable[[Texts], Subject]  # Saves these texts in the same session, and says what it saved.


def read_saved(session: Session, actor: Actor, subject: Subject) -> Saved:
    actor.require(subject.kind.permission)
    for field, text in (("name", subject.name), ("path", subject.path)):
        if len(text) > MAX_PATH or storable(text) != text:
            raise refusal(Code.INVALID, f"Nothing can have this {field}.", field)
    if subject.path and subject.kind is not SubjectKind.SKILL_FILE:
        raise refusal(Code.INVALID, "Only a skill's file has a path.", "path")
    return _READERS[subject.kind](session, actor, subject)


def _skill(session: Session, actor: Actor, subject: Subject) -> Saved:
    skill = browsing.find_skill(session, actor, subject.name)
    saved = {"description": "", "body": "", "categories": ""}
    if skill:
        content = browsing.get_version(session, actor, skill.name)
        saved = {"description": content.description, "body": content.body, "categories": ", ".join(skill.categories)}

    def write(texts: Texts) -> Subject:
        content = {field: keep_line_ends(texts[field], saved[field]) for field in ("description", "body")}
        fields = {**content, "categories": [name.strip() for name in texts["categories"].split(",") if name.strip()]}
        if skill:
            store.update_skill(session, actor, skill.name, skill.revision, fields)
            return subject
        created = store.create_skill(session, actor, {"id": subject.name or texts["id"].strip(), **fields})
        return replace(subject, name=created.name)

    return Saved({"id": "", **saved} if subject.is_new else saved, skill.incarnation if skill else None, write)


def _skill_file(session: Session, actor: Actor, subject: Subject) -> Saved:
    skill = browsing.find_skill(session, actor, subject.name)
    paths = browsing.get_version(session, actor, skill.name).files if skill else {}
    file = browsing.get_file(session, actor, subject.name, subject.path) if subject.path in paths else None
    saved = ""
    if file:
        saved = _NOT_TEXT if file.text is None or len(file.content) > MAX_BODY_BYTES else file.text

    def write(texts: Texts) -> Subject:
        revision = browsing.get_skill(session, actor, subject.name).revision
        path = plain_path(subject.path or texts["path"].strip())
        if path in paths and not file:
            raise refusal(Code.INVALID, f'There is a file "{path}" already.', "path")
        text = keep_line_ends(texts["text"], saved)
        changes = {} if file and text == saved else {path: text.encode()}
        store.update_skill(session, actor, subject.name, revision, {}, changes)
        return replace(subject, path=path)

    texts = {"path": "", "text": ""} if subject.is_new else {"text": saved}
    return Saved(texts, skill.incarnation if skill and file else None, write)


def _program_file(session: Session, actor: Actor, subject: Subject) -> Saved:
    exists = any(path.name == subject.name for path in program_files(session.database.settings))
    file = files.read_text(session, actor, subject.name) if exists else None

    def write(texts: Texts) -> Subject:
        name = subject.name or f"{texts['name'].strip().removesuffix('.py')}.py"
        files.write_file(session, actor, name, texts["source"], file.hash if file else None)
        return replace(subject, name=name)

    texts = {"name": "", "source": _EXAMPLE} if subject.is_new else {"source": file.text if file else ""}
    return Saved(texts, subject.name if file else None, write)


_READERS = {SubjectKind.SKILL: _skill, SubjectKind.SKILL_FILE: _skill_file, SubjectKind.PROGRAM_FILE: _program_file}
