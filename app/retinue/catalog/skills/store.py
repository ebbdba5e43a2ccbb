"""Saving skills. A change to the content adds a version; categories are labels on all versions."""

import hashlib
from collections.abc import Mapping
from typing import Any

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.current import current_catalog
from retinue.catalog.skills.folder import Folder
from retinue.catalog.skills.kept import set_aside
from retinue.catalog.skills.reading import blob_sizes, stored_version
from retinue.catalog.skills.rules import (
    MANIFEST,
    Body,
    Categories,
    Description,
    SkillName,
    check_extent,
    is_manifest,
    plain_path,
)
from retinue.catalog.skills.tables import Skill, SkillBlob, SkillVersion
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.problems import Code, refusal

_CONTENT = ("description", "body", "files", "allowed_tools", "properties")


class Labels(Value):
    id: SkillName
    categories: Categories | None = None


class NewSkill(Labels):
    description: Description
    body: Body = ""


class Changes(Value):
    """Changes to a skill. None keeps what is saved."""

    description: Description | None = None
    body: Body | None = None
    categories: Categories | None = None


def create_skill(session: Session, actor: Actor, fields: Document) -> Skill:
    _begin(session, actor)
    new = validate(NewSkill, fields)
    if session.get(Skill, new.id):
        raise refusal(Code.CONFLICT, f'There is a skill "{new.id}" already.', "id")
    content = {"description": new.description, "body": new.body, "files": {}, "allowed_tools": [], "properties": {}}
    return _create(session, actor, new, content, {}, [])


def update_skill(
    session: Session,
    actor: Actor,
    name: str,
    expected_revision: int,
    fields: Document,
    files: Mapping[str, bytes | None] | None = None,
) -> Skill:
    """Change a skill's fields or files. `files` names only those that change, and None removes one."""
    skill = _row(session, actor, name, expected_revision)
    changes = validate(Changes, fields)
    content = _content(stored_version(session, name, skill.version))
    content |= changes.model_dump(exclude_none=True, exclude={"categories"})
    touched = {plain_path(path): data for path, data in (files or {}).items()}
    for path, data in touched.items():
        if is_manifest(path):
            raise refusal(Code.INVALID, f"{MANIFEST} is made of the description and the body. Change those.", "files")
        if data is None and content["files"].pop(path, None) is None:
            raise refusal(Code.NOT_FOUND, f'The skill "{name}" has no file "{path}".', "files")
    hashes, blobs = _hashed({path: data for path, data in touched.items() if data is not None})
    content["files"] |= hashes
    return _update(session, actor, skill, changes.categories, content, blobs, [])


def save_folder(
    session: Session,
    actor: Actor,
    folder: Folder,
    name: str | None,
    expected_revision: int | None,
    categories: list[str] | None,
) -> Skill:
    """Save a folder as a new skill or, with an expected revision, as the next version of one."""
    _begin(session, actor)
    if not (name or folder.name):
        raise refusal(Code.INVALID, "The upload has no usable name. Give the skill one.", "id")
    labels = validate(Labels, {"id": name or folder.name, "categories": categories})
    hashes, blobs = _hashed(folder.files)
    content = {key: hashes if key == "files" else getattr(folder.manifest, key) for key in _CONTENT}
    if expected_revision is not None:
        skill = _row(session, actor, labels.id, expected_revision)
        return _update(session, actor, skill, labels.categories, content, blobs, folder.warnings)
    if session.get(Skill, labels.id):
        message = f'There is a skill "{labels.id}" already. Choose another name, or upload a new version of it.'
        raise refusal(Code.PRECONDITION_REQUIRED, message, "id")
    return _create(session, actor, labels, content, blobs, folder.warnings)


def restore_version(session: Session, actor: Actor, name: str, expected_revision: int, version: int) -> Skill:
    skill = _row(session, actor, name, expected_revision)
    old = stored_version(session, name, version)
    return _update(session, actor, skill, None, _content(old), {}, old.warnings)


def delete_skill(session: Session, actor: Actor, name: str, expected_revision: int) -> None:
    skill = _row(session, actor, name, expected_revision)
    revise(session, skill, expected_revision)
    set_aside(session, skill)
    session.delete(skill)
    record(session, actor, "skill.delete", name, versions=skill.version)


def may_change(session: Session, actor: Actor, name: str) -> bool:
    entry = current_catalog(session).skills.get(name)
    return actor.may(Permission.ADMINISTER if entry and entry.restricted else Permission.EDIT)


def _begin(session: Session, actor: Actor) -> None:
    """Begin a change to a skill.

    Unlike the rest of the catalog, skills are open to editors: they are text, and authorise nothing.
    """
    begin_change(session, actor, Permission.EDIT)


def _row(session: Session, actor: Actor, name: str, expected_revision: int) -> Skill:
    _begin(session, actor)
    skill = session.get(Skill, name)
    if skill is None:
        raise refusal(Code.NOT_FOUND, f'There is no skill "{name}".', "id")
    if not may_change(session, actor, name):
        raise refusal(Code.FORBIDDEN, f'The skill "{name}" is restricted, so only an admin may change it.')
    if skill.revision != expected_revision:
        revise(session, skill, expected_revision)  # Refuses, also where the change would turn out to be none.
    return skill


def _content(version: SkillVersion) -> dict[str, Any]:
    return version.model_dump(include=set(_CONTENT))


def _hashed(files: Mapping[str, bytes]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return each file's hash by its path, and the contents by their hash."""
    hashes = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
    return hashes, {hashes[path]: data for path, data in files.items()}


def _create(
    session: Session, actor: Actor, labels: Labels, content: Document, blobs: dict[str, bytes], warnings: list[str]
) -> Skill:
    skill = Skill(
        name=labels.id, description=content["description"], categories=labels.categories or [], updated_at=clock.now()
    )
    insert_revised(session, skill)
    _add_version(session, actor, skill, content, blobs, warnings)
    record(session, actor, "skill.create", skill.name, files=len(content["files"]))
    return skill


def _update(
    session: Session,
    actor: Actor,
    skill: Skill,
    categories: list[str] | None,
    content: Document,
    blobs: dict[str, bytes],
    warnings: list[str],
) -> Skill:
    saved = _content(stored_version(session, skill.name, skill.version))
    changed = [key for key in _CONTENT if content[key] != saved[key]]
    values = {"version": skill.version + 1, "description": content["description"]} if changed else {}
    if categories is not None and categories != skill.categories:
        values["categories"] = categories
        changed.append("categories")
    if changed:
        revise(session, skill, skill.revision, updated_at=clock.now(), **values)
        if "version" in values:
            _add_version(session, actor, skill, content, blobs, warnings)
        record(session, actor, "skill.update", skill.name, version=skill.version, changed=changed)
    return skill


def _add_version(
    session: Session, actor: Actor, skill: Skill, content: Document, blobs: dict[str, bytes], warnings: list[str]
) -> None:
    stored = blob_sizes(session, skill.name)
    sizes = stored | {digest: len(data) for digest, data in blobs.items()}
    hashes = content["files"].values()
    check_extent(len(hashes) + 1, len(content["body"].encode()) + sum(sizes[digest] for digest in hashes))
    session.add_all(
        SkillBlob(name=skill.name, hash=digest, size=len(data), content=data)
        for digest, data in blobs.items()
        if digest not in stored
    )
    session.add(
        SkillVersion(
            name=skill.name,
            version=skill.version,
            warnings=warnings,
            created_at=skill.updated_at,
            author=actor.label,
            **content,
        )
    )
