"""The agent's config, and the shapes in which it is compared and judged."""

from typing import Any

import strawberry
from strawberry import Parent
from strawberry.scalars import JSON

from retinue.core.data.paths import format_path
from retinue.spec.config import AgentConfig
from retinue.spec.patch import Patch
from retinue_graph.framework.common import ProblemType, doc
from retinue_graph.framework.derive import input_type, output_type, to_document

ConfigType = output_type(AgentConfig)
Changes = input_type(AgentConfig)


def to_patch(changes: object, reset_fields: list[str] | None = None) -> Patch:
    return Patch.of(to_document(changes), reset_fields or ())


def path_of(parent: Parent[Any]) -> str:
    return format_path(parent.path)


@strawberry.type(description="One field that differs. Null stands for its default.")
class FieldChange:
    path: str = doc("The field, in snake_case.", resolver=path_of)
    before: JSON | None = doc("Its earlier value.")
    after: JSON | None = doc("Its later value.")


@strawberry.type(description="What both sides changed in a field: lines of a text, a key of a map, or all of it.")
class ConflictHunk:
    path: str = doc("The field, and inside a map the key.", resolver=path_of)
    line: int | None = doc("In a text, where these lines begin in the saved one. The values are then whole lines.")
    base: JSON | None = doc("The part as the change found it.")
    saved: JSON | None = doc("The part now.")
    mine: JSON | None = doc("The part with the change.", name="submitted")


@strawberry.type(description="One field of a stale change. Null stands for its default.")
class FieldConflict:
    path: str = doc("The field, in snake_case.", resolver=path_of)
    base: JSON | None = doc("Its value in the expected revision.")
    saved: JSON | None = doc("Its value now.")
    submitted: JSON | None = doc("Its value with the change.")
    overlaps: bool = doc("Whether both sides changed the same part of it, each in its own way.")
    hunks: list[ConflictHunk] = doc("Those parts.")
    merged: JSON | None = doc("Its value with both sides' changes, and the submitted side of each hunk.")


@strawberry.type(name="Readiness", description="Whether a config could run now. Computed, never stored.")
class ReadinessType:
    ready: bool = doc("Whether there are no blockers.")
    blockers: list[ProblemType] = doc("What stops a run.")
    warnings: list[ProblemType] = doc("What a run goes ahead without.")
