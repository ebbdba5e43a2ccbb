from contextlib import nullcontext
from functools import partial

from retinue.jobs.local import LocalEngine


async def do_due(database, outbox):
    """Send what is due in the outbox, as a command would."""
    engine = LocalEngine(database)
    async with engine.working({outbox.kind: partial(outbox.deliver, database)}, nullcontext()):
        await engine.sweep()
