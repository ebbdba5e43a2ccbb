import asyncio
import base64
import hmac
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from joserfc import jws, jwt
from joserfc.jwk import ECKey, OctKey, RSAKey
from sqlmodel import select

from retinue import wiring
from retinue.catalog.secrets.store import create_secret, rotate_secret
from retinue.core.problems import Code, Refused
from retinue.flows.identity import check_token, spend_token
from retinue.flows.tables import SpentToken
from retinue.spec.flows.verifiers import JwtVerifier
from tests.support.installation import unique

SECRET = "a secret that the host and Retinue share"
KEYS = {"HS256": OctKey.import_key(SECRET), "RS256": RSAKey.generate_key(2048), "ES256": ECKey.generate_key("P-256")}
CLAIMS = {"customer": {"id": "sub", "plan": "https://shop.example/plan"}, "email": "email"}


def pem(key):
    return key.as_pem(private=False).decode()


def verifier(algorithm="HS256", **fields):
    if not fields.keys() & {"secret", "public_key", "jwks_url"}:
        fields |= {"secret": SECRET} if algorithm == "HS256" else {"public_key": pem(KEYS[algorithm])}
    return JwtVerifier(kind="host_jwt", algorithm=algorithm, issuer="shop", audience="chat", claims=CLAIMS, **fields)


@pytest.fixture
def sign(time):
    def sign(algorithm="HS256", key=None, header=None, **changes):
        """Whole numbers are seconds from now."""
        claims = {"iss": "shop", "aud": "chat", "iat": 0, "exp": 300, "jti": unique("jti"), "sub": "c1"}
        claims |= {"email": "c1@shop.example", "https://shop.example/plan": "gold"} | changes
        now = int(time.now.timestamp())
        claims = {name: now + v if type(v) is int else v for name, v in claims.items() if v is not None}
        lenient = jws.JWSRegistry(strict_check_header=False)
        return jwt.encode({"alg": algorithm, **(header or {})}, claims, key or KEYS[algorithm], registry=lenient)

    return sign


@pytest.fixture
def check(database):
    return lambda token, by=None: asyncio.run(check_token(database, by or verifier(), token))


def publish(site, **keys):
    body = {"keys": [{"kty": "unknown"}, *(key.as_dict(private=False, kid=kid) for kid, key in keys.items())]}
    site.pages["/keys"] = (200, {}, json.dumps(body).encode())
    return f"{site.url}/keys"


def encoded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().rstrip("=")


@pytest.mark.parametrize("algorithm", KEYS)
def test_a_signed_token_gives_its_claims_by_slot(check, sign, time, algorithm):
    identity = check(sign(algorithm, jti="one", aud=["other", "chat"]) + "\r\n", verifier(algorithm))
    assert identity.values == {"customer": {"id": "c1", "plan": "gold"}, "email": "c1@shop.example"}
    assert (identity.issuer, identity.jti, (identity.expires_at - time.now).seconds) == ("shop", "one", 300)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"iat": -400, "exp": -30}, "has expired"),
        ({"aud": "chatter"}, "another audience"),
        ({"aud": {"chat": "x"}}, "another audience"),
        ({"iss": "Shop"}, "another issuer"),
        ({"exp": 601}, "longer than 10m"),
        ({"iat": -3_000}, "longer than 10m"),
        ({"iat": 31}, "in the future"),
        ({"nbf": 31}, "not valid yet"),
        ({"iat": 10, "exp": 5}, "before it was issued"),
        ({"exp": "tomorrow"}, "not a time"),
        ({"exp": 1.8e12}, "seconds since 1970"),
        ({"jti": ["a"]}, "not text"),
        ({"sub": "a\0"}, "can't be stored"),
        ({"key": OctKey.import_key("another secret, just as long as the first")}, "matches no key"),
        *(({name: None}, f'no "{name}" claim') for name in ("exp", "iat", "iss", "aud", "email", "sub")),
    ],
)
def test_a_faulty_token_is_refused_with_its_cause(check, sign, changes, cause):
    token = sign(**changes)
    with pytest.raises(Refused, match=cause) as caught:
        check(token)
    assert caught.value.problems[0].code is Code.FORBIDDEN
    assert not any(part in str(caught.value) for part in token.split("."))


def test_clocks_may_differ_by_half_a_minute(check, sign, time):
    token = sign(iat=30, nbf=30, exp=630)
    assert check(token).values
    time.advance(seconds=659)
    assert check(token).values
    time.advance(seconds=1)
    with pytest.raises(Refused, match="expired"):
        check(token)


def test_only_the_configured_algorithm_is_accepted(check, sign):
    payload = sign().split(".")[1]
    confused = f"{encoded({'alg': 'HS256'})}.{payload}"
    confused += "." + encoded(hmac.digest(pem(KEYS["RS256"]).encode(), confused.encode(), "sha256"))
    for token in (f"{encoded({'alg': 'none'})}.{payload}.", confused, sign("ES256")):
        with pytest.raises(Refused, match="not signed with RS256"):
            check(token, verifier("RS256"))
    with pytest.raises(Refused, match="matches no key"):
        check(f"{encoded({'alg': 'RS256'})}.{payload}.", verifier("RS256"))


