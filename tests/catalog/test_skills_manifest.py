from pathlib import Path

import pytest

from retinue.catalog.skills.folder import read_folder
from retinue.catalog.skills.manifest import read_manifest
from retinue.core.problems import Refused

SAMPLES = Path(__file__).parent / "skill_samples"
JAM = (SAMPLES / "c01-jam-making/SKILL.md").read_bytes()


def described(header):
    return read_manifest(f"---\nname: a\n{header}\nlicense: MIT\n---\nBody".encode())


@pytest.mark.parametrize(
    "content", [JAM, b"\xef\xbb\xbf" + JAM, b"\n" + JAM, *(JAM.replace(b"\n", end) for end in (b"\r\n", b"\r", b" \n"))]
)
def test_a_skill_that_breaks_the_format_loads_with_warnings(content):
    folder = read_folder([("c01-jam-making/SKILL.md", content)])
    manifest = folder.manifest
    assert (folder.name, manifest.name) == ("jam-making", "Jam Making")
    assert manifest.description == "Scales jam recipes. Use when fruit weight changes."
    assert manifest.body == "Keep sugar at three quarters of the fruit weight."
    assert manifest.allowed_tools == ["Read", "Bash(bc:*)"]
    assert manifest.properties == {"version": "1.0", "tags": "[kitchen, preserves]", "metadata": "jars:\n  small: 6"}
    assert [warning.split()[-1] for warning in folder.warnings] == ["tags.", "hyphens.", '"c01-jam-making".']


def test_a_skill_without_a_body_loads_with_a_warning():
    folder = read_folder([("c02-knot-guide/SKILL.md", (SAMPLES / "c02-knot-guide/SKILL.md").read_bytes())])
    assert (folder.name, folder.manifest.body) == ("c02-knot-guide", "")
    assert folder.warnings == ["SKILL.md has no body, so there are no instructions to load."]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use when: fruit is ripe", "Use when: fruit is ripe"),
        ("Examples: one\nuser: two\nContext: three", "Examples: one user: two Context: three"),
        ('"Says "hello" back"', 'Says "hello" back'),
        ("*Always* use this", "*Always* use this"),
        ("[To be written]", "[To be written]"),
        ("no", "no"),
        ("Uses colour #12 and others", "Uses colour #12 and others"),
        ('"A NUL \\0"', "A NUL \ufffd"),
    ],
)
def test_a_description_is_read_as_it_was_meant(written, read):
    manifest = described(f"description: {written}")
    assert (manifest.description, manifest.properties) == (read, {"license": "MIT"})


def test_a_rule_in_the_body_and_its_line_ends_are_kept():
    assert read_manifest(b"---\r\nname: a\r\n---\r\n\r\n  One\r\n---\r\nTwo\r\n").body == "  One\r\n---\r\nTwo"


def test_aliases_and_nesting_are_never_expanded():
    levels = "".join(f"\nk{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]" for n in range(30))
    assert len(str(described(f"k0: &k0 x{levels}"))) < 5_000
    assert described(f"description: Deep\nmetadata: {'[' * 2_000}").description == "Deep"
    with pytest.raises(Refused, match="limit for front matter"):
        described(f"k: &k {'x' * 20_000}" + "".join(f"\nk{n}: *k" for n in range(100)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"---\nname: a\nBody", "never ends"),
        (b"One\ncaf\xe9", "UTF-8 at line 2"),
        ("a".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_says_why(content, message):
    with pytest.raises(Refused, match=message):
        read_manifest(content)


def test_the_outermost_manifest_marks_the_folder():
    paths = ["r/jam/SKILL.MD", "r/jam/a/SKILL.md", "r/README.md", "r/jam/.DS_Store", "__MACOSX/r/._jam", "r\\jam\\b.md"]
    folder = read_folder((path, b"Only a body") for path in paths)
    assert (folder.name, sorted(folder.files)) == ("jam", ["a/SKILL.md", "b.md"])
    assert len(folder.warnings) == 5
