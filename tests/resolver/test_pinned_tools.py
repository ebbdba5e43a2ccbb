"""Whether a tool whose schema has changed can still be called as it was pinned."""

import pytest

from retinue.resolver.pinned_tools import accepts

TEXT, NULL = {"type": "string"}, {"type": "null"}


def taking(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (taking(a=TEXT), taking(a=TEXT, b=TEXT)),
        (taking(["a"], a=TEXT), taking(a=TEXT)),
        (taking(a={"type": "integer"}), taking(a={"type": "number"})),
        (taking(a=TEXT), taking(a={"type": ["string", "null"]})),
        (taking(a=TEXT), taking(a={"anyOf": [TEXT, NULL]})),
        (taking(a={"enum": [1]}), taking(a={"enum": [1, 2]})),
        (taking(a=TEXT | {"maxLength": 5}), taking(a=TEXT | {"maxLength": 9})),
        (taking(a=TEXT | {"pattern": "^A"}), taking(a=TEXT)),
        (taking(a={"items": taking(["b"], b=TEXT)}), taking(a={"items": taking(b=TEXT)})),
        ({"$defs": {"Order": taking(["b"], b=TEXT)}}, {"$defs": {"Order": taking(b=TEXT)}}),
    ],
)
def test_a_schema_may_widen_but_not_narrow(narrow, wide):
    assert accepts(wide, narrow)
    assert not accepts(narrow, wide)


def test_words_for_people_decide_nothing_but_an_argument_of_such_a_name_does():
    assert accepts(taking(a=TEXT | {"description": "New", "default": "x"}), taking(a=TEXT | {"title": "Old"}))
    assert not accepts(taking(description={"type": "integer"}), taking(description=TEXT))


@pytest.mark.parametrize("odd", [{"properties": []}, {"required": "b"}, {"type": {}}, {"enum": 3}, False, None, "x"])
def test_a_malformed_schema_is_in_doubt(odd):
    assert not accepts(taking(a=odd), taking(a=TEXT))
