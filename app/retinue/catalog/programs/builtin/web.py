"""The built-in Program that fetches a web page."""

import asyncio
import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import Annotated
from urllib.parse import urljoin

from pydantic import Field

from retinue.catalog.entries import ToolResult
from retinue.catalog.programs.context import CallContext
from retinue.core.net.outbound import MAX_BYTES, fetch
from retinue.core.problems import Code, refusal

_PART = 30_000
_TEXTUAL = re.compile(r"|text/.*|.*[/+](json|xml|yaml|javascript|x-ndjson)")
_HIDDEN = frozenset({"script", "style", "template", "svg", "noscript"})
_BLOCK = re.compile(r"p|div|br|li|tr|h[1-6]|title|pre|section|article|header|footer|blockquote|d[dt]")


async def web_fetch(
    context: CallContext, url: Annotated[str, Field(max_length=8_192)], start: Annotated[int, Field(ge=0)] = 0
) -> ToolResult:
    """Fetch a public web page, and return its text.

    Args:
        url: An http or https address.
        start: The character to start at, for a further part of a long page.
    """
    answer = await fetch(context.database.settings, url)
    if not _TEXTUAL.fullmatch(answer.media_type):
        raise refusal(Code.INVALID, f"The answer (HTTP {answer.status}) is {answer.media_type}, which is not text.")
    text = await asyncio.to_thread(_readable, answer.text, answer.url) if "html" in answer.media_type else answer.text
    part = text[start : start + _PART]
    if answer.status >= 300:
        return ToolResult(f"HTTP {answer.status}\n{part[:2_000]}".strip(), is_error=True)
    if len(text) > start + _PART:
        part += f"\n[The page has {len(text):,} characters. Go on with start={start + _PART}.]"
    elif answer.is_cut:
        part += f"\n[The rest is past the limit of {MAX_BYTES // 2**20} MiB.]"
    return ToolResult(part or "[There is no text.]")


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.parts = list[str]()
        self.hidden_by: str | None = None
        self.link: str | None = None
        self.is_verbatim = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self.hidden_by or tag in _HIDDEN:
            self.hidden_by = self.hidden_by or tag
        elif tag == "a":
            self.link = dict(attrs).get("href")
        elif tag in ("td", "th"):
            self.parts.append(" ")
        elif _BLOCK.fullmatch(tag):
            self.is_verbatim |= tag == "pre"
            self.parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag == self.hidden_by:
            self.hidden_by = None
        elif tag == "a" and self.link:
            with suppress(ValueError):
                if not self.link.startswith("#") and (target := urljoin(self.url, self.link)).startswith("http"):
                    self.parts.append(f" ({target})")
            self.link = None
        elif _BLOCK.fullmatch(tag):
            self.is_verbatim &= tag != "pre"
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self.hidden_by:
            self.parts.append(data if self.is_verbatim else re.sub(r"\s+", " ", data))


def _readable(html: str, url: str) -> str:
    reader = _Reader(url)
    reader.feed(html)
    reader.close()
    return "\n".join(line.rstrip() for line in "".join(reader.parts).split("\n") if line.strip())
