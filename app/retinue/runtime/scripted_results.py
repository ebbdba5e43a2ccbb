"""What a test run is told in place of real results. Such a run writes no memory."""

from dataclasses import dataclass, field

from retinue.catalog.entries import Risk, Tool, ToolResult
from retinue.core.data.canonical import Document
from retinue.core.problems import Code, refusal
from retinue.spec.flows.gates import equal


@dataclass(frozen=True)
class ScriptedResult:
    tool: str
    text: str
    is_error: bool = False
    arguments: Document = field(default_factory=dict)  # The call must have these, bound ones included.

    def fits(self, name: str, arguments: Document) -> bool:
        return name == self.tool and all(k in arguments and equal(arguments[k], v) for k, v in self.arguments.items())


@dataclass(frozen=True)
class Script:
    results: tuple[ScriptedResult, ...] = ()  # The first that fits is used, as often as it fits.
    remote: Document = field(default_factory=dict)  # By route, what its remote agent returns.
    real_effects: bool = False
    heads: tuple[str, ...] = ()  # The sub-agents that run their heads, even if they have a live version.

    def result_of(self, tool: Tool, arguments: Document) -> ToolResult | None:
        """None if the tool is really to be called."""
        if found := next((result for result in self.results if result.fits(tool.name, arguments)), None):
            return ToolResult(found.text, found.is_error)
        if tool.risk is not Risk.READ:
            self.require_real_effects(f'this call of "{tool.name}"')
        return None

    def require_real_effects(self, what: str) -> None:
        if not self.real_effects:
            raise refusal(Code.FORBIDDEN, f"The test has no result for {what}, and allows no real effects.")
