"""Skills and agents share one reader of front matter, and what it can't read never gives an agent more."""

import pytest

from retinue.catalog.skills.manifest import read_manifest
from retinue.imports.formats.detection import read_files


def markdown(header):
    return f"---\nname: helper\n{header}\n---\nHelp.".encode()


def agent(header):
    (found,) = read_files([("helper.md", markdown(header))]).agents
    return found


@pytest.mark.parametrize(
    "header",
    [
        *(f"description: Reads\n{space}tools: Read, Grep" for space in (" ", "    ", "\t", "\xa0", "\u200b")),
        "description: Use when: x\n tools: Read, Grep\nmodel: haiku",
        'description: "Reads"\n tools:\n   - Read\n   - Grep',
        "description: >\n  Reads\n tools: [Read, Grep]",
        "description: Reads\nskills:\n  - jam\n  tools: Read, Grep",
        "description: Reads\ntools:Read, Grep",
        "description: Reads\nTools\uff1a Read, Grep",
        "description: Reads\ntools: [Read,\nGrep",
        "description: Reads\ntools:\n* Read\n* Grep",
        "description: Reads\ntools: Read, Grep\nnever use Bash, Write",
    ],
)
def test_a_carelessly_written_list_of_tools_is_read_with_a_note(header):
    found = agent(header)
    assert (found.tools_mode, found.tools) == ("selected", ["Read", "Grep"])
    assert "line by line" in found.notes[0]


@pytest.mark.parametrize(
    "header",
    [
        "description: Reads\ntools Read, Grep",
        "description: Reads\ntools = Read",
        "description: Reads\n- tools: Read",
        "description: Reads\n tools:Read",
        "description: |\n  Reads\n  tools: Read",
        *(
            f"{above}{line}"
            for above in ("description: >\n  Reviews code.\n  ", "description: Reads\n", "description: Use when: x\n")
            for line in ("tools - Read, Grep", "tools; Read", "tools read, grep", "Tools -> Read", "tools\n  - Read")
        ),
        "description: >\n  Reviews code.\n  tools: Read",
        "description: >-\n  Reviews code.\n  Allowed tools: Read",
        "description: Reads\n  tools codebase, problems",
        'description: "Reads\n  tools: Read"',
        "description: Reads\nskills:\n  - jam\n    tools - Read",
        "tools: Read, Bash\ndescription: >\n  Reads\n  disallowedTools - Bash",
        "description: Reads\ntool: Read",
        "description: Reads\ntoosl: Read",
        "description: Reads\nsettings:\n tools: Read",
        "description: Reads\nmodel: haiku\nonly Read please",
        "description: Reads\ndisalowedTools: Bash",
        "description: Reads\ntools: Read, Bash\ndisallowedTools Bash",
    ],
)
def test_a_line_that_may_limit_tools_and_cannot_be_read_leaves_none(header):
    found = agent(header)
    assert (found.tools_mode, found.tools) == ("none", [])
    assert "so it gets none" in found.notes[-1]


@pytest.mark.parametrize(
    "header",
    [
        "description: Use when: you need\ntools and frameworks. It has these tools: all",
        "description: Reads\n# tools: Read",
        "description: >\n  Tools for builds, and other\n  tools, such as linters. Knows many\n  tools.",
        "description: Tools\nskills:\n  - tools\n  - tool-making",
        "description: Use when: x\nmcp-servers:\n  sky:\n    url: https://sky.example\n    tools: [look]",
    ],
)
def test_an_agent_that_only_speaks_of_tools_keeps_them_all(header):
    assert agent(header).tools_mode == "all"


@pytest.mark.parametrize("line", [" disallowedTools: Bash(rm *), Write", "disallowedTools: Bash(rm *) Write"])
def test_carelessly_denied_tools_are_denied(line):
    assert agent(f"description: Reads\n{line}").denied == ["Bash(rm *)", "Write"]


@pytest.mark.parametrize("key", ["color", "maxTurns", "x-owner", "paths"])
@pytest.mark.parametrize("description", ["Use when: x", "Uses colour #12", "[To be written]", "Use when: a #1"])
def test_a_skill_and_an_agent_read_the_same_description_and_the_key_after_it(description, key):
    header = f"description: {description}\n{key}: 5"
    skill, found = read_manifest(markdown(header)), agent(header)
    assert (skill.description, skill.properties) == (description, {key: "5"})
    assert found.description == description
    assert key in [*found.dropped, *(offered.written for offered in found.offered)]
