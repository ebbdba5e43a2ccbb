"""Who may point an agent at an outside harness."""

from collections.abc import Iterator

from retinue.core.actor import Actor, Permission
from retinue.core.problems import Code, Problem, Refused
from retinue.spec.adapter import AdapterType
from retinue.spec.config import AgentConfig


def check_adapter(actor: Actor, before: AgentConfig | None, after: AgentConfig) -> None:
    """Anyone who edits may keep a harness as it is, or go back to the built-in loop."""
    if not after.adapter.is_outside or actor.may(Permission.ADMINISTER):
        return
    faults = (_command if after.adapter.type.runs_command else _service)(before or AgentConfig(), after)
    if problems := [Problem(Code.FORBIDDEN, f"Only an admin can {what}.", path) for path, what in faults]:
        raise Refused(*problems)


def _command(before: AgentConfig, after: AgentConfig) -> Iterator[tuple[str, str]]:
    if not after.adapter.config.get("command"):
        return
    if before.adapter != after.adapter:
        path = "adapter.type" if before.adapter.config == after.adapter.config else "adapter.config"
        yield path, "set or change a command that the server runs"
        return
    for field in ("project", "cwd", "profile"):  # `make` in another folder is another command.
        if getattr(before.environment, field) != getattr(after.environment, field):
            yield f"environment.{field}", "change where an adapter's command runs"


def _service(before: AgentConfig, after: AgentConfig) -> Iterator[tuple[str, str]]:
    old = before.adapter.config if before.adapter.type is AdapterType.HTTP else {}
    new = after.adapter.config
    if new.get("allow_private") and not (old.get("allow_private") and old.get("url") == new.get("url")):
        yield "adapter.config.allow_private", "set an address on a private network"
    if new.get("secret") and before.adapter.type is not AdapterType.HTTP:
        yield "adapter.type", "send an agent's variables and its run token to a service"
