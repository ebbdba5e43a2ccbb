from itertools import pairwise

import pytest

from retinue.spec.flows.output_filter import WITHHELD, Trusted, filter_answer
from retinue.spec.flows.sections import OutputFilter

DRAWN_ALIKE = [
    "A-**1234**",
    "A-_1234_",
    "`A-`1234",
    "~~A~~-12*34*",
    r"A\-1234",
    "A&#45;1234",
    "A&#x2d;1234",
    "A&hyphen;1234",
    "A-[1234](https://shop.example)",
    "A-<b>12</b><!-- -->34",
    "A-\u200b1234",
    "A-12\u00ad34",
    "A-\u200a1234",
    "A-&hairsp;1234",
    "A-\u202f1234",
    "A-**12**\u200934",
    "A\u30fc1234",
    "A-&#8203;1234",
    "A\u20111234",
    "A\u22121234",
    "\uff21-\uff11\uff12\uff13\uff14",
    "\u0410-1234",
    "\u202e4321-A\u202c",
    "A-[1234][here]\n\n[here]: https://shop.example",
    "A-[1234](https://shop.example/(a))",
]


def filtered(answer, *sources, action="withhold", pattern=r"\bA-\d{4}\b"):
    rules = OutputFilter.model_validate({"patterns": {"order": pattern}, "action": action})
    return filter_answer(rules, answer, sources).text


@pytest.mark.parametrize("written", DRAWN_ALIKE)
def test_an_id_is_judged_as_it_is_drawn(written):
    answer = f"Your order is {written}"
    assert filtered(answer, Trusted("A-1235")) == WITHHELD
    assert filtered(answer, Trusted("A-1234")) == answer
    assert not {"12", "34", "21"} & {"".join(pair) for pair in pairwise(filtered(answer, action="redact"))}


def test_redacting_keeps_the_rest_of_the_answer():
    answer = "**Found** A&#45;1234 and A-\u200b5678, but not _A-9999_."
    assert filtered(answer, Trusted("A-5678"), action="redact") == (
        "**Found** [redacted] and A-\u200b5678, but not _[redacted]_."
    )


def test_a_disguised_argument_is_still_only_an_echo():
    assert filtered("A-1234", Trusted("No order A-1234", {"order": "A-\u200b1234"})) == WITHHELD


@pytest.mark.parametrize("address", ["jo_ann@shop.example", "_jo@shop.example", "zoë@shop.example"])
def test_a_trusted_value_may_hold_what_looks_like_markup(address):
    answer = f"I wrote to **{address}** today."
    assert filtered(answer, Trusted(address), pattern=r"[\pL_]+@[a-z.]+[a-z]") == answer
