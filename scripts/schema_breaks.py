"""Fails if the GraphQL schema breaks a client of a release in a way that the changelog doesn't name.

A break is named by what it is about, in backticks, in a section newer than that release: `Type`, `Type.field` or
`Type.field(argument:)`. Each release keeps its schema as `tests/kept/VERSION.graphql`.
"""

import re
import sys
from pathlib import Path

from graphql import build_schema, find_breaking_changes, find_dangerous_changes

_SUBJECT = re.compile(r"\w+\.\w+(?:\(\w+:\))?|@\w+")
_BEFORE_A_NAME = re.compile(r"^Standard scalar ")


def breaks(released: str, current: str) -> list[str]:
    """Another default counts too: a client that leaves the value out gets another result."""
    old = build_schema(released)
    new = build_schema(current)
    defaults = [change for change in find_dangerous_changes(old, new) if "DEFAULT_VALUE_CHANGE" in change.type.name]
    return [change.description for change in [*find_breaking_changes(old, new), *defaults]]


def subject_of(description: str) -> str:
    found = _SUBJECT.search(description)
    return found[0] if found else _BEFORE_A_NAME.sub("", description).split()[0]


def main(root: Path) -> None:
    current = (root / "graph/retinue_graph/schema.graphql").read_text(encoding="utf-8")
    changelog = (root / "CHANGELOG.md").read_text(encoding="utf-8")
    releases = sorted((root / "tests/kept").glob("*.graphql"))
    if not releases:
        sys.exit("tests/kept holds no released schema to compare with.")
    unnamed = []
    for release in releases:
        since = changelog.partition(f"\n## {release.stem}\n")[0]
        for description in breaks(release.read_text(encoding="utf-8"), current):
            if f"`{subject_of(description)}`" not in since:
                unnamed.append(f"Against {release.stem}: {description} Name `{subject_of(description)}`.")
    if unnamed:
        sys.exit("\n".join(["CHANGELOG.md gives no upgrade step for these breaks of the schema:", *unnamed]))


main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1])
