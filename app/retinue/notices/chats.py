"""Posting a notice to a Slack or a Discord webhook."""

import html
import json
import re
from dataclasses import dataclass

from retinue.core.net.delivery import post_json, raise_for_status
from retinue.core.net.outbound import parse_url
from retinue.core.settings import Settings

_DISCORD_MARKUP = re.compile(r"[\\*_~`|<>\[\]#@:-]")


@dataclass(frozen=True)
class NoticeMessage:
    text: str  # Plain, and partly from users.
    link: str
    seconds: int  # For how long it is of use.


async def send_to_slack(settings: Settings, address: str, message: NoticeMessage) -> None:
    link = f"<{slack_escaped(message.link)}|Open the Inbox>"
    body = {
        "text": slack_escaped(message.text),  # With blocks, this is only what a phone's notification shows.
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": message.text, "emoji": False}},
            {"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}},
        ],
    }
    answer = await post_json(settings, address, body)
    # An error's body is one word, such as channel_is_archived. Any other is not Slack's.
    raise_for_status("Slack", answer, answer.text if re.fullmatch(r"[a-z_]{1,60}", answer.text) else "")


def slack_escaped(text: str) -> str:
    """Slack decodes only &, < and >, and every mention starts with <."""
    return html.escape(text, quote=False)


async def send_to_discord(settings: Settings, address: str, message: NoticeMessage) -> None:
    text = _DISCORD_MARKUP.sub(r"\\\g<0>", message.text)
    body = {"content": f"{text}\n<{message.link}>", "allowed_mentions": {"parse": []}}  # <> stops a link's preview.
    # Without `wait`, Discord reports success also for a message that it did not save.
    answer = await post_json(settings, str(parse_url(address).copy_set_param("wait", "true")), body)
    try:
        error = dict(json.loads(answer.body))
    except (ValueError, TypeError, RecursionError):
        error = {}
    raise_for_status("Discord", answer, str(error.get("message", "")), error.get("retry_after"))
