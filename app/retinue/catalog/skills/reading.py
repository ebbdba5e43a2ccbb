from retinue.catalog.entries import SkillEntry
from retinue.core.db import Session


def skill_entries(session: Session) -> list[SkillEntry]:
    return []
