"""The `process` adapter: the task on standard input, and the answer on standard output."""

import asyncio
import codecs
import re
from contextlib import suppress

from pydantic import ValidationError

from retinue.core.db import Database
from retinue.runtime.adapters.briefing import Briefing
from retinue.runtime.adapters.launching import Child, ending, launched
from retinue.runtime.adapters.outlet import Outlet, Usage

_USAGE = re.compile(r"^retinue-usage:(.*)$", re.MULTILINE)


async def work(database: Database, briefing: Briefing, outlet: Outlet) -> None:
    async with launched(database, briefing, outlet.scrubber) as child:
        try:
            if not child.stdin.is_closing():  # A quick command has closed its end already.
                child.stdin.write(briefing.message.encode())
                child.stdin.close()
            status, _ = await asyncio.gather(child.ended(), _relay(child, outlet))
        finally:
            for line in _USAGE.findall(child.errors):
                with suppress(ValidationError):
                    outlet.usage = Usage.model_validate_json(line)
        if status:
            raise child.failure(f"The command {ending(status)}.")


async def _relay(child: Child, outlet: Outlet) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while data := await child.stdout.read(65_536):
        outlet.say(decoder.decode(data))
    outlet.say(decoder.decode(b"", final=True))
