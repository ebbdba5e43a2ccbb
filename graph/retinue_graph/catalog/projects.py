"""Projects and environment profiles."""

from typing import Any

import strawberry
from strawberry import UNSET, Parent

from retinue.catalog import environments, projects
from retinue.catalog.current import read_catalog
from retinue.catalog.environments import EnvironmentDefinition, EnvironmentKind, EnvironmentProfile
from retinue.catalog.projects import Project, ProjectDefinition
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Value
from retinue.resolver.impact import CatalogKind, Impact, impact_of_environment_edit, impact_of_project_edit
from retinue_graph.catalog.catalog import ImpactType, used_by_field
from retinue_graph.framework.common import (
    AtRevisionInput,
    DeletePayload,
    IdInput,
    Payload,
    answering,
    computed,
    doc,
    optional,
)
from retinue_graph.framework.context import Info
from retinue_graph.framework.derive import enum_type, to_document

enum_type(EnvironmentKind)


def _saved(definition: type[Value], name: str, graphql_type: Any) -> Any:
    def resolve(entry: Parent[Any]) -> Any:
        return getattr(entry.definition, name)

    return doc(str(definition.model_fields[name].description), graphql_type, resolver=resolve)


def _sent(definition: type[Value], name: str) -> Any:
    return doc(str(definition.model_fields[name].description), default=UNSET)


def _fields(definition: type[Value], input: object) -> Document:
    return {name: value for name, value in to_document(input).items() if name in definition.model_fields}


@strawberry.type(name="Project", description="A named scope with a folder, a memory space and limits on tools.")
class ProjectType:
    id: strawberry.ID = doc("What agents call it.")
    revision: int = doc("Pass it as `expectedRevision`.")
    description = _saved(ProjectDefinition, "description", str)
    folder = _saved(ProjectDefinition, "folder", str)
    allowed_tools = _saved(ProjectDefinition, "allowed_tools", list[str] | None)
    denied_tools = _saved(ProjectDefinition, "denied_tools", list[str])
    open_to_editors = _saved(ProjectDefinition, "open_to_editors", bool)
    memory_space: str = doc("What an agent's `memory` calls its space.")
    used_by = used_by_field(CatalogKind.PROJECT, lambda project: project.id)


@strawberry.type(name="EnvironmentProfile", description="Where an agent's shell and applications run.")
class EnvironmentProfileType:
    id: strawberry.ID = doc("What agents call it.")
    revision: int = doc("Pass it as `expectedRevision`.")
    built_in: bool = doc("Whether it is `host` or `sandbox`, which can't be changed.")
    description = _saved(EnvironmentDefinition, "description", str)
    kind = _saved(EnvironmentDefinition, "kind", EnvironmentKind)
    network = _saved(EnvironmentDefinition, "network", bool)
    read_only_folders = _saved(EnvironmentDefinition, "read_only_folders", list[str])
    used_by = used_by_field(CatalogKind.ENVIRONMENT_PROFILE, lambda profile: profile.id)

    @computed("Why it does not work on this server. Null if it does.")
    @staticmethod
    def unavailable(profile: Parent[EnvironmentProfile], info: Info) -> str | None:
        return profile.why_unavailable(info.context.database)


@strawberry.type(description="The result of a change to a project.")
class ProjectPayload(Payload):
    project: Project | None = optional("The project as saved.", ProjectType | None)


@strawberry.type(description="The result of a change to an environment profile.")
class EnvironmentProfilePayload(Payload):
    profile: EnvironmentProfile | None = optional("The profile as saved.", EnvironmentProfileType | None)


@strawberry.input
class ProjectFields:
    description: str | None = _sent(ProjectDefinition, "description")
    folder: str | None = _sent(ProjectDefinition, "folder")
    allowed_tools: list[str] | None = _sent(ProjectDefinition, "allowed_tools")
    denied_tools: list[str] | None = _sent(ProjectDefinition, "denied_tools")
    open_to_editors: bool | None = _sent(ProjectDefinition, "open_to_editors")


@strawberry.input(description="A new project. It must have a folder.")
class CreateProjectInput(IdInput, ProjectFields):
    pass


