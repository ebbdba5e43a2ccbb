import jsonschema
import pytest

from retinue.core.problems import Refused
from retinue.spec.config import AgentConfig, NamedConfig, parse_config, upgrade
from retinue.spec.fields import FIELDS, field_of
from retinue.spec.patch import leaves
from tests.support.everything import EXCLUDED, every_field

EVERYTHING = every_field({"provider": "p", "id": "m"}, "/srv/agents")


def problems(**document):
    with pytest.raises(Refused) as refused:
        parse_config(NamedConfig, {"name": "A"} | document)
    return refused.value.problems


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


def test_the_sample_of_every_field_has_every_field_and_is_stored_as_it_is():
    assert {field_of(path).path for path in leaves(EVERYTHING)} == FIELDS.keys() - EXCLUDED
    assert parse_config(NamedConfig, EVERYTHING).document() == EVERYTHING


def test_every_field_has_a_title_and_a_description():
    assert [field.name for field in FIELDS.values() if not (field.info.title and field.info.description)] == []


def test_the_json_schema_accepts_every_field_and_no_other():
    validator = jsonschema.Draft202012Validator(NamedConfig.model_json_schema())
    assert validator.is_valid(EVERYTHING)
    assert validator.is_valid({"name": "A", "model": "p:m"})
    assert not validator.is_valid({"name": "A", "budget": {"round": 1}})
    assert not validator.is_valid({})


def test_defaults_are_not_stored():
    assert AgentConfig(system_prompt="", budget={"rounds": 16}, metadata={}).document() == {}


def test_a_model_is_cut_at_its_first_colon():
    assert AgentConfig(model="ollama:org/m:7b").document() == {"model": {"provider": "ollama", "id": "org/m:7b"}}


def test_all_faults_are_reported_at_once_with_paths_and_hints():
    found = problems(sytem_prompt="x", budget={"rounds": "3", "Tokens": 1}, instruction_files=[{"pth": "a"}])
    assert {problem.path: problem.message for problem in found} == {
        "sytem_prompt": 'There is no such field. Did you mean "system_prompt"?',
        "budget.rounds": "Must be a whole number.",
        "budget.Tokens": 'There is no such field. Did you mean "tokens"?',
        "instruction_files[0].path": "This is required.",
        "instruction_files[0].pth": 'There is no such field. Did you mean "path"?',
    }


@pytest.mark.parametrize(
    ("document", "limit", "named"),
    [
        (lambda size: {"name": "語" * size}, 128, "128"),
        (lambda size: {"description": "x" * size}, 16_000, "16,000"),
        (lambda size: {"system_prompt": "x" * size}, 200_000, "200,000"),
        (lambda size: {"workspace": {"files": {"a": "é" * size}}}, 2**19, "1 MiB"),
        (lambda size: {"instruction_files": [{"path": f"f{n}"} for n in range(size)]}, 2_000, "2,000"),
        (lambda size: {"metadata": nested(size)}, 48, "50 levels"),
        (lambda size: {"workspace": {"files": {f"f{n}": "x" * 2**20 for n in range(size)}}}, 7, "8 MiB"),
    ],
)
def test_a_value_is_accepted_at_its_limit_and_refused_just_past_it(document, limit, named):
    parse_config(NamedConfig, {"name": "A"} | document(limit))
    (problem,) = problems(**document(limit + 1))
    assert (problem.code, named in problem.message) == ("LIMIT_EXCEEDED", True)


@pytest.mark.parametrize("path", ["../a", "a/../../b", "/etc/a", "C:/a", "C:a", "a\\b", "~/a", "", "a//b", "./a", "a/"])
def test_a_file_path_stays_inside_the_workspace(path):
    assert problems(instruction_files=[{"path": path}])[0].path == "instruction_files[0].path"
    assert problems(workspace={"files": {path: ""}})[0].path.startswith("workspace.files[")


@pytest.mark.parametrize(
    "document", [{"name": " "}, {"name": "a\0"}, {"description": "\ud800"}, {"metadata": {"a": float("nan")}}]
)
def test_what_could_not_be_stored_or_shown_is_refused(document):
    assert [problem.code for problem in problems(**document)] == ["INVALID"]


def test_an_unknown_schema_version_fails_closed():
    with pytest.raises(Refused, match="schema_version 3"):
        upgrade({"name": "A"}, 3)
