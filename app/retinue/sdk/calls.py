"""One call from Python: its arguments as a request, and the run that answers it."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, Literal, TypedDict, TypeVar

from pydantic import BaseModel, StrictBool, StrictInt

from retinue.agents.versions.versions import RunTarget
from retinue.catalog.entries import File
from retinue.conversations.content import Content
from retinue.conversations.files import store_upload
from retinue.conversations.uploads import ATTACHMENTS, check_limits, name_for, read_upload
from retinue.core.data.validation import Value, did_you_mean, validate
from retinue.core.problems import Refused
from retinue.resolver.resolution import Selection
from retinue.resolver.shapes import Shape
from retinue.runtime.code_runs.scope import RunStarter, current_scope
from retinue.runtime.options import CallOptions
from retinue.runtime.start.accept import RunRequest
from retinue.sdk.bridge import do, do_async
from retinue.sdk.configs import AgentConfig, patch_of
from retinue.sdk.errors import invalid, public_errors
from retinue.sdk.runs import Conversation, Run, RunPaused
from retinue.spec.context import HistoryMode
from retinue.spec.patch import Patch

T = TypeVar("T")

Fields = AgentConfig | Mapping[str, Any]


class Options(TypedDict, total=False):
    overrides: Fields | None
    conversation: Conversation | None
    history: Literal["clean", "inherit", "selected"] | None
    context_nodes: Sequence[str] | None
    inherit_from: Conversation | None
    target: Literal["head", "live"] | int | None
    keep_history: bool
    attachments: Sequence[str | os.PathLike[str] | File] | None


class AgentOptions(Options, total=False):
    agent_id: str | None
    config: Fields | None


class LlmOptions(AgentOptions, total=False):
    web_search: bool


class _Checked(Value):
    prompt: str
    agent_id: str | None = None
    history: HistoryMode | None = None
    context_nodes: tuple[str, ...] = ()
    keep_history: StrictBool = False
    web_search: StrictBool = False
    target: RunTarget | StrictInt | None = None


def base_of(agent_id: str | None, config: Fields | None) -> Selection | None:
    if not isinstance(agent_id, str | None):
        raise invalid("Must be text.", "agent_id")
    if agent_id is not None and config is not None:
        raise invalid("Give an agent or an inline config, not both.", "config")
    if config is not None:
        return Selection(config=patch_of(config, "config"))
    return None if agent_id is None else Selection(agent_id)


def with_overrides(base: Selection, overrides: Fields | None) -> Selection:
    if overrides is None:
        return base
    return replace(base, overrides=Patch(base.overrides.edits | patch_of(overrides, "overrides").edits))


def _files_of(attachments: object) -> list[File]:
    if not isinstance(attachments, list | tuple) or not all(
        isinstance(a, str | os.PathLike | File) for a in attachments
    ):
        raise invalid("Must be a list of paths, or of File(name, content).", ATTACHMENTS)
    try:
        return [a if isinstance(a, File) else File(Path(a).name, Path(a).read_bytes()) for a in attachments]
    except OSError as error:
        raise invalid(f"{error.filename} can't be read: {error.strerror}.", ATTACHMENTS) from None


class Call(Generic[T]):
    """Made in the caller's own thread, where its scope is."""

    def __init__(
        self,
        shape: Shape,
        prompt: str,
        response_format: type[BaseModel] | None,
        options: Mapping[str, Any],
        accepted: type[Any],
        own: Selection | None = None,
    ) -> None:
        for name in options.keys() - accepted.__optional_keys__:
            raise TypeError(f'There is no argument "{name}".{did_you_mean(name, accepted.__optional_keys__)}')
        given = {name: value for name, value in options.items() if value is not None}
        with public_errors():
            plain = {name: value for name, value in given.items() if name in _Checked.model_fields}
            checked = validate(_Checked, {"prompt": prompt} | plain)
        if response_format and not (isinstance(response_format, type) and issubclass(response_format, BaseModel)):
            raise invalid("Must be a Pydantic model's class.", "response_format")
        for name in ("conversation", "inherit_from"):
            if name in given and not isinstance(given[name], Conversation):
                raise invalid("Must be a Conversation. Conversation(id) makes one from an id.", name)
        self._files = _files_of(given.get("attachments", ()))
        self._format = response_format
        self._conversation = given.get("conversation")
        conversation = self._conversation or Conversation()
        source = given.get("inherit_from")
        if source and source.id is None:
            raise invalid("This conversation has not begun, so it has nothing to show.", "inherit_from")
        # A conversation that has begun keeps its agent.
        implied = conversation._base if conversation.id else current_scope().ambient
        self._base = base_of(checked.agent_id, given.get("config")) or own or implied
        if checked.target is not None:
            self._base = replace(self._base or Selection(), target=checked.target)
        history = checked.history
        if history is None and (checked.context_nodes or source):
            history = HistoryMode.SELECTED if checked.context_nodes else HistoryMode.INHERIT
        self._request = RunRequest(
            Content.of(checked.prompt),
            with_overrides(self._base or Selection(), given.get("overrides")),
            conversation.id,
            response_format.model_json_schema() if response_format else None,
            options=CallOptions(
                history, checked.context_nodes, source and source.id, checked.keep_history, shape, checked.web_search
            ),
        )
        self.run: Run[T] | None = None

    async def _upload(self, caller: RunStarter) -> tuple[str, ...]:
        """Store the attachments, and return their ids."""
        if not self._files:
            return ()
        check_limits([len(file.content) for file in self._files])
        uploads = [await read_upload(name_for(file.name, file.media_type), file.content) for file in self._files]
        return await caller.database.write(
            lambda session: tuple(store_upload(session, caller.actor(session).user_id, each).id for each in uploads)
        )

    async def start(self, caller: RunStarter) -> Run[T]:
        request = replace(self._request, attachments=await self._upload(caller))
        starting = asyncio.create_task(caller.start(request, self._conversation is not None))
        try:
            stored = await asyncio.shield(starting)
        except asyncio.CancelledError:
            with suppress(Refused):  # A transaction can't be called back, so its run is cancelled instead.
                await caller.cancel((await starting).id)
            raise
        run: Run[Any] = Run(stored.id, response_format=self._format)
        if conversation := self._conversation:
            conversation.id = stored.conversation_id
            conversation._base = self._base
            conversation.runs.append(run)
        self.run = run
        return run

    async def result(self, caller: RunStarter) -> T:
        return await (await self.start(caller))._own_result(caller)


class Stream(Generic[T]):
    """`with` or `async with` starts the run and gives it. Leaving before it has ended or paused cancels it."""

    def __init__(self, call: Call[T]) -> None:
        self._call = call

    def __enter__(self) -> Run[T]:
        return do(self._call.start)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not RunPaused:
            do(self._leave)

    async def __aenter__(self) -> Run[T]:
        return await do_async(self._call.start)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not RunPaused:
            await do_async(self._leave)

    async def _leave(self, caller: RunStarter) -> None:
        assert self._call.run
        now = await caller.feed.until(self._call.run.id, lambda _: True)
        if not (now.finished or now.paused):
            await caller.cancel(self._call.run.id)