@strawberry.input(description="A change to a project. What is left out stays.")
class UpdateProjectInput(AtRevisionInput, ProjectFields):
    pass


@strawberry.input
class EnvironmentProfileFields:
    description: str | None = _sent(EnvironmentDefinition, "description")
    kind: EnvironmentKind | None = _sent(EnvironmentDefinition, "kind")
    network: bool | None = _sent(EnvironmentDefinition, "network")
    read_only_folders: list[str] | None = _sent(EnvironmentDefinition, "read_only_folders")


@strawberry.input(description="A new environment profile. By default it is a sandbox with no network.")
class CreateEnvironmentProfileInput(IdInput, EnvironmentProfileFields):
    pass


@strawberry.input(description="A change to an environment profile. What is left out stays.")
class UpdateEnvironmentProfileInput(AtRevisionInput, EnvironmentProfileFields):
    pass


@strawberry.type
class ProjectQuery:
    @computed("All projects, by id.", list[ProjectType])
    async def projects(self, info: Info) -> list[Project]:
        return list((await info.context.read(read_catalog)).projects.values())

    @computed("All environment profiles: the built-in ones, then the others by id.", list[EnvironmentProfileType])
    async def environment_profiles(self, info: Info) -> list[EnvironmentProfile]:
        return list((await info.context.read(read_catalog)).environments.values())

    @computed("Which agents would lose or gain tools or a folder by `updateProject`. Nothing is changed.", ImpactType)
    async def project_impact(self, info: Info, input: UpdateProjectInput) -> Impact:
        fields = _fields(ProjectDefinition, input)
        return await impact_of_project_edit(info.context.database, info.context.actor, input.id, fields)

    @computed("Which agents would lose or gain access by `updateEnvironmentProfile`. Nothing is changed.", ImpactType)
    async def environment_profile_impact(self, info: Info, input: UpdateEnvironmentProfileInput) -> Impact:
        fields = _fields(EnvironmentDefinition, input)
        return await impact_of_environment_edit(info.context.database, info.context.actor, input.id, fields)


@strawberry.type
class ProjectMutation:
    @answering
    async def create_project(self, info: Info, input: CreateProjectInput) -> ProjectPayload:
        """Add a project, with its memory space."""
        fields = _fields(ProjectDefinition, input)
        return ProjectPayload(project=await info.context.write(projects.create_project, input.id, fields))

    @answering
    async def update_project(self, info: Info, input: UpdateProjectInput) -> ProjectPayload:
        """Change a project. Taking away applies at once, also to runs that are under way."""
        fields = _fields(ProjectDefinition, input)
        return ProjectPayload(
            project=await info.context.write(projects.update_project, input.id, input.expected_revision, fields)
        )

    @answering
    async def delete_project(self, info: Info, input: AtRevisionInput) -> DeletePayload:
        """Delete a project and its memory space, but not its folder. Agents that name it stop being ready."""
        await info.context.write(projects.delete_project, input.id, input.expected_revision)
        return DeletePayload(deleted_id=input.id)

    @answering
    async def create_environment_profile(
        self, info: Info, input: CreateEnvironmentProfileInput
    ) -> EnvironmentProfilePayload:
        """Add an environment profile."""
        fields = _fields(EnvironmentDefinition, input)
        profile = await info.context.write(environments.create_environment, input.id, fields)
        return EnvironmentProfilePayload(profile=profile)

    @answering
    async def update_environment_profile(
        self, info: Info, input: UpdateEnvironmentProfileInput
    ) -> EnvironmentProfilePayload:
        """Change an environment profile. Taking away applies at once, also to runs that are under way."""
        fields = _fields(EnvironmentDefinition, input)
        profile = await info.context.write(environments.update_environment, input.id, input.expected_revision, fields)
        return EnvironmentProfilePayload(profile=profile)

    @answering
    async def delete_environment_profile(self, info: Info, input: AtRevisionInput) -> DeletePayload:
        """Delete an environment profile. Agents that name it stop being ready."""
        await info.context.write(environments.delete_environment, input.id, input.expected_revision)
        return DeletePayload(deleted_id=input.id)
