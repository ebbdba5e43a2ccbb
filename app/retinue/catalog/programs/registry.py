from retinue.catalog.entries import Tool
from retinue.core.db import Session


def program_entries(session: Session) -> list[Tool]:
    return []
