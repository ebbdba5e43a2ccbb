"""The tables of Programs: their sources, shared files, applications and favourites."""

from collections.abc import Callable
from functools import partial

from sqlmodel import Field, SQLModel

from retinue.catalog.secrets import placeholders
from retinue.core.credential_shapes import is_secret
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.columns import JsonColumn
from retinue.core.db.revisions import Revised


class ProgramSource(SQLModel, table=True):
    """What loading a file or an entry point gave, so that reading the catalog runs nobody's code."""

    __tablename__ = "program_sources"

    origin: str = Field(primary_key=True)  # A file's name, or "entry point <name>".
    is_file: bool
    hash: str
    functions: list[Document] = Field(sa_type=JsonColumn)
    error: str | None = None
    line: int | None = None
    clash: str | None = None  # It loaded, but one of its names is taken.

    @property
    def problem(self) -> str | None:
        return self.error or self.clash

    @property
    def names(self) -> list[str]:
        return [function["name"] for function in self.functions]


class SharedFile(SQLModel, table=True):
    """A file of the programs folder, for the other data folders of a PostgreSQL database."""

    __tablename__ = "program_files"

    name: str = Field(primary_key=True)
    hash: str
    content: bytes


class ApplicationRow(Revised, table=True):
    __tablename__ = "applications"

    name: str = Field(primary_key=True)
    definition: Document = Field(sa_type=JsonColumn)
    headers: Document = Field(sa_type=JsonColumn)  # Each header's name, and the secret that holds its value.

    def placeholder_secrets(self) -> dict[str, str]:
        """Return the secret behind each `${sealed:NAME}` of its command or URL, by that name."""
        return {name: f"program.{self.name}.sealed.{name}" for name in placeholders.names_in(self.definition)}

    def secrets(self) -> list[str]:
        return [*self.headers.values(), *self.placeholder_secrets().values()]

    def doubts(self) -> dict[str, Callable[[str], bool]]:
        """Return, for each unmarked secret, a test of whether its value is taken out of results."""
        marked = {header.lower() for header in self.definition.get("always_secret", ())}
        secrets = self.placeholder_secrets()
        return {secrets[name]: doubt for name, doubt in placeholders.doubts(self.definition).items()} | {
            secret: partial(is_secret, name) for name, secret in self.headers.items() if name.lower() not in marked
        }

    def reusable_id(self, session: Session) -> str | None:
        return self.name


class Favourite(SQLModel, table=True):
    __tablename__ = "program_favourites"

    user_id: str = Field(primary_key=True, foreign_key="users.id", ondelete="CASCADE")
    name: str = Field(primary_key=True)
