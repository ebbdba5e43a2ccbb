"""Which of a run's Programs and MCP tools its model is shown: a few resident ones, and those that a search loads."""

import json

from retinue.core.data.canonical import Document
from retinue.core.wording import counted
from retinue.resolver.instructions import LISTED_SKILLS
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.call_rules import visible_schema
from retinue.runtime.attempt.run_tools import RunTool, RunToolCall, ToolOutput, strings
from retinue.runtime.attempt.still_allowed import Reach
from retinue.runtime.tools.search import search

ALL_RESIDENT = 16  # Up to this many tools need no search.
RESIDENT = 8
# With the resident ones, well under the 128 that OpenAI takes, which is the lowest of the providers' limits.
LOADED = 48

Definition = tuple[str, str, Document]  # Name, description, schema.


class Shelf:
    def __init__(self, attempt: Attempt, reach: Reach, down: set[str]) -> None:
        self._attempt = attempt
        self._down = down
        self._loaded: list[str] = []
        offer = attempt.offer
        if len(offer.tools) <= ALL_RESIDENT:
            self._resident = sorted(offer.tools)
        else:
            built_in = (tool.name for tool in reach.catalog.built_in)
            config = attempt.snapshot.agent_config
            wanted = dict.fromkeys([*config.tools.allowed, *config.mcp.named_tools, *built_in])
            self._resident = [name for name in wanted if name in offer.tools][:RESIDENT]

    def definitions(self, reach: Reach) -> list[Definition]:
        names = dict.fromkeys([*self._resident, *self._loaded[-LOADED:]])
        return [self._definition(reach, name) for name in names if self._can_show(reach, name)]

    def tools(self) -> list[RunTool]:
        offer = self._attempt.offer
        deferred = len(offer.tools) - len(self._resident)
        unlisted = len(offer.skills) - LISTED_SKILLS
        if not deferred and unlisted <= 0:
            return []
        skills = f" and {counted(unlisted, 'more skill')}" if unlisted > 0 else ""
        about = f"Search your {counted(deferred, 'other tool')}{skills}. Tools that it finds can then be called."
        return [RunTool("tool_search", about, strings(query="Keywords, or exact names."), self._search, self._load)]

    async def _search(self, call: RunToolCall) -> ToolOutput:
        reach = call.reach
        catalog = call.reach.catalog
        query = call.arguments["query"]
        tools = search(catalog, "tools", query, lambda name: self._can_show(reach, name))
        skills = search(catalog, "skills", query, reach.has_skill)
        definitions = (self._definition(reach, name) for name in tools)
        found = {
            "tools": [{"name": name, "description": text, "parameters": schema} for name, text, schema in definitions],
            "skills": [{"name": name, "description": catalog.skills[name].description} for name in skills],
        }
        return ToolOutput(json.dumps(found, ensure_ascii=False), tools)

    async def _load(self, found: ToolOutput) -> str:
        self._loaded = [*(name for name in self._loaded if name not in found.kept), *found.kept]
        return found.text

    def _can_show(self, reach: Reach, name: str) -> bool:
        return reach.has_tool(name) and reach.catalog.tools[name].server not in self._down

    def _definition(self, reach: Reach, name: str) -> Definition:
        tool = reach.tool(name)
        return name, tool.description, visible_schema(self._attempt.snapshot.authorities, self._attempt.sources, tool)
