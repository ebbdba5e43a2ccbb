from fnmatch import fnmatchcase
from itertools import product

import pytest

from retinue.core.data.paths import format_path
from retinue.spec import authority
from retinue.spec.authority import excesses, starting_point
from retinue.spec.config import AgentConfig
from retinue.spec.fields import FIELDS
from retinue.spec.patch import Patch, leaves
from tests.support.everything import every_field

BLOCK = {"tools": ["refund"], "action": "block"}
BOUND = {"refund": {"bind": {"shop": {"const": 1}}, "permission": "always_ask"}}
MAKER = {
    "model": "p:small",
    "tools": {
        "mode": "selected",
        "allowed": ["order_*", "refund"],
        "presets": ["readers"],
        "disabled": ["order_delete"],
        "resources": BOUND,
        "policies": [BLOCK],
    },
    "skills": {"mode": "selected", "allowed": ["jam*"], "categories": ["food"], "disabled": ["x*"], "pins": {"jam": 2}},
    "mcp": {"mode": "selected", "allowed": ["orders"], "disabled": ["mail"]},
    "memory": {"mode": "read_write", "read_spaces": ["self", "shared:team"]},
    "environment": {"project": "a", "profile": "sandbox", "env": {"UNITS": "metric", "TOKEN": {"secret": "t"}}},
    "budget": {"rounds": 8, "seconds": 60, "tokens": 1000, "monthly_cost": "5", "monthly_tokens": 9000},
    "heartbeat": {"enabled": True, "interval": "1h"},
    "permissions": {"create_agents": True, "projects": ["a", "b"]},
}


def beyond(changes, maker=MAKER):
    maker = AgentConfig.model_validate(maker)
    new = AgentConfig.model_validate(Patch(leaves(changes)).apply(starting_point(maker)))
    return [format_path(path) for path, _ in excesses(new, maker)]


STRONGER = [
    ("model", {"model": "p:large"}),
    ("tools.mode", {"tools": {"mode": "all"}, "mcp": {"mode": "none"}}),
    ("tools.allowed", {"tools": {"allowed": ["shell"]}}),
    ("tools.allowed", {"tools": {"allowed": ["order*"]}}),
    ("tools.presets", {"tools": {"presets": ["readers", "writers"]}}),
    ("tools.presets", {"tools": {"presets": []}}),
    ("tools.allowed", {"tools": {"mode": "none", "allowed": ["orders__cancel"]}}),
    ("mcp.allowed", {"mcp": {"allowed": ["orders__cancel"]}}),
    ("mcp.limited", {"mcp": {"limited": []}, "tools": {"allowed": ["refund"]}}),
    ("tools.disabled", {"tools": {"disabled": []}}),
    ("tools.web_search", {"tools": {"web_search": True}}),
    ("tools.resources", {"tools": {"resources": {}}}),
    ("tools.resources", {"tools": {"resources": {"refund": BOUND["refund"] | {"bind": {"shop": {"const": True}}}}}}),
    ("tools.resources", {"tools": {"resources": BOUND | {"order_get": {"permission": "always_allow"}}}}),
    ("tools.policies", {"tools": {"policies": []}}),
    ("tools.policies", {"tools": {"policies": [BLOCK, {"tools": ["*"], "action": "allow"}]}}),
    ("skills.mode", {"skills": {"mode": "all"}}),
    ("skills.allowed", {"skills": {"allowed": []}}),
    ("skills.categories", {"skills": {"categories": []}}),
    ("skills.disabled", {"skills": {"disabled": ["xy"]}}),
    ("skills.pins", {"skills": {"pins": {}}}),
    ("mcp.mode", {"mcp": {"mode": "all"}}),
    ("mcp.allowed", {"mcp": {"allowed": ["orders", "bank"]}}),
    ("memory.read_spaces", {"memory": {"mode": "read_only", "read_spaces": ["shared:board"]}}),
    (
        "memory.write_space",
        {"memory": {"mode": "read_write", "read_spaces": ["shared:team"], "write_space": "shared:team"}},
    ),
    ("context.history", {"context": {"history": "inherit"}}),
    ("workspace.root", {"workspace": {"root": "/srv"}}),
    ("environment.project", {"environment": {"project": "b"}}),
    ("environment.profile", {"environment": {"profile": None}}),
    ("environment.cwd", {"environment": {"cwd": "/srv"}}),
    ("environment.env", {"environment": {"env": MAKER["environment"]["env"]}}),
    ("environment.secrets", {"environment": {"secrets": {"T": {"user_secret": "t"}}}}),
    ("adapter.type", {"adapter": {"type": "process"}}),
    ("adapter.config", {"adapter": {"config": {"command": "make"}}}),
    ("budget.rounds", {"budget": {"rounds": None}}),
    ("budget.seconds", {"budget": {"seconds": None}}),
    ("budget.tokens", {"budget": {"tokens": 1001}}),
    ("budget.monthly_cost", {"budget": {"monthly_cost": "5.01"}}),
    ("budget.monthly_tokens", {"budget": {"monthly_tokens": None}}),
    ("heartbeat.enabled", {"heartbeat": {"enabled": True, "interval": "59m"}}),
    ("heartbeat.enabled", {"heartbeat": {"enabled": True, "cron": "* * * * *"}}),
    ("permissions.assign_tasks", {"permissions": {"assign_tasks": True}}),
    ("permissions.projects", {"permissions": {"projects": []}}),
    ("permissions.projects", {"permissions": {"projects": ["a", "c"]}}),
    ("routes", {"routes": {"up": {"agent": "general"}}}),
    ("publish.origins", {"publish": {"origins": ["https://shop.example"]}}),
]


