"""`agent` and `llm`, each with an async twin and a stream."""

from typing import Any, TypeVar, Unpack, overload

from pydantic import BaseModel

from retinue.resolver.shapes import Shape
from retinue.sdk.bridge import do, do_async
from retinue.sdk.calls import AgentOptions, Call, LlmOptions, Stream

M = TypeVar("M", bound=BaseModel)


@overload
def agent(prompt: str, *, response_format: None = None, **options: Unpack[AgentOptions]) -> str: ...
@overload
def agent(prompt: str, *, response_format: type[M], **options: Unpack[AgentOptions]) -> M: ...
def agent(prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
    """Run an agent, and return its answer: text, or an instance of `response_format`.

    Args:
        agent_id: A saved agent. With neither it nor `config`, the ambient agent runs, or else the default one.
        config: An inline config, which takes nothing from the ambient agent.
        attachments: Files for the message, each a path or a `File`.
        overrides: Fields that are laid over the config for this call.
        conversation: A conversation to begin or to go on with.
        history: What it is shown of its caller's history. By default as its config says.
        context_nodes: The ids of the events to show it.
        inherit_from: The conversation to show it, in place of its parent run's.
        keep_history: If the conversation had another agent, show this one what was said.
    """
    return do(Call(Shape.ORDINARY, prompt, response_format, options, AgentOptions).result)


@overload
async def agent_async(prompt: str, *, response_format: None = None, **options: Unpack[AgentOptions]) -> str: ...
@overload
async def agent_async(prompt: str, *, response_format: type[M], **options: Unpack[AgentOptions]) -> M: ...
async def agent_async(prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
    """`agent`, to be awaited. Cancelling the task cancels the run."""
    return await do_async(Call(Shape.ORDINARY, prompt, response_format, options, AgentOptions).result)


@overload
def agent_stream(prompt: str, *, response_format: None = None, **options: Unpack[AgentOptions]) -> Stream[str]: ...
@overload
def agent_stream(prompt: str, *, response_format: type[M], **options: Unpack[AgentOptions]) -> Stream[M]: ...
def agent_stream(prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
    """`agent`, for a `with` or `async with` block that follows the run's events."""
    return Stream(Call(Shape.ORDINARY, prompt, response_format, options, AgentOptions))


@overload
def llm(prompt: str, *, response_format: None = None, **options: Unpack[LlmOptions]) -> str: ...
@overload
def llm(prompt: str, *, response_format: type[M], **options: Unpack[LlmOptions]) -> M: ...
def llm(prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
    """`agent` with no tools, whatever the config allows. `web_search=True` asks for the provider's own search."""
    return do(Call(Shape.TOOL_FREE, prompt, response_format, options, LlmOptions).result)


@overload
async def llm_async(prompt: str, *, response_format: None = None, **options: Unpack[LlmOptions]) -> str: ...
@overload
async def llm_async(prompt: str, *, response_format: type[M], **options: Unpack[LlmOptions]) -> M: ...
async def llm_async(prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
    """`llm`, to be awaited. Cancelling the task cancels the run."""
    return await do_async(Call(Shape.TOOL_FREE, prompt, response_format, options, LlmOptions).result)


@overload
def llm_stream(prompt: str, *, response_format: None = None, **options: Unpack[LlmOptions]) -> Stream[str]: ...
@overload
def llm_stream(prompt: str, *, response_format: type[M], **options: Unpack[LlmOptions]) -> Stream[M]: ...
def llm_stream(prompt: str, *, response_format: type[BaseModel] | None = None, **options: Any) -> Any:
    """`llm`, for a `with` or `async with` block that follows the run's events."""
    return Stream(Call(Shape.TOOL_FREE, prompt, response_format, options, LlmOptions))
