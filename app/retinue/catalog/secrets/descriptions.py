from pydantic import Field

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.secrets.store import get_secret
from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.revisions import revise
from retinue.core.validation import Value, validate


class _Described(Value):
    description: str = Field(max_length=2_000)


def describe_secret(session: Session, actor: Actor, name: str, expected_revision: int, description: str) -> Secret:
    begin_change(session, actor)
    secret = get_secret(session, actor, name)
    revise(session, secret, expected_revision, **dict(validate(_Described, {"description": description})))
    record(session, actor, "secret.update", name)
    return secret
