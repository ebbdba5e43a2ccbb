import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.core.data.lines import align, keep_line_ends
from retinue.turns.markdown import as_html
from retinue.web.framework.rendering import line_diff


@given(st.text("ab\r\n", max_size=30))
def test_text_that_a_textarea_gives_back_unchanged_is_unchanged(saved):
    assert keep_line_ends(re.sub(r"\r\n?", "\n", saved), saved) == saved


@pytest.mark.parametrize(
    ("typed", "saved", "kept"),
    [
        ("a\nnew\nb\n", "a\r\nb", "a\r\nnew\r\nb\r\n"),
        ("a\nB\nc\nd", "a\r\nb\nc\r\nd", "a\r\nB\nc\r\nd"),
        ("a\r\nb", "", "a\nb"),
    ],
)
def test_edited_text_keeps_the_line_ends_that_it_had(typed, saved, kept):
    assert keep_line_ends(typed, saved) == kept


def test_markdown_from_a_model_has_no_markup_scripts_or_images_of_its_own():
    html = as_html("**b** <img src=x onerror=y> [a](javascript:alert(1)) ![i](http://localhost/leak)")
    assert ("<strong>b</strong>" in html, "<img" in html, 'href="javascript' in html) == (True, False, False)


@given(st.lists(st.sampled_from("abc"), max_size=12), st.lists(st.sampled_from("abc"), max_size=12))
def test_an_alignment_covers_both_texts(old, new):
    spans = align(old, new)
    assert [line for is_equal, a, b, c, d in spans for line in (old[a:b] if is_equal else new[c:d])] == new
    assert [line for _, a, b, _, _ in spans for line in old[a:b]] == old


def test_a_diff_of_long_texts_is_bounded():
    old = [str(number) for number in range(30_000)]
    new = [line if number % 2 else "changed" for number, line in enumerate(old)]
    assert line_diff("\n".join(old), "\n".join(new))[-1] == (" ", "… 41,000 more lines")
    assert [mark for mark, _ in line_diff("\n".join(old), "\n".join([*old[:9], "x", *old[9:]]))].count("+") == 1
