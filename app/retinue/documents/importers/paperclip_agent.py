"""One Paperclip agent, as its YAML editor shows it: `apiVersion: paperclip/v1`."""

from decimal import Decimal

from retinue.core.canonical import Json
from retinue.core.problems import Code, refusal
from retinue.documents.importers.claude_code import VOCABULARY
from retinue.documents.importers.fields import Fields, as_text
from retinue.documents.importers.reading import AgentReading, Reading
from retinue.spec.access import AccessMode

API_VERSION = "paperclip/v1"


def recognises(root: Fields) -> bool:
    return as_text(root.peek("apiVersion")).startswith("paperclip/")


def read(source: str, root: Fields) -> Reading:
    if (root.text("apiVersion"), root.text("kind").lower()) != (API_VERSION, "agent"):
        raise refusal(Code.INVALID, f"Of Paperclip's documents, only an Agent of {API_VERSION} is known.")
    spec = root.section("spec")
    config, instructions = spec.section("adapterConfig"), spec.section("instructions")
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
    if "tools" in spec:
        profiles = spec.section("tools").sections("profiles")
        keys = [
            profile.text("profileKey") or profile.section("configuration").text("profileKey") for profile in profiles
        ]
        agent.tools_mode = AccessMode.SELECTED
        agent.offer("spec.tools.profiles", "tools.presets", list(filter(None, keys)))
    files = {path: text for path, text in instructions.texts("files").items() if text}
    entry = instructions.text("entryFile") or "AGENTS.md"
    agent.offer("spec.instructions.files", "workspace.files", files)
    if entry in files:
        agent.offer("spec.instructions.entryFile", "instruction_files", [{"path": entry}])
    elif "instructions" in spec:
        agent.notes.append(f"The document doesn't hold the text of {entry}. Paste it into the instructions.")
    instructions.ignore("mode")
    read_settings(agent, spec, config)
    agent.dropped += root.dropped()
    return Reading([agent])


def skill_name(key: str) -> str:
    """Keys are written owner/library/name too."""
    return key.removesuffix("/SKILL.md").rpartition("/")[2]


def read_settings(agent: AgentReading, profile: Fields, config: Fields) -> None:
    """What a package has too. `config` is the adapter's."""
    agent.model = config.text("model") or None
    efforts = ("effort", "modelReasoningEffort", "reasoningEffort")
    agent.offer(config.where(*efforts), "thinking_effort", config.text(*efforts))
    agent.offer(config.where("maxTurnsPerRun"), "budget.rounds", config.take("maxTurnsPerRun") or None)
    agent.offer(config.where("timeoutSec"), "budget.seconds", config.take("timeoutSec") or None)
    for name, value in Fields(config.take("env"), (*config.path, "env")).data.items():
        agent.env[name] = _variable(name, value)
    for key, path in (("role", "profile.role"), ("title", "profile.title"), ("reportsTo", "profile.reports_to")):
        agent.offer(profile.where(key), path, profile.text(key))
    agent.offer(profile.where("metadata"), "metadata", profile.take("metadata"))
    if isinstance(cents := profile.peek("budgetMonthlyCents"), int):
        profile.ignore("budgetMonthlyCents")
        agent.offer("budgetMonthlyCents", "budget.monthly_cost", str(Decimal(cents) / 100) if cents else None)


def _variable(name: str, value: Json) -> Json:
    """A reference has an id that means nothing here, so the secret goes by the variable's name."""
    if isinstance(value, dict):
        return as_text(value["value"]) if "value" in value else {"secret": name}
    return as_text(value)
