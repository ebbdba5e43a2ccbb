"""The forms of slots, verifiers and the output filter's patterns."""

from functools import partial

from retinue.core.data.canonical import Document, Json
from retinue.spec.flows.editing import PATTERNS, slot_names, value_at
from retinue.spec.flows.names import HOST, LLM, Declared, as_map, verifier_writer
from retinue.spec.flows.slots import CONSTRAINTS, Slot, SlotType
from retinue.spec.flows.verifiers import KINDS, JwtAlgorithm
from retinue.web.flow.groups import REMOVE, RENAME, Adding, Fields, Group, bind_row, map_rows, options, text_row
from retinue.web.flow.inputs import Input, Kind, Options

_TYPES = options([kind.value for kind in SlotType])
_VERIFIER_KINDS = {"mcp_code": "Emailed code", "lookup": "Lookup", "host_jwt": "Token from the host"}
_CONSTRAINTS = (
    ("values", "Values", Kind.LINES),
    ("min_length", "Shortest", Kind.NUMBER),
    ("max_length", "Longest", Kind.NUMBER),
    ("minimum", "Minimum", Kind.NUMBER),
    ("maximum", "Maximum", Kind.NUMBER),
    ("pattern", "Pattern", Kind.LINE),
    ("schema", "Schema", Kind.JSON),
)


def writers(names: Declared) -> Options:
    own = sorted(name for name, verifier in names.verifiers.items() if verifier.get("kind") != "host_jwt")
    return [(LLM, "The model"), (HOST, "The host"), *((verifier_writer(name), f"Verifier {name}") for name in own)]


def slots_section(names: Declared) -> Group:
    def new(kind: str) -> Json:
        return {"type": kind, "set_by": []} if kind == SlotType.SUBJECT else {"type": kind}

    entries = [_slot(name, names.slots[name], names) for name in slot_names(names)]
    hint = "What a conversation holds. Each write records who wrote it, and when."
    adding = Adding("slot", new, kind_label="Type", kinds=_TYPES)
    return Group("section", ("state",), "Slots", entries, hint=hint, adding=adding)


def _slot(name: str, slot: Document, names: Declared) -> Group:
    fields = Fields(Slot, ("state", name), slot)
    kind = slot.get("type", "")
    set_by = fields.members("set_by", "Written by", writers(names))
    items: list[Input | Group] = [
        fields.input("type", "Type", Kind.CHOICE, options=_TYPES, reshapes=True),
        fields.input("description", "Description"),
        fields.input("order", "Place in lists", Kind.NUMBER, hint="Routing ignores it."),
        *(
            fields.input(key, label, how, applies=kind in CONSTRAINTS[key], wide=how in (Kind.LINES, Kind.JSON))
            for key, label, how in _CONSTRAINTS
        ),
        set_by,
    ]
    chosen = [box.part for box in set_by.items if isinstance(box, Input) and box.text == "true"]
    summary = f"{kind}, written by {', '.join(chosen) or 'nobody'}"
    return Group("entry", fields.path, name, items, summary, actions=[RENAME, REMOVE])


def verifiers_section(names: Declared) -> Group:
    entries = [_verifier(name, verifier, names) for name, verifier in sorted(names.verifiers.items())]
    adding = Adding("verifier", lambda kind: {"kind": kind}, kind_label="Kind", kinds=[*_VERIFIER_KINDS.items()])
    hint = "How code finds out who a visitor is."
    return Group("section", ("verifiers",), "Verifiers", entries, hint=hint, adding=adding)


def _verifier(name: str, verifier: Document, names: Declared) -> Group:
    path = ("verifiers", name)
    kind = str(verifier.get("kind"))
    forms = {"mcp_code": _code, "lookup": _lookup, "host_jwt": _jwt}
    items: list[Input | Group] = []
    if kind in forms:
        fields = Fields(KINDS[kind], path, verifier)
        items = [fields.input("assurance", "Assurance", wide=True), *forms[kind](fields, names)]
    written = ", ".join(as_map(verifier.get("claims" if kind == "host_jwt" else "writes"))) or "nothing"
    summary = f"{_VERIFIER_KINDS.get(kind, kind)}, writes {written}"
    return Group("entry", path, name, items, summary, actions=[RENAME, REMOVE])


