"""What is left of a deleted skill: those of its versions that published agents hold."""

from sqlalchemy import delete, update
from sqlmodel import col, select

from retinue.catalog.entries import SkillEntry
from retinue.catalog.hooks import published_skill_names, published_skill_versions
from retinue.catalog.skills.tables import Skill, SkillBlob, SkillVersion
from retinue.core.db import Session

_PREFIX = "deleted:"  # No skill's name has a colon.


def kept_name(incarnation: str) -> str:
    """Return the name that a deleted skill's versions and files are stored under."""
    return _PREFIX + incarnation


def kept_names(session: Session) -> frozenset[str]:
    return frozenset(session.exec(select(SkillVersion.name).where(col(SkillVersion.name).startswith(_PREFIX))))


def kept_entries(session: Session) -> list[SkillEntry]:
    """Return an entry for each name that a deleted skill is held under. It stands for that name's switch."""
    incarnations = {name.removeprefix(_PREFIX) for name in kept_names(session)}
    names = published_skill_names(session, incarnations) if incarnations else ()
    return [SkillEntry(name=name, version=1) for name in names]


def set_aside(session: Session, skill: Skill) -> None:
    """Free the name of a skill that is being deleted, and keep only what published agents hold."""
    for table in (SkillVersion, SkillBlob):
        session.run(update(table).where(col(table.name) == skill.name).values(name=kept_name(skill.incarnation)))
    drop_unpublished(session, skill.incarnation)


def drop_unpublished(session: Session, incarnation: str) -> None:
    """Delete what no published agent holds of a deleted skill."""
    name = kept_name(incarnation)
    own = col(SkillVersion.name) == name
    held = published_skill_versions(session, incarnation)
    session.run(delete(SkillVersion).where(own, col(SkillVersion.version).not_in(held)))
    hashes = {digest for files in session.exec(select(SkillVersion.files).where(own)) for digest in files.values()}
    session.run(delete(SkillBlob).where(col(SkillBlob.name) == name, col(SkillBlob.hash).not_in(hashes)))
