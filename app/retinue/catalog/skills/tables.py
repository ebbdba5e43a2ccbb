"""The tables of skills, their versions and their files' contents."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from retinue.core.db import Session
from retinue.core.db.columns import JsonColumn, OrderedText
from retinue.core.db.revisions import Revised


class Skill(Revised, table=True):
    __tablename__ = "skills"

    name: str = Field(primary_key=True, sa_type=OrderedText)
    version: int = 1
    description: str  # The newest version's, so that listing reads one table.
    categories: list[str] = Field(sa_type=JsonColumn)
    updated_at: datetime

    def reusable_id(self, session: Session) -> str | None:
        return self.name


class SkillVersion(SQLModel, table=True):
    """One version of a skill.

    If a published agent holds it, it outlives its skill under another name: see `kept.py`.
    """

    __tablename__ = "skill_versions"

    name: str = Field(primary_key=True, sa_type=OrderedText)
    version: int = Field(primary_key=True)
    description: str
    body: str
    files: dict[str, str] = Field(sa_type=JsonColumn)  # The hash of each one's content, by path.
    allowed_tools: list[str] = Field(sa_type=JsonColumn)
    properties: dict[str, str] = Field(sa_type=JsonColumn)  # The rest of the front matter, as it was written.
    warnings: list[str] = Field(sa_type=JsonColumn)
    created_at: datetime
    author: str


class SkillBlob(SQLModel, table=True):
    """A file's content, which all versions of one skill share."""

    __tablename__ = "skill_blobs"

    name: str = Field(primary_key=True, sa_type=OrderedText)
    hash: str = Field(primary_key=True)
    size: int
    content: bytes
