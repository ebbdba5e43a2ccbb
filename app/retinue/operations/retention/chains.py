"""Sweeping the old end of an agent's chain."""

from datetime import datetime
from itertools import takewhile

from retinue.audit.chains import Checkpoint, Head, lock_head
from retinue.audit.links import drop_links, links_between
from retinue.audit.tables import ChainHead
from retinue.core.db import Session

BATCH = 500


def trim_chain(session: Session, chain: str, cutoff: datetime) -> int:
    """Remove one batch of links from before that time, and return how many. A checkpoint takes their place."""
    keyring = session.database.keyring
    lock_head(session, chain)
    stored = session.get(ChainHead, chain)
    if stored is None or (old := Checkpoint.of(keyring, stored)) is None:
        return 0
    new = old
    before = Head.at(keyring, chain, old.position, old.mac)
    links = links_between(session, chain, old.swept + 1, old.swept + BATCH)
    for link in takewhile(lambda link: link.values["created_at"] < cutoff, links):
        position = link.position
        mac = link.values["mac"]
        if position <= old.position:
            new = Checkpoint(old.position, old.mac, position)
            continue
        # Only a link that is as it was written proves its age, and with that the age of all before it.
        due = before.after(keyring, link.content)
        before = Head.at(keyring, chain, position, mac)
        if due == before:
            new = Checkpoint(position, mac, position)
    if new != old:
        drop_links(session, chain, new)
    return new.swept - old.swept
