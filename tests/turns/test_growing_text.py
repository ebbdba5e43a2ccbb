"""An answer that is being written is shown as it will be, at a cost that grows no faster than its length."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.turns import growing_text
from retinue.turns.growing_text import GrowingText
from retinue.turns.markdown import blocks, tokens_of
from tests.support.answers import SHAPES, Shown, pieces_of

END = "\n\nThe end."


def streamed(pieces):
    """Return what is shown in the end, and the bytes that it took."""
    growing = GrowingText()
    shown = Shown()
    sent = 0
    for piece in pieces:
        if edit := growing.add(piece):
            sent += len(json.dumps(edit))
            shown.edit(edit)
    return shown.blocks, sent


def words_and_tags(nodes):
    """A preview leaves out the paragraphs of a list's items, and the last line end of code."""
    found = []
    for node in nodes:
        if isinstance(node, str):
            found += "".join(node.split())
        else:
            inner = words_and_tags(node["children"])
            found += inner if node["tag"] == "p" else [f"<{node['tag']}>", *inner, "</>"]
    return found


@pytest.fixture
def parsed(monkeypatch):
    lengths = []
    monkeypatch.setattr(growing_text, "tokens_of", lambda text: lengths.append(len(text)) or tokens_of(text))
    return lengths


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_answer_takes_ten_times_the_bytes_and_the_parsing(shape, parsed):
    costs = []
    for size in (120, 1_200):
        parsed.clear()
        text = SHAPES[shape](size) + END
        shown, sent = streamed(pieces_of(text))
        assert shown == blocks(text)
        assert max(parsed) < 1_000
        costs.append((sent / len(text), sum(parsed) / len(text)))
    (sent, parsing), (sent_for_more, parsing_for_more) = costs
    assert sent_for_more < min(1.3 * sent, 30)
    assert parsing_for_more < 2 * parsing


def test_what_cannot_be_shortened_is_parsed_less_often(parsed):
    text = "| A | B |\n|-|-|\n| " + "one-long-cell " * 400 + "| b |"
    streamed(pieces_of(text))
    assert sum(parsed) < 110 * len(text)


def test_a_change_to_what_was_left_out_shows_the_text_anew():
    text = SHAPES["one paragraph"](200) + "\n===" + END
    assert streamed(pieces_of(text))[0] == blocks(text)


def test_a_dash_that_begins_a_list_never_makes_a_heading():
    growing = GrowingText()
    assert "h3" not in json.dumps([growing.add(piece) for piece in ["Steps:", "\n", "-", " ", "One"]])


MARKS = ["a", "b c", "\n", "\n\n", "1", ". ", "- ", "```", "> ", "  ", "**", "|", "---", "# ", "\r\n", "😀"]


@given(st.lists(st.sampled_from(MARKS), max_size=40))
def test_any_pieces_add_up_to_the_whole(pieces):
    pieces = ["One\n\nTwo\n\n", *pieces, END]
    assert words_and_tags(streamed(pieces)[0]) == words_and_tags(blocks("".join(pieces)))


@given(st.lists(st.tuples(st.sampled_from(list(SHAPES)), st.integers(8, 120)), max_size=4), st.integers(1, 60))
def test_long_blocks_in_any_order_add_up_to_the_whole(parts, step):
    text = "\n\n## Next\n\n".join(SHAPES[shape](size) for shape, size in parts) + END
    assert streamed(text[start : start + step] for start in range(0, len(text), step))[0] == blocks(text)
