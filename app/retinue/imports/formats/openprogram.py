"""OpenProgram's agent.json. Schema 2 has our own shape. In schema 1 an empty list of skills or servers means all."""

from posixpath import basename

from retinue.core.data.canonical import Document
from retinue.core.problems import Code, refusal
from retinue.imports.formats.claude_code import VOCABULARY
from retinue.imports.formats.fields import Fields
from retinue.imports.formats.reading import AgentReading, Reading

_OF_THE_SERVER = ("revision", "created_at", "updated_at")
_TELLTALES = (*_OF_THE_SERVER, "default", "identity", "session_scope", "session_idle_minutes", "session_daily_reset")
_LEGACY_SPACE = "shared:legacy_global"
_SCOPES = {"per-account-channel-peer": "per-channel-peer"}


def recognises(source: str, root: Fields) -> bool:
    if not ("name" in root or "id" in root) or not any(
        key in root for key in ("model", "tools", "system_prompt", "skills", "identity")
    ):
        return False
    tools = root.peek("tools")
    return (
        any(key in root for key in _TELLTALES)
        or (isinstance(tools, dict) and tools.get("mode") == "automatic")
        or root.peek("schema_version") == 1
        or (basename(source).lower() == "agent.json" and "schema_version" not in root)
    )


def read(source: str, root: Fields) -> Reading:
    version = root.text("schema_version").removesuffix(".0") or "1"
    if version not in ("1", "2"):
        raise refusal(Code.INVALID, "Only 1 and 2 are known.", "schema_version")
    agent = AgentReading(
        source=source,
        format=f"OpenProgram, schema {version}",
        name=root.text("name") or root.text("id"),
        id_hint=root.text("id"),
        aliases=[root.text("id")],
        description=root.text("description"),
        model=_model(root),
        system_prompt=root.text("system_prompt"),
        vocabulary=VOCABULARY | {"list": ("list_files",)},
    )
    agent.offer("thinking_effort", "thinking_effort", root.text("thinking_effort"))
    agent.offer("tools", "tools", _tools(root.section("tools")))
    for name, lists in (("skills", ("categories",)), ("mcp", ("required",))):
        agent.offer(name, name, _selection(root.section(name), lists, version == "1"))
    agent.offer("memory", "memory", _memory(root, version == "1"))
    for name in ("context", "instruction_files", "budget", "metadata"):
        agent.offer(name, name, root.take(name))
    identity = root.section("identity")
    scope = root.text("session_scope")
    idle = root.take("session_idle_minutes")
    agent.offer("identity.name", "profile.display", identity.text("name"))
    agent.offer("identity.mention_patterns", "profile.mention_patterns", identity.items("mention_patterns"))
    agent.offer("session_scope", "context.session_scope", _SCOPES.get(scope, scope).replace("-", "_"))
    agent.offer("session_idle_minutes", "context.idle_reset", f"{idle}m" if idle else None)
    agent.offer("session_daily_reset", "context.daily_reset", root.text("session_daily_reset"))
    root.ignore(*_OF_THE_SERVER)
    agent.dropped = root.dropped()
    return Reading([agent])


def _model(root: Fields) -> str | None:
    if not isinstance(root.peek("model"), dict):
        return root.text("model") or None
    provider, model = (root.section("model").text(key) for key in ("provider", "id"))
    return f"{provider}/{model}".removeprefix("/") if model else None


def _tools(tools: Fields) -> Document:
    fields = _selection(tools, (), True)
    fields["presets"] = tools.names("presets", "preset")
    if not tools.text("mode") and fields["mode"] == "all" and fields["presets"]:
        fields["mode"] = "selected"
    return fields | {"web_search": tools.flag("web_search", False)}


def _selection(section: Fields, lists: tuple[str, ...], is_legacy: bool) -> Document:
    fields: Document = {key: section.names(key) for key in ("allowed", "disabled", *lists)}
    mode = section.text("mode").replace("automatic", "all")
    if is_legacy and "*" in fields["disabled"]:
        return {"mode": "none"}
    return fields | {"mode": mode or ("selected" if fields["allowed"] or fields.get("categories") else "all")}


def _memory(root: Fields, is_legacy: bool) -> Document:
    if is_legacy and "memory" not in root:
        return {"mode": "read_write", "read_spaces": [_LEGACY_SPACE], "write_space": _LEGACY_SPACE}
    memory = root.section("memory")
    spaces = {"legacy_global": _LEGACY_SPACE}
    fields = {
        "mode": memory.text("mode"),
        "read_spaces": [spaces.get(space, space) for space in memory.names("read_spaces")],
        "write_space": spaces.get(written := memory.text("write_space"), written),
        "required": memory.flag("required", False),
    }
    return {key: value for key, value in fields.items() if value}
