"""An agent's API keys, and what the holder of one may fetch."""

from dataclasses import dataclass
from datetime import datetime

from retinue.agents.heads import Lock, get_agent
from retinue.agents.permissions import acting_agent
from retinue.agents.trust import trust_problems
from retinue.audit.log import record
from retinue.auth import credentials
from retinue.auth.expiry import Expiring, after
from retinue.auth.tables import Credential, CredentialKind, KeyScope
from retinue.catalog.current import current_catalog
from retinue.catalog.secrets.users import reveal_bound
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.core.validation import Name, Value, validate
from retinue.spec.environment import SecretRef
from retinue.spec.units import Duration


@dataclass(frozen=True)
class ApiKey(Expiring):
    id: str
    name: str
    scope: KeyScope
    created_at: datetime


class _NewKey(Value):
    name: Name
    scope: KeyScope
    expires_in: Duration | None


def list_keys(session: Session, actor: Actor, agent_id: str) -> list[ApiKey]:
    actor.require(Permission.READ)
    return [_describe(row) for row in credentials.keys_of(session, get_agent(session, actor, agent_id).key)]


def create_key(
    session: Session, actor: Actor, agent_id: str, name: str, scope: str, expires_in: str | None = None
) -> tuple[ApiKey, str]:
    """The key, and its token, which can't be had again."""
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    new = validate(_NewKey, {"name": name, "scope": scope, "expires_in": expires_in})
    if new.scope is KeyScope.AGENT:
        actor.require(Permission.ADMINISTER)  # It can fetch secrets.
    if any(key.name == new.name for key in list_keys(session, actor, agent_id)):
        raise refusal(Code.CONFLICT, f'The agent has a key "{new.name}" already.', "name")
    credential, token = credentials.issue(session, CredentialKind.TOKEN, actor.user_id, new.name)
    credential.agent_key, credential.agent_id, credential.scope = agent.key, agent.id, new.scope
    credential.expires_at = after(new.expires_in)
    record(session, actor, "api_key.create", agent.id, name=new.name, scope=new.scope)
    return _describe(credential), token


def get_key(session: Session, actor: Actor, agent_id: str, name_or_id: str) -> ApiKey:
    if key := next((key for key in list_keys(session, actor, agent_id) if name_or_id in (key.id, key.name)), None):
        return key
    raise refusal(Code.NOT_FOUND, "The agent has no key with that name or id.", "id")


def revoke_key(session: Session, actor: Actor, agent_id: str, name_or_id: str) -> ApiKey:
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    key = get_key(session, actor, agent_id, name_or_id)
    credentials.withdraw_keys(session, agent.key, key.id)
    record(session, actor, "api_key.revoke", agent.id, name=key.name)
    return key


def fetch_secret(session: Session, actor: Actor, alias: str, person_id: str | None = None) -> str:
    """The one way in which a secret's value comes out. `person_id` is who started the run of a run token."""
    if actor.agent_key is None:
        raise refusal(Code.FORBIDDEN, "Only a key with the scope `agent` fetches secrets.")
    agent = acting_agent(session, actor)
    config = agent.stored.config
    if config.permissions.is_low_trust and (problems := trust_problems(current_catalog(session), config)):
        raise Refused(*problems)
    bound = config.environment.secrets.get(alias)
    if bound is None:
        raise refusal(Code.NOT_FOUND, f'environment.secrets has no alias "{alias}".', "alias")
    if isinstance(bound, SecretRef):
        record(session, actor, "secret.fetch", bound.secret, agent=agent.id, alias=alias)
    else:
        record(session, actor, "user_secret.fetch", bound.user_secret, agent=agent.id, alias=alias, user=person_id)
    return reveal_bound(session, bound, person_id)


def _describe(row: Credential) -> ApiKey:
    return ApiKey(row.id, str(row.name), KeyScope(str(row.scope)), row.created_at, expires_at=row.expires_at)
