import json

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from retinue.core.data.canonical import same
from retinue.core.data.validation import RESERVED_KEYS
from retinue.core.problems import Refused
from retinue.documents.envelope import read_document
from retinue.documents.yaml_editor import edit_yaml
from retinue.documents.yaml_reader import read_yaml
from retinue.documents.yaml_writer import write_yaml
from retinue.imports.formats.foreign_data import read_foreign_yaml
from retinue.spec.config import MAX_VALUES

_TRICKY = [
    "no",
    "1e3",
    "0o7",
    "0x1F",
    "~",
    "null",
    "2026-01-02",
    ".inf",
    "<<",
    "=",
    "1_000",
    "12:30",
    "-",
    "? a",
    "---",
]
TEXT = st.one_of(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")),
    st.text(" \t\n\r\x85\u2028\ufeff#:-'\"\\|a🙂"),
    st.sampled_from([*_TRICKY, r"\ud83d\ude00", "\U000f0000\x85"]),
)
KEYS = TEXT.filter(lambda key: key not in RESERVED_KEYS)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
@example({"a": "x \n\ty\n\n", "b": "\n\tz", "c": " lead\nx", "d": "x\n ", "k" * 2000: "long key"})
@example({"\xa0a": {"//b": None}})
def test_any_value_is_read_as_it_was_written_as_yaml_and_as_json(value):
    text = write_yaml(value)
    assert same(read_yaml(text).value, value)
    assert same(yaml.safe_load(text), value), "YAML 1.1 reads it alike"
    assert same(read_yaml("\ufeff" + text.replace("\n", "\r\n")).value, value)
    if all(len(key) < 80 for key in value):
        for options in ({}, {"ensure_ascii": False, "indent": "\t"}, {"separators": (",", ":")}):
            assert same(read_yaml(json.dumps(value, **options)).value, value)


def test_plain_words_follow_the_core_schema():
    text = "a: [no, Yes, off, 2026-12-25, 12:30, 1_000, 010, 0o10, 0x10, 1e3, .5, TRUE, ~, '1']\nb:"
    expected = ["no", "Yes", "off", "2026-12-25", "12:30", "1_000", 10, 8, 16, 1000.0, 0.5, True, None, "1"]
    assert same(read_yaml(text).value, {"a": expected, "b": None})


def test_a_prompt_is_written_as_a_block_that_people_can_read():
    assert write_yaml({"a": "One 🙂  \n\tTwo\n", "b": ["x"]}) == "a: |\n  One 🙂  \n  \tTwo\nb:\n  - x\n"


