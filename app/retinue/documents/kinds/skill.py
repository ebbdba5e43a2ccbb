"""The Skill document."""

from base64 import b64decode, b64encode

from pydantic import Field

from retinue.catalog.current import read_catalog
from retinue.catalog.entries import EntryKind
from retinue.catalog.skills import store
from retinue.catalog.skills.folder import Folder
from retinue.catalog.skills.manifest import Manifest
from retinue.catalog.skills.reading import SkillFile, stored_file, stored_version
from retinue.catalog.skills.rules import MANIFEST, Body, Categories, Description, is_manifest, plain_path
from retinue.catalog.skills.tables import Skill
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.paths import format_path
from retinue.core.data.validation import Value, compact, validate
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.documents.kinds.base import Kind, Saved, Switched, Write, set_switches, switches


class _Content(Value):
    description: Description = Field(description="When a model should load it.")
    body: Body = Field(default="", description="Its instructions.")
    categories: Categories = Field(default=[], description="Labels by which agents select it.")
    allowed_tools: list[str] = Field(default=[], description="The tools that it says it needs. This grants nothing.")
    properties: dict[str, str] = Field(default={}, description="The rest of its front matter.")
    files: dict[str, str] = Field(default={}, description="Text by path.")
    binary_files: dict[str, str] = Field(default={}, description="Base64 by path.")


class SkillFields(Switched, _Content):
    """Instructions that a model loads when it needs them. A change to the content adds a version."""

    def folder(self, name: str) -> Folder:
        files = {plain_path(path): text.encode() for path, text in self.files.items()}
        for path, encoded in self.binary_files.items():
            try:
                files[plain_path(path)] = b64decode("".join(encoded.split()), validate=True)
            except ValueError:
                raise refusal(Code.INVALID, "This is not Base64.", format_path(("binary_files", path))) from None
        if len(files) < len(self.files) + len(self.binary_files):
            raise refusal(Code.INVALID, "Two files have the same path.", "files")
        if any(map(is_manifest, files)):
            raise refusal(Code.INVALID, f"{MANIFEST} is made of the description and the body. Give those.", "files")
        return Folder(
            name, Manifest(name, self.description, self.body, self.allowed_tools, self.properties, []), files, []
        )


class SkillKind(Kind):
    name = "Skill"
    noun = "skill"
    folder = "skills"
    model = SkillFields

    def ids(self, session: Session, actor: Actor) -> list[str]:
        return list(read_catalog(session, actor).skills)

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        actor.require(Permission.READ)
        if (skill := session.get(Skill, name)) is None:
            return None
        version = stored_version(session, name, skill.version)
        fields = SkillFields(
            **version.model_dump(include={"description", "body", "allowed_tools", "properties"}),
            **_by_kind([stored_file(session, name, skill.version, path) for path in sorted(version.files)]),
            **switches(session, EntryKind.SKILL, name),
            categories=skill.categories,
        )
        return Saved(skill.incarnation, skill.revision, compact(fields))

    def may_write(self, session: Session, actor: Actor, name: str) -> bool:
        return store.may_change(session, actor, name)

    def check(self, session: Session, actor: Actor, name: str, saved: Saved | None, fields: Document) -> Document:
        new = validate(SkillFields, fields)
        return compact(new.model_copy(update=_by_kind([SkillFile(*file) for file in new.folder(name).files.items()])))

    def write(self, session: Session, actor: Actor, change: Write) -> None:
        new = SkillFields.model_validate(change.fields)
        revision = change.saved.revision if change.saved else None
        store.save_folder(session, actor, new.folder(change.id), change.id, revision, new.categories)
        set_switches(session, actor, EntryKind.SKILL, change.id, new.enabled, new.restricted)

    def delete(self, session: Session, actor: Actor, name: str, saved: Saved) -> None:
        store.delete_skill(session, actor, name, saved.revision)


def _by_kind(files: list[SkillFile]) -> Document:
    return {
        "files": {file.path: text for file in files if (text := file.text) is not None},
        "binary_files": {file.path: b64encode(file.content).decode() for file in files if file.text is None},
    }


SKILL = SkillKind()
