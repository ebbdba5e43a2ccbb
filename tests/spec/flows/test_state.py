from datetime import UTC, datetime

import jsonschema
import pytest

from retinue.core.problems import Refused
from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.flows.filling import fill, resolve_binds
from retinue.spec.flows.output_filter import WITHHELD, Trusted, filter_answer
from retinue.spec.flows.sections import OutputFilter
from retinue.spec.flows.shapes import shape_problems
from retinue.spec.flows.slots import Slot
from retinue.spec.flows.state import State, setter_schema, value_problems, verifier_values
from tests.support.everything import every_flow_field

NOW = datetime(2030, 1, 1, tzinfo=UTC)
CONFIG = parse_config(AgentConfig, every_flow_field("p:m"))
EMPTY = State.of(CONFIG.state)
KNOWN = EMPTY.written({"customer": {"id": "{order_no}", "vip": True, "none": None}}, "host", NOW)


def refusals(function, *arguments):
    with pytest.raises(Refused) as refused:
        function(*arguments)
    return [str(problem) for problem in refused.value.problems]


@pytest.mark.parametrize(
    ("fields", "good", "bad"),
    [
        ({"type": "string", "min_length": 2, "max_length": 3, "pattern": "^a"}, ["ab", "abc"], ["a", "abcd", "ba", 1]),
        ({"type": "email", "max_length": 12}, ["a+b@c.de"], ["ab", "long@name.example"]),
        ({"type": "enum", "values": ["1"]}, ["1"], [1, "2", ["1"]]),
        ({"type": "integer", "minimum": 0, "maximum": 2}, [0, 2.0], [-1, 3, 1.5, True, "1"]),
        ({"type": "number", "maximum": 0.5}, [0.5, -3], [0.6, False]),
        ({"type": "boolean"}, [False], [0, "true"]),
        ({"type": "subject", "set_by": [], "schema": {"type": "object", "required": ["id"]}}, [{"id": 1}], [{}, "x"]),
    ],
)
def test_a_slot_and_the_schema_of_its_tool_take_the_same_values(fields, good, bad):
    slot = Slot.model_validate(fields)
    validator = jsonschema.Draft202012Validator(setter_schema(slot), format_checker=jsonschema.FormatChecker())
    for value in [*good, *bad, None]:
        is_good = any(value is item for item in good)
        assert (not value_problems(slot, value), validator.is_valid({"value": value})) == (is_good, is_good)


def test_an_email_is_one_address_on_one_line():
    texts = ("a@b.co, c@d.co", "a@b.co\nBcc: c", "A <a@b.co>", "a@b", "a\0@b.co")
    assert all(value_problems(CONFIG.state["email"], text) for text in texts)


def test_writes_land_together_or_not_at_all_and_only_from_their_writers():
    assert refusals(
        EMPTY.written, {"issue": "refund", "customer": {"id": "1"}, "amount": 100, "emial": ""}, "llm", NOW
    ) == [
        "state.customer: llm may not write this slot.",
        "state.amount: Must be at most 99.5.",
        'state.emial: There is no such slot. Did you mean "email"?',
    ]
    state = KNOWN.written({"issue": "refund"}, "llm", NOW)
    assert (state.writes["issue"].writer, state.writes["issue"].at, EMPTY.writes) == ("llm", NOW, {})
    assert state.trusted_values() == [KNOWN.value_at("customer")]


def test_a_verifier_takes_its_writes_from_the_result_and_the_arguments():
    writes = {"a": "result.who.id", "b": "input.email", "c": "result"}
    result = {"who": {"id": 0}}
    assert verifier_values(writes, result, {"email": "e"}) == {"a": 0, "b": "e", "c": result}
    assert refusals(verifier_values, writes, {"who": 1}, {}) == ["state.a: The verifier's call has no result.who.id."]


def test_a_task_is_filled_once_and_names_all_that_is_missing():
    assert (
        fill('{customer.id} {customer.vip} {{email}} {"a": {"b": 1}}', KNOWN)
        == '{order_no} true {email} {"a": {"b": 1}}'
    )
    assert refusals(fill, "{email} {customer.none} {email}", KNOWN) == [
        "The task needs {email}, which is not set.",
        "The task needs {customer.none}, which is not set.",
    ]


def test_binds_resolve_or_name_all_that_is_missing():
    binds = CONFIG.routes["refunds"].bind
    assert resolve_binds(binds, KNOWN, {"shop": None}) == {"customer_id": "{order_no}", "note": None, "shop": None}
    assert refusals(resolve_binds, binds, EMPTY, {}) == [
        "This needs state.customer.id, which is not set.",
        "This needs route.shop, which no route has provided.",
    ]


def test_a_result_is_checked_against_a_finish_schema_whatever_dialect_it_names():
    item = {"$schema": "http://json-schema.org/draft-03/schema#", "type": "object", "required": ["n"]}
    shape = {"properties": {"rows": {"items": item}, "ok": {"enum": [True]}}, "additionalProperties": False}
    assert shape_problems(shape, {"rows": [{"n": 1}], "ok": True}) == []
    assert [p.path for p in shape_problems(shape, {"rows": [{}], "ok": 1, "more": 0})] == ["rows[0]", "ok", None]


@pytest.mark.parametrize(
    ("answer", "sources", "shown"),
    [
        ("Nothing here", [], "Nothing here"),
        ("é🙂 A-12 and A-34.", [Trusted("订单A-12已发货")], "é🙂 A-12 and [redacted]."),
        ("A-12", [Trusted("A-123")], "[redacted]"),
        ("A-123", [Trusted("A-12")], "[redacted]"),
        ("PIN 1234", [Trusted("12345")], "PIN [redacted]"),
        ("PIN 12349", [Trusted("12345")], "PIN [redacted]"),
        ("PIN 12345", [Trusted({"pins": [12345]})], "PIN 12345"),
        ("A-12", [Trusted('{"note": "See\\nA-12"}')], "A-12"),
        ("A-12 A-34", [Trusted("No A-12, but A-34", {"order": "A-12"})], "[redacted] A-34"),
        ("A-12", [Trusted("A-12", {"order": "A-12"}), Trusted("A-12")], "A-12"),
        ("A-12345!", [], "[redacted]!"),
    ],
)
def test_the_filter_passes_only_whole_matches_from_trusted_sources(answer, sources, shown):
    patterns = {"order": r"A-\d+", "pin": r"\d{4}", "nothing": "z*"}
    redacted = filter_answer(OutputFilter(patterns=patterns, action="redact"), answer, sources)
    withheld = filter_answer(OutputFilter(patterns=patterns), answer, sources)
    assert redacted.text == shown
    expected = ("passed", "passed", answer) if shown == answer else ("redacted", "withheld", WITHHELD)
    assert (redacted.outcome, withheld.outcome, withheld.text) == expected
    assert bool(withheld.patterns) == (shown != answer)
