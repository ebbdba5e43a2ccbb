"""What an agent may do to the installation, and how far it is trusted."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, StrictBool

from retinue.core.data.validation import Identifier
from retinue.spec.base import Control, Editor, Section, Tab
from retinue.spec.units import MAX_ENTRIES

_GROUP = "Permissions and trust"
_FLAG = Editor(Tab.ADVANCED, Control.FLAG, _GROUP)


class Flag(StrEnum):
    """The fields of `permissions` that each allow one thing."""

    CREATE_AGENTS = "create_agents"
    CREATE_SKILLS = "create_skills"
    ASSIGN_TASKS = "assign_tasks"
    PROPOSE_SECRETS = "propose_secrets"


class Trust(StrEnum):
    """How far an agent is trusted. `low_trust` is for one that reads what strangers wrote."""

    STANDARD = "standard"
    LOW_TRUST = "low_trust"


class AgentPermissions(Section):
    """What an agent may do to the installation. Only an admin can widen these."""

    create_agents: Annotated[StrictBool, _FLAG] = Field(
        default=False, title="Create agents", description="It may create agents that can do no more than it can."
    )
    create_skills: Annotated[StrictBool, _FLAG] = Field(
        default=False, title="Create skills", description="It may add skills, which others get only by a grant."
    )
    assign_tasks: Annotated[StrictBool, _FLAG] = Field(
        default=False, title="Assign tasks", description="It may give tasks to agents, which wakes them."
    )
    propose_secrets: Annotated[StrictBool, _FLAG] = Field(
        default=False,
        title="Propose secrets in runs",
        description="Its model may ask a person for a secret. Its key and its run tokens may do so without this.",
    )
    trust: Annotated[Trust, Editor(Tab.ADVANCED, Control.CHOICE, _GROUP, unset="Default (standard)")] = Field(
        default=Trust.STANDARD,
        title="Trust",
        description="With low trust it runs only in a sandbox and an allowed project, and has no permission.",
    )
    projects: Annotated[list[Identifier], Editor(Tab.ADVANCED, Control.NAMES, _GROUP, rows=2)] = Field(
        default=[],
        max_length=MAX_ENTRIES,
        title="Allowed projects",
        description="Ids of the only projects whose folder and memory it may use. "
        "Standard trust with none listed has no such limit.",
    )

    @property
    def is_low_trust(self) -> bool:
        return self.trust is Trust.LOW_TRUST

    def allows(self, flag: Flag) -> bool:
        return bool(getattr(self, flag)) and not self.is_low_trust

    def keeps_within(self, other: Self) -> bool:
        """Whether it may use no project that the other may not."""
        if not (other.projects or other.is_low_trust):
            return True
        return bool(self.projects or self.is_low_trust) and {*self.projects} <= {*other.projects}

    def widened_from(self, old: Self) -> list[str]:
        """The fields that allow more than they did."""
        wider = {flag.value: getattr(self, flag) > getattr(old, flag) for flag in Flag}
        wider |= {"trust": old.is_low_trust > self.is_low_trust, "projects": not self.keeps_within(old)}
        return [name for name, is_wider in wider.items() if is_wider]
