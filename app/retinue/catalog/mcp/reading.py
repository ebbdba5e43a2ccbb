from retinue.catalog.entries import ServerEntry
from retinue.core.db import Session


def server_entries(session: Session) -> list[ServerEntry]:
    return []
