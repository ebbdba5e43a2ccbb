"""What a call may ask for, besides its config and its message."""

from dataclasses import dataclass

from retinue.core.data.canonical import Document
from retinue.resolver.shapes import Shape
from retinue.runtime.scripted_results import Script
from retinue.spec.context import HistoryMode


@dataclass(frozen=True)
class CallOptions:
    history: HistoryMode | None = None  # None is the agent's `context.history`.
    context_nodes: tuple[str, ...] = ()  # Event ids, for `selected`.
    caller_conversation_id: str | None = None  # What `inherit` shows to a run that has no parent.
    keep_history: bool = False  # Show a conversation's new agent what was said to the last one.
    shape: Shape = Shape.ORDINARY
    web_search: bool = False  # Asks for the provider's search in a run that is otherwise tool-free.
    script: Script | None = None  # Makes it a test run, with all the runs below it.
    second_hand: bool = False  # Another run wrote the message, so none of this one is remembered.
    routed: Document | None = None  # Makes it a route's sub-agent, with these bound inputs.


DEFAULT_OPTIONS = CallOptions()
