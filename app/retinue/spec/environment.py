"""Where an agent's Programs work, and with which variables and secrets."""

from typing import Annotated

from pydantic import Field, StrictInt

from retinue.core.validation import Identifier, Value
from retinue.spec.base import Control, Editor, Section, Tab
from retinue.spec.units import MAX_ENTRIES
from retinue.spec.workspace import AbsolutePath

_GROUP = "Environment"

SecretName = Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z][A-Za-z0-9_.-]*$")]
VariableName = Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class SecretRef(Value):
    """A secret of the catalog."""

    secret: SecretName = Field(description="Its name.")
    version: StrictInt | None = Field(default=None, ge=1, description="By default the newest.")


class Environment(Section):
    """Where an agent's Programs work."""

    project: Annotated[Identifier | None, Editor(Tab.ADVANCED, Control.LINE, _GROUP, unset="None")] = Field(
        default=None, title="Project", description="Its folder is the working folder, and its tool limits apply."
    )
    profile: Annotated[Identifier | None, Editor(Tab.ADVANCED, Control.LINE, _GROUP, unset="The host")] = Field(
        default=None, title="Environment profile", description="Where the shell and applications run."
    )
    cwd: Annotated[AbsolutePath | None, Editor(Tab.ADVANCED, Control.LINE, _GROUP, unset="None")] = Field(
        default=None,
        title="Working folder",
        description="Where file and shell Programs work. It is no sandbox. "
        "Only an admin can choose one that is not under RETINUE_WORKSPACE_ROOTS.",
    )
    env: Annotated[dict[VariableName, str | SecretRef], Editor(Tab.ADVANCED, Control.JSON, _GROUP)] = Field(
        default={},
        max_length=MAX_ENTRIES,
        title="Variables",
        description="For the shell and applications. Each is text, or `{secret, version}`.",
    )
    secrets: Annotated[dict[VariableName, SecretRef], Editor(Tab.ADVANCED, Control.JSON, _GROUP)] = Field(
        default={},
        max_length=MAX_ENTRIES,
        title="Secrets that it may fetch",
        description="`{secret, version}` by alias. A key that acts as the agent can fetch these through the API.",
    )
