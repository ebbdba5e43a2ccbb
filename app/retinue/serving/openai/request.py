"""What is taken from a request for a chat completion. A parameter that is not named here is ignored."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from retinue.auth.persons import MAX_END_USER
from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import validate
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.serving.attachments import Offered

MAX_MESSAGES = 2_000


class _Picture(BaseModel):
    url: str


class _File(BaseModel):
    filename: str | None = None
    file_data: str | None = None


def _as_picture(given: Json) -> Json:
    return {"url": given} if isinstance(given, str) else given


class Part(BaseModel):
    type: str
    text: str = ""
    image_url: Annotated[_Picture | None, BeforeValidator(_as_picture)] = None
    file: _File | None = None

    @property
    def offered(self) -> Offered | None:
        if self.image_url:
            return Offered(source=self.image_url.url)
        if self.file and (data := self.file.file_data):
            # OpenAI's reference says base64, and its examples have a data URL.
            return Offered(
                self.file.filename or "", source=data if data.startswith("data:") else f"data:;base64,{data}"
            )
        return None


def _as_parts(content: Json) -> Json:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [] if content is None else content


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[Part], BeforeValidator(_as_parts)] = []

    @property
    def text(self) -> str:
        parts = (part for part in self.content if self.role != "user" or not part.offered)
        return "\n".join(part.text if part.type == "text" else "(An attachment.)" for part in parts).strip()

    @property
    def files(self) -> tuple[Offered, ...]:
        return tuple(filter(None, (part.offered for part in self.content))) if self.role == "user" else ()


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = Field(default=None, max_length=MAX_END_USER)
    safety_identifier: str | None = Field(default=None, max_length=MAX_END_USER)  # OpenAI's newer name for `user`.
    metadata: Document | None = None
    # To ignore one of these would give the client an answer of another shape than it has asked for.
    n: int | None = None
    tool_choice: Any = None
    function_call: Any = None
    response_format: dict[str, Any] | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None

    @property
    def end_user(self) -> str | None:
        return next((name for name in (self.user, self.safety_identifier) if name and name.strip()), None)

    @property
    def system(self) -> str:
        return "\n\n".join(m.text for m in self.messages if m.role in ("system", "developer") and m.text)


def read_request(body: Json) -> ChatRequest:
    if not isinstance(body, dict):
        raise refusal(Code.INVALID, "The body must be a JSON object.")
    request = validate(ChatRequest, {name: body[name] for name in ChatRequest.model_fields if name in body})
    if problems := [Problem(Code.INVALID, cause, path) for path, cause in _faults(request)]:
        raise Refused(*problems)
    return request


def _faults(request: ChatRequest) -> Iterator[tuple[str, str]]:
    if request.n not in (None, 1):
        yield "n", "An agent gives one answer, so this must be 1."
    for name in ("tool_choice", "function_call"):
        match getattr(request, name):
            case None | "auto" | "none" | {"allowed_tools": {"mode": "auto"}}:
                pass
            case _:
                yield name, "An agent calls only its own tools, so a call of one of yours can't be required."
    if request.response_format and request.response_format.get("type") != "text":
        yield "response_format", "An agent answers in text."
    if request.logprobs:
        yield "logprobs", "An agent's answer has no log probabilities."
    if set(request.modalities or ()) - {"text"}:
        yield "modalities", "An agent answers in text."
    said = [(n, m) for n, m in enumerate(request.messages) if m.role not in ("system", "developer")]
    if not said or said[-1][1].role != "user":
        yield "messages", "The last message must be the user's."
        return
    # Only the last: one that was refused stays in a front end's history, and must not block what follows.
    index, last = said[-1]
    if any(part.type != "text" and not part.offered for part in last.content):
        yield f"messages[{index}].content", "An agent takes `text`, `image_url`, and `file` with `file_data`."
    elif not (last.text or last.files):
        yield f"messages[{index}].content", "Must not be blank."
