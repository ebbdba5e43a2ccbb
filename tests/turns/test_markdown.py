"""An answer keeps its characters, and is drawn as its writer meant it."""

import json

import pytest

from retinue.core.markdown.highlighting import _LANGUAGES, highlighted
from retinue.core.markdown.maths import text_of
from retinue.spec.flows.readings import drawn
from retinue.turns.markdown import as_html, blocks, plain_text
from tests.support.answers import pieces_of
from tests.turns.test_growing_text import END, streamed

LONG = " + ".join(f"a_{{{n}}}" for n in range(30))


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4",
        "a*b*c and (a+b)*c*(d+e)",
        "x**2 + y**2 and 2**3**4",
        "snake_case_names and __init__.py",
        "$5 and $10",
        "$5-$10, or $5/$6",
        "5$ or 10$, US$5 or CA$6",
        "It is $5 a month (in US$).",
        "价格是$5，折后$4。",  # noqa: RUF001
        "$HOME/$USER and $A:${B}",
        "setup.py and example.com",
    ],
)
def test_what_only_looks_like_markup_stays_as_it_is(text):
    assert blocks(text) == [{"tag": "p", "children": [text]}]


@pytest.mark.parametrize(
    ("text", "part"),
    [
        (r"\(a*b*c\)", "<mi>a</mi><mo>*</mo><mi>b</mi><mo>*</mo><mi>c</mi>"),
        ("Let $x$ be", 'Let <math display="inline"><mrow><mi>x</mi></mrow></math> be'),
        (r"So \[\frac12\] it is", '<math display="block"><mrow><mfrac>'),
        (r"$2\pi r$", "<mn>2</mn><mi>π</mi>"),
        ("$$x^2$$", '<math display="block"><mrow><msup>'),
        ("So\n\\[\na\n=\nb\n\\]\nit is", "<mi>a</mi><mo>=</mo><mi>b</mi></mrow></math><p>it is"),
        ("- One\n  $$\n  a\n  - b\n  $$", "<mi>b</mi></mrow></math></li>"),
        (f"Some words before it: ${LONG}$ and after", "</math> and after"),
        (f"$$\n{LONG}\n- {LONG}\n$$", "</math>"),
        (r"$\frac{$", r"<code>\frac{</code>"),
        (r"See \[1\]", "See [1]"),
        ("`$x$`", "<code>$x$</code>"),
        ("**$5** or **$6**", "<strong>$5</strong> or <strong>$6</strong>"),
        ("One\nTwo", "One<br>Two"),
        ("|A|\n|-:|\n|a<br>b<BR />c|", '<td align="right">a<br>b<br>c</td>'),
        ("(See https://example.com/a_b_c.)", ">https://example.com/a_b_c</a>.)"),
        ("请看https://example.com/a。然后", ">https://example.com/a</a>。然后"),
        ("**2*3*4**, *so* and **bold**er", "<strong>2*3*4</strong>, <em>so</em> and <strong>bold</strong>er"),
        ("**注意。**这是", "<strong>注意。</strong>这是"),
        ("これは**「大事」**です", "これは<strong>「大事」</strong>です"),
        ("**스크립트(script)**는", "<strong>스크립트(script)</strong>는"),
        ('คำ**"สำคัญ"**มาก', "</strong>มาก"),
        ('ที่**"นี่"**', "ที่<strong>"),
        ('و**"نص"**', "و<strong>"),
        ("~~旧。~~新", "<s>旧。</s>新"),
        ("```Python\nif a < 1: pass\n```", '<span class="code-keyword">if</span> a &lt; <span class="code-number">'),
    ],
)
def test_it_is_drawn_as_it_was_meant_whole_or_in_pieces(text, part):
    assert part in as_html(text)
    assert streamed(pieces_of(text + END))[0] == blocks(text + END)


def test_code_of_every_language_keeps_its_text():
    code = '\n\tif (a < 1) { return "é" } # no\n\n'
    for language in [*_LANGUAGES.pattern.replace("\\", "").split("|"), "unknown", ""]:
        assert "".join(map(text_of, highlighted(code, language))) == code


def test_a_formula_brings_no_link_style_or_markup():
    html = as_html(r"$\href{javascript:go()}{a} \style{color:red}{b} \text{<img src=x>} \hspace{-9em} \color{red} c$")
    assert "<math" in html
    assert not any(part in html for part in ("href=", "style=", "<img", "-9em", "color="))


def test_what_would_take_long_is_shown_as_its_source():
    doubling = r"\def\a{xx}\def\b{\a\a}\b"
    for latex in (doubling, r"\newcommand{\a}{x}\a", "{" * 900 + "x" + "}" * 900):
        assert blocks(f"$${latex}$$")[0]["children"] == [{"tag": "code", "children": [latex]}]
    assert "span" not in json.dumps(blocks(f"```c\nint{' ' * 5_000}a;\n```"))


def test_the_output_filter_and_the_voice_read_what_a_formula_shows():
    assert drawn(r"$5{5}5-\phantom{x}{01}00$").strip() == "555-0100"
    assert plain_text("So $x+1$ it is") == "So x+1 it is"
