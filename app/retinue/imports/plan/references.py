"""Rewrites the names in fields that a file gives in our own terms, and takes the credentials out of them."""

import re
from collections.abc import Callable

from retinue.core.credential_shapes import is_credential
from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import format_path
from retinue.core.data.places import found_at
from retinue.imports.formats.reading import AgentReading
from retinue.imports.plan.context import ImportContext
from retinue.imports.plan.plan import MappingOutcome
from retinue.spec.flows.credentials import PLACES

# "*" stands for every key or item.
_EXPECTED = tuple(f"tests.cases.*.steps.*.expect.{name}.*" for name in ("agents_called", "agents_not_called"))
_AGENTS = (
    "routes.*.agent",
    "routes.*.loop.worker",
    "routes.*.loop.critic",
    "tools.agents.*",
    "profile.reports_to",
    *_EXPECTED,
)
_SKILLS = ("skills.allowed.*", "skills.disabled.*")
_SERVERS = ("mcp.allowed.*", "mcp.limited.*", "mcp.disabled.*", "mcp.required.*", "verifiers.*.connector")
_MODELS = ("scope.classifier_model", "router.model")
_AUDIO_MODELS = ("publish.voice.transcription_model", "publish.voice.speech_model")
_CREDENTIALS = tuple(".".join(map(str, place)) for place in PLACES)
_VARIABLES = ("environment.env.*", "environment.secrets.*")

Place = tuple[Json, str | int, tuple[str | int, ...]]  # What holds a value, its key there, and its path.


def _matching_places(document: Document, patterns: tuple[str, ...], kind: type = object) -> list[Place]:
    found: list[Place] = []
    for *outer, last in (pattern.split(".") for pattern in patterns):
        for path, holder in found_at(document, [tuple(outer)]).items():
            if not isinstance(holder, dict | list):
                continue
            keys = holder if isinstance(holder, dict) else range(len(holder))
            found += [(holder, k, (*path, k)) for k in keys if last in ("*", k) and isinstance(holder[k], kind)]
    return found


def rewrite_names(scope: ImportContext, agent: AgentReading, document: Document) -> None:
    source = agent.source

    def tools(name: str) -> list[str]:
        return [ours for ours in scope.tools.map(agent, name) if not ours.startswith("@")]

    def server_or_tool(name: str) -> str:
        server, separator, tool = name.partition("__")
        return f"{scope.tools.server(server, source)}{separator}{tool}"

    renamings: tuple[tuple[tuple[str, ...], Callable[[str], str]], ...] = (
        (_AGENTS, lambda name: scope.agent_id(name, source)),
        (_SKILLS, lambda name: scope.skills.find(name, source) or name),
        (_SERVERS, server_or_tool),
        (("tools.presets.*",), lambda name: scope.presets.find(name, source) or name),
        (("verifiers.*.tool",), lambda name: next(iter(tools(name)), name)),
    )
    for patterns, rename in renamings:
        for holder, key, _ in _matching_places(document, patterns, str):
            holder[key] = rename(holder[key])
    # One that names its provider stays as it is, since the catalog need not list an audio model.
    bare = [
        (holder, key, path)
        for holder, key, path in _matching_places(document, _AUDIO_MODELS, str)
        if ":" not in holder[key]
    ]
    for holder, key, _ in [*_matching_places(document, _MODELS), *bare]:
        model = holder.pop(key)
        written = f"{model.get('provider')}:{model.get('id')}" if isinstance(model, dict) else model
        if written and (target := scope.models.map(str(written))):
            holder[key] = target
    for holder, key, _ in _matching_places(document, ("tools.allowed",), list):
        holder[key] = list(dict.fromkeys(ours for name in holder[key] for ours in tools(name)))
    for holder, key, _ in _matching_places(document, ("tools.disabled", "tools.policies.*.tools"), list):
        holder[key] = list(dict.fromkeys(ours for name in holder[key] for ours in scope.tools.denial(agent, name)))
    for holder, key, _ in _matching_places(document, ("tools.resources",), dict):
        holder[key] = {ours: value for name, value in holder[key].items() for ours in tools(name)}
    for holder, key, _ in _matching_places(document, ("skills.pins",), dict):  # An imported skill starts at version 1.
        holder[key] = {name: version for name, version in holder[key].items() if not scope.skills.find(name, source)}
    for holder, key, path in _matching_places(document, ("tools.policies.*.when.*.value",), list):
        if holder.get("argument") == "agent" and "delegate" in document["tools"]["policies"][path[2]]["tools"]:
            holder[key] = [scope.agents.find(str(name), source) or name for name in holder[key]]


def seal(scope: ImportContext, agent_id: str, document: Document, dropped: list[str]) -> dict[str, str]:
    """Replace the document's credentials with references, and return the new secrets' values by name."""
    new: dict[str, str] = {}
    for holder, key, path in _matching_places(document, tuple(f"{pattern}_sealed" for pattern in _CREDENTIALS)):
        del holder[key]  # Only the other installation can open it.
        dropped.append(format_path(path))
        plain = str(key).removesuffix("_sealed")
        holder[plain] = holder.get(plain) or {"secret": _name(agent_id, (*path[:-1], plain))}
    for holder, key, path in _matching_places(document, (*_VARIABLES, *_CREDENTIALS)):
        value = holder[key]
        is_variable = path[0] == "environment"
        is_reference = isinstance(value, dict)
        if not value:
            continue
        if not scope.is_admin:
            del holder[key]
            dropped.append(f"{format_path(path)}, which takes an admin")
        elif is_variable and is_reference and "user_secret" in value:
            holder[key] = {
                "user_secret": _name(agent_id, path)
            }  # The file's name could be one that people have stored.
        elif is_reference or not is_variable or is_credential(str(key), str(value)):
            written = str(value.get("secret")) if is_reference else _name(agent_id, path)
            chosen = scope.secrets.chosen(written, MappingOutcome.MISSING if is_reference else MappingOutcome.SEALED)
            if is_reference and is_variable and not chosen:
                del holder[key]
                dropped.append(f"{format_path(path)}, since no secret is chosen for it")
                continue
            # Not the file's name, even if that is free now: whatever an admin later stored under it would be bound.
            holder[key] = {"secret": chosen or scope.secrets.names.fresh(_name(agent_id, path))}
            if not (chosen or is_reference):
                new[holder[key]["secret"]] = str(value)
    return new


def _name(agent_id: str, path: tuple[str | int, ...]) -> str:
    steps = path[2:] if path[0] == "environment" else (path[1], path[-1])
    return re.sub(r"[^A-Za-z0-9_.-]", "_", ".".join(map(str, ("agent", agent_id, *steps))))[:128]
