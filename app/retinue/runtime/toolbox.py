"""The tools that one run shows its model: a few resident ones, and those that a search has loaded."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from typing import Self

from retinue.catalog.entries import Tool, ToolResult
from retinue.catalog.secrets.store import scrub_all
from retinue.catalog.skills.reading import read_skill, read_skill_file
from retinue.core.canonical import Document
from retinue.core.globs import Globs
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.core.schemas import schema_problems
from retinue.core.validation import storable, unstorable
from retinue.core.wording import counted
from retinue.resolver.instructions import LISTED_SKILLS
from retinue.runtime import events
from retinue.runtime.attempt import Attempt
from retinue.runtime.calls import call_tool
from retinue.runtime.reach import Reach, current_reach
from retinue.runtime.rules import visible_schema
from retinue.runtime.tool_search import search

ALL_RESIDENT = 16  # Up to this many tools need no search.
RESIDENT = 8
# With the resident ones, well under the 128 that OpenAI takes, which is the lowest of the providers' limits.
LOADED = 48
MAX_RESULT = 100_000
PROBED_SERVERS = 8
PROBE_SECONDS = 5

Definition = tuple[str, str, Document]  # Name, description, schema.


def _strings(**described: str) -> Document:
    properties = {name: {"type": "string", "description": text} for name, text in described.items()}
    return {"type": "object", "properties": properties, "required": list(described)}


_OWN_SCHEMAS = {
    "tool_search": _strings(query="Keywords, or exact names."),
    "load_skill": _strings(name="The skill's name."),
    "read_skill_file": _strings(name="The skill's name.", path="The file's path within the skill."),
}


class Toolbox:
    def __init__(self, attempt: Attempt, reach: Reach) -> None:
        self._attempt, self._reach = attempt, reach
        self._loaded: list[str] = []
        self._down: set[str] = set()
        offer = attempt.offer
        if len(offer.tools) <= ALL_RESIDENT:
            self._resident = sorted(offer.tools)
        else:
            built_in = (tool.name for tool in reach.catalog.built_in)
            wanted = dict.fromkeys([*attempt.snapshot.agent_config.tools.allowed, *built_in])
            self._resident = [name for name in wanted if name in offer.tools][:RESIDENT]

    @classmethod
    async def open(cls, attempt: Attempt) -> Self:
        toolbox = cls(attempt, await attempt.read(current_reach, attempt.snapshot, attempt.offer))
        await toolbox._check_servers()
        return toolbox

    def definitions(self) -> list[Definition]:
        names = dict.fromkeys([*self._resident, *self._loaded[-LOADED:]])
        tools = [self._definition(self._reach.tool(name)) for name in names if self._can_show(name)]
        return [*tools, *((name, text, _OWN_SCHEMAS[name]) for name, text in self._own_tools().items())]

    async def call(self, key: str, name: str, arguments_json: str) -> ToolResult:
        """Whatever goes wrong is a result for the model to read. Nothing is done twice."""
        attempt, result_key = self._attempt, f"{key}:result"
        if result_key not in attempt.steps:
            name, refused = storable(name), False
            arguments: Document = {}
            found: list[str] = []
            self._reach = await attempt.read(current_reach, attempt.snapshot, attempt.offer)
            try:
                arguments = _parse(arguments_json)
                if name in self._own_tools():
                    result, found = await self._call_own(name, arguments)
                else:
                    result = await call_tool(attempt, self._reach, key, name, arguments)
            except Refused as error:
                result, refused = ToolResult(str(error), is_error=True), True
            await attempt.note(key, events.ToolCall(call_id=key, name=name, arguments=arguments))
            result = replace(result, text=_bounded(storable(await attempt.read(scrub_all, result.text))))
            payload = events.ToolResult(
                call_id=key, name=name, text=result.text, is_error=result.is_error, refused=refused
            )
            await attempt.note(result_key, payload, {"text": result.text, "is_error": result.is_error, "found": found})
        done = attempt.steps[result_key]
        self._loaded = [*(name for name in self._loaded if name not in done["found"]), *done["found"]]
        return ToolResult(done["text"], done["is_error"])

    def _own_tools(self) -> dict[str, str]:
        """Those of the run's own tools that it has a use for, with their descriptions."""
        offer, own = self._attempt.offer, {}
        deferred, unlisted = len(offer.tools) - len(self._resident), len(offer.skills) - LISTED_SKILLS
        if deferred or unlisted > 0:
            skills = f" and {counted(unlisted, 'more skill')}" if unlisted > 0 else ""
            own["tool_search"] = (
                f"Search your {counted(deferred, 'other tool')}{skills}. Tools that it finds can then be called."
            )
        if offer.skills:
            own["load_skill"] = "Read a skill's instructions, and the list of its files."
            own["read_skill_file"] = "Read one of a skill's files."
        return own

    async def _call_own(self, name: str, arguments: Document) -> tuple[ToolResult, list[str]]:
        if problems := schema_problems(_OWN_SCHEMAS[name], arguments):
            raise Refused(*problems)
        if name == "tool_search":
            return self._search(arguments["query"])
        skill = self._reach.skill(arguments["name"]).name
        version = self._attempt.offer.skills[skill]
        if name == "load_skill":
            return ToolResult(await self._attempt.read(read_skill, skill, version)), []
        return ToolResult(await self._attempt.read(read_skill_file, skill, version, arguments["path"])), []

    def _search(self, query: str) -> tuple[ToolResult, list[str]]:
        catalog = self._reach.catalog
        tools = search(catalog, "tools", query, self._can_show)
        skills = search(catalog, "skills", query, self._reach.has_skill)
        definitions = (self._definition(catalog.tools[name]) for name in tools)
        found = {
            "tools": [{"name": name, "description": text, "parameters": schema} for name, text, schema in definitions],
            "skills": [{"name": name, "description": catalog.skills[name].description} for name in skills],
        }
        return ToolResult(json.dumps(found, ensure_ascii=False)), tools

    def _can_show(self, name: str) -> bool:
        return self._reach.has_tool(name) and self._reach.catalog.tools[name].server not in self._down

    def _definition(self, tool: Tool) -> Definition:
        return tool.name, tool.description, visible_schema(self._attempt.snapshot.authorities, tool)

    async def _check_servers(self) -> None:
        """A required server must answer. With only a few servers the optional ones are tried too, briefly."""
        attempt, reach = self._attempt, self._reach
        required, servers = Globs(attempt.snapshot.agent_config.mcp.required), sorted(attempt.offer.servers)

        async def trouble(name: str) -> str | None:
            if not reach.has_server(name):
                return "It has been removed, switched off or restricted."
            if name not in required and len(servers) > PROBED_SERVERS:
                return None
            try:
                with suppress(TimeoutError):  # One that is only slow may be ready by the time that it is called.
                    async with asyncio.timeout(None if name in required else PROBE_SECONDS):
                        await attempt.host.mcp.ensure(name)
            except Refused as refused:
                return refused.problems[0].message
            return None

        for name, cause in zip(servers, await asyncio.gather(*map(trouble, servers)), strict=True):
            if cause and name in required:
                raise refusal(Code.UNAVAILABLE, f'The required server "{name}" is down. {cause}', "mcp.required")
            if cause:
                self._down.add(name)
                problem = Problem(Code.UNAVAILABLE, f'The run goes on without the server "{name}". {cause}')
                await attempt.note(f"down:{name}", events.Notice(problem=problem))


def _parse(text: str) -> Document:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise refusal(Code.INVALID, f"The arguments are not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise refusal(Code.INVALID, "The arguments must be a JSON object.")
    if problems := list(unstorable(arguments)):
        raise Refused(*problems)
    return arguments


def _bounded(text: str) -> str:
    return (
        text
        if len(text) <= MAX_RESULT
        else f"{text[:MAX_RESULT]}\n[Cut at {MAX_RESULT:,} of {len(text):,} characters.]"
    )
