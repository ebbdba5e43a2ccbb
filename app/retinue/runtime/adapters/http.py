"""The `http` adapter: one POST, signed as Standard Webhooks describes, whose response is the answer."""

import asyncio
import base64
import re
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from retinue.catalog.programs.commands import variables_of
from retinue.catalog.secrets.store import reveal
from retinue.catalog.skills.reading import SkillFile
from retinue.core.data.canonical import Document
from retinue.core.db import Database, Session
from retinue.core.net import outbound
from retinue.core.net.webhooks import signed_event
from retinue.core.problems import Code, Refused, refusal
from retinue.runtime.adapters.briefing import Briefing
from retinue.runtime.adapters.outlet import Outlet, Usage
from retinue.spec.adapter import SIGNING_ADVICE, HttpOptions, is_signing_secret
from retinue.spec.environment import SecretRef

_LONGEST_SECONDS = 30 * 86_400  # The run's own budget is what ends it.
_NOTICE_SECONDS = 2
_SHOWN = 500


class _Reply(BaseModel):
    output: str
    usage: Usage = Usage()


@dataclass(frozen=True)
class _Service:
    database: Database
    options: HttpOptions
    secret: str = field(repr=False)
    bearer: str | None = field(repr=False)

    async def post(self, kind: str, message_id: str, data: Document, seconds: float) -> outbound.HttpResponse:
        body, headers = signed_event(self.secret, message_id, kind, data)
        return await outbound.fetch(
            self.database.settings,
            str(self.options.url),
            method="POST",
            headers=headers | ({"Authorization": f"Bearer {self.bearer}"} if self.bearer else {}),
            content=body,
            seconds=seconds,
            set_by_admin=self.options.allow_private,
            follows=False,
        )


async def work(database: Database, briefing: Briefing, outlet: Outlet) -> None:
    service = await database.read(_open, HttpOptions.model_validate(briefing.config))
    variables, secrets = await variables_of(database, briefing.surroundings)
    outlet.scrubber.add([*secrets, service.secret, service.bearer])
    files = [SkillFile(path, content) for path, content in briefing.files.items()]
    data: Document = briefing.facts | {"message": briefing.message}
    data["env"] = variables
    data["files"] = {file.path: text for file in files if (text := file.text) is not None}
    data["binary_files"] = {file.path: base64.b64encode(file.content).decode() for file in files if file.text is None}
    message_id = f"{briefing.run.id}_{briefing.start}"
    try:
        answer = await service.post("run.started", message_id, data, _LONGEST_SECONDS)
    except asyncio.CancelledError:
        with suppress(Refused):  # Few servers notice that a connection was closed.
            await service.post("run.stopped", f"{message_id}_stopped", {"run_id": briefing.run.id}, _NOTICE_SECONDS)
        raise
    _read(answer, outlet)


def _open(session: Session, options: HttpOptions) -> _Service:
    secret, bearer = (
        reveal(session, ref.secret, ref.version).strip() if isinstance(ref, SecretRef) else None
        for ref in (options.secret, options.token)
    )
    if not (secret and is_signing_secret(secret)):
        raise refusal(Code.INVALID, SIGNING_ADVICE, "adapter.config.secret")
    if bearer and not re.fullmatch(r"[!-~]+", bearer):
        raise refusal(Code.INVALID, "A bearer token is ASCII, without spaces.", "adapter.config.token")
    return _Service(session.database, options, secret, bearer)


def _read(answer: outbound.HttpResponse, outlet: Outlet) -> None:
    if not 200 <= answer.status < 300:
        said = outlet.scrubber.text(answer.text).strip()[:_SHOWN]
        raise refusal(Code.UNAVAILABLE, f"The service answered HTTP {answer.status}{f': {said}' if said else '.'}")
    if answer.is_cut:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a service's answer is {outbound.MAX_BYTES // 2**20} MiB.")
    if answer.media_type != "application/json":
        outlet.say(answer.text)
        return
    try:
        reply = _Reply.model_validate_json(answer.body)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc'])) or 'The body'}: {fault['msg']}."
        raise refusal(Code.UNAVAILABLE, f'The service\'s JSON must be like {{"output": "…"}}. {cause}') from None
    outlet.usage = reply.usage
    outlet.say(reply.output)
