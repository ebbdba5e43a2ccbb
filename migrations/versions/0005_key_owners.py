"""Keys last as long as their owners' access, and a run is kept from those who may not see an agent that it heard."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_NAME_EMBED_KEYS = """
UPDATE credentials SET
    agent_key = (SELECT agent_key FROM embed_keys WHERE embed_keys.id = credentials.id),
    name = (SELECT name FROM embed_keys WHERE embed_keys.id = credentials.id),
    agent_id = (
        SELECT agents.id FROM embed_keys JOIN agents ON agents.key = embed_keys.agent_key
        WHERE embed_keys.id = credentials.id
    )
WHERE kind = 'embed'
"""
_REVOKE_TOKENS = """
DELETE FROM credentials
WHERE kind = 'token' AND (agent_key IS NULL OR run_id IS NOT NULL) AND user_id IN (SELECT id FROM users WHERE disabled)
"""
_STOP_KEYS = """
UPDATE credentials SET stopped_at = CURRENT_TIMESTAMP
WHERE agent_key IS NOT NULL AND run_id IS NULL AND NOT EXISTS (
    SELECT 1 FROM users WHERE users.id = credentials.user_id AND NOT users.disabled AND (
        users.role = 'admin' OR users.role = 'editor' AND coalesce(credentials.scope, '') <> 'agent' AND (
            NOT EXISTS (SELECT 1 FROM agent_sharing WHERE agent_key = credentials.agent_key AND restricted)
            OR EXISTS (
                SELECT 1 FROM agent_shares WHERE agent_key = credentials.agent_key AND level = 'write' AND (
                    user_id = users.id OR group_id IN (SELECT group_id FROM group_members WHERE user_id = users.id)
                )
            )
        )
    )
)
"""
# Each run with each agent that it holds words of, its own too.
_HELD = """
WITH held AS (
    SELECT number, conversation_id, parent_id, agent_key FROM runs WHERE agent_key IS NOT NULL
    UNION ALL
    SELECT number, conversation_id, parent_id, run_callers.agent_key FROM runs JOIN run_callers ON run_id = runs.id
)
"""
_FROM_CHILDREN = """
SELECT DISTINCT runs.id, runs.agent_key AS own, held.agent_key FROM held JOIN runs ON runs.id = held.parent_id
"""
_FROM_EARLIER_TURNS = """
SELECT runs.id, runs.agent_key AS own, earliest.agent_key FROM runs JOIN (
    SELECT conversation_id, agent_key, min(number) AS number FROM held GROUP BY conversation_id, agent_key
) AS earliest ON earliest.conversation_id = runs.conversation_id AND earliest.number < runs.number
"""
_FROM_PARENTS = """
SELECT runs.id, runs.agent_key AS own, run_callers.agent_key FROM runs JOIN run_callers ON run_id = runs.parent_id
"""
_NOTE = """
INSERT INTO run_callers (run_id, agent_key) {held}
SELECT id, agent_key FROM ({found}) AS found
WHERE (own IS NULL OR own <> agent_key)
AND NOT EXISTS (SELECT 1 FROM run_callers WHERE run_id = found.id AND run_callers.agent_key = found.agent_key)
"""


def upgrade() -> None:
    op.add_column("credentials", sa.Column("stopped_at", sa.DateTime(timezone=True), nullable=True))
    for statement in (_NAME_EMBED_KEYS, _REVOKE_TOKENS, _STOP_KEYS):
        op.execute(statement)
    notes = [
        sa.text(_NOTE.format(held=_HELD, found=found)) for found in (_FROM_CHILDREN, _FROM_EARLIER_TURNS, _FROM_PARENTS)
    ]
    while sum(op.get_bind().execute(note).rowcount for note in notes) > 0:
        pass  # Each pass carries an agent one run further up or down.


def downgrade() -> None:
    op.drop_column("credentials", "stopped_at")
