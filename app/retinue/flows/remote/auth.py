"""Credentials for a remote agent, put where its card's security scheme says."""

import base64
import json
import re
from dataclasses import dataclass, field
from datetime import timedelta
from urllib.parse import quote, quote_plus, urlencode

from a2a.types import AgentCard, SecurityScheme

from retinue.core import clock
from retinue.core.data.canonical import Document, json_hash
from retinue.core.db import Database
from retinue.core.net import outbound
from retinue.core.problems import Code, refusal
from retinue.flows.credentials import open_credential
from retinue.spec.flows.routes import AuthKind, RemoteAuth

_RENEWAL_MARGIN = 30  # How many seconds before it expires an access token is replaced.
_ASSUMED_LIFE = 300
_MAX_LIFE = 86_400
_HTTP_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, repr=False)
class Proof:
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)


class SignIn:
    """Provides a remote agent's credentials, and adds to `sent` whatever must be scrubbed from its answers."""

    def __init__(self, database: Database, card_url: str, card: AgentCard, auth: RemoteAuth, sent: list[str]) -> None:
        self._database = database
        self._auth = auth
        self._sent = sent
        self._card_url = outbound.parse_url(card_url)
        self._scheme = _scheme(card, auth)
        self.can_renew = auth.kind is AuthKind.OAUTH_CLIENT_CREDENTIALS

    async def proof(self, renew: bool = False) -> Proof:
        """Return the credentials for one request.

        They are read each time, so that a rotated secret or an expired token is noticed while a task runs.
        """
        credential = self._auth.client_secret if self.can_renew else self._auth.token
        if not credential or (self.can_renew and not self._auth.client_id):
            needed = "a client_id and a client_secret" if self.can_renew else "a token"
            raise refusal(Code.NOT_READY, f"The route's auth needs {needed}.")
        token = self._remember_to_scrub(await open_credential(self._database, credential))
        if self.can_renew:
            token = self._remember_to_scrub(await self._access_token(token, renew))
        if not (token.isascii() and token.isprintable()):
            raise refusal(Code.INVALID, "The token has a line break or a character that HTTP can't carry.")
        if self._auth.kind is not AuthKind.API_KEY:
            return Proof({"Authorization": f"Bearer {token}"})
        key = self._scheme.api_key_security_scheme
        match key.location.lower():
            case "query" if key.name:
                return Proof(query={key.name: token})
            case "header" if _HTTP_NAME.fullmatch(key.name):
                return Proof({key.name: token})
            case "cookie" if _HTTP_NAME.fullmatch(key.name):
                return Proof({"Cookie": f"{key.name}={token}"})
        raise refusal(Code.UNAVAILABLE, "The remote agent's card names no header, query or cookie for its API key.")

    def _remember_to_scrub(self, secret: str) -> str:
        self._sent += {secret, quote(secret, safe=""), quote_plus(secret)}.difference(self._sent)
        return secret

    async def _access_token(self, secret: str, renew: bool) -> str:
        grant = [str(self._card_url), str(self._scheme), self._auth.client_id, secret, self._auth.scopes]
        key = SignIn, json_hash(grant)
        _, (token, ends_at) = self._database.caches.get(key, (None, ("", clock.now())))
        if renew or ends_at <= clock.now():
            token, seconds = await self._request_token(secret)
            self._database.caches[key] = None, (token, clock.now() + timedelta(seconds=seconds - _RENEWAL_MARGIN))
        return str(token)

    async def _request_token(self, secret: str) -> tuple[str, int]:
        url = await self._token_url()
        client_id = self._auth.client_id or ""
        form = {"grant_type": "client_credentials"}
        if self._auth.scopes:
            form["scope"] = " ".join(self._auth.scopes)
        # RFC 6749, section 2.3.1: Basic, of both parts form-encoded. Some servers want them in the body instead.
        basic = self._remember_to_scrub(
            base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        )
        status, body = await self._exchange(url, form, {"Authorization": f"Basic {basic}"})
        if status in (400, 401) and body.get("error") != "invalid_scope":
            status, body = await self._exchange(url, form | {"client_id": client_id, "client_secret": secret})
        token = body.get("access_token")
        life = str(body.get("expires_in"))
        if status != 200 or not (token and isinstance(token, str)):
            cause = " ".join(str(body[name]) for name in ("error", "error_description") if name in body)
            message = f"The remote agent's token address gave no token (status {status}). {cause}"
            raise refusal(Code.FORBIDDEN if status in (400, 401, 403) else Code.UNAVAILABLE, message.strip())
        return token, min(int(life), _MAX_LIFE) if re.fullmatch("[0-9]{1,12}", life) else _ASSUMED_LIFE

    async def _token_url(self) -> str:
        if discovery := self._scheme.open_id_connect_security_scheme.open_id_connect_url:
            if url := (await self._exchange(discovery))[1].get("token_endpoint"):
                return str(url)
            raise refusal(Code.UNAVAILABLE, "The remote agent's OpenID configuration names no token address.")
        return self._scheme.oauth2_security_scheme.flows.client_credentials.token_url

    async def _exchange(
        self, address: str, form: dict[str, str] | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, Document]:
        url = self._card_url.join(address)
        if self._card_url.scheme == "https" and url.scheme != "https":
            raise refusal(Code.FORBIDDEN, "The remote agent's card is on https, so its token address must be too.")
        sent = {"Accept": "application/json", **(headers or {})}
        if form:
            sent["Content-Type"] = "application/x-www-form-urlencoded"
        answer = await outbound.fetch(
            self._database.settings,
            str(url),
            method="POST" if form else "GET",
            headers=sent,
            content=urlencode(form).encode() if form else None,
        )
        try:
            return answer.status, dict(json.loads(answer.body))
        except (ValueError, TypeError, RecursionError):
            return answer.status, {}


def _fits(scheme: SecurityScheme, kind: AuthKind) -> bool:
    is_open_id = bool(scheme.open_id_connect_security_scheme.open_id_connect_url)
    match kind:
        case AuthKind.API_KEY:
            return scheme.HasField("api_key_security_scheme")
        case AuthKind.OAUTH_CLIENT_CREDENTIALS:
            return is_open_id or bool(scheme.oauth2_security_scheme.flows.client_credentials.token_url)
        case AuthKind.BEARER:
            is_bearer = scheme.http_auth_security_scheme.scheme.lower() == "bearer"
            return is_bearer or is_open_id or scheme.HasField("oauth2_security_scheme")


def _scheme(card: AgentCard, auth: RemoteAuth) -> SecurityScheme:
    """Choose the card's security scheme that fits the route's auth.

    Required schemes come first, and the rest go by name, since protobuf keeps no order in a map.
    """
    if not card.security_schemes and not auth.scheme and auth.kind is AuthKind.BEARER:
        return SecurityScheme()  # There is only one place for such a token.
    required = [name for requirement in card.security_requirements for name in sorted(requirement.schemes)]
    for name in [auth.scheme] if auth.scheme else [*required, *sorted(card.security_schemes)]:
        if name in card.security_schemes and _fits(card.security_schemes[name], auth.kind):
            return card.security_schemes[name]
    named = f' "{auth.scheme}"' if auth.scheme else ""
    offered = ", ".join(sorted(card.security_schemes)) or "none"
    message = f"The remote agent's card has no security scheme{named} for {auth.kind}. It has: {offered}."
    raise refusal(Code.UNAVAILABLE, message)
