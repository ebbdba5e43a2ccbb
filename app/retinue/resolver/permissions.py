"""What an agent's trust, its maker and its users' own secrets mean for its readiness."""

from retinue.agents.makers import made_by, outgrown
from retinue.agents.trust import trust_problems
from retinue.catalog.current import Catalog
from retinue.core.db import Session
from retinue.core.globs import Globs
from retinue.core.paths import format_path
from retinue.core.problems import Code
from retinue.resolver.readiness import Readiness
from retinue.spec.config import AgentConfig
from retinue.spec.permissions import Flag

TOOL_FLAGS = {
    "create_agent": Flag.CREATE_AGENTS,
    "create_skill": Flag.CREATE_SKILLS,
    "propose_secret": Flag.PROPOSE_SECRETS,
}


def check_permissions(
    session: Session, catalog: Catalog, config: AgentConfig, agent_key: int | None, readiness: Readiness
) -> None:
    readiness.blockers += trust_problems(catalog, config)
    for name in config.permissions.projects:
        if name not in catalog.projects:
            readiness.warn(Code.MISSING_REFERENCE, f'There is no project "{name}".', "permissions.projects")
    if agent_key:
        readiness.blockers += outgrown(session, catalog.remember("makers", lambda: made_by(session)), agent_key, config)
    if config.heartbeat.enabled or config.publish.origins or config.publish.a2a.enabled:
        message = "No person starts a heartbeat's run or a visitor's, so those will be refused for want of this secret."
        for at in config.environment.user_bindings():
            readiness.warn(Code.MISSING_REFERENCE, message, format_path(("environment", *at)))


def permission_tool_names(config: AgentConfig, calls_tools: bool) -> list[str]:
    """They come with the flags, beside the catalog's tools."""
    allowed = [name for name, flag in TOOL_FLAGS.items() if calls_tools and config.permissions.allows(flag)]
    return [name for name in allowed if name not in Globs(config.tools.disabled)]
