"""Which agent created which, and whether a created agent has come to be allowed more than its maker."""

from sqlmodel import col, select

from retinue.agents.tables import AgentRow, RevisionRow
from retinue.catalog.current import Catalog
from retinue.core.data.canonical import same
from retinue.core.data.paths import format_path
from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.spec.authority import RULES, excesses
from retinue.spec.config import AgentConfig, upgrade
from retinue.spec.patch import leaves


def made_by(session: Session) -> dict[int, int]:
    """Return the key of each created agent's maker, by the agent's key.

    Deleted agents count, since they link the others.
    """
    rows = session.exec(select(AgentRow.key, AgentRow.made_by).where(col(AgentRow.made_by).is_not(None)))
    return {key: maker for key, maker in rows if maker}


def known_makers(session: Session, catalog: Catalog) -> dict[int, int]:
    """Return the result of `made_by`, cached with the catalog."""
    return catalog.remember("makers", lambda: made_by(session))


def line_of(makers: dict[int, int], key: int | None) -> list[int]:
    """Return the keys of the agent's maker, that one's maker, and so on."""
    line = []
    while key in makers:
        line.append(key := makers[key])
    return line


def outgrown(session: Session, makers: dict[int, int], key: int, config: AgentConfig) -> list[Problem]:
    """Return a problem for each thing that the agent's maker gave it and no longer has itself.

    A field that a person has changed since is that person's choice, and is not reported.
    """
    maker = session.get(AgentRow, makers[key]) if key in makers else None
    if maker is None or maker.deleted_at:
        return []
    head = AgentConfig.model_validate(upgrade(maker.document, maker.schema_version))
    if outgrown(session, makers, maker.key, head):
        return [Problem(Code.FORBIDDEN, f'"{maker.id}" made it, and has more than its own maker now.', None)]
    paths = [path for path, _ in excesses(config, head) if format_path(path) in RULES]
    if not paths:
        return []
    first = leaves(session.get_one(RevisionRow, (key, session.get_one(AgentRow, key).first_revision)).document)
    now = leaves(config.document())
    message = f'"{maker.id}" made this agent, and no longer has this much itself. Change it here too.'
    return [Problem(Code.FORBIDDEN, message, format_path(at)) for at in paths if same(first.get(at), now.get(at))]
