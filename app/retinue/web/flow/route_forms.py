"""The forms of routes: their gates, targets and binds."""

from pydantic import TypeAdapter, ValidationError

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path
from retinue.spec.flows.conditions import Condition, Leaf
from retinue.spec.flows.editing import new_target, route_names, slot_names, value_at
from retinue.spec.flows.gates import describe
from retinue.spec.flows.names import Declared, as_map
from retinue.spec.flows.routes import AUTH_FIELDS, TARGETS, HumanTarget, LoopTarget, RemoteTarget, Route
from retinue.web.flow.groups import REMOVE, RENAME, Action, Adding, Fields, Group, bind_row, options
from retinue.web.flow.inputs import Input, Kind
from retinue.web.flow.state_forms import writers

TARGET_TITLES = {"agent": "Sub-agent", "human": "Person", "a2a": "Remote agent", "loop": "Worker and critic"}
COMBINATORS = {"all": "All of", "any": "Any of", "not": "Not"}

_CONDITION: TypeAdapter[Condition | None] = TypeAdapter(Condition | None)
_ADDITIONS = [Action("Check of a slot", "insert", "leaf"), *(Action(t, "insert", k) for k, t in COMBINATORS.items())]
_WRAPS = [Action(f"Put inside “{title}”", "wrap", kind) for kind, title in COMBINATORS.items()]
_PRESENCE = (("", "No check"), ("true", "Set"), ("false", "Not set"))
_AUTH_KINDS = (("", "None"), ("bearer", "Bearer token"), ("api_key", "API key"), ("oauth_client_credentials", "OAuth"))


def gate_words(route: Document) -> str:
    try:
        return describe(_CONDITION.validate_python(route.get("when")))
    except ValidationError:
        return "its gate is corrected"


def target_words(route: Document) -> tuple[str, str]:
    """Describe the route's target: its kind, and which one it is."""
    kind = next((kind for kind in TARGETS if kind in route), "")
    keys = {"human": ["inbox"], "a2a": ["card_url"], "loop": ["worker", "critic"]}.get(kind, [])
    details = [route[kind]] if kind == "agent" else map(as_map(route.get(kind)).get, keys)
    return TARGET_TITLES.get(kind, "No target"), ", ".join(str(detail) for detail in details if detail)


def routes_section(document: Document, names: Declared) -> Group:
    entries = [_route(name, names, is_first=not place) for place, name in enumerate(route_names(document))]
    adding = Adding("route", new_target, kind_label="Target", kinds=[*TARGET_TITLES.items()])
    hint = "Where a request may go, in the order in which they are tried. The model never names one."
    return Group("section", ("routes",), "Routes", entries, hint=hint, adding=adding)


def _route(name: str, names: Declared, is_first: bool) -> Group:
    route = names.routes[name]
    fields = Fields(Route, ("routes", name), route)
    binds = Adding("bind", lambda _: "state.")
    items: list[Input | Group] = [
        fields.input("description", "Description", wide=True),
        _gate((*fields.path, "when"), route.get("when"), names),
        *(_target(fields, kind) for kind in TARGETS if kind in route),
        fields.input("task", "Task", Kind.TEXT, wide=True),
        fields.rows("bind", "Binds", "Values that the target gets, and that no model can change.", binds, bind_row),
    ]
    others = [kind for kind in TARGETS if [kind] != [k for k in TARGETS if k in route]]
    actions = [
        *([] if is_first else [Action("Try earlier", "raise")]),
        *(Action(f"Change target to {TARGET_TITLES[kind].lower()}", "retarget", kind) for kind in others),
        RENAME,
        REMOVE,
    ]
    gate = "always" if route.get("when") is None else f"when {gate_words(route)}"
    summary = f"{': '.join(filter(None, target_words(route)))} · {gate}"
    return Group("entry", fields.path, name, items, summary, actions=actions)


def _gate(path: Path, when: Json, names: Declared) -> Group:
    if when is None:
        return Group("part", path, "Gate", hint="With no condition, it is always open.", additions=_ADDITIONS)
    root = _condition(path, when, names)
    return Group("part", path, "Gate", [root], additions=() if root.additions else _ADDITIONS)


