"""HMAC chains.

A link's MAC covers its content and the seal of the head before it. Only the newest seal is stored, and it can't be
made from a MAC without the key. So whoever cuts links off can't move the head back, and a link that is appended to a
forged head does not make it good.
"""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Self

from sqlalchemy import bindparam, insert, select, update
from sqlmodel import col

from retinue.audit.tables import ChainHead
from retinue.core.crypto.sealing import Keyring
from retinue.core.data.canonical import Document, Json, canonical
from retinue.core.db import Session

INSTANCE = "instance"  # The chain of all that is no agent's. A conversation's chain has its id for a name.
AGENT_PREFIX = "agent:"

_NAMED = col(ChainHead.chain) == bindparam("name")
_LOCK = select(col(ChainHead.position), col(ChainHead.mac), col(ChainHead.seal)).where(_NAMED).with_for_update()
_ADD = insert(ChainHead)
_MOVE = update(ChainHead).where(_NAMED)


def chain_of(agent_key: int | None) -> str:
    return INSTANCE if agent_key is None else f"{AGENT_PREFIX}{agent_key}"


def moment(time: datetime) -> str:
    """The same text from either database, in any time zone."""
    return time.astimezone(UTC).isoformat(timespec="microseconds")


@dataclass(slots=True)
class Head:
    chain: str
    position: int
    mac: str
    seal: str
    has_row: bool = field(default=False, compare=False)

    @classmethod
    def at(cls, keyring: Keyring, chain: str, position: int = 0, mac: str = "") -> Self:
        return cls(chain, position, mac, keyring.sign(f"head {chain} {position} {mac}"))

    def after(self, keyring: Keyring, content: Json) -> Self:
        mac = keyring.sign(f"link {self.seal} {canonical(content)}")
        return self.at(keyring, self.chain, self.position + 1, mac)


@dataclass(frozen=True)
class Checkpoint:
    """Checking begins after `position`. Links up to `swept` are gone, and any between were signed with a lost key."""

    position: int = 0
    mac: str = ""
    swept: int = 0

    def signed(self, keyring: Keyring, chain: str) -> Document:
        return asdict(self) | {"signature": keyring.sign(f"checkpoint {chain} {canonical(asdict(self))}")}

    @classmethod
    def of(cls, keyring: Keyring, head: ChainHead) -> Self | None:
        """None if it is forged."""
        if (stored := head.checkpoint) is None:
            return cls()
        try:
            checkpoint = cls(stored["position"], stored["mac"], stored["swept"])
        except (KeyError, TypeError):
            return None
        return checkpoint if checkpoint.signed(keyring, head.chain) == stored else None


def lock_head(session: Session, chain: str) -> Head:
    """Nobody else appends to the chain until the transaction ends."""
    row = session.run(_LOCK, name=chain).first()
    if row is None and not session.database.is_sqlite:
        session.take_turns(f"chain {chain}")  # There is no row to lock yet.
        row = session.run(_LOCK, name=chain).first()
    return (
        Head(chain, row.position, row.mac, row.seal, has_row=True) if row else Head.at(session.database.keyring, chain)
    )


def move_head(session: Session, old: Head, new: Head) -> None:
    values = {"position": new.position, "mac": new.mac, "seal": new.seal}
    if old.has_row:
        session.run(_MOVE, name=new.chain, **values)
    else:
        session.run(_ADD, chain=new.chain, **values)


def set_checkpoint(session: Session, chain: str, checkpoint: Checkpoint) -> None:
    session.run(_MOVE, name=chain, checkpoint=checkpoint.signed(session.database.keyring, chain))


def restart_chains(session: Session) -> None:
    """Under a new key, in place of a lost one. The links so far stay, and can no longer be checked."""
    keyring = session.database.keyring
    for head in session.run(select(ChainHead)).all():
        checkpoint = Checkpoint(head.position, head.mac, (head.checkpoint or {}).get("swept", 0))
        seal = Head.at(keyring, head.chain, head.position, head.mac).seal
        session.run(_MOVE, name=head.chain, seal=seal, checkpoint=checkpoint.signed(keyring, head.chain))
