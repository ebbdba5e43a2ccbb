"""One Paperclip agent, as its YAML editor shows it: `apiVersion: paperclip/v1`."""

from retinue.core.problems import Code, refusal
from retinue.imports.formats.claude_code import VOCABULARY
from retinue.imports.formats.fields import Fields, as_text
from retinue.imports.formats.paperclip_settings import read_adapter, read_profile, read_runtime
from retinue.imports.formats.paperclip_tools import read_tools
from retinue.imports.formats.reading import AgentReading, Reading
from retinue.spec.access import AccessMode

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
    """Keys are written owner/library/name too."""
    return key.removesuffix("/SKILL.md").rpartition("/")[2]
