import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.core.data.paths import format_path, parse_path
from retinue.core.problems import Refused
from retinue.spec.diff import diff
from retinue.spec.patch import Patch, assemble, leaves
from tests.spec.test_config import EVERYTHING

documents = st.fixed_dictionaries(
    {}, optional={path: st.sampled_from([value, "other", 1, True]) for path, value in leaves(EVERYTHING).items()}
).map(assemble)


@given(documents, documents)
def test_a_diff_applied_as_a_patch_gives_the_other_document(before, after):
    patch = Patch({change.path: change.after for change in diff(before, after)})
    assert patch.apply(before) == after
    assert diff(patch.apply(before), after) == []


@given(st.lists(st.text() | st.integers(0, 99), min_size=1, max_size=4))
def test_any_path_can_be_written_and_read(path):
    assert parse_path(format_path(path)) == tuple(path)


def test_true_is_not_one_and_the_order_of_a_map_is_no_change():
    assert len(diff({"metadata": {"a": 1}}, {"metadata": {"a": True}})) == 1
    assert diff({"metadata": {"a": 1, "b": 2}}, {"metadata": {"b": 2, "a": 1}}) == []


def test_a_model_is_replaced_whole():
    assert Patch.of({"model": {"id": "n"}}).apply(EVERYTHING)["model"] == {"id": "n"}


def test_a_section_or_one_file_can_be_reset():
    result = Patch.of(reset_fields=["budget", 'workspace.files["AGENTS.md"]']).apply(EVERYTHING)
    assert ("budget" in result, list(result["workspace"]["files"])) == (False, ["guides/tone.md"])


@pytest.mark.parametrize(
    ("changes", "resets", "message"),
    [
        ({"budget": {"rounds": 2}}, ["budget"], "both changed and reset"),
        ({"system_prompt": None}, [], "reset_fields"),
        ({}, ["systemPrompt"], 'Did you mean "system_prompt"'),
        ({}, ["model.id"], "no such field"),
        ({}, ["budget..rounds"], "Write a path like"),
    ],
)
def test_an_unclear_change_is_refused(changes, resets, message):
    with pytest.raises(Refused, match=message):
        Patch.of(changes, resets)
