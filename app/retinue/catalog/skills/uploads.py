import asyncio
from collections.abc import Iterable

from retinue.catalog.skills import store
from retinue.catalog.skills.folder import read_folder
from retinue.catalog.skills.tables import Skill
from retinue.core.actor import Actor, Permission
from retinue.core.db import Database


async def upload_skill(
    database: Database,
    actor: Actor,
    files: Iterable[tuple[str, bytes]],
    name: str | None = None,
    expected_revision: int | None = None,
    categories: list[str] | None = None,
) -> Skill:
    """`files` is consumed on a thread, before the transaction begins, so it may unpack or read as it goes."""
    actor.require(Permission.EDIT)
    folder = await asyncio.to_thread(read_folder, files)
    return await database.write(store.save_folder, actor, folder, name, expected_revision, categories)
