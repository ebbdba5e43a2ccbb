"""Rotating the instance key."""

from retinue.audit.log import record
from retinue.audit.tables import Anchor, AuditEntry
from retinue.conversations.tables import PostedMessage
from retinue.core.crypto.instance_key import abandon_rotation, begin_rotation, finish_rotation, new_secret
from retinue.core.crypto.resealing import reseal_all
from retinue.core.db import Session
from retinue.core.db.startup import startup_lock
from retinue.core.problems import Code, refusal
from retinue.core.settings import Settings
from retinue.core.wording import counted
from retinue.jobs.presence import living_processes
from retinue.operations import opening
from retinue.runtime.tables import Event, Run

MIN_KEY = 32
# The log holds nothing sealed, and must not change.
_SIGNED = [str(table.__tablename__) for table in (AuditEntry, Anchor, Event, Run, PostedMessage)]


def rotate_key(settings: Settings, secret: str | None = None) -> int:
    """Reseal everything under `secret`, or under a new random key. Returns how many values that was."""
    if secret is None and settings.secret_key:
        cause = "The key is in RETINUE_SECRET_KEY, which only you can change. Give the new one here."
        raise refusal(Code.INVALID, cause, "RETINUE_NEW_SECRET_KEY")
    if secret is not None and (len(secret) < MIN_KEY or secret != secret.strip()):
        cause = f"Use {MIN_KEY} or more random characters, with no space around them."
        raise refusal(Code.INVALID, cause, "RETINUE_NEW_SECRET_KEY")
    with opening.open_database(settings) as database, startup_lock(database):
        with database.writing() as session:
            # First, so that a process that is starting has either announced itself or will find the key changed.
            new = begin_rotation(session, secret or new_secret())
            try:
                _require_no_other_process(session)
                count = reseal_all(session, new, skip=_SIGNED)
                record(session, opening.operator(session), "key.rotate", "instance", values=count)
            except BaseException:
                abandon_rotation(settings, new.key_id)
                raise
        finish_rotation(settings, new.key_id)
    return count


def _require_no_other_process(session: Session) -> None:
    if alive := living_processes(session):
        where = "".join(f", one at {process.url}" for process in alive[:1] if process.url)
        cause = f"Stop every server and command first. The database is open in {counted(len(alive), 'other program')}"
        raise refusal(Code.IN_USE, f"{cause}{where}.")
