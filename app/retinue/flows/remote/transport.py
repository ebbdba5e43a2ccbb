import httpx2

from retinue.core.net import outbound
from retinue.core.problems import Code, refusal
from retinue.core.settings import Settings
from retinue.flows.remote.auth import Proof, SignIn
from retinue.spec.flows.routes import RemoteTarget

_OF_THE_CONNECTION = ("host", "connection", "accept-encoding", "content-length", "user-agent")


class RemoteTransport(httpx2.AsyncBaseTransport):
    """Sends the SDK's requests by the outbound policy. Credentials are added here, out of sight of its logs."""

    def __init__(self, settings: Settings, target: RemoteTarget, sign_in: SignIn | None) -> None:
        self._settings = settings
        self._target = target
        self._sign_in = sign_in

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = await self._send(request)
        if answer.status == 401 and self._sign_in and self._sign_in.can_renew:
            answer = await self._send(request, renew=True)
        if answer.status in (401, 403):
            cause = "refused the route's credentials" if self._sign_in else "wants credentials, and the route has none"
            raise refusal(Code.FORBIDDEN, f"The remote agent {cause} (status {answer.status}).")
        if answer.status in (429, 502, 503, 504):
            raise refusal(Code.UNAVAILABLE, f"The remote agent is unavailable (status {answer.status}).")
        if answer.is_cut:
            message = f"The limit for a remote agent's answer is {outbound.MAX_BYTES // 2**20} MiB."
            raise refusal(Code.LIMIT_EXCEEDED, message)
        return httpx2.Response(answer.status, headers={"Content-Type": "application/json"}, content=answer.body)

    async def _send(self, request: httpx2.Request, renew: bool = False) -> outbound.HttpResponse:
        proof = await self._sign_in.proof(renew) if self._sign_in else Proof()
        headers = {name: value for name, value in request.headers.items() if name not in _OF_THE_CONNECTION}
        return await outbound.fetch(
            self._settings,
            str(request.url.copy_merge_params(proof.query) if proof.query else request.url),
            method=request.method,
            headers=headers | proof.headers,
            content=await request.aread() or None,
            seconds=self._target.budget.seconds + 1,  # An agent may answer only when it is done.
        )