HEAD = "apiVersion: retinue/v1\nkind: Agent\nspec:\n  name: A\n"
REFUSED = {
    "duplicate key": (HEAD + "  name: B\n", "name", 5, 3, "duplicate key is on line 4"),
    "duplicate in JSON": ('{"name": "A", "name": "B"}', "name", 1, 15, "duplicate"),
    "several documents": (HEAD + "---\nname: B\n", None, 5, 1, "second document"),
    "anchor": (HEAD + "  description: &a text\n", "description", 5, 16, "anchor"),
    "alias": (HEAD + "  description: *a\n", "description", 5, 16, "alias"),
    "tag": (HEAD + "  description: !!str 1\n", "description", 5, 16, "tag"),
    "merge key": (HEAD + "  metadata:\n    <<: {a: 1}\n", 'metadata["<<"]', 6, 5, "merge key"),
    "number as key": (HEAD + "  metadata: {1: a}\n", "metadata", 5, 14, "key must be text"),
    "list as key": (HEAD + "  metadata: {[a]: b}\n", "metadata", 5, 14, "key must be text"),
    "infinity": (HEAD + "  metadata: {a: -.inf}\n", "metadata.a", 5, 17, "finite"),
    "overflow": (HEAD + "  metadata: {a: 1e999}\n", "metadata.a", 5, 17, "finite"),
    "not a number": (HEAD + "  metadata: {a: [.NaN]}\n", "metadata.a[0]", 5, 18, "finite"),
    "__proto__": (HEAD + "  metadata:\n    __proto__: 1\n", "metadata.__proto__", 6, 5, "not allowed"),
    "constructor": (HEAD + '  metadata: {"constructor": 1}\n', "metadata.constructor", 5, 14, "not allowed"),
    "too deep": (
        HEAD + "  metadata: {a: " + "[" * 60 + "]" * 60 + "}\n",
        "metadata.a" + "[0]" * 47,
        5,
        64,
        "50 levels",
    ),
    "a list": ("- a\n", None, 1, 1, "one map"),
    "nothing": ("# Only a comment\n", None, 1, 1, "empty"),
    "a tab": (HEAD + "\tdescription: a\n", "name", 5, 1, "spaces, not tabs"),
    "a colon": (HEAD + "  description: Note: this\n", "spec", 5, 20, "put the text in quotes"),
    "open quote": (HEAD + '  description: "a\n', "description", 6, 1, "begins on line 5"),
    "a fence": ("```yaml\nname: A\n```\n", None, 1, 1, "``` lines"),
    "no-break space": ("name:\xa0A\n", None, 1, 1, "no-break space"),
    "no-break indent": ("budget:\n\xa0\xa0rounds: 1\n", '["\xa0\xa0rounds"]', 2, 1, "no-break space"),
    "a comment in JSON": ('// Ours\n{"name": "A"}', None, 1, 1, "begins with #"),
    "NaN in JSON": ('{"metadata": {"a": NaN}}', "metadata.a", 1, 20, "finite"),
    "UTF-16": ("n\0a\0", None, 1, 2, "UTF-8"),
    "YAML 1.1": ("%YAML 1.1\n---\nname: no\n", None, 1, 1, "1.2"),
    "another product": ("apiVersion: paperclip/v1\nkind: Agent\nspec: {}\n", "apiVersion", 1, 1, "retinue import"),
    "letter case": ("apiVersion: retinue/v1\nkind: agent\nspec: {}\n", "kind", 2, 1, 'Did you mean "Agent"'),
    "outside spec": (HEAD + "description: a\n", "description", 5, 1, "under spec"),
    "later schema": ("name: A\nschema_version: 3\n", "schema_version", 2, 1, "2 only"),
}


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize("saved_as", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_refusal_has_its_cause_and_place_whatever_the_line_ends(case, saved_as):
    text, path, line, column, cause = REFUSED[case]
    with pytest.raises(Refused) as refused:
        read_document(saved_as(text), "a.yaml")
    (problem,) = refused.value.problems
    assert (problem.path, problem.source, problem.line, problem.column) == (path, "a.yaml", line, column)
    assert cause in problem.message


def test_the_limits_are_exact_and_named():
    def refusal(text):
        with pytest.raises(Refused) as refused:
            read_yaml(text)
        assert refused.value.problems[0].code == "LIMIT_EXCEEDED"
        return str(refused.value)

    full = "a: " + "é" * (4 * 2**20 - 2) + "x"
    assert len(read_yaml(full).value["a"]) == 4 * 2**20 - 1
    assert "8 MiB" in refusal(full + "x")
    assert read_yaml("a: " + "[" * 49 + "]" * 49).value
    assert "50 levels" in refusal("a: " + "[" * 50 + "]" * 50)
    assert "50 levels" in refusal("a: " + "[" * 100_000)
    assert "200,000" in refusal("a: [" + "x," * MAX_VALUES + "]")
    assert "digits" in refusal("a: " + "9" * 5000)


EDITED = """# Above the start
---
released: 2026-1-1 10:00:00
odd: [2026-13-45, 1.0_0, ~, True]
name: A  # Beside
tools:
    disabled:
    - shell

    # Under a list
    mode: none

# Under a removed field
prompt: |
    Old

# The end
"""


def test_an_edit_changes_only_its_own_lines():
    old = read_yaml(EDITED).value
    new = old | {"name": "One\nTwo", "tools": {"disabled": ["a"], "web_search": True}, "prompt": "New", "more": 1}
    assert edit_yaml(EDITED, new) == (
        EDITED.replace("A  # Beside", "|-  # Beside\n  One\n  Two")
        .replace("- shell", "  - a")
        .replace("mode: none", "web_search: true")
        .replace("|\n    Old", "New\nmore: 1")
    )


@given(VALUES, VALUES, st.sampled_from([EDITED, "name: A\n    # Deep\n\ntools: {mode: none}", "{name: A}"]))
def test_any_value_can_be_edited_in_and_edited_again(first, second, text):
    for value in (first, second):
        new = read_yaml(text).value | {"name": value, "tools": {"mode": value}}
        text = edit_yaml(text, new)
        assert same(read_yaml(text).value, new)


@pytest.mark.parametrize("read", [read_yaml, read_foreign_yaml])
def test_maps_that_are_keys_count_towards_the_depth(read):
    with pytest.raises(Refused, match="50 levels"):
        read("a: " + "{" * 400 + "}" * 400)


def test_another_programs_yaml_keeps_the_characters_that_libyaml_misreads():
    assert read_foreign_yaml("a: one\x85two\u2028three\nb: {{name}}") == {
        "a": "one\x85two\u2028three",
        "b": {'{"name": null}': None},
    }
