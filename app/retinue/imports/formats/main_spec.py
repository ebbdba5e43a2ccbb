"""The agent spec that keeps its model, instructions and tools in a `main` section."""

from posixpath import basename, splitext

from retinue.imports.formats.fields import Fields
from retinue.imports.formats.reading import AgentReading, Reading

# These sections have the same name and shape in our own config.
_SECTIONS = ("profile", "scope", "state", "verifiers", "router", "routes", "finish", "publish")


def recognises(root: Fields) -> bool:
    main = root.peek("main")
    return isinstance(main, dict) and bool({"model", "instructions", "tools", "skills", "budget"} & main.keys())


def read(source: str, root: Fields) -> Reading:
    main = root.section("main")
    stem = splitext(basename(source))[0]
    instructions = main.section("instructions")
    agent = AgentReading(
        source=source,
        format="Agent spec",
        name=root.text("name") or Fields(root.peek("profile")).text("display") or stem,
        aliases=[root.text("id"), stem],  # The spec has no id of its own, so routes can only mean the file.
        description=root.text("description"),
        model=main.text("model") or None,
        system_prompt=instructions.text("orchestration"),
        skills=main.names("skills"),
    )
    agent.select(main.names("tools"))
    agent.offer("main.instructions.response", "response_instructions", instructions.text("response"))
    agent.offer("main.tool_resources", "tools.resources", main.take("tool_resources"))
    agent.offer("main.budget", "budget", main.take("budget"))
    for name in _SECTIONS:
        section = dict(Fields(root.take(name), (name,)).data)
        if name == "publish":
            agent.offer("publish.budget", "budget", section.pop("budget", None))
        agent.offer(name, name, section)
    agent.dropped = root.dropped()
    return Reading([agent])
