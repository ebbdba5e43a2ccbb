"""Writes the files that are derived from the code. With --check, fails if one of them is out of date."""

import json
import re
import sys
from pathlib import Path

from retinue.core.settings import Settings
from retinue.runtime.events import PAYLOADS
from retinue.spec.config import NamedConfig
from retinue.spec.fields import FIELDS
from retinue_graph.framework.derive import summary
from retinue_graph.schema import schema

ROOT = Path(__file__).resolve().parents[1]


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def type_of(node: dict, definitions: dict) -> str:
    if "$ref" in node:
        return type_of(definitions[node["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in node:
        return type_of(node["anyOf"][0], definitions)
    if "enum" in node:
        return ", ".join(f"`{choice}`" for choice in node["enum"])
    if "properties" in node:
        return f"`{{{', '.join(node['properties'])}}}`"
    if "minimum" in node:
        return f"{node['minimum']:,} to {node['maximum']:,}"
    size = node.get("maxLength") or node.get("maxItems") or node.get("maxProperties")
    name = {"string": "text", "object": "map", "array": "list"}.get(node["type"], node["type"])
    if "items" in node:
        name += f" of {type_of(node['items'], definitions).partition(', up to')[0]}"
    return f"{name}, up to {size:,}" if size else name


def fields() -> str:
    root = NamedConfig.model_json_schema()
    rows = []
    for field in FIELDS.values():
        node = root
        for step in field.path:
            node = root["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
            node = node["properties"][step]
        default = (field.editor.unset or "Required") if field.default is None else f"`{json.dumps(field.default)}`"
        rows.append(
            [f"`{field.name}`", type_of(node, root["$defs"]), default, field.editor.tab.label, field.info.description]
        )
    return table(["Field", "Type", "Default", "Tab", "Meaning"], rows)


def events() -> str:
    rows = [
        [
            f"`{kind}`",
            summary(payload),
            "<br>".join(f"`{name}`: {info.description}" for name, info in payload.model_fields.items()),
        ]
        for kind, payload in PAYLOADS.items()
    ]
    return table(["Kind", "Meaning", "Data"], rows)


def settings() -> str:
    rows = [[f"`RETINUE_{name.upper()}`", info.description] for name, info in Settings.model_fields.items()]
    return table(["Variable", "Meaning"], rows)


def with_table(path: str, content: str) -> tuple[str, str]:
    text = (ROOT / path).read_text(encoding="utf-8")
    marked = r"(?s)(<!-- generated -->\n).*(<!-- end generated -->)"
    return path, re.sub(marked, lambda found: f"{found[1]}{content}\n{found[2]}", text)


def main() -> None:
    files = [
        ("graph/retinue_graph/schema.graphql", f"{schema.as_str()}\n"),
        with_table("docs/fields.md", fields()),
        with_table("docs/runs.md", events()),
        with_table("docs/operations.md", settings()),
    ]
    for path, text in files:
        file = ROOT / path
        if file.exists() and file.read_text(encoding="utf-8") == text:
            continue
        if "--check" in sys.argv:
            sys.exit(f"{path} is out of date. Run: .venv/bin/python scripts/generate.py")
        file.write_text(text, encoding="utf-8")


main()
