"""An agent as an object, and as a class to build on."""

from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from pydantic import BaseModel

from retinue.resolver.resolution import Selection
from retinue.resolver.shapes import Shape
from retinue.runtime.code_runs.scope import current_scope
from retinue.sdk.bridge import do, do_async
from retinue.sdk.calls import Call, Fields, Options, Stream, base_of, with_overrides
from retinue.sdk.choices import Choice
from retinue.sdk.configs import AgentSpec
from retinue.sdk.errors import invalid
from retinue.sdk.methods import scope_methods

M = TypeVar("M", bound=BaseModel)
P = ParamSpec("P")
T = TypeVar("T")


class _AlsoOnClass(Generic[P, T]):
    """A method that, called on the class, is that of a plain `Agent()`."""

    def __init__(self, method: Callable[Concatenate["Agent", P], T]) -> None:
        self._method = method

    def __get__(self, agent: "Agent | None", _: type | None = None) -> Callable[P, T]:
        return MethodType(self._method, Agent() if agent is None else agent)


class Agent:
    """A saved agent or an inline config. With neither, it is the ambient agent, or else the default one.

    Within the methods that a subclass names in `method_options`, it is the ambient agent.
    """

    method_options: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    # Defaults for a subclass whose own __init__ doesn't call this one.
    __base: Selection | None = None
    __overrides: Fields | None = None

    def __init__(
        self, config: Fields | None = None, *, agent_id: str | None = None, overrides: Fields | None = None
    ) -> None:
        self.__base = base_of(agent_id, config)
        self.__overrides = overrides

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        scope_methods(cls, Agent.__own)

    @classmethod
    def from_spec(cls, spec: AgentSpec | str, *, overrides: Fields | None = None) -> Self:
        """The saved agent with that id. Each call runs it as it is saved then."""
        if not isinstance(spec, AgentSpec | str):
            raise invalid("Must be a saved agent's id, or its AgentSpec. Agent(config) runs an inline config.", "spec")
        agent = cls()
        Agent.__init__(agent, agent_id=spec.id if isinstance(spec, AgentSpec) else spec, overrides=overrides)
        return agent

    @overload
    def run(self, prompt: str, *, response_format: None = None, **options: Unpack[Options]) -> str: ...
    @overload
    def run(self, prompt: str, *, response_format: type[M], **options: Unpack[Options]) -> M: ...
    def run(self, prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
        """`agent`, for this agent."""
        return do(Call(Shape.ORDINARY, prompt, response_format, options, Options, self.__own()).result)

    @overload
    async def run_async(self, prompt: str, *, response_format: None = None, **options: Unpack[Options]) -> str: ...
    @overload
    async def run_async(self, prompt: str, *, response_format: type[M], **options: Unpack[Options]) -> M: ...
    async def run_async(self, prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
        """`run`, to be awaited. Cancelling the task cancels the run."""
        return await do_async(Call(Shape.ORDINARY, prompt, response_format, options, Options, self.__own()).result)

    @overload
    def stream(self, prompt: str, *, response_format: None = None, **options: Unpack[Options]) -> Stream[str]: ...
    @overload
    def stream(self, prompt: str, *, response_format: type[M], **options: Unpack[Options]) -> Stream[M]: ...
    def stream(self, prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
        """`run`, for a `with` or `async with` block that follows the run's events."""
        return Stream(Call(Shape.ORDINARY, prompt, response_format, options, Options, self.__own()))

    @_AlsoOnClass
    def choose(self, prompt: str, choices: Mapping[str, str], **options: Unpack[Options]) -> str:
        """The id of one of the `{id: label}` choices, from one request with no tools. Raises DecisionError."""
        return do(Choice(prompt, choices, options, self.__own()).result)

    @_AlsoOnClass
    async def choose_async(self, prompt: str, choices: Mapping[str, str], **options: Unpack[Options]) -> str:
        return await do_async(Choice(prompt, choices, options, self.__own()).result)

    def __own(self) -> Selection | None:
        if self.__base is None and self.__overrides is None:
            return None
        return with_overrides(self.__base or current_scope().ambient or Selection(), self.__overrides)
