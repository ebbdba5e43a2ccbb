"""A Discord webhook."""

import json
import re

from retinue.core.net.delivery import post_json, raise_for_status
from retinue.core.net.outbound import parse_url
from retinue.core.settings import Settings
from retinue.notices.message import Message

_MARKUP = re.compile(r"[\\*_~`|<>\[\]#@:-]")


async def send(settings: Settings, address: str, message: Message) -> None:
    text = _MARKUP.sub(r"\\\g<0>", message.text)
    body = {"content": f"{text}\n<{message.link}>", "allowed_mentions": {"parse": []}}  # <> stops a link's preview.
    # Without `wait`, Discord reports success also for a message that it did not save.
    answer = await post_json(settings, str(parse_url(address).copy_set_param("wait", "true")), body)
    try:
        error = dict(json.loads(answer.body))
    except (ValueError, TypeError, RecursionError):
        error = {}
    raise_for_status("Discord", answer, str(error.get("message", "")), error.get("retry_after"))
