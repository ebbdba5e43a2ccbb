"""One Paperclip agent, as its YAML editor shows it: `apiVersion: paperclip/v1`."""

from retinue.core.data.canonical import Document
from retinue.core.problems import Code, refusal
from retinue.imports.formats.claude_code import VOCABULARY
from retinue.imports.formats.fields import Fields, as_text
from retinue.imports.formats.paperclip_settings import read_adapter, read_profile, read_runtime
from retinue.imports.formats.reading import AgentReading, PresetReading, Reading
from retinue.spec.access import AccessMode


def read_tools(agent: AgentReading, tools: Fields) -> list[PresetReading]:
    """Read the agent's tool profiles and policies, and return the profiles that the document defines, as presets."""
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
    """Translate a tool profile into a preset's definition.

    An inclusion that can't be read is left out, and an exclusion that can't be read leaves the preset empty.
    """
    lists: dict[str, list[Document]] = {"include": []}
    if profile.text("defaultAction") == "allow":
        lists["include"].append({"name": "*"})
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
    """Translate a policy that restricts calls, or return None for any other.

    Conditions and selectors are left out, so the rule may cover more calls but never fewer.
    """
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


API_VERSION = "paperclip/v1"


def recognises(root: Fields) -> bool:
    return as_text(root.peek("apiVersion")).startswith("paperclip/")


def read(source: str, root: Fields) -> Reading:
    if (root.text("apiVersion"), root.text("kind").lower()) != (API_VERSION, "agent"):
        raise refusal(Code.INVALID, f"Of Paperclip's documents, only an Agent of {API_VERSION} is known.")
    spec = root.section("spec")
    config = spec.section("adapterConfig")
    instructions = spec.section("instructions")
    agent = AgentReading(
        source=source,
        format="Paperclip agent",
        name=spec.text("name"),
        description=spec.text("capabilities"),
        system_prompt=config.text("promptTemplate"),
        tools_mode=AccessMode.ALL,
        vocabulary=VOCABULARY,  # Its adapters are coding agents.
        skills=[skill_name(as_text(s.get("key") if isinstance(s, dict) else s)) for s in spec.items("skills")],
    )
    if any(isinstance(skill, dict) and skill.get("versionId") for skill in spec.items("skills")):
        agent.dropped.append("spec.skills[].versionId")
    presets = read_tools(agent, spec.section("tools")) if "tools" in spec else []
    files = {path: text for path, text in instructions.texts("files").items() if text}
    entry = instructions.text("entryFile") or "AGENTS.md"
    agent.offer("spec.instructions.files", "workspace.files", files)
    if entry in files:
        agent.offer("spec.instructions.entryFile", "instruction_files", [{"path": entry}])
    elif "instructions" in spec:
        agent.offer("spec.instructions.entryFile", "instruction_files", [{"path": entry, "required": False}])
        agent.notes.append(f"The document doesn't hold the text of {entry}. Paste it into that file.")
    instructions.ignore("mode")
    agent.offer(instructions.where("rootPath"), "workspace.root", instructions.text("rootPath"))
    read_profile(agent, spec)
    read_adapter(agent, spec, "adapterType", config)
    read_runtime(agent, spec.section("runtimeConfig"))
    agent.dropped += root.dropped()
    return Reading([agent], presets=presets)


def skill_name(key: str) -> str:
    """Return the skill's name from its key, which may be written as owner/library/name."""
    return key.removesuffix("/SKILL.md").rpartition("/")[2]
