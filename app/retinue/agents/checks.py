"""What a config must pass beyond its schema, wherever it comes from: a save, a restore, a copy or a run."""

from pathlib import Path

from retinue.agents.credentials import check_credentials
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.core.settings import Settings
from retinue.spec.config import AgentConfig


def check_change(session: Session, actor: Actor, before: AgentConfig | None, after: AgentConfig) -> None:
    """Only what changed is checked, so a value that has become invalid doesn't block other edits."""
    check_credentials(actor, before, after)
    root = after.workspace.root
    if root and root != (before and before.workspace.root):
        allowed_folder(session.database.settings, root)
    cwd = after.environment.cwd
    if cwd and cwd != (before and before.environment.cwd) and not actor.may(Permission.ADMINISTER):
        allowed_folder(session.database.settings, cwd, "environment.cwd")


def allowed_folder(settings: Settings, root: str, path: str = "workspace.root") -> Path:
    """The folder with its links resolved, if the operator allows it."""
    folder = Path(root).resolve()
    if not any(folder.is_relative_to(allowed) for allowed in settings.workspace_roots):
        message = f"{root} is not under a folder that RETINUE_WORKSPACE_ROOTS allows."
        raise refusal(Code.FORBIDDEN, message, path)
    return folder
