"""A value other than the default for every field. A test fails when a new field is not here."""

from pydantic.alias_generators import to_camel

from retinue.spec.fields import FIELDS
from retinue.spec.patch import assemble, leaves

AWKWARD = "<script>alert(1)</script> <b>&amp;</b> \"q\" 'a' {{ 7*7 }} 🙂 日本語 مرحبا שלום"


def every_field(model, folder):
    return {
        "name": "Everything",
        "description": "\n  Leading line end, and a trailing space ",
        "model": model,
        "thinking_effort": "high",
        "tools": {
            "mode": "selected",
            "allowed": ["calculator", "read_*"],
            "presets": ["readers"],
            "disabled": ["shell"],
            "web_search": True,
            "resources": {
                "refund": {"bind": {"order_id": {"const": None}}, "permission": "always_ask", "approval_timeout": "5m"}
            },
            "policies": [
                {
                    "tools": ["*"],
                    "action": "rate_limit",
                    "when": [{"argument": "a.b", "op": "eq", "value": None}],
                    "rate": {"max": 2, "per": "1m"},
                    "reason": "Slowly",
                }
            ],
        },
        "skills": {
            "mode": "selected",
            "allowed": ["jam"],
            "categories": ["food"],
            "disabled": ["x*"],
            "pins": {"jam": 2},
        },
        "mcp": {"mode": "selected", "allowed": ["orders"], "disabled": ["mail"], "required": ["orders"]},
        "memory": {"mode": "read_only", "read_spaces": ["shared:team"], "write_space": "shared:team", "required": True},
        "context": {"history": "inherit"},
        "environment": {
            "project": "orchard",
            "profile": "sandbox",
            "cwd": str(folder),
            "env": {"UNITS": "metric", "TOKEN": {"secret": "crates", "version": 2}},
            "secrets": {"LEDGER": {"secret": "ledger"}},
        },
        "system_prompt": "Windows\r\nlines\r\n\r\nand one of\nUnix\rand Mac",
        "response_instructions": AWKWARD,
        "instruction_files": [{"path": "AGENTS.md"}, {"path": "guides/tone.md", "required": False}],
        "workspace": {"root": str(folder), "files": {"AGENTS.md": "\r\nEntry\r\n", "guides/tone.md": ""}},
        "budget": {"rounds": 3, "seconds": 90, "tokens": 5000},
        "metadata": {"snake_key": [1, 1.5, None, True], "camelKey": {"": "é"}, "big": 2**60},
    }


def as_changes(document):
    """The document as GraphQL's `AgentChanges`."""

    def convert(path, value):
        field = FIELDS.get(path)
        if field is None:
            return (*map(to_camel, path[:-1]), path[-1]), value
        if field.name == "tools.policies":
            value = [
                rule | {"action": rule["action"].upper(), "when": [c | {"op": c["op"].upper()} for c in rule["when"]]}
                for rule in value
            ]
        return tuple(map(to_camel, path)), value.upper() if field.choices else value

    return assemble(dict(convert(path, value) for path, value in leaves(document).items()))
