"""The MemorySpace document."""

from pydantic import Field

from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Name, Value, validate
from retinue.core.db import Session
from retinue.documents.kinds.base import Kind, Saved, Write
from retinue.memory import spaces

_PREFIX = "shared:"


class SpaceFields(Value):
    """A shared memory space, which agents name as `shared:<id>`."""

    title: Name | None = Field(default=None, description="What people call it. By default its id.")


class MemorySpaceKind(Kind):
    name = "MemorySpace"
    noun = "memory space"
    folder = "memory"
    model = SpaceFields

    def ids(self, session: Session, actor: Actor) -> list[str]:
        actor.require(Permission.READ)
        return [ref.removeprefix(_PREFIX) for ref in spaces.named_spaces(session) if ref.startswith(_PREFIX)]

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        actor.require(Permission.READ)
        space = spaces.named_spaces(session).get(_PREFIX + name)
        return Saved(space.key, space.revision, _titled(name, space.title)) if space else None

    def check(self, session: Session, actor: Actor, name: str, saved: Saved | None, fields: Document) -> Document:
        return _titled(name, (validate(SpaceFields, fields).title or name).strip())

    def write(self, session: Session, actor: Actor, change: Write) -> None:
        title = change.fields.get("title", change.id)
        if change.saved is None:
            spaces.create_space(session, actor, change.id, title)
        else:
            space = spaces.named_spaces(session)[_PREFIX + change.id]
            spaces.update_space(session, actor, space, change.saved.revision, title)

    def delete(self, session: Session, actor: Actor, name: str, saved: Saved) -> None:
        spaces.delete_space(session, actor, spaces.named_spaces(session)[_PREFIX + name], saved.revision)


def _titled(name: str, title: str) -> Document:
    return {} if title == name else {"title": title}
