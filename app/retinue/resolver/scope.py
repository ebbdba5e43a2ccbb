"""The projects and environment profiles that bind a run: its own, and those of the runs that delegated to it."""

import os
from pathlib import Path
from typing import Self

from retinue.catalog.current import Catalog
from retinue.catalog.programs.sandbox import Sandbox, narrowest, why_unavailable
from retinue.core.data.paths import format_path
from retinue.core.data.validation import Value, did_you_mean
from retinue.core.db import Database
from retinue.core.problems import Code, Problem
from retinue.resolver.readiness import Readiness
from retinue.spec.environment import Environment, looks_like_credential


class Scope(Value):
    """The projects, profiles and sandbox that bind a run.

    It is pinned with the run. What the catalog takes away later is taken from it, and nothing is added.
    """

    projects: tuple[str, ...] = ()
    profiles: tuple[str, ...] = ()
    sandbox: Sandbox | None = None
    project_folder: str | None = None  # Of its own project.
    # The working folder of each sandboxed agent. Its children stay within that, and have none if it has none.
    bounds: tuple[str | None, ...] = ()

    @classmethod
    def of(cls, catalog: Catalog, environment: Environment, parent: Self | None) -> "Scope":
        above = parent or UNBOUND
        if not (environment.project or environment.profile or above.project_folder):
            return above
        project = catalog.projects.get(environment.project or "")
        profile = catalog.environments.get(environment.profile or "")
        sandbox = profile.sandbox if profile else None
        project_folder = str(project.folder) if project else None
        folder = os.path.realpath(environment.cwd) if environment.cwd else project_folder
        return cls(
            projects=(*above.projects, *filter(None, [environment.project])),
            profiles=(*above.profiles, *filter(None, [environment.profile])),
            sandbox=narrowest(above.sandbox, sandbox),
            project_folder=project_folder,
            bounds=(*above.bounds, *([folder] if sandbox else [])),
        )

    def folder(self, environment: Environment) -> Path | None:
        """Return the working folder, with its links resolved as they are now."""
        folder = environment.cwd or self.project_folder
        return Path(os.path.realpath(folder)) if folder else None

    def allows(self, catalog: Catalog, tool: str) -> bool:
        return all(name in catalog.projects and catalog.projects[name].allows(tool) for name in self.projects)

    def current_sandbox(self, catalog: Catalog) -> Sandbox | None:
        profiles = filter(None, map(catalog.environments.get, self.profiles))
        return narrowest(self.sandbox, *(profile.sandbox for profile in profiles))

    def obstacles(self, catalog: Catalog, environment: Environment) -> list[Problem]:
        """Return the problems that stop a run from starting, and one that is under way from calling tools."""
        found = [
            Problem(Code.MISSING_REFERENCE, f'There is no {noun} "{name}".{did_you_mean(name, known)}', path)
            for noun, path, names, known in (
                ("project", "environment.project", self.projects, catalog.projects),
                ("environment profile", "environment.profile", self.profiles, catalog.environments),
            )
            for name in names
            if name not in known
        ]
        if found or not (self.projects or self.bounds) or (folder := self.folder(environment)) is None:
            return found
        limits = [
            *((catalog.projects[name].folder, f'the project "{name}"') for name in self.projects),
            *((bound, "the sandbox that binds this run") for bound in self.bounds),
        ]
        return [
            Problem(Code.FORBIDDEN, f"{folder} is outside the folder of {owner}.", _folder_path(environment))
            for bound, owner in limits
            if bound is None or not folder.is_relative_to(bound)
        ][:1]


UNBOUND = Scope()


def check_environment(
    database: Database, catalog: Catalog, environment: Environment, scope: Scope, readiness: Readiness
) -> None:
    if obstacles := scope.obstacles(catalog, environment):
        readiness.blockers += obstacles
    elif scope.project_folder and not os.path.isdir(scope.project_folder):  # noqa: PTH112
        readiness.block(Code.NOT_READY, f"The project's folder {scope.project_folder} is gone.", "environment.project")
    elif scope.sandbox and (reason := why_unavailable(database, scope.sandbox, scope.folder(environment))):
        readiness.block(Code.UNAVAILABLE, f"The sandbox is not available. {reason}", "environment.profile")
    for at, ref in environment.bindings().items():
        path = format_path(("environment", *at))
        if ref.secret not in catalog.secrets:
            readiness.block(Code.MISSING_REFERENCE, f'There is no secret "{ref.secret}".', path)
        elif ref.version and ref.version > catalog.secret_versions[ref.secret]:
            readiness.block(Code.MISSING_REFERENCE, f'The secret "{ref.secret}" has no version {ref.version}.', path)
    for name, value in environment.env.items():
        if isinstance(value, str) and value and looks_like_credential(name):
            message = f"{name} looks like a credential, and whoever sees the agent can read it. Make it a secret."
            readiness.warn(Code.INVALID, message, format_path(("environment", "env", name)))


def _folder_path(environment: Environment) -> str:
    return "environment.cwd" if environment.cwd else "environment.project"
