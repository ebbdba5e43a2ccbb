"""A Slack incoming webhook."""

import html
import re

from retinue.core.net.delivery import post_json, raise_for_status
from retinue.core.settings import Settings
from retinue.notices.message import Message


async def send(settings: Settings, address: str, message: Message) -> None:
    link = f"<{escaped(message.link)}|Open the Inbox>"
    body = {
        "text": escaped(message.text),  # With blocks, this is only what a phone's notification shows.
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


def escaped(text: str) -> str:
    """Slack decodes only &, < and >, and every mention starts with <."""
    return html.escape(text, quote=False)
