import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.converting.formats import MAX_BYTES, MAX_CHARACTERS, Part, parts_of
from retinue.core.problems import Refused
from retinue.memory.passages import MAX_LENGTH, MAX_PASSAGES, passages_of
from tests.support.memory import pdf

GUIDE = "---\nowner: Shop\n---\nWelcome.\n\n"
GUIDE += "# The *refund* rules\n\nWithin 30 days.\n\n```\n# code\n```\n\nPost\n---\nDaily.\n# Closed"
PAGE = """<!doctype html><html><head><title>Tab</title><style>p {}</style></head><body><nav>Menu</nav><!-- note -->
<h1>Fees &amp; <b>rates</b></h1><p>One <i>long</i>
   line<br>Two<script>alert(1)</script><p hidden>Hidden</p>
<table><tr><th>Size</th> <th>Fee</th></tr> <tr><td>S</td> <td>2</td></tr></table><h2>Code</h2><pre>a\n  b</pre>"""


def cut(name, content):
    content = content.encode() if isinstance(content, str) else content
    return [
        (passage.label.removeprefix(f"{name}, "), passage.text)
        for passage in passages_of(name, parts_of(name, content))
    ]


@pytest.mark.parametrize(
    "saved", [GUIDE, "\ufeff" + GUIDE.replace("\n", "\r\n"), "\n\n" + GUIDE.replace("\n", " \r")], ids=range(3)
)
def test_markdown_is_cut_at_its_headings_however_it_was_saved(saved):
    assert cut("Guide.MD", saved) == [
        ("passage 1", "owner: Shop"),
        ("passage 2", "Welcome."),
        ("The refund rules", "Within 30 days.\n\n```\n# code\n```"),
        ("Post", "Daily."),
        ("Closed", "Closed"),
    ]


def test_html_gives_what_a_reader_sees():
    assert cut("a.html", PAGE) == [
        ("Fees & rates", "One *long* line\nTwo\n\n| Size | Fee |\n| --- | --- |\n| S | 2 |"),
        ("Code", "```\na\n  b\n```"),
    ]
    assert cut("a.htm", "<div>" * 100 + "Deep") == [("passage 1", "Deep")]


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf_that_opens_without_a_password_is_cut_by_page(password):
    assert cut("a.pdf", pdf("Plums", "", "Pears", password=password)) == [("page 1", "Plums"), ("page 3", "Pears")]


@given(
    st.lists(st.tuples(st.sampled_from(["word ", "End. ", "\n", "\n\n", "語", "。"]), st.integers(1, 700)), max_size=8)
)
def test_passages_are_short_and_lose_nothing(runs):
    text = "".join(piece * times for piece, times in runs)
    passages = [passage.text for passage in passages_of("a.txt", [Part(text)])]
    assert all(0 < len(passage) <= MAX_LENGTH for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_long_text_is_cut_between_paragraphs_or_else_sentences():
    paragraph = " ".join(["This sentence has five words."] * 25)
    assert [text for _, text in cut("a.txt", f"{paragraph}\n\n{paragraph}")] == [paragraph, paragraph]
    assert all(text.endswith("words.") for _, text in cut("a.txt", f"{paragraph} " * 4))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.docx", lambda: "Text", "not what its name says"),
        ("a.exe", lambda: "Text", r"must end in one of \.md"),
        ("a.txt", lambda: bytes(range(256)), "not text"),
        ("a.htm", lambda: "Shallow" + "<div>" * 2_000 + "Deep", "can't be read whole"),
        ("a.html", lambda: "<script>x</script> ", "no text"),
        ("a.pdf", lambda: pdf("Secret", password="word"), "encrypted"),
        ("a.pdf", lambda: pdf("", ""), "OCR"),
        ("a.pdf", lambda: pdf("Cut off")[:300], "damaged"),
        ("a.pdf", lambda: bytes(MAX_BYTES + 1), "32 MiB"),
        ("a.txt", lambda: "x" * (MAX_CHARACTERS + 1), "2,000,000 characters"),
        ("a.md", lambda: "# x\n" * (MAX_PASSAGES + 1), "5,000 passages"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(name, content, cause):
    with pytest.raises(Refused, match=cause):
        cut(name, content())
