"""Serves `mcp_program.py` on loopback: streamable HTTP at /mcp, SSE at /sse, and an OAuth server if the plan asks."""

import base64
import hashlib
import secrets
import socket
from urllib.parse import urlencode

import uvicorn
from mcp.server.sse import SseServerTransport
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route


class Authority:
    """Registers any client and approves at once. It checks PKCE, and a refresh token works only once."""

    def __init__(self, url, plan, note):
        self.url, self.plan, self.note = url, plan, note
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.routes = [
            Route("/.well-known/oauth-protected-resource", self.resource),
            Route("/.well-known/oauth-authorization-server", self.metadata),
            Route("/oauth/register", self.register, methods=["POST"]),
            Route("/oauth/authorize", self.authorize),
            Route("/oauth/token", self.token, methods=["POST"]),
        ]

    def admits(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return self.access.get(token) == self.plan()["access_epoch"]

    async def resource(self, request):
        return JSONResponse(
            {
                "resource": self.url,
                "authorization_servers": [self.plan()["authority"] or self.url],
                "scopes_supported": ["tools"],
            }
        )

    async def metadata(self, request):
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        endpoints = {f"{name}_endpoint": f"{self.url}/oauth/{path}" for name, path in paths.items()}
        return JSONResponse({"issuer": self.url, "response_types_supported": ["code"], **endpoints})

    async def register(self, request):
        client = await request.json() | {"client_id": secrets.token_hex(8), "client_secret": secrets.token_hex(16)}
        self.clients[client["client_id"]] = client
        self.note("issued", client["client_secret"])
        return JSONResponse(client | {"token_endpoint_auth_method": "client_secret_post"}, 201)

    async def authorize(self, request):
        query, code = request.query_params, secrets.token_hex(16)
        assert query["redirect_uri"] in self.clients[query["client_id"]]["redirect_uris"]
        assert query["code_challenge_method"] == "S256"
        self.codes[code] = query["code_challenge"]
        self.note("issued", code)
        answer = {"error": "access_denied"} if self.plan()["deny"] else {"code": code}
        return RedirectResponse(f"{query['redirect_uri']}?{urlencode(answer | {'state': query['state']})}", 302)

    async def token(self, request):
        form, plan = await request.form(), self.plan()
        assert form["client_secret"] == self.clients[form["client_id"]]["client_secret"]
        if form["grant_type"] == "refresh_token":
            valid = self.refresh.pop(form["refresh_token"], None) == plan["refresh_epoch"]
        else:
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            valid = self.codes.pop(form["code"], None) == challenge.decode().rstrip("=")
        if not valid:
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access], self.refresh[refresh] = plan["access_epoch"], plan["refresh_epoch"]
        self.note("issued", access)
        self.note("issued", refresh)
        return JSONResponse({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})


def serve(server, port, folder, plan, note):
    listener = socket.create_server(("127.0.0.1", port))
    port = listener.getsockname()[1]
    authority, sse = Authority(f"http://127.0.0.1:{port}", plan, note), SseServerTransport("/messages/")

    async def events(request):
        async with sse.connect_sse(request.scope, request.receive, request._send) as streams:
            await server.run(*streams, server.create_initialization_options())
        return Response()

    routes = [Route("/sse", events), Mount("/messages", sse.handle_post_message), *authority.routes]
    app = server.streamable_http_app(custom_starlette_routes=routes)

    async def guarded(scope, receive, send):
        is_mcp = scope["type"] == "http" and scope["path"].startswith(("/mcp", "/sse", "/messages"))
        if is_mcp and plan()["oauth"] and not authority.admits(Request(scope)):
            await Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})(scope, receive, send)
        else:
            await app(scope, receive, send)

    (folder / "port.new").write_text(str(port))
    (folder / "port.new").replace(folder / "port")
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])
