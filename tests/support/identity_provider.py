"""An OpenID Connect provider on loopback. It is as strict as a real one, and can be told to misbehave."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID, CLIENT_SECRET = "retinue", "the-client-secret"
ROLES = "owners=admin, builders=editor, staff=viewer"


def new_key(kid):
    return RSAKey.generate_key(2048, {"kid": kid})


class Provider:
    def __init__(self, url):
        self.url, self.issuer, self.key = url, f"{url}/realm/", new_key("first")
        self.codes = {}
        self.env = {
            "RETINUE_OIDC_ISSUER": self.issuer,
            "RETINUE_OIDC_CLIENT_ID": CLIENT_ID,
            "RETINUE_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "RETINUE_OIDC_ROLES": ROLES,
        }
        self.expect()

    def expect(self, sign=None, userinfo=None, answers=None, method="client_secret_basic", **claims):
        """Who signs in next. `claims` go into the ID token, and `answers` replace those of endpoints."""
        self.claims, self.userinfo, self.answers, self.method = claims, userinfo, answers or {}, method
        self.sign = sign or (lambda claims: jwt.encode({"alg": "RS256", "kid": self.key.kid}, claims, self.key))

    def configuration(self, *_):
        return 200, {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "userinfo_endpoint": f"{self.url}/userinfo",
            "jwks_uri": f"{self.url}/keys",
            "id_token_signing_alg_values_supported": ["RS256", "HS256", "none"],
            "token_endpoint_auth_methods_supported": [self.method],
        }

    def keys(self, *_):
        return 200, {"keys": [self.key.as_dict(private=False)]}

    def authorize(self, query, _):
        assert (query["response_type"], query["client_id"]) == ("code", CLIENT_ID)
        assert (query["scope"], query["code_challenge_method"]) == ("openid profile email", "S256")
        code = secrets.token_hex()
        self.codes[code] = query
        return 303, f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"

    def token(self, form, headers):
        basic = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        sent = {"client_secret_basic": headers["Authorization"], "client_secret_post": form.get("client_secret")}
        if sent[self.method] not in (basic, CLIENT_SECRET):
            return 401, {"error": "invalid_client"}
        asked = self.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.rstrip("="), form["redirect_uri"]):
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 300, "nonce": asked["nonce"]}
        claims = {name: value for name, value in (claims | self.claims).items() if value is not None}
        return 200, {"access_token": "the-access-token", "token_type": "Bearer", "id_token": self.sign(claims)}

    def about(self, _, headers):
        assert headers["Authorization"] == "Bearer the-access-token"
        return 200, {"sub": self.claims["sub"]} | (self.userinfo or {})


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        provider, url = self.server.provider, urlsplit(self.path)
        given = dict(parse_qsl(url.query or self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
        name = {
            "/realm/.well-known/openid-configuration": "configuration",
            "/userinfo": "about",
            "/authorize": "page" if self.command == "GET" else "authorize",
            "/token": "token",
            "/keys": "keys",
        }.get(url.path)
        if name in ("page", None):
            status, content = 200, b'<!doctype html><form method="post"><button>Allow</button></form>'
        else:
            status, content = provider.answers.get(name) or getattr(provider, name)(given, self.headers)
        self.send_response(status)
        if status == 303:
            self.send_header("Location", content)
        self.send_header("Content-Type", "text/html" if isinstance(content, bytes) else "application/json")
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@contextmanager
def identity_provider():
    """It goes by `localhost`, which to a browser is another site than Retinue's 127.0.0.1."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.provider = Provider(f"http://localhost:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.provider
        finally:
            server.shutdown()