def test_each_way_to_ask_for_more_is_found_at_its_field():
    assert [beyond(changes) for _, changes in STRONGER] == [[path] for path, _ in STRONGER]
    assert beyond({"memory": {"mode": "read_only"}}, {}) == ["memory.mode"]
    assert beyond(
        {"permissions": {"trust": "standard"}}, {"permissions": {"trust": "low_trust", "projects": ["a"]}}
    ) == ["permissions.trust"]


def test_an_agent_gets_no_more_of_a_server_than_the_tools_that_its_maker_names():
    maker = {"mcp": {"mode": "selected", "allowed": ["shop__look", "mail"]}}
    assert beyond({"mcp": {"allowed": ["shop", "mail__send"]}}, maker) == []  # "shop" stays limited.
    assert beyond({"mcp": {"allowed": ["shop"], "limited": []}}, maker) == ["mcp.limited"]
    assert beyond({"mcp": {"allowed": ["shop__refund"]}}, maker) == ["mcp.allowed"]
    assert beyond({"tools": {"allowed": ["*"]}}, maker) == ["tools.allowed"]


def test_the_same_or_less_is_within():
    less = {
        "system_prompt": "Be brief.",
        "tools": {"allowed": ["order_get"], "disabled": ["order_delete", "refund"], "resources": {}},
        "skills": {"allowed": ["jam-making"]},
        "memory": {"mode": "read_only", "read_spaces": ["shared:team"]},
        "budget": {"rounds": 2, "monthly_cost": "0.5"},
        "heartbeat": {"enabled": True, "interval": "1d"},
        "permissions": {"create_agents": True, "projects": ["a"], "trust": "low_trust"},
    }
    assert beyond({}) == beyond(less) == beyond({}, every_field("p:m", "/srv")) == []


def test_tools_that_the_makers_flow_guards_are_denied_since_the_flow_stays_behind():
    maker = {
        "state": {"order": {"type": "string"}},
        "tools": {"resources": {"refund": {"bind": {"id": "state.order"}}}},
    }
    assert starting_point(AgentConfig.model_validate(maker))["tools"] == {"disabled": ["refund"], "resources": {}}
    assert beyond({"tools": {"disabled": []}}, maker) == ["tools.disabled", "tools.resources"]


def test_no_accepted_selection_of_skills_reaches_one_that_the_makers_does_not():
    lists = [[], ["a"], ["a*"], ["*"], ["b"]]
    policies = [{"mode": "selected", "allowed": n, "categories": c} for n, c in product(lists, lists)]

    def reached(policy):
        def fits(word, globs):
            return not globs or any(fnmatchcase(word, glob) for glob in globs)

        skills = product(["a", "ab", "b", "c"], repeat=2) if policy["allowed"] or policy["categories"] else ()
        return {(n, c) for n, c in skills if fits(n, policy["allowed"]) and fits(c, policy["categories"])}

    accepted = [(new, its) for new, its in product(policies, policies) if not beyond({"skills": new}, {"skills": its})]
    assert len(accepted) > len(policies)
    assert [pair for pair in accepted if not reached(pair[0]) <= reached(pair[1])] == []


@pytest.mark.parametrize(("maker", "asked"), [({"tokens": 10}, None), ({}, 10)])
def test_a_field_that_has_no_rule_must_be_as_the_maker_has_it(monkeypatch, maker, asked):
    monkeypatch.delitem(authority.RULES, "budget.tokens")
    assert beyond({}, {"budget": maker}) == []
    assert beyond({"budget": {"tokens": asked}}, {"budget": maker}) == ["budget.tokens"]


def test_every_rule_is_for_a_field_that_exists():
    named = [*authority.FREE, *authority.WITHHELD, *authority.OPTIONAL, *authority.RULES]
    assert len(named) == len({*named})
    assert {*named} <= {field.name for field in FIELDS.values()}
