import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.spec.merge import FILE_LIST, Merge, Overlap, Side

PROMPT = ("system_prompt",)


def clean(path, base, saved, mine):
    merge = Merge(path, base, saved, mine)
    assert merge.overlaps == []
    return merge.result()


@pytest.mark.parametrize(
    ("base", "saved", "mine", "merged"),
    [
        ("a\nb\nc", "A\nb\nc", "a\nb\nC", "A\nb\nC"),
        ("a\nb", "A\nb", "a\nB", "A\nB"),
        ("a", "A", "a\nnew", "A\nnew"),
        ("a\nb", "b", "a\nb\nc", "b\nc"),
        ("a\r\nb", "a\r\nB", "a\r\nb\r\nc", "a\r\nB\r\nc"),
        ("a\nb\n", "A\nb\n", "a\nb\n\n", "A\nb\n\n"),
        ("a\nb\nc", "A\nb\nc", "A\nb\nC", "A\nb\nC"),
    ],
)
def test_changes_to_different_lines_merge(base, saved, mine, merged):
    assert clean(PROMPT, base, saved, mine) == clean(PROMPT, base, mine, saved) == merged


def test_a_long_text_with_changes_at_both_ends_and_in_the_middle_merges():
    lines = [f"Rule {number}" for number in range(20_000)]
    saved = ["First", *lines[1:-1], "Last"]
    mine = [*lines[:9_000], "Mine", *lines[9_001:]]
    merged = clean(PROMPT, *("\n".join(side) for side in (lines, saved, mine)))
    assert merged.split("\n") == ["First", *mine[1:-1], "Last"]


def test_each_overlap_of_a_text_takes_a_side_or_written_lines_and_the_rest_is_merged():
    merge = Merge(PROMPT, "a\n1\nb\n2\nc\n3\nd", "A\n1\nB\n2\nC\n3\nd", "x\n1\nβ\n2\nc\n3\nδ")
    assert merge.overlaps[1] == Overlap(PROMPT, "b\n", "B\n", "β\n", line=3)
    assert merge.result([Side.SAVED, Side.MINE]) == "A\n1\nβ\n2\nC\n3\nδ"
    assert merge.result(["", "x\r\ny"]) == "1\nx\ny\n2\nC\n3\nδ"


@pytest.mark.parametrize(
    ("path", "base", "saved", "mine"),
    [
        (PROMPT, None, "Theirs", "Mine"),
        (PROMPT, "a", "a\nTheirs", "a\nMine"),
        (PROMPT, "a\nb", None, "a\nB"),
        (PROMPT, "a", "A\nnew", "a\nnew"),
        (("workspace", "files", "a.md"), "a", None, "a\nb"),
        (("model",), {"provider": "p", "id": "m"}, {"provider": "q", "id": "m"}, {"provider": "p", "id": "n"}),
        (("tools", "allowed"), ["a"], ["a", "b"], []),
        (("budget", "rounds"), None, 7, 8),
        (
            ("environment", "env"),
            *({"K": ref} for ref in ({"secret": "a"}, {"secret": "b"}, {"secret": "a", "version": 2})),
        ),
        (("routes",), *({"r": {"when": {"slot": s, "eq": v}}} for s, v in (("a", 1), ("b", 1), ("a", 2)))),
        (("metadata",), {"a": 1}, {}, {"a": None}),
    ],
)
def test_what_both_changed_is_one_choice(path, base, saved, mine):
    merge = Merge(path, base, saved, mine)
    assert len(merge.overlaps) == 1
    assert (merge.result([Side.SAVED]) or None, merge.result([Side.MINE]) or None) == (saved or None, mine or None)


def test_maps_merge_by_key_at_any_depth_and_the_texts_in_them_by_line():
    base = {"gone": 1, "kept": {"text": "a\nb", "n": 1}}
    saved = {"kept": {"text": "A\nb", "n": 1}, "theirs": None}
    mine = {"gone": 1, "kept": {"text": "a\nB", "n": True}, "mine": 2}
    merged = clean(("metadata",), base, saved, mine)
    assert repr(merged) == repr({"kept": {"text": "A\nB", "n": True}, "theirs": None, "mine": 2})
    assert clean(("metadata",), None, {"a": 1}, {"b": 2}) == {"a": 1, "b": 2}


def files(names):
    return [{"path": name.lower()} | ({"required": False} if name.isupper() else {}) for name in names] or None


@pytest.mark.parametrize(
    ("base", "saved", "mine", "merged"),
    [
        ("", "s", "m", "sm"),
        ("a", "as", "am", "asm"),
        ("ab", "ba", "abm", "bam"),
        ("ab", "sab", "ba", "bsa"),
        ("ab", "a", "mab", "ma"),
        ("ab", "Ab", "ba", "bA"),
        ("a", "an", "anm", "anm"),
    ],
)
def test_instruction_files_merge_by_path(base, saved, mine, merged):
    assert clean(FILE_LIST, files(base), files(saved), files(mine)) == files(merged)


def test_two_different_orders_of_the_files_are_a_choice():
    assert len(Merge(FILE_LIST, files("abc"), files("bac"), files("acb")).overlaps) == 1


EDITS = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2), st.sampled_from(["", "new", "blank"])), max_size=3)


@given(st.lists(st.booleans(), max_size=8), EDITS, EDITS)
def test_no_line_is_lost_doubled_or_brought_back(blanks, their_edits, my_edits):
    base = ["" if blank else f"base {number}" for number, blank in enumerate(blanks)]

    def edited(who, edits):
        lines = list(base)
        for number, (at, removed, added) in enumerate(edits):
            lines[at : at + removed] = {"": [], "new": [f"{who} {number}"], "blank": [""]}[added]
        return lines

    saved, mine = edited("saved", their_edits), edited("mine", my_edits)
    merge = Merge(PROMPT, *("\n".join(side) for side in (base, saved, mine)))
    result = [line for line in (merge.result() or "").split("\n") if line]
    shown = "".join(overlap.saved for overlap in merge.overlaps).split("\n")

    narrow = merge.narrowed()
    for side in Side:
        assert narrow.result([side] * 9) == merge.result([side] * 9)
    assert len(result) == len(set(result))
    assert {line for line in mine if line and (line not in base or line in saved)} <= set(result)
    assert {line for line in saved if line and line not in base} <= {*result, *shown}
    assert not {line for line in base if line not in mine} & set(result)
