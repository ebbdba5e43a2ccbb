"""Where a request may go, and behind which gate."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from retinue.core.data.validation import Identifier, Name, Value, raise_faults
from retinue.spec.calls import Bind
from retinue.spec.flows.conditions import Condition
from retinue.spec.flows.names import MAX_DECLARED
from retinue.spec.flows.sections import Finish
from retinue.spec.flows.texts import Credential, Template, Url
from retinue.spec.units import Duration, DurationText, EntryName

TargetKind = Literal["agent", "human", "a2a", "loop"]
TARGETS: tuple[TargetKind, ...] = ("agent", "human", "a2a", "loop")


class NoticeChannel(StrEnum):
    """Where staff hear of a handoff. A notice carries a link, and no right to answer."""

    PUSH = "push"
    SLACK = "slack"
    DISCORD = "discord"


class HumanTarget(Value):
    """The turn waits until a person answers."""

    notify: list[NoticeChannel] = Field(default=[], max_length=3, description="Where staff hear of it.")
    inbox: Name | None = Field(default=None, description="The label that it has in the Inbox, such as a team's name.")
    timeout: Duration = Field(default=DurationText("30m"), description="When the turn ends without an answer.")
    transcript: StrictBool = Field(default=False, description="Whether the person sees the conversation.")


class AuthKind(StrEnum):
    """How Retinue signs in to a remote agent."""

    BEARER = "bearer"
    API_KEY = "api_key"
    OAUTH_CLIENT_CREDENTIALS = "oauth_client_credentials"


AUTH_FIELDS = {
    "token": (AuthKind.BEARER, AuthKind.API_KEY),
    "client_id": (AuthKind.OAUTH_CLIENT_CREDENTIALS,),
    "client_secret": (AuthKind.OAUTH_CLIENT_CREDENTIALS,),
    "scopes": (AuthKind.OAUTH_CLIENT_CREDENTIALS,),
}


class RemoteAuth(Value):
    """The credentials for a remote agent."""

    kind: AuthKind = Field(description="How to sign in.")
    scheme: EntryName | None = Field(
        default=None, description="The name of a security scheme on the card. By default the first of this kind."
    )
    token: Credential | None = Field(default=None, repr=False, description="The bearer token or API key.")
    client_id: EntryName | None = Field(default=None, description="The OAuth client's id.")
    client_secret: Credential | None = Field(default=None, repr=False, description="The OAuth client's secret.")
    scopes: list[EntryName] = Field(default=[], max_length=100, description="The OAuth scopes to ask for.")

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        raise_faults(
            ((name,), f"This applies only to {' or '.join(kinds)}, not {self.kind}.")
            for name, kinds in AUTH_FIELDS.items()
            if getattr(self, name) and self.kind not in kinds
        )
        return self


class RemoteBudget(Value):
    """What a call to a remote agent may use."""

    seconds: StrictInt = Field(default=120, ge=1, le=900, description="How long to wait for its result.")


class RemoteTarget(Value):
    """An agent elsewhere, reached over A2A."""

    card_url: Url = Field(description="The address of its agent card.")
    auth: RemoteAuth | None = Field(default=None, description="By default none.")
    finish: Finish = Field(default=Finish(), description="The result that is expected. Publishing needs its schema.")
    budget: RemoteBudget = Field(default=RemoteBudget(), description="What a call may use.")


class LoopBudget(Value):
    """What all of a loop's runs may use together."""

    seconds: StrictInt | None = Field(default=None, ge=1, le=30 * 86_400, description="Time from its start.")
    tokens: StrictInt | None = Field(default=None, ge=1, le=2_000_000_000, description="Input and output tokens.")


class LoopTarget(Value):
    """One agent works and another judges, until the critic's `accepted` is true."""

    worker: Identifier = Field(description="The id of the agent that works.")
    critic: Identifier = Field(description="The id of the agent that judges.")
    max_iterations: StrictInt = Field(default=3, ge=1, le=10, description="How often the worker may try.")
    budget: LoopBudget = Field(default=LoopBudget(), description="What all its runs may use together.")


Target = str | HumanTarget | RemoteTarget | LoopTarget  # Text is a sub-agent's id.


class Route(Value):
    """A gate, and exactly one target behind it."""

    description: str = Field(default="", max_length=2_000, description="What it is for. A classifier reads this.")
    when: Condition | None = Field(default=None, description="Its gate. Without one it is always open.")
    task: Template = Field(default="", description="What the target is asked, with `{slot}` and `{slot.field}`.")
    bind: dict[EntryName, Bind] = Field(
        default={}, max_length=MAX_DECLARED, description="Values that the target gets, and that no model can change."
    )
    agent: Identifier | None = Field(default=None, description="The id of a sub-agent.")
    human: HumanTarget | None = Field(default=None, description="A handoff to a person.")
    a2a: RemoteTarget | None = Field(default=None, description="A remote agent.")
    loop: LoopTarget | None = Field(default=None, description="A worker and a critic.")

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        given = [kind for kind in TARGETS if getattr(self, kind) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(f"A route needs exactly one target: agent, human, a2a or loop. This has {found}.")
        return self

    @property
    def kind(self) -> TargetKind:
        return next(kind for kind in TARGETS if getattr(self, kind) is not None)

    @property
    def target(self) -> Target:
        target: Target = getattr(self, self.kind)
        return target
