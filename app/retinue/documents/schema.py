"""The JSON Schema of documents, for editors."""

from functools import cache

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from retinue.core.data.canonical import Document
from retinue.documents.commands import SECTIONS, Commands, PresetCommand
from retinue.documents.credentials import FROM_ENV
from retinue.documents.envelope import API_VERSION
from retinue.documents.kinds import AGENT, KINDS
from retinue.documents.kinds.agent import Management
from retinue.documents.kinds.agent_channels import ChannelRows
from retinue.documents.kinds.agent_tests import TESTS
from retinue.publishing.suites.model import Suite
from retinue.serving.channels.model import ChannelSettings
from retinue.spec.base import Section
from retinue.spec.config import SCHEMA_VERSION, AgentConfig

_VARIABLE = {
    "type": "object",
    "description": "Read by `retinue apply` from its environment.",
    "properties": {FROM_ENV: {"type": "string"}},
    "required": [FROM_ENV],
    "additionalProperties": False,
}


@cache
def document_schema() -> Document:
    """Return the JSON Schema of all documents.

    No field is required, since a document may be sparse, and null resets one.
    """
    models: list[type[BaseModel]] = [
        *(kind.model for kind in KINDS.values()),
        Commands,
        PresetCommand,
        Management,
        ChannelRows,
        Suite,
    ]
    shared: Document = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    shared["ToolPolicy"]["properties"]["presets"]["items"] = {
        "anyOf": [{"type": "string"}, _ref(PresetCommand.__name__)]
    }
    shared["Workspace"]["properties"]["files"]["additionalProperties"] = {"type": ["string", "null"]}
    shared[Suite.__name__]["properties"]["revision"] = {"type": "integer", "description": "The one that is expected."}
    for holder, name in (("JwtVerifier", "secret"), ("RemoteAuth", "token"), ("RemoteAuth", "client_secret")):
        shared[holder]["properties"][name]["anyOf"].append(_VARIABLE)
    sections = (kind.__name__ for kind in Section.__subclasses__() if kind is not AgentConfig)
    for name in filter(shared.__contains__, (*sections, ChannelSettings.__name__)):
        shared[name] = _sparse(shared[name])
    for kind in KINDS.values():
        fields = shared[kind.model.__name__]
        for first, *rest in (place for place in kind.credentials if kind is not AGENT):
            value = {"anyOf": [{"type": "string"}, _VARIABLE]}
            fields["properties"][first] = {"type": "object", "additionalProperties": value} if rest else value
        if kind is AGENT:
            fields["properties"] |= (
                shared[Management.__name__]["properties"] | shared[ChannelRows.__name__]["properties"]
            )
            fields["properties"] |= {name: shared[Commands.__name__]["properties"][name] for name in SECTIONS}
            fields["properties"][TESTS] = _ref(Suite.__name__)
            fields["properties"] |= {"schema_version": {"const": SCHEMA_VERSION}, "revision": {"type": "integer"}}
        fields = shared[kind.model.__name__] = _sparse(fields)
        fields["properties"]["id"] = {"type": "string", "description": f"Names the {kind.noun}. It never changes."}
    envelope = {
        "properties": {
            "$schema": {"type": "string"},
            "apiVersion": {"const": API_VERSION},
            "kind": {"enum": list(KINDS)},
            "spec": {"type": "object"},
        },
        "required": ["apiVersion", "kind", "spec"],
        "additionalProperties": False,
        "allOf": [
            {
                "if": {"properties": {"kind": {"const": name}}},
                "then": {"properties": {"spec": _ref(kind.model.__name__)}},
            }
            for name, kind in KINDS.items()
        ],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Retinue document",
        "type": "object",
        "if": {"anyOf": [{"required": [name]} for name in ("apiVersion", "kind", "spec")]},
        "then": envelope,
        "else": _ref(AGENT.model.__name__),
        "$defs": shared,
    }


def _ref(name: str) -> Document:
    return {"$ref": f"#/$defs/{name}"}


def _sparse(schema: Document) -> Document:
    properties = {
        name: {key: field[key] for key in ("title", "description") if key in field}
        | {"anyOf": [field, {"type": "null"}]}
        for name, field in schema["properties"].items()
    }
    return {key: value for key, value in schema.items() if key != "required"} | {"properties": properties}
