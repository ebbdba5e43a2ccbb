"""Saving providers, their models and the default model."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import delete
from sqlmodel import select

from retinue.audit.log import record
from retinue.catalog.addresses import service_address
from retinue.catalog.changes import begin_change
from retinue.catalog.current import current_catalog, read_catalog
from retinue.catalog.hooks import bound_secrets
from retinue.catalog.providers.model import ModelInfo, Provider, ProviderKind
from retinue.catalog.providers.presets import official_url
from retinue.catalog.providers.tables import DefaultModel, ProviderRow
from retinue.catalog.secrets import store as secrets
from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Identifier, Value, compact, validate
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.problems import Code, refusal
from retinue.spec.model import ModelRef


def _address(url: str) -> str:
    if "?" in url:
        raise ValueError("Leave the query out of the address. The key has a field of its own.")
    return service_address(url).rstrip("/")


def _header_safe(key: str) -> str:
    key = key.strip()
    if not (key and key.isascii() and key.isprintable()):
        raise ValueError("A key is one line of ASCII characters.")
    return key


class Connection(Value):
    """How to reach a provider. In a change, None keeps what is saved."""

    base_url: Annotated[str, Field(max_length=2048), AfterValidator(_address)] | None = None
    api_key: Annotated[str, AfterValidator(_header_safe)] | None = Field(default=None, repr=False)
    secret: str | None = None  # An existing secret that holds the key. "" sends no key.


class NewProvider(Connection):
    id: Identifier
    kind: ProviderKind


def get_provider(session: Session, actor: Actor, provider_id: str) -> Provider:
    if provider := read_catalog(session, actor).providers.get(provider_id):
        return provider
    raise _not_found(provider_id)


def create_provider(session: Session, actor: Actor, new: NewProvider, models: Sequence[ModelInfo]) -> Provider:
    begin_change(session, actor)
    if session.get(ProviderRow, new.id):
        raise refusal(Code.CONFLICT, f'There is a provider "{new.id}" already.', "id")
    row = ProviderRow(id=new.id, kind=new.kind, base_url=official_url(new.kind), secret=None, models=_dump(models))
    row.base_url, row.secret = _connect(session, actor, row, new)
    insert_revised(session, row)
    record(session, actor, "provider.create", row.id, kind=row.kind, base_url=row.base_url)
    return row.provider()


def update_provider(
    session: Session,
    actor: Actor,
    provider_id: str,
    expected_revision: int,
    connection: Connection | None = None,
    models: Sequence[ModelInfo] | None = None,
) -> Provider:
    row = _row(session, actor, provider_id)
    before = row.model_dump()
    base_url, secret = _connect(session, actor, row, connection or Connection())
    stored = row.models if models is None else _dump(models)
    revise(session, row, expected_revision, base_url=base_url, secret=secret, models=stored)
    changed = [name for name in ("base_url", "secret", "models") if before[name] != getattr(row, name)]
    record(session, actor, "provider.update", row.id, changed=changed)
    return row.provider()


def delete_provider(session: Session, actor: Actor, provider_id: str, expected_revision: int) -> None:
    row = _row(session, actor, provider_id)
    revise(session, row, expected_revision)
    key = owned_secret(session, actor, provider_id)
    if key:
        secrets.delete_secret(session, actor, key, secrets.get_secret(session, actor, key).revision)
    session.delete(row)
    record(session, actor, "provider.delete", provider_id)


def owned_secret(session: Session, actor: Actor, provider_id: str) -> str | None:
    """Return the secret that was made for this provider's key, or None if something else uses it too."""
    catalog = read_catalog(session, actor)
    name = key_name(provider_id)
    is_only_user = catalog.providers[provider_id].secret == name and len(catalog.users_of_secret(name)) == 1
    return name if is_only_user and name in catalog.secrets and name not in bound_secrets(session) else None


def set_default_model(session: Session, actor: Actor, model: object) -> ModelRef:
    ref = validate(ModelRef, model)
    if ref.id not in _row(session, actor, ref.provider).provider().models:
        raise refusal(Code.NOT_FOUND, f'There is no model "{ref}".', "model")
    session.run(delete(DefaultModel))
    session.add(DefaultModel(provider=ref.provider, model=ref.id))
    record(session, actor, "model.default", str(ref))
    return ref


def has_default_model(session: Session) -> bool:
    return session.exec(select(DefaultModel)).first() is not None


def _row(session: Session, actor: Actor, provider_id: str) -> ProviderRow:
    begin_change(session, actor)
    if row := session.get(ProviderRow, provider_id):
        return row
    raise _not_found(provider_id)


def _not_found(provider_id: str) -> Exception:
    return refusal(Code.NOT_FOUND, f'There is no provider "{provider_id}".', "id")


def key_name(provider_id: str) -> str:
    return f"provider.{provider_id}"


def _dump(models: Sequence[ModelInfo]) -> list[Document]:
    return list({model.id: compact(model) for model in models}.values())


def _connect(session: Session, actor: Actor, row: ProviderRow, new: Connection) -> tuple[str | None, str | None]:
    """Return the provider's address and its secret's name after the change, and seal a new key if one is given."""
    if row.kind == ProviderKind.LOCAL:
        if new.base_url or new.api_key or new.secret:
            raise refusal(Code.INVALID, "A local provider has no address and no key.", "kind")
        return None, None
    base_url = new.base_url or row.base_url
    if base_url is None:
        raise refusal(Code.INVALID, "An OpenAI-compatible provider needs an address.", "base_url")
    if new.api_key and new.secret:
        raise refusal(Code.INVALID, "Give a key or the name of a secret, not both.", "secret")
    if new.api_key:
        name = key_name(row.id)
        if others := [user for user in current_catalog(session).users_of_secret(name) if user != f"provider {row.id}"]:
            message = f'The new key would also go to {", ".join(others)}. Rotate "{name}" in Settings instead.'
            raise refusal(Code.IN_USE, message, "api_key")
        if existing := session.get(Secret, name):
            secrets.rotate_secret(session, actor, name, existing.revision, new.api_key)
        else:
            secrets.create_secret(session, actor, name, new.api_key, f"API key of the provider {row.id}")
        return base_url, name
    if new.secret and not session.get(Secret, new.secret):
        raise refusal(Code.NOT_FOUND, f'There is no secret "{new.secret}".', "secret")
    return base_url, row.secret if new.secret is None else new.secret or None
