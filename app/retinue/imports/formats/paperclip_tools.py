"""A Paperclip agent's tool profiles, which are presets here, and its policies."""

from retinue.core.data.canonical import Document
from retinue.imports.formats.fields import Fields, as_text
from retinue.imports.formats.reading import AgentReading, PresetReading
from retinue.spec.access import AccessMode


def read_tools(agent: AgentReading, tools: Fields) -> list[PresetReading]:
    """Returns the profiles that the document defines."""
    keys = []
    presets = []
    for profile in tools.sections("profiles"):
        profile.ignore("updateSharedDefinition")
        defined = profile.section("configuration")
        if key := profile.text("profileKey") or defined.text("profileKey"):
            keys.append(key)
            if "entries" in defined:
                presets.append(PresetReading(source=agent.source, name=key, definition=_definition(agent, defined)))
    agent.tools_mode = AccessMode.SELECTED
    agent.offer(tools.where("profiles"), "tools.presets", keys)
    rules = (_rule(policy.section("configuration")) for policy in tools.sections("policies"))
    agent.offer(tools.where("policies"), "tools.policies", list(filter(None, rules)))
    return presets


def _definition(agent: AgentReading, profile: Fields) -> Document:
    """What can't be read is left out of what it includes, and an exclusion that can't be read leaves it empty."""
    lists: dict[str, list[Document]] = {"include": [{"name": "*"}] * (profile.text("defaultAction") == "allow")}
    is_usable = profile.text("status") in ("", "active")
    for entry in profile.sections("entries"):
        effect = "include" if entry.text("effect") in ("", "include") else "exclude"
        if effect == "include" and entry.peek("conditions"):
            agent.notes.append(f"{entry.where('conditions')} can't be kept, so its preset leaves that tool out.")
        elif as_text(entry.peek("selectorType")) == "tool_name" and entry.text("toolName"):
            entry.ignore("selectorType")
            lists.setdefault(effect, []).append({"name": entry.text("toolName")})
        elif effect == "exclude":
            is_usable = False
            agent.notes.append(f"{entry.where('selectorType')} excludes tools by ids, so its preset arrives empty.")
    description = profile.text("description") or profile.text("name")
    profile.ignore("name", "profileKey")
    return {key: value for key, value in {"description": description, **(lists if is_usable else {})}.items() if value}


def _rule(policy: Fields) -> Document | None:
    """Only those that restrict. With conditions or selectors left out, a rule covers more calls and never fewer."""
    action = as_text(policy.peek("policyType"))
    if action not in ("block", "require_approval", "rate_limit") or policy.peek("enabled") is False:
        return None
    policy.ignore("policyType", "enabled", "name")
    selectors = policy.section("selectors")
    selectors.ignore("agentId", "agentIds")
    tools = [*selectors.names("toolName"), *selectors.names("toolNames")] or ["*"]
    rule: Document = {"tools": tools, "action": action, "reason": policy.text("description")[:500]}
    if action == "rate_limit":
        config = policy.section("config")
        rate = config.section("rateLimit") if "rateLimit" in config else config
        rule["rate"] = {"max": rate.take("limit"), "per": f"{rate.text('windowSeconds')}s"}
    return rule
