"""Presets, which are named sets of tools."""

from typing import Any

import strawberry

from retinue.catalog import presets
from retinue.catalog.current import read_catalog
from retinue.catalog.presets import Preset, ToolSelector
from retinue.resolver.impact import CatalogKind
from retinue_graph.catalog.catalog import used_by_field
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
from retinue_graph.framework.derive import input_type, list_of, output_type, to_document

Selectors = list_of(output_type(ToolSelector))
SelectorInputs = list_of(input_type(ToolSelector))


@strawberry.type(name="Preset", description="A named set of tools that agents share. It grants nothing.")
class PresetType:
    id: strawberry.ID = doc("What agents call it.")
    revision: int = doc("Pass it as `expectedRevision`.")
    description: str = doc("What it is for.")
    include: Any = doc("It holds the tools that match one of these…", Selectors)
    exclude: Any = doc("…and none of these.", Selectors)
    used_by = used_by_field(CatalogKind.PRESET, lambda preset: preset.id)


@strawberry.type(description="The result of a change to a preset.")
class PresetPayload(Payload):
    preset: Preset | None = optional("The preset as saved.", PresetType | None)


@strawberry.input
class PresetFields:
    description: str | None = optional("What it is for.")
    include: Any = optional("It holds the tools that match one of these…", SelectorInputs | None)
    exclude: Any = optional("…and none of these.", SelectorInputs | None)

    def fields(self) -> dict[str, Any]:
        sent = {"description": self.description, "include": self.include, "exclude": self.exclude}
        return {name: to_document(value) for name, value in sent.items() if value is not None}


@strawberry.input(description="A new preset.")
class CreatePresetInput(IdInput, PresetFields):
    pass


@strawberry.input(description="A change to a preset. What is left out stays.")
class UpdatePresetInput(AtRevisionInput, PresetFields):
    pass


@strawberry.type
class PresetQuery:
    @computed("All presets, by id.", list[PresetType])
    async def presets(self, info: Info) -> list[Preset]:
        return list((await info.context.read(read_catalog)).presets.values())


@strawberry.type
class PresetMutation:
    @answering
    async def create_preset(self, info: Info, input: CreatePresetInput) -> PresetPayload:
        """Add a preset."""
        return PresetPayload(preset=await info.context.write(presets.create_preset, input.id, input.fields()))

    @answering
    async def update_preset(self, info: Info, input: UpdatePresetInput) -> PresetPayload:
        """Change a preset, for the new runs of every agent that uses it."""
        return PresetPayload(
            preset=await info.context.write(presets.update_preset, input.id, input.expected_revision, input.fields())
        )

    @answering
    async def delete_preset(self, info: Info, input: AtRevisionInput) -> DeletePayload:
        """Delete a preset. Agents that name it show it as Missing."""
        await info.context.write(presets.delete_preset, input.id, input.expected_revision)
        return DeletePayload(deleted_id=input.id)
