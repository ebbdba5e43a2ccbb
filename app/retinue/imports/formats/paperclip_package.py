"""A Paperclip company package: agents/SLUG/AGENTS.md, with adapters in .paperclip.yaml."""

from collections.abc import Mapping
from posixpath import basename, dirname

from retinue.core.problems import Code, refusal
from retinue.imports.formats.claude_code import VOCABULARY
from retinue.imports.formats.fields import Fields, as_text
from retinue.imports.formats.paperclip_agent import skill_name
from retinue.imports.formats.paperclip_settings import read_adapter, read_profile, read_runtime
from retinue.imports.formats.reading import AgentReading, Reading
from retinue.spec.access import AccessMode

_OTHER_FILES = ("COMPANY.md", "TEAM.md", "PROJECT.md", "TASK.md")


def is_sidecar(root: Fields) -> bool:
    return as_text(root.peek("schema")).startswith("paperclip/")


def is_entry(source: str) -> bool:
    return basename(source).lower() == "agents.md"


def recognises(source: str, head: Fields) -> bool:
    by_name = "name" in head and (is_entry(source) or basename(source) in _OTHER_FILES)
    return by_name or "reportsTo" in head or as_text(head.peek("schema")).startswith("agentcompanies/")


def read(source: str, head: Fields, body: str, sidecar: Fields, beside: Mapping[str, str]) -> Reading:
    """Read one agent of a package. `beside` has the other Markdown files of its folder, such as SOUL.md."""
    if basename(source) in _OTHER_FILES or head.text("kind") not in ("", "agent"):
        raise refusal(Code.INVALID, "Of a Paperclip package, only the agents and the skills are imported.")
    slug = head.text("slug") or basename(dirname(source))
    agent = AgentReading(
        source=source,
        format="Paperclip package",
        name=head.text("name") or slug,
        id_hint=slug,
        aliases=[slug],
        description=head.text("description", "capabilities") or head.text("title"),
        system_prompt=body,
        tools_mode=AccessMode.ALL,
        vocabulary=VOCABULARY,  # Its adapters are coding agents.
        skills=[skill_name(key) for key in head.names("skills")],
    )
    agent.offer("the files beside it", "workspace.files", dict(beside))
    agent.offer("the files beside it", "instruction_files", [{"path": path} for path in beside])
    own = Fields(sidecar.section("agents").data.get(slug), (".paperclip.yaml",))
    for profile in (head, own):
        read_profile(agent, profile)
    read_adapter(agent, own.section("adapter"), "type", own.section("adapter").section("config"))
    read_runtime(agent, own.section("runtime"))
    variables = own.section("inputs").section("env")
    for name in variables.data:
        variable = variables.section(name)
        default = variable.text("default")
        is_secret = variable.text("kind") == "secret"
        variable.ignore("requirement", "description")
        if is_secret or default:
            agent.env.setdefault(name, {"secret": name} if is_secret else default)
    head.ignore("schema")
    agent.dropped = head.dropped() + own.dropped()
    return Reading([agent])
