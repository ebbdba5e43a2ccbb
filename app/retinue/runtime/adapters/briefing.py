"""All that an adapter is given for one run."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from retinue.auth import run_tokens
from retinue.catalog.entries import SkillEntry
from retinue.catalog.programs.commands import Surroundings
from retinue.catalog.skills.reading import stored_file, stored_version
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.jobs.presence import own_address
from retinue.runtime import journal
from retinue.runtime.adapters.attachments import newest_files, path_of, with_attachments
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.still_allowed import allowed_now
from retinue.runtime.history import Node
from retinue.runtime.snapshots import asset_of, snapshot_of
from retinue.runtime.tables import Run

MAX_SKILL_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Briefing:
    run: Run
    config: Document  # `adapter.config`, whole.
    message: str  # With the text of its documents.
    instructions: str
    history: list[Document]
    files: dict[str, bytes]
    folder: Path | None
    surroundings: Surroundings
    url: str | None
    start: int = 0  # How often a person has had the run begun again.
    token: str | None = field(default=None, repr=False)

    @property
    def facts(self) -> dict[str, str]:
        """Return what the adapter is told of its run. A command gets each as the variable RETINUE_<NAME>."""
        run = self.run
        facts = {"run_id": run.id, "conversation_id": run.conversation_id, "agent_id": run.agent_id}
        return {name: value for name, value in (facts | {"url": self.url, "token": self.token}).items() if value}


def read_briefing(session: Session, attempt: Attempt) -> Briefing:
    adapter = attempt.snapshot.agent_config.adapter
    allowed = allowed_now(session, attempt.snapshot, attempt.offer)
    attached = attempt.run.content.files
    attachments = newest_files(session, [*(file for node in attempt.history for file in node.content.files), *attached])
    history = [_entry(node, attachments) for node in attempt.history]
    files = {
        "instructions.md": attempt.instructions.encode(),
        "history.json": json.dumps(history, ensure_ascii=False).encode(),
        "config.json": json.dumps(adapter.extras, ensure_ascii=False).encode(),
        **attachments,
    }
    assets = (asset_of(session, part) for part in attempt.snapshot.instructions if part.is_asset)
    files |= {f"instructions/{path}": content for path, content in assets}
    size = 0
    for name in filter(allowed.has_skill, attempt.offer.skills):
        skill = _skill_files(session, allowed.skill(name), attempt.offer.skills[name])
        if (size := size + sum(map(len, skill.values()))) > MAX_SKILL_BYTES:
            cause = f"The limit for an adapter's skills is {MAX_SKILL_BYTES // 2**20} MiB. Select fewer."
            raise refusal(Code.LIMIT_EXCEEDED, cause, "skills.mode")
        files |= {f"skills/{name}/{path}": content for path, content in skill.items()}
    url = own_address(session)
    message = with_attachments(session, attempt.run.message, attached)
    return Briefing(
        attempt.run,
        adapter.config,
        message,
        attempt.instructions,
        history,
        files,
        allowed.folder,
        allowed.surroundings,
        url,
    )


def _entry(node: Node, attachments: dict[str, bytes]) -> Document:
    """Describe a node for `history.json`. A file that there was no room for has no path."""
    entry: Document = {"role": node.role, "text": node.text}
    if node.tool:
        entry |= {"tool": node.tool, "arguments": node.arguments}
    if files := node.content.files:
        entry["files"] = [{"name": f.name, "path": path_of(f) if path_of(f) in attachments else None} for f in files]
    return entry


def note_start(session: Session, claim: journal.Claim, key: str, run: Run, holder: str) -> str | None:
    """Store that the adapter is about to start, and return its token if it gets one."""
    journal.store_step(session, claim, key, True, holder=holder)
    # A stranger's words must not steer the agent's own rights, and nor may a child have rights that its parent lacks.
    is_outsiders = run.is_for_outsider
    if run.agent_key is None or run.agent_id is None or is_outsiders or len(snapshot_of(session, run).authorities) > 1:
        return None
    return run_tokens.issue_for_run(session, run.id, run.agent_key, run.agent_id, run.user_id)


def _skill_files(session: Session, skill: SkillEntry, version: int) -> dict[str, bytes]:
    name = skill.stored_name
    stored = stored_version(session, name, version)
    tools = {"allowed-tools": " ".join(stored.allowed_tools)} if stored.allowed_tools else {}
    header = yaml.safe_dump({"name": skill.name, "description": stored.description} | tools, sort_keys=False)
    files = {path: stored_file(session, name, version, path).content for path in stored.files}
    return files | {"SKILL.md": f"---\n{header}---\n\n{stored.body}\n".encode()}
