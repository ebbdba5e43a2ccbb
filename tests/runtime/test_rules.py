import pytest

from retinue.catalog.entries import Risk, Tool
from retinue.core.data.validation import validate
from retinue.core.problems import Refused
from retinue.resolver.snapshot import Authority
from retinue.runtime.attempt.call_rules import judge
from retinue.spec.calls import CallPolicy

TOOL = Tool(name="pay", parameters={}, risk=Risk.DESTRUCTIVE, source="function", category="")


def verdict(action, op, value, arguments):
    rule = {"tools": ["pay"], "action": action, "when": [{"argument": "order.total", "op": op, "value": value}]}
    return judge([Authority(agent_key=1, granted_for_run=[], rules={"policies": [rule]})], TOOL, arguments)


@pytest.mark.parametrize(
    ("op", "value", "meets", "fails"),
    [
        ("eq", 1, 1.0, True),
        ("eq", None, None, 0),
        ("ne", "a", "A", "a"),
        ("in", ["a", 2], 2, "2"),
        ("not_in", ["a"], "b", "a"),
        ("gt", 5, 5.5, 5),
        ("gte", 5, 5, 4),
        ("lt", 5, 4, 5),
        ("lte", 5, 5, 6),
        ("matches", "^a+$", "aa", "ab"),
    ],
)
def test_each_comparison(op, value, meets, fails):
    assert verdict("block", op, value, {"order": {"total": meets}}).block
    assert not verdict("block", op, value, {"order": {"total": fails}}).block


def test_an_argument_of_another_type_gets_round_no_block_and_earns_no_allow():
    assert verdict("block", "gt", 100, {"order": {"total": "1000"}}).block
    assert verdict("allow", "lt", 100, {"order": {"total": "1000"}}).question
    assert not verdict("allow", "lt", 100, {"order": {"total": 10}}).question


@pytest.mark.parametrize(
    "fields",
    [
        {"action": "rate_limit"},
        {"rate": {"max": 1, "per": "1m"}},
        {"action": "rate_limit", "rate": {"max": 1, "per": "soon"}},
        {"when": [{"argument": "a", "op": "gt", "value": "5"}]},
        {"when": [{"argument": "a", "op": "matches", "value": "(?=x)"}]},
        {"when": [{"argument": "a", "op": "in", "value": "x"}]},
    ],
)
def test_a_policy_that_could_not_act_is_refused(fields):
    with pytest.raises(Refused):
        validate(CallPolicy, {"tools": ["*"], "action": "block"} | fields)
