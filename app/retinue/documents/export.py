"""Agents as files that work on another installation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath

from retinue.agents.heads import SavedAgent, every_agent, get_agent
from retinue.core.actor import Actor
from retinue.core.canonical import Document, Json
from retinue.core.db import Session
from retinue.documents.envelope import write_document
from retinue.documents.importing.credentials import spans
from retinue.documents.kinds import AGENT, PRESET, SKILL
from retinue.documents.kinds.agent_channels import channels_section
from retinue.documents.kinds.agent_tests import as_section, with_revision
from retinue.documents.kinds.base import Kind, Switched
from retinue.publishing.suites.store import suite_of
from retinue.resolver.assessment import assess_agents
from retinue.spec.access import AccessMode
from retinue.spec.environment import looks_like_credential
from retinue.spec.patch import Leaves, Patch


@dataclass(frozen=True)
class File:
    path: str
    text: str


def as_file(kind: Kind, name: str, fields: Document) -> File:
    return File(f"{kind.folder}/{name}.yaml", write_document(kind, name, fields))


def agent_yaml(session: Session, agent: SavedAgent) -> str:
    """The compact document: no defaults, and no file's text."""
    beside = channels_section(session, agent.key, with_revisions=True) | with_revision(session, agent.key)
    return write_document(AGENT, agent.id, agent.stored.fields | beside)


def document_yaml(session: Session, actor: Actor, kind: Kind, name: str) -> str | None:
    saved = kind.read(session, actor, name)
    return write_document(kind, name, saved.fields) if saved else None


def export_agents(
    session: Session, actor: Actor, ids: Sequence[str] | None, files: bool = False, catalog: bool = False
) -> list[File]:
    """All agents unless `ids` names some. With `catalog`, the presets and skills that they select come too."""
    agents = list(every_agent(session, actor)) if ids is None else [get_agent(session, actor, name) for name in ids]
    exported = [as_file(AGENT, agent.id, _portable(session, agent, files, catalog)) for agent in agents]
    for kind, name in dict.fromkeys(_selected(session, agents) if catalog else ()):
        if saved := kind.read(session, actor, name):
            fields = {key: value for key, value in saved.fields.items() if key not in Switched.model_fields}
            exported.append(as_file(kind, name, fields))
    return exported


def _portable(session: Session, agent: SavedAgent, files: bool, catalog: bool) -> Document:
    config = agent.stored.config
    variables = agent.stored.fields.get("environment", {}).get("env", {})
    edits: Leaves = {
        ("workspace", "root"): None,
        ("environment", "cwd"): None,
        ("environment", "env"): {name: value for name, value in variables.items() if _travels(name, value)} or None,
        ("adapter", "config"): _portable_options(agent.stored.fields.get("adapter", {}).get("config", {})) or None,
    }
    # Applied elsewhere, a schedule would start runs that nobody there has asked for.
    edits |= {("heartbeat", name): None for name in ("enabled", "interval", "cron", "timezone")}
    if catalog:
        edits["skills", "pins"] = None  # A skill arrives as version 1.
    if files:
        (assessment,) = assess_agents(session, [agent])
        edits |= {("workspace", "files", path): text for path, text in assessment.files.items()}
    return Patch(edits).apply(config.document()) | as_section(suite_of(session, agent.key))


def _travels(name: str, value: object) -> bool:
    """A reference to a secret does. Text doesn't if it may be a credential, or is a path of this machine."""
    if not isinstance(value, str):
        return True
    return not (_has_path(value) or looks_like_credential(name) or spans(value))


def _portable_options(options: Document) -> Document:
    """A command goes with its arguments, since it would do something else without them."""
    local, command = {key for key, value in options.items() if _has_path(value)}, {"command", "args"}
    left_out = local | command if local & command else local
    return {key: value for key, value in options.items() if key not in left_out}


def _has_path(value: Json) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_path, value.values() if isinstance(value, dict) else value))
    text = str(value)
    text = text.partition("=")[2] if text.startswith("-") else text
    return PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()


def _selected(session: Session, agents: Sequence[SavedAgent]) -> Iterator[tuple[Kind, str]]:
    for agent, assessment in zip(agents, assess_agents(session, agents), strict=True):
        yield from ((PRESET, name) for name in agent.stored.config.tools.presets)
        if agent.stored.config.skills.mode is AccessMode.SELECTED:
            yield from ((SKILL, name) for name in assessment.access.offer.skills)
