"""Configs as Python code writes them, and saved agents."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from retinue.agents import heads, saving
from retinue.core.data.canonical import Document
from retinue.core.data.validation import validate
from retinue.core.db import Session
from retinue.sdk.engine import current_caller
from retinue.sdk.errors import invalid, public_errors
from retinue.spec import config
from retinue.spec.base import Section
from retinue.spec.patch import Patch, leaves

_ENVELOPE = {"id", "revision"}


class AgentConfig(config.AgentConfig):
    """What an agent does when it runs. A field that is left out has the system's default. Nothing is saved."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError:
            with public_errors():
                envelope = _ENVELOPE & type(self).model_fields.keys()
                validate(config.AgentConfig, {name: fields[name] for name in fields if name not in envelope})
            raise


class AgentSpec(AgentConfig):
    """A saved agent as it was when it was read: its id, its revision and its config's fields."""

    id: str
    name: str
    revision: int

    @classmethod
    def get(cls, agent_id: str) -> Self:
        caller = current_caller()
        with public_errors(), caller.database.reading() as session:
            return cls._of(session, heads.get_agent(session, caller.actor(session), agent_id))

    @classmethod
    def create(cls, name: str, *, id: str | None = None, **fields: Any) -> Self:
        """Save a new agent. Its id is made from the name unless it is given."""
        caller = current_caller()
        with public_errors(), caller.database.writing() as session:
            return cls._of(session, saving.create_agent(session, caller.actor(session), name, patch_of(fields), id))

    def update(self, **changes: Any) -> Self:
        """Save a new revision and return it, unless someone has saved since this one. None resets a field."""
        caller = current_caller()
        with public_errors(), caller.database.writing() as session:
            saved = saving.update_agent(session, caller.actor(session), self.id, self.revision, patch_of(changes))
            return self._of(session, saved)

    def document(self) -> Document:
        return self.model_dump(mode="json", exclude_defaults=True, exclude=_ENVELOPE)

    @classmethod
    def _of(cls, session: Session, agent: heads.SavedAgent) -> Self:
        return cls(id=agent.id, revision=agent.revision, **agent.stored.document(session))


def patch_of(fields: config.AgentConfig | Mapping[str, Any], path: str | None = None) -> Patch:
    """A config stands for the fields that it was given."""
    if isinstance(fields, Section):
        return Patch(leaves(fields.model_dump(mode="json", exclude_unset=True, exclude=_ENVELOPE)))
    if not isinstance(fields, Mapping):
        raise invalid("Must be an AgentConfig, or a dict of its fields.", path)
    try:
        return Patch(leaves(to_jsonable_python(dict(fields))))
    except PydanticSerializationError as error:
        raise invalid(f"A value is not plain data. {error}", path) from None
