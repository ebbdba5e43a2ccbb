"""The address that a run's visitor writes from, by which verifiers limit their tries."""

from sqlmodel import select

from retinue.core.db import Session
from retinue.runtime import journal
from retinue.runtime.tables import Step

_ADDRESS = "visitor address"


def note_address(session: Session, run_id: str, network: str) -> None:
    """Keep a digest of the visitor's network with a run, unless it has one already."""
    if not address_of(session, run_id):
        journal.store_step(session, journal.Claim(run_id), _ADDRESS, session.database.keyring.digest(network))


def address_of(session: Session, run_id: str) -> str | None:
    """Return the digest of the visitor's IP address, which is kept for as long as the run lasts."""
    return session.exec(select(Step.data).where(Step.run_id == run_id, Step.key == _ADDRESS)).first()