def test_what_is_no_token_is_refused(check):
    headers = (["alg"], "alg", 7, {}, {"alg": "HS256", "crit": ["x"]}, {"alg": "HS256", "crit": 1}, b"[" * 5_000)
    for token in ("", "a.b.c", "a.b.c.d.e", "é.\ud800.é", "x" * 20_000, *(f"{encoded(h)}.e30.AA" for h in headers)):
        with pytest.raises(Refused, match=r"well-formed|longer than 16,000"):
            check(token)


def test_a_verifier_that_cannot_work_says_why(check, sign):
    for broken, cause in (
        (verifier(secret="short"), "needs 32 bytes"),
        (verifier(secret=None), "needs a secret"),
        (verifier(secret={"secret": "gone"}), "does not exist"),
        (verifier().model_copy(update={"audience": None}), "an audience"),
        (verifier("RS256", public_key=pem(KEYS["ES256"])), "an RSA key"),
        (verifier("ES256", public_key=pem(KEYS["RS256"])), "a P-256 key"),
        (verifier("ES256", public_key=pem(ECKey.generate_key("P-384"))), "a P-256 key"),
        (verifier("ES256", public_key="not a key"), "a P-256 key"),
    ):
        with pytest.raises(Refused, match=cause):
            check(sign(broken.algorithm.value), broken)


def test_a_reference_follows_its_secret_unless_it_names_a_version(database, check, sign):
    with database.writing() as session:
        create_secret(session, wiring.operator(session), "host", SECRET + "\n")
        rotate_secret(session, wiring.operator(session), "host", 1, SECRET[::-1])
    assert check(sign(), verifier(secret={"secret": "host", "version": 1})).values
    with pytest.raises(Refused, match="matches no key"):
        check(sign(), verifier(secret={"secret": "host"}))


def test_a_jti_is_accepted_once_and_swept_after_it_has_expired(database, check, sign, time):
    def spend(identity):
        try:
            with database.writing() as session:
                return spend_token(session, identity) or "accepted"
        except Refused as refused:
            return str(refused)

    identity, reusable = check(sign()), check(sign(jti=None))
    with ThreadPoolExecutor(4) as threads:
        outcomes = sorted(threads.map(spend, [identity] * 4))
    assert outcomes == ["The token has been used already."] * 3 + ["accepted"]
    assert [spend(reusable), spend(reusable)] == ["accepted"] * 2
    time.advance(hours=2)
    assert spend(check(sign())) == "accepted"
    with database.reading() as session:
        assert len(session.exec(select(SpentToken)).all()) == 1
    assert spend(identity) == "The token has expired."


@pytest.mark.parametrize("algorithm", ["RS256", "ES256"])
def test_published_keys_are_fetched_once(check, sign, site, database, algorithm):
    by = verifier(algorithm, jwks_url=publish(site, RS256=KEYS["RS256"], ES256=KEYS["ES256"]))
    tokens = [sign(algorithm, header={"kid": algorithm, "tenant": "x"}), sign(algorithm)]

    async def together():
        return await asyncio.gather(*(check_token(database, by, token) for token in tokens))

    assert all(identity.values for identity in asyncio.run(together()))
    assert len(site.requests) == 1


def test_a_new_key_is_fetched_at_a_bounded_rate_and_a_withdrawn_one_lapses(check, sign, site, time):
    new, by = ECKey.generate_key("P-256"), verifier("ES256", jwks_url=publish(site, old=KEYS["ES256"]))
    check(sign("ES256", header={"kid": "old"}), by)
    publish(site, new=new)
    for kid in ("new", "a", "b"):
        with pytest.raises(Refused, match="matches no key"):
            check(sign("ES256", new, {"kid": kid}), by)
    assert len(site.requests) == 1
    time.advance(seconds=30)
    assert check(sign("ES256", new, {"kid": "new"}), by).values
    site.pages["/keys"] = (503, {}, b"")
    time.advance(minutes=10)
    for _ in range(2):
        with pytest.raises(Refused, match="status 503"):
            check(sign("ES256", new, {"kid": "new"}), by)
    assert len(site.requests) == 3


def test_keys_come_from_no_header_and_pass_the_outbound_policy(check, sign, site):
    other = ECKey.generate_key("P-256")
    token = sign("ES256", other, {"jku": publish(site, k=other), "jwk": other.as_dict(private=False)})
    with pytest.raises(Refused, match="matches no key"):
        check(token, verifier("ES256"))
    with pytest.raises(Refused, match="not a public address"):
        check(token, verifier("ES256", jwks_url=f"http://localhost:{site.port}/keys"))
    assert site.requests == []
