"""Skills as the resolver and a run read them. The caller has decided who may."""

from dataclasses import dataclass

from sqlmodel import col, select

from retinue.catalog.entries import SkillEntry
from retinue.catalog.skills.rules import is_manifest, plain_path
from retinue.catalog.skills.tables import Skill, SkillBlob, SkillVersion
from retinue.core.db import Session
from retinue.core.problems import Code, refusal

MAX_FILE_CHARACTERS = 200_000


@dataclass(frozen=True)
class SkillFile:
    path: str
    content: bytes

    @property
    def text(self) -> str | None:
        """The file's text, or None for a binary file."""
        try:
            return None if b"\0" in self.content else self.content.decode()
        except UnicodeDecodeError:
            return None


def skill_entries(session: Session) -> list[SkillEntry]:
    return [
        SkillEntry(name=row.name, description=row.description, version=row.version, categories=tuple(row.categories))
        for row in session.exec(select(Skill).order_by(col(Skill.name)))
    ]


def read_skill(session: Session, name: str, version: int) -> str:
    """Return a skill as a model reads it: the body, then the paths of the other files."""
    stored = stored_version(session, name, version)
    body = stored.body if stored.body.strip() else "This skill has no instructions."
    paths = "".join(f"\n- {path}" for path in sorted(stored.files))
    return f"{body}\n\nOther files of this skill:{paths}" if paths else body


def read_skill_file(session: Session, name: str, version: int, path: str) -> str:
    if is_manifest(plain_path(path)):
        return read_skill(session, name, version)
    file = stored_file(session, name, version, path)
    if (text := file.text) is None:
        raise refusal(Code.INVALID, f'"{file.path}" is not UTF-8 text, so it can\'t be read.', "path")
    text = text.removeprefix("\ufeff")
    if len(text) > MAX_FILE_CHARACTERS:
        return f"{text[:MAX_FILE_CHARACTERS]}\n\n[Cut off after {MAX_FILE_CHARACTERS:,} of {len(text):,} characters.]"
    return text


def stored_version(session: Session, name: str, version: int) -> SkillVersion:
    if stored := session.get(SkillVersion, (name, version)):
        return stored
    raise refusal(Code.NOT_FOUND, f'There is no version {version} of a skill "{name}".', "version")


def stored_file(session: Session, name: str, version: int, path: str) -> SkillFile:
    path = plain_path(path)
    digest = stored_version(session, name, version).files.get(path)
    if digest and (blob := session.get(SkillBlob, (name, digest))):
        return SkillFile(path, blob.content)
    raise refusal(Code.NOT_FOUND, f'The skill has no file "{path}".', "path")


def blob_sizes(session: Session, name: str) -> dict[str, int]:
    return dict(session.exec(select(SkillBlob.hash, SkillBlob.size).where(SkillBlob.name == name)).all())
