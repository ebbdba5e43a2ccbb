"""What a config must pass beyond its schema, wherever it comes from: a save, a restore, a copy or a run."""

import os
from collections.abc import Iterator
from pathlib import Path

from retinue.agents.access.trust import inline_credentials
from retinue.agents.credentials import check_credentials
from retinue.catalog.current import Catalog, current_catalog
from retinue.catalog.programs.sandbox import Sandbox, narrowest
from retinue.core.actor import Actor, Permission
from retinue.core.data.paths import format_path
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.core.settings import Settings
from retinue.spec.adapter import AdapterType
from retinue.spec.config import AgentConfig
from retinue.spec.environment import Environment


def check_adapter(actor: Actor, before: AgentConfig | None, after: AgentConfig) -> None:
    """Refuse changes to an outside adapter that only an admin may make.

    Anyone who edits may keep the adapter as it is, or go back to the built-in loop.
    """
    if not after.adapter.is_outside or actor.may(Permission.ADMINISTER):
        return
    faults = (_command_faults if after.adapter.type.runs_command else _service_faults)(before or AgentConfig(), after)
    if problems := [Problem(Code.FORBIDDEN, f"Only an admin can {what}.", path) for path, what in faults]:
        raise Refused(*problems)


def _command_faults(before: AgentConfig, after: AgentConfig) -> Iterator[tuple[str, str]]:
    if not after.adapter.config.get("command"):
        return
    if before.adapter != after.adapter:
        path = "adapter.type" if before.adapter.config == after.adapter.config else "adapter.config"
        yield path, "set or change a command that the server runs"
        return
    for field in ("project", "cwd", "profile"):  # `make` in another folder is another command.
        if getattr(before.environment, field) != getattr(after.environment, field):
            yield f"environment.{field}", "change where an adapter's command runs"


def _service_faults(before: AgentConfig, after: AgentConfig) -> Iterator[tuple[str, str]]:
    old = before.adapter.config if before.adapter.type is AdapterType.HTTP else {}
    new = after.adapter.config
    if new.get("allow_private") and not (old.get("allow_private") and old.get("url") == new.get("url")):
        yield "adapter.config.allow_private", "set an address on a private network"
    if new.get("secret") and before.adapter.type is not AdapterType.HTTP:
        yield "adapter.type", "send an agent's variables and its run token to a service"


_Faults = Iterator[tuple[tuple[str, ...], str]]  # A path within `environment`, and a message.


def check_change(session: Session, actor: Actor, before: AgentConfig | None, after: AgentConfig) -> None:
    """Refuse a change that the actor or the installation's settings don't allow.

    Only what changed is checked, so a value that has become invalid doesn't block other edits.
    """
    settings = session.database.settings
    root = after.workspace.root
    check_credentials(actor, before, after)
    check_adapter(actor, before, after)
    _check_permissions(actor, before or AgentConfig(), after)
    if root and root != (before and before.workspace.root):
        allowed_folder(settings, root)
    old = before.environment if before else Environment()
    new = after.environment
    if old != new and not actor.may(Permission.ADMINISTER):
        catalog = current_catalog(session)
        faults = [
            *_folder_faults(settings, catalog, old, new),
            *_confinement_faults(catalog, old, new),
            *_variable_faults(old, new),
        ]
        if faults:
            raise Refused(*(Problem(Code.FORBIDDEN, text, format_path(("environment", *at))) for at, text in faults))


def allowed_folder(settings: Settings, root: str) -> Path:
    """Return the folder with its links resolved, and refuse unless it lies under a workspace root."""
    if not _is_within(root, *settings.workspace_roots):
        raise refusal(Code.FORBIDDEN, _outside_roots(root), "workspace.root")
    return Path(root).resolve()


def _check_permissions(actor: Actor, before: AgentConfig, after: AgentConfig) -> None:
    """Refuse wider permissions from anyone but an admin, and credentials as text in a low-trust agent.

    Anyone who edits may narrow the permissions.
    """
    widened = [] if actor.may(Permission.ADMINISTER) else after.permissions.widened_from(before.permissions)
    text = "Only an admin can widen an agent's permissions."
    problems = [Problem(Code.FORBIDDEN, text, f"permissions.{name}") for name in widened]
    if (before.environment.env, before.permissions.trust) != (after.environment.env, after.permissions.trust):
        problems += [Problem(Code.INVALID, message, path) for path, message in inline_credentials(after)]
    if problems:
        raise Refused(*problems)


def _folder_faults(settings: Settings, catalog: Catalog, old: Environment, new: Environment) -> _Faults:
    if (old.project, old.cwd) == (new.project, new.cwd):
        return
    project = catalog.projects.get(new.project or "")
    permitted = list(settings.workspace_roots)
    if project and project.definition.open_to_editors:
        permitted.append(project.folder)
    if new.project and (new.project != old.project or not new.cwd):
        if project is None:  # Otherwise the agent would get any project that an admin later gave that name.
            yield ("project",), f'There is no project "{new.project}". Only an admin can name one ahead of time.'
            return
        if not _is_within(project.folder, *permitted):
            yield (("project",), f'Only an admin can hand out the folder of "{project.id}": it is not open to editors.')
            return
    if project and new.project == old.project:
        permitted.append(Path(os.path.realpath(old.cwd or project.folder)))
    if new.cwd and not _is_within(new.cwd, *permitted):
        yield ("cwd",), _outside_roots(new.cwd)


def _confinement_faults(catalog: Catalog, old: Environment, new: Environment) -> _Faults:
    left = catalog.projects.get(old.project or "")
    if left and left.has_limits and new.project != old.project:
        yield ("project",), f'Only an admin can take an agent out of "{left.id}", which limits its tools.'
    if old.profile and old.profile != new.profile:
        was = catalog.environments.get(old.profile)
        will_be = catalog.environments.get(new.profile or "host")
        # A missing profile may have been the strictest sandbox, and may turn out to be the host.
        had = was.sandbox if was else Sandbox()
        gets = will_be.sandbox if will_be else None
        if narrowest(had, gets) != gets:
            yield ("profile",), f'Only an admin can move an agent from "{old.profile}" to a profile that allows more.'


def _variable_faults(old: Environment, new: Environment) -> _Faults:
    for name in sorted(old.env.keys() | new.env.keys()):
        if old.env.get(name) != new.env.get(name):
            yield ("env", name), "Only an admin can change variables, since they can make a command run other code."
    for alias, ref in new.secrets.items():
        if old.secrets.get(alias) != ref:
            yield ("secrets", alias), "Only an admin can bind a secret to an agent."


def _is_within(folder: str | Path, *outer: Path) -> bool:
    return any(map(Path(os.path.realpath(folder)).is_relative_to, outer))


def _outside_roots(folder: str) -> str:
    return f"{folder} is not under a folder that RETINUE_WORKSPACE_ROOTS allows."