def _condition(path: Path, node: Json, names: Declared) -> Group:
    node = as_map(node)
    actions = [*_WRAPS, REMOVE]
    if "not" in node:
        inner = _condition((*path, "not"), node["not"], names)
        return Group("condition", path, "Not", [inner], actions=[Action("Take “Not” away", "unwrap"), *actions])
    for key, other in (("all", "any"), ("any", "all")):
        if isinstance(node.get(key), list):
            parts = [_condition((*path, key, n), part, names) for n, part in enumerate(node[key])]
            switch = Action(f"Change to “{COMBINATORS[other]}”", "switch", other)
            return Group("condition", path, COMBINATORS[key], parts, additions=_ADDITIONS, actions=[switch, *actions])
    fields = Fields(Leaf, path, node)
    # What is compared with a text slot is text, even if it looks like a number.
    is_text = names.slots.get(str(node.get("slot")), {}).get("type") in ("string", "email", "enum")
    inputs = [
        fields.input("slot", "Slot", Kind.CHOICE, options=options(slot_names(names)), hint=""),
        fields.input("set", "Is", Kind.YES_NO, options=_PRESENCE, hint=""),
        fields.input("eq", "Equals", Kind.LINE if is_text else Kind.VALUE, hint="", default=None),
        fields.input("in", "One of, by line", Kind.LINES if is_text else Kind.VALUES, hint=""),
        fields.input("provenance", "Written by", Kind.CHOICE, options=[("", "Anyone"), *writers(names)], hint=""),
        fields.input("max_age", "No older than", hint="", default="any age"),
    ]
    return Group("check", path, "Check", inputs, actions=actions)


def _target(route: Fields, kind: str) -> Group:
    path = (*route.path, kind)
    data = route.data[kind]
    items: list[Input | Group]
    if kind == "agent":
        items = [route.input("agent", "Agent", suggestions="agents", is_row=True)]
    elif kind == "human":
        fields = Fields(HumanTarget, path, data)
        items = [
            fields.input("inbox", "Inbox label"),
            fields.input("timeout", "Wait for an answer"),
            fields.members("notify", "Notify by", (("push", "Web Push"), ("slack", "Slack"), ("discord", "Discord"))),
            fields.input("transcript", "Show the conversation to the person", Kind.FLAG, hint="", wide=True),
        ]
    elif kind == "loop":
        fields = Fields(LoopTarget, path, data)
        items = [
            fields.input("worker", "Worker", suggestions="agents"),
            fields.input("critic", "Critic", suggestions="agents"),
            fields.input("max_iterations", "Iterations", Kind.NUMBER),
            fields.input("budget.seconds", "Seconds", Kind.NUMBER, default="No limit"),
            fields.input("budget.tokens", "Tokens", Kind.NUMBER, default="No limit"),
        ]
    else:
        items = [*_remote(Fields(RemoteTarget, path, data))]
    return Group("part", path, TARGET_TITLES[kind], items)


def _remote(fields: Fields) -> list[Input]:
    kind = value_at(fields.data, ("auth", "kind"))
    has = {name: kind in kinds for name, kinds in AUTH_FIELDS.items()}
    return [
        fields.input("card_url", "Card address", wide=True),
        fields.input("budget.seconds", "Seconds", Kind.NUMBER),
        fields.input("auth.kind", "Sign in with", Kind.CHOICE, options=_AUTH_KINDS, reshapes=True, hint=""),
        fields.input("auth.scheme", "Scheme", applies=any(has.values())),
        *fields.credential("auth.token", "Token", has["token"]),
        fields.input("auth.client_id", "Client id", applies=has["client_id"]),
        *fields.credential("auth.client_secret", "Client secret", has["client_secret"]),
        fields.input("auth.scopes", "Scopes", Kind.LINES, applies=has["scopes"]),
        fields.input("finish.schema", "Result schema", Kind.JSON, wide=True, hint="JSON Schema of what it returns."),
    ]
