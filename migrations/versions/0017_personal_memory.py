"""What a person's runs wrote to an agent's own memory is theirs, and the copies in runs can be found and blanked."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

# The index must hold the terms that the running release searches for.
from retinue.memory.index import terms_of

revision = "0017"
down_revision = "0016"

_PARTIAL = (
    ("ix_memory_entries_person", "memory_entries", ["person_id", "key"], "person_id IS NOT NULL"),
    ("ix_memory_copies_due", "memory_copies", ["run_id", "key"], "is_due"),
    ("ix_memory_copies_document", "memory_copies", ["document_id"], "document_id IS NOT NULL"),
)
_OWN_SPACES = "SELECT key FROM memory_spaces WHERE agent_key IS NOT NULL"
_EVENTS = sa.table(
    "run_events",
    sa.column("run_id"),
    sa.column("sequence"),
    sa.column("key"),
    sa.column("kind"),
    sa.column("data", sa.JSON),
)


def upgrade() -> None:
    op.add_column("run_events", sa.Column("blanked", sa.String()))
    op.add_column("memory_entries", sa.Column("person_id", sa.String()))
    for name in ("part_of", "person_id"):
        op.add_column("memory_spaces", sa.Column(name, sa.String()))
        op.create_index(f"ix_memory_spaces_{name}", "memory_spaces", [name])
    copies = op.create_table(
        "memory_copies",
        sa.Column("run_id", sa.String(), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("entry_id", sa.String(), primary_key=True, index=True),
        sa.Column("space_key", sa.String(), nullable=False, index=True),
        sa.Column("document_id", sa.String()),
        sa.Column("is_due", sa.Boolean(), nullable=False),
    )
    for name, table, columns, condition in _PARTIAL:
        op.create_index(name, table, columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))
    _name_persons()
    _move_to_parts()
    _find_copies(copies)


def _name_persons() -> None:
    """An entry is of its run's person. Only a sweep deleted runs, and a user's only if an agent said so.

    So where no agent ever did, an entry whose run is gone came from a schedule or a task, and stays common.
    """
    of_run = "SELECT person_id FROM runs WHERE runs.id = memory_entries.run_id"
    op.execute(f"UPDATE memory_entries SET person_id = ({of_run}) WHERE run_id IS NOT NULL")
    swept_staff = "SELECT 1 FROM agent_revisions WHERE CAST(document AS text) LIKE '%retention_includes_staff%true%'"
    purged = "SELECT 1 FROM agents WHERE key NOT IN (SELECT agent_key FROM agent_revisions)"
    op.execute(
        f"UPDATE memory_entries SET person_id = 'unknown' WHERE run_id IS NOT NULL AND NOT EXISTS ({of_run}) "
        f"AND space_key IN ({_OWN_SPACES}) AND (EXISTS ({swept_staff}) OR EXISTS ({purged}))"
    )


def _move_to_parts() -> None:
    connection = op.get_bind()
    personal = f"FROM memory_entries WHERE person_id IS NOT NULL AND space_key IN ({_OWN_SPACES})"
    parts = connection.execute(sa.text(f"SELECT DISTINCT space_key, person_id {personal}")).all()
    for own, person in parts:
        values = {"part": f"{own}/{person}", "own": own, "person": person}
        connection.execute(
            sa.text(
                "INSERT INTO memory_spaces "
                "(key, part_of, person_id, revision, incarnation, title, epoch, listed, kept, gone) "
                "SELECT :part, :own, :person, 1, incarnation, '', 1, false, false, false "
                "FROM memory_spaces WHERE key = :own"
            ),
            values,
        )
        move = "UPDATE memory_entries SET space_key = :part WHERE space_key = :own AND person_id = :person"
        connection.execute(sa.text(move), values)
        _index_anew(values["part"])
    for own in {own for own, _ in parts}:
        _index_anew(own)


def _index_anew(space_key: str) -> None:
    connection = op.get_bind()
    space = {"space": space_key}
    entries = "FROM memory_entries WHERE space_key = :space"
    connection.execute(sa.text(f"DELETE FROM memory_search WHERE rowid IN (SELECT key {entries})"), space)
    connection.execute(sa.text("DELETE FROM memory_terms WHERE space_key = :space"), space)
    found = connection.execute(sa.text(f"SELECT key, label, text {entries}"), space)
    terms = {key: terms_of(space_key, f"{label or ''}\n{text}") for key, label, text in found}
    if not terms:
        return
    index = sa.table("memory_search", sa.column("rowid"), sa.column("space_key"), sa.column("terms"))
    rows = [{"rowid": key, "space_key": space_key, "terms": " ".join(its)} for key, its in terms.items()]
    connection.execute(index.insert(), rows)
    counts = Counter(term for its in terms.values() for term in ("", *its))
    connection.execute(
        sa.text("INSERT INTO memory_terms (space_key, term, entries) VALUES (:space, :term, :entries)"),
        [space | {"term": term, "entries": count} for term, count in counts.items()],
    )


def _events(condition: Any) -> Iterator[Any]:
    order = (_EVENTS.c.run_id, _EVENTS.c.sequence)
    query = sa.select(_EVENTS).where(condition).order_by(*order).limit(1_000)
    after = ("", 0)
    while events := op.get_bind().execute(query.where(sa.tuple_(*order) > after)).all():
        yield from events
        after = (events[-1].run_id, events[-1].sequence)


def _find_copies(copies: sa.Table) -> None:
    """A recalled copy of an entry that is personal or already deleted is due. The job that blanks it has the key."""
    connection = op.get_bind()
    entries = {
        row.id: row for row in connection.execute(sa.text("SELECT id, space_key, document_id FROM memory_entries"))
    }
    rows: list[dict[str, Any]] = []

    def note(run_id: str, key: str, entry_id: str, is_recalled: bool) -> None:
        entry = entries.get(entry_id)
        row = {"run_id": run_id, "key": key, "entry_id": entry_id, "space_key": "", "document_id": None, "is_due": True}
        if entry:
            row |= {"space_key": entry.space_key, "document_id": entry.document_id}
            row["is_due"] = is_recalled and "/" in entry.space_key
        rows.append(row)
        if len(rows) == 1_000:
            connection.execute(copies.insert(), rows)
            rows.clear()

    for event in _events(_EVENTS.c.kind == "recalled"):
        for passage in event.data["passages"]:
            is_of_document = passage["source"] not in ("Own memory", passage["space"])
            if passage["entry_id"] in entries or not is_of_document:  # A replaced document is not deleted.
                note(event.run_id, event.key, passage["entry_id"], is_recalled=True)
    for event in _events((_EVENTS.c.kind == "tool_result") & (_EVENTS.c.data["name"].as_string() == "memory_remember")):
        if remembered := re.fullmatch(r"Remembered as (\w+)\.", event.data["text"]):
            note(event.run_id, event.data["call_id"], remembered[1], is_recalled=False)
    if rows:
        connection.execute(copies.insert(), rows)


def downgrade() -> None:
    """Personal entries become common again. Of those that have the same text, one stays."""
    connection = op.get_bind()
    parts = defaultdict(list)
    for part, own in connection.execute(sa.text("SELECT key, part_of FROM memory_spaces WHERE part_of IS NOT NULL")):
        parts[own].append(part)
    for own, its_parts in parts.items():
        for part in its_parts:
            for statement in (
                "DELETE FROM memory_search WHERE rowid IN (SELECT key FROM memory_entries WHERE space_key = :part)",
                "DELETE FROM memory_entries WHERE space_key = :part "
                "AND fingerprint IN (SELECT fingerprint FROM memory_entries WHERE space_key = :own)",
                "UPDATE memory_entries SET space_key = :own WHERE space_key = :part",
                "DELETE FROM memory_terms WHERE space_key = :part",
                "DELETE FROM memory_spaces WHERE key = :part",
            ):
                connection.execute(sa.text(statement), {"part": part, "own": own})
        _index_anew(own)
    op.drop_table("memory_copies")
    op.drop_index("ix_memory_entries_person", "memory_entries")
    for name in ("part_of", "person_id"):
        op.drop_index(f"ix_memory_spaces_{name}", "memory_spaces")
        op.drop_column("memory_spaces", name)
    op.drop_column("memory_entries", "person_id")
    op.drop_column("run_events", "blanked")
