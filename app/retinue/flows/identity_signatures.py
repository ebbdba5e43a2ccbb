"""Whether a host signed a token. The verifier alone chooses the algorithm and the keys; a header gives only a `kid`."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, JoseError
from joserfc.jwk import ECKey, Key, OctKey, RSAKey

from retinue.core import clock
from retinue.core.data.canonical import Document
from retinue.core.db import Database
from retinue.core.net import outbound
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.flows.credentials import open_credential
from retinue.spec.flows.verifiers import JwtAlgorithm, JwtVerifier

KEYS_KEPT = timedelta(minutes=10)
BETWEEN_FETCHES = timedelta(seconds=30)
MAX_KEYS = 100
MIN_SECRET = 32  # RFC 7518, section 3.2.
MIN_RSA_BITS = 2048  # Section 3.3.

_NEVER = datetime.min.replace(tzinfo=UTC)
_UNREADABLE = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class _Registry(jws.JWSRegistry):
    max_header_length = 8_192  # Some hosts put their certificate there.


@dataclass
class _KeySet:
    keys: list[Document] = field(default_factory=list)
    fetched_at: datetime = _NEVER
    tried_at: datetime = _NEVER
    failure: list[Problem] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def named(self, kid: object) -> list[Document]:
        is_fresh = clock.now() - self.fetched_at < KEYS_KEPT
        return [key for key in self.keys if is_fresh and kid in (None, key.get("kid"))]


async def signed_claims(database: Database, verifier: JwtVerifier, algorithm: JwtAlgorithm, token: str) -> Document:
    registry = _Registry(algorithms=[algorithm.value], strict_check_header=False)
    malformed = refusal(Code.FORBIDDEN, "The token is not a well-formed signed JWT.")
    try:
        header = jws.extract_compact(token.encode(), registry=registry).headers()
        signed_with = header["alg"]
        kid = header.get("kid")
    except _UNREADABLE:
        raise malformed from None
    if signed_with != algorithm:
        raise refusal(Code.FORBIDDEN, f"The token is not signed with {algorithm}.")
    for key in await _keys(database, verifier, algorithm, kid):
        try:
            return jwt.decode(token, key, registry=registry).claims
        except BadSignatureError:
            continue
        except _UNREADABLE:
            raise malformed from None
    raise refusal(Code.FORBIDDEN, "The token's signature matches no key of the host.")


async def _keys(database: Database, verifier: JwtVerifier, algorithm: JwtAlgorithm, kid: object) -> list[Key]:
    if algorithm is JwtAlgorithm.HS256 and verifier.secret:
        return [shared_key(await open_credential(database, verifier.secret))]
    if verifier.public_key:
        return [pem_key(algorithm, verifier.public_key)]
    if verifier.jwks_url:
        published = await _published(database, verifier.jwks_url, kid)
        signing = (k for k in published if k.get("use", "sig") == "sig" and k.get("alg", algorithm) == algorithm)
        return [key for source in signing if (key := public_key(algorithm, source))]
    raise refusal(Code.NOT_READY, "The verifier needs a secret, a public_key or a jwks_url.")


def shared_key(secret: str) -> Key:
    if len(secret.encode()) < MIN_SECRET:
        raise refusal(Code.NOT_READY, f"The verifier's secret is too short. HS256 needs {MIN_SECRET} bytes.")
    try:
        return OctKey.import_key(secret.encode())
    except _UNREADABLE:
        raise refusal(Code.NOT_READY, "The verifier's secret is a PEM or SSH key, not a shared secret.") from None


def pem_key(algorithm: JwtAlgorithm, pem: str) -> Key:
    if key := public_key(algorithm, pem.strip()):
        return key
    kind = "a P-256 key" if algorithm is JwtAlgorithm.ES256 else f"an RSA key of {MIN_RSA_BITS} bits or more"
    raise refusal(Code.NOT_READY, f"The verifier's public_key must be {kind}, as PEM.")


def public_key(algorithm: JwtAlgorithm, source: str | Document) -> Key | None:
    """Import a key from PEM or a JWK, or return None if it is not a key for the algorithm."""
    with suppress(*_UNREADABLE):
        if algorithm is JwtAlgorithm.RS256:
            rsa = RSAKey.import_key(source)
            return rsa if rsa.public_key.key_size >= MIN_RSA_BITS else None
        curved = ECKey.import_key(source)
        return curved if curved.curve_name == "P-256" else None
    return None


async def _published(database: Database, url: str, kid: object) -> list[Document]:
    """Return the host's published keys that match `kid`, fetching them if needed.

    Anyone can send an unknown `kid`, so fetches are spaced out, and one that hangs holds up no known key.
    """
    held: _KeySet = database.caches.setdefault((_KeySet, url), (None, _KeySet()))[1]
    if keys := held.named(kid):
        return keys
    async with held.turn:
        if clock.now() - held.tried_at >= BETWEEN_FETCHES:
            held.tried_at = clock.now()
            try:
                held.keys = await _fetch(database, url)
                held.fetched_at = clock.now()
                held.failure = []
            except Refused as refused:
                held.failure = [Problem(Code.UNAVAILABLE, f"The host's keys could not be fetched. {refused}")]
    keys = held.named(kid)
    if held.failure and not keys:
        raise Refused(*held.failure)
    return keys


async def _fetch(database: Database, url: str) -> list[Document]:
    accept = {"Accept": "application/jwk-set+json, application/json"}
    answer = await outbound.fetch(database.settings, url, headers=accept, seconds=10, max_bytes=512 * 1024)
    if answer.status != 200:
        raise refusal(Code.UNAVAILABLE, f"The jwks_url answered with status {answer.status}.")
    try:
        return [key for key in json.loads(answer.body)["keys"][:MAX_KEYS] if isinstance(key, dict)]
    except _UNREADABLE:
        raise refusal(Code.UNAVAILABLE, "The jwks_url did not answer with a key set.") from None
