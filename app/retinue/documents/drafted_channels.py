"""Channels that were edited in the YAML editor. A draft keeps them with its commands.

It keeps only the rows that were touched, so that a save undoes nothing that was done meanwhile to the others.
"""

from retinue.core.data.canonical import Document, Json, same
from retinue.core.db import Session
from retinue.documents.kinds.agent_channels import CHANNELS, channels_section, parse_rows, rows_by_id


def edited_rows(session: Session, agent_key: int, drafted: Document, was: list[Json], becomes: list[Json]) -> Document:
    """`was` and `becomes` hold the section of the earlier and of the typed text, if that has one."""
    if not becomes:
        return {}
    parse_rows(becomes[0])
    saved = rows_by_id(channels_section(session, agent_key, with_revisions=True))
    old = rows_by_id({CHANNELS: was[0] or []}) if was else saved
    new = rows_by_id({CHANNELS: becomes[0] or []})
    touched = {name: new.get(name) for name in old | new if not same(old.get(name), new.get(name))}
    edits = {name: row for name, row in (drafted.get(CHANNELS, {}) | touched).items() if not same(row, saved.get(name))}
    return {CHANNELS: edits} if edits else {}


def drafted_section(session: Session, agent_key: int, drafted: Document) -> Document:
    """The saved rows, with their revisions, as the draft changes them."""
    rows = rows_by_id(channels_section(session, agent_key, with_revisions=True)) | drafted.get(CHANNELS, {})
    return {CHANNELS: list(filter(None, rows.values()))} if rows else {}