def _for_slot(noun: str, value: str, taken: Json, names: Declared) -> Adding:
    return Adding(noun, lambda _: value, "Slot", options([n for n in slot_names(names) if n not in as_map(taken)]))


def _writes(fields: Fields, names: Declared) -> Group:
    adding = _for_slot("write", "result", fields.data.get("writes"), names)
    hint = "What a success puts in slots: result, result.<field> or input.<argument>."
    return fields.rows("writes", "Writes", hint, adding, text_row("Source"))


def _code(fields: Fields, names: Declared) -> list[Input | Group]:
    emails = [name for name in slot_names(names) if names.slots[name].get("type") == SlotType.EMAIL]
    limits = [
        fields.input(f"send_limits.{scope}.{key}", label, kind, hint="")
        for scope, per in (("email", "address"), ("ip", "IP"), ("session", "conversation"))
        for key, label, kind in (("max", f"Codes per {per}", Kind.NUMBER), ("per", f"Period per {per}", Kind.LINE))
    ]
    return [
        fields.input("connector", "MCP server", suggestions="servers"),
        fields.input("email_slot", "Email slot", Kind.CHOICE, options=options(emails, "None")),
        fields.input("send_tool", "Send tool"),
        fields.input("check_tool", "Check tool"),
        fields.input("input", "Code argument"),
        fields.input("max_attempts", "Attempts", Kind.NUMBER),
        fields.input("code_ttl", "Code lifetime"),
        _writes(fields, names),
        Group("part", (*fields.path, "send_limits"), "Send limits", limits, hint="Give a number with its period."),
    ]


def _lookup(fields: Fields, names: Declared) -> list[Input | Group]:
    adding = Adding("input", lambda _: "state.", "Argument")
    row = partial(bind_row, from_route=False)
    return [
        fields.input("tool", "Tool", suggestions="tools"),
        fields.input("max_attempts", "Attempts", Kind.NUMBER),
        fields.input("ip_limit.max", "Tries per IP", Kind.NUMBER, hint=""),
        fields.input("ip_limit.per", "Period per IP", Kind.LINE, hint=""),
        fields.rows("inputs", "Inputs", "The tool’s arguments.", adding, row),
        _writes(fields, names),
    ]


def _jwt(fields: Fields, names: Declared) -> list[Input | Group]:
    algorithm = fields.data.get("algorithm")
    algorithms = options([a.value for a in JwtAlgorithm], "None")
    has_key = algorithm in (JwtAlgorithm.RS256, JwtAlgorithm.ES256)
    adding = _for_slot("claim", "sub", fields.data.get("claims"), names)
    hint = "A claim’s name. For a subject, also one field a line, like id = sub."
    return [
        fields.input("algorithm", "Algorithm", Kind.CHOICE, options=algorithms, reshapes=True),
        fields.input("issuer", "Issuer"),
        fields.input("audience", "Audience"),
        fields.input("max_lifetime", "Longest lifetime"),
        *fields.credential("secret", "Shared secret", algorithm == JwtAlgorithm.HS256),
        fields.input("jwks_url", "Key set address", applies=has_key, wide=True),
        fields.input("public_key", "Or a public key", Kind.TEXT, applies=has_key, wide=True),
        fields.rows("claims", "Claims", hint, adding, text_row("Claim", Kind.CLAIMS)),
    ]


def patterns_section(document: Document) -> Group:
    rows = map_rows(PATTERNS, value_at(document, PATTERNS), text_row("RE2 pattern"))
    hint = "A match in an answer must also be in a slot that the model didn’t write, a tool result or a staff answer."
    return Group("section", PATTERNS, "Output filter", rows, hint=hint, adding=Adding("pattern", lambda _: ""))
