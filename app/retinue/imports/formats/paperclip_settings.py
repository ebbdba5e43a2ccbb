"""The settings that a Paperclip agent has both in its own document and in a company's package."""

import re
from decimal import Decimal

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import format_path
from retinue.imports.formats.fields import Fields, as_text
from retinue.imports.formats.reading import AgentReading

# Its local adapters drive coding agents, which Retinue reaches through their ACP commands.
_ACP_COMMANDS: dict[str, Document] = {
    "claude_local": {"command": "claude-agent-acp"},
    "codex_local": {"command": "codex-acp"},
    "gemini_local": {"command": "gemini", "args": ["--acp"]},
    "opencode_local": {"command": "opencode", "args": ["acp"]},
}
_FLAGS = {"canCreateAgents": "create_agents", "canCreateSkills": "create_skills", "canAssignTasks": "assign_tasks"}
_ICONS = dict(
    pair.split(":")
    for pair in """bot:🤖 brain:🧠 bug:🐛 code:💻 cog:⚙️ crown:👑 eye:👁️ flame:🔥 globe:🌐 hammer:🔨 lightbulb:💡 lock:🔒
    mail:✉️ rocket:🚀 search:🔍 shield:🛡️ sparkles:✨ star:⭐ target:🎯 wrench:🔧 zap:⚡""".split()  # noqa: SIM905
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def read_profile(agent: AgentReading, profile: Fields) -> None:
    for key, path in (("role", "profile.role"), ("title", "profile.title"), ("reportsTo", "profile.reports_to")):
        agent.offer(profile.where(key), path, profile.text(key))
    icon = as_text(profile.peek("icon"))
    if icon in _ICONS or not icon.isascii():
        agent.offer(profile.where("icon"), "profile.avatar", _ICONS.get(profile.text("icon"), icon))
    if isinstance(profile.peek("appearance"), dict):
        appearance = profile.section("appearance")
        agent.offer(appearance.where("color"), "profile.color", appearance.text("color"))
    agent.offer(profile.where("metadata"), "metadata", profile.take("metadata"))
    if isinstance(cents := profile.peek("budgetMonthlyCents"), int):
        profile.ignore("budgetMonthlyCents")
        agent.offer("budgetMonthlyCents", "budget.monthly_cost", str(Decimal(cents) / 100) if cents else None)
    _permissions(agent, profile.section("permissions"))


def read_runtime(agent: AgentReading, runtime: Fields) -> None:
    heartbeat = runtime.section("heartbeat")
    if seconds := heartbeat.take("intervalSec"):
        agent.offer(heartbeat.where("intervalSec"), "heartbeat.interval", _duration(seconds))
        agent.offer(heartbeat.where("enabled"), "heartbeat.enabled", heartbeat.flag("enabled", False) or None)


def read_adapter(agent: AgentReading, holder: Fields, type_key: str, config: Fields) -> None:
    agent.model = config.text("model") or None
    efforts = ("effort", "modelReasoningEffort", "reasoningEffort")
    agent.offer(config.where(*efforts), "thinking_effort", config.text(*efforts))
    agent.offer(config.where("maxTurnsPerRun"), "budget.rounds", config.take("maxTurnsPerRun") or None)
    agent.offer(config.where("timeoutSec"), "budget.seconds", config.take("timeoutSec") or None)
    agent.offer(config.where("cwd"), "environment.cwd", config.text("cwd"))
    for name, value in Fields(config.take("env"), (*config.path, "env")).data.items():
        agent.env[name] = _variable(name, value)
    aliases = {key: key.removeprefix("access.") for key in config.data if key.startswith("access.")}
    fetched = {alias: _reference(alias, config.take(key)) for key, alias in aliases.items()}
    agent.offer(config.where("access"), "environment.secrets", fetched)
    kind = as_text(holder.peek(type_key))
    if kind not in (*_ACP_COMMANDS, "process", "http"):
        return
    holder.ignore(type_key)
    # Headers are where its credentials are, and a local adapter's command is not one that speaks ACP.
    left_out = ("headers", *(("command", "args") if kind in _ACP_COMMANDS else ()))
    extras = {key: config.take(key) for key in config.unasked() if key not in left_out}
    agent.offer(holder.where(type_key), "adapter.type", "acp" if kind in _ACP_COMMANDS else kind)
    agent.offer(format_path(config.path), "adapter.config", extras | _ACP_COMMANDS.get(kind, {}))


def _permissions(agent: AgentReading, permissions: Fields) -> None:
    for key, flag in _FLAGS.items():
        agent.offer(permissions.where(key), f"permissions.{flag}", permissions.flag(key, False) or None)
    policy = permissions.section("authorizationPolicy")
    boundary = policy.section("trustBoundary")
    presets = {permissions.text("trustPreset"), policy.text("trustPreset"), boundary.text("mode")}
    if presets - {"", "standard"} or boundary.data:  # A preset that is not known here counts as the strictest.
        agent.offer(permissions.where("trustPreset"), "permissions.trust", "low_trust")
    projects = boundary.names("projectIds")
    agent.offer(boundary.where("projectIds"), "permissions.projects", [p for p in projects if not _UUID.fullmatch(p)])
    if any(map(_UUID.fullmatch, projects)):
        agent.dropped.append(f"{boundary.where('projectIds')}, which are ids of another installation")


def _duration(seconds: Json) -> str:
    for unit, length in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if isinstance(seconds, int) and seconds % length == 0:
            return f"{seconds // length}{unit}"
    return f"{as_text(seconds)}s"


def _variable(name: str, value: Json) -> Json:
    if isinstance(value, dict):
        return as_text(value["value"]) if "value" in value else _reference(name, value)
    return as_text(value)


def _reference(name: str, value: Json) -> Document:
    """Return a reference to a secret that is named after the variable, since Paperclip's own id means nothing here."""
    is_users = isinstance(value, dict) and value.get("type") == "user_secret_ref"
    return {"user_secret" if is_users else "secret": name}
