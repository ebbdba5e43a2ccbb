"""What may stand in an agent's `environment`, and who may put it there."""

import pytest

from retinue.core.problems import Refused
from retinue.spec.config import AgentConfig, parse_config
from tests.support.client import faults
from tests.support.environments import add_profile, add_project


@pytest.fixture(scope="module")
def editor(shared):
    return shared.servers[0].user("editor")


@pytest.fixture
def refused(api, editor):
    """The fields at which an editor is refused a change from one environment to another."""

    def refused(before, after=None, reset=()):
        agent = api.create(environment=before)
        resets = [f"environment.{name}" for name in reset]
        found = faults(editor.try_update(agent, {"environment": after or {}}, resetFields=resets))
        assert {code for code, _ in found} <= {"FORBIDDEN"}
        return [path.removeprefix("environment.") for _, path in found]

    return refused


@pytest.mark.parametrize(
    ("env", "path", "words"),
    [
        ({"PORT": 8080}, "PORT", "in quotes"),
        ({"A": None}, "A", "Must be text"),
        ({"A": "Bearer ***REDACTED***"}, "A", "taken out"),
        ({"A": "x" * 32_001}, "A", "32,000"),
        ({"A": {"version": 1}}, "A.secret", "required"),
        ({"A": {"secret": "s", "version": "2"}}, "A.version", "whole number"),
        ({"A": {"secret": "s", "verison": 2}}, "A.verison", 'mean "version"'),
        ({"A": {"secret": "a b"}}, "A.secret", "starts with a letter"),
        ({"A-B": "x"}, "A-B", "letters, digits and _"),
    ],
)
def test_a_wrong_variable_gets_one_problem_at_its_own_path(env, path, words):
    with pytest.raises(Refused) as caught:
        parse_config(AgentConfig, {"environment": {"env": env}})
    (problem,) = caught.value.problems
    assert (problem.path, words in problem.message) == (f"environment.env.{path}", True)


def test_text_that_looks_like_a_credential_gets_a_warning(api):
    env = dict.fromkeys(["api_key", "PGPASSWORD", "GH_TOKEN", "MAX_TOKENS", "MONKEY", "PATH"], "text")
    warnings = api.create(environment={"env": env})["readiness"]["warnings"]
    names = {problem["path"].removeprefix("environment.env.") for problem in warnings}
    assert names & env.keys() == {"api_key", "PGPASSWORD", "GH_TOKEN"}


def test_variables_and_secrets_take_an_admin_by_every_way(api, editor, refused):
    bound = {"env": {"UNITS": "metric"}, "secrets": {"LEDGER": {"secret": "ledger"}}}
    both = [("FORBIDDEN", "environment.env.UNITS"), ("FORBIDDEN", "environment.secrets.LEDGER")]
    assert refused({}, bound) == ["env.UNITS", "secrets.LEDGER"]
    assert refused(bound, {"secrets": {"LEDGER": {"secret": "ledger", "version": 1}}}) == ["secrets.LEDGER"]
    assert refused(bound, reset=["env", "secrets"]) == ["env.UNITS"]
    assert refused(bound, {"profile": "sandbox"}) == []

    agent = api.create(environment=bound)
    assert faults(editor.send("duplicateAgent", id=agent["id"])) == both
    assert faults(editor.send("startRun", config={"environment": bound}, message="Hi")) == both
    api.update(agent, environment={"env": {}, "secrets": {}})
    assert faults(editor.send("restoreRevision", id=agent["id"], expectedRevision=2, revision=1)) == both


def test_a_project_hands_an_editor_no_folder_unless_an_admin_opened_it(api, shared, refused, tmp_path):
    closed, closed_folder = add_project(api, tmp_path)
    opened, open_folder = add_project(api, tmp_path, openToEditors=True)
    rooted, _ = add_project(api, shared.outside, deniedTools=["shell"])
    inner = {"project": opened, "cwd": str(open_folder / "inner")}

    assert [refused({}, {"project": name}) for name in (closed, "not-yet")] == [["project"], ["project"]]
    assert refused({}, inner) == refused({}, {"project": rooted}) == []
    assert refused(inner, reset=["project"]) == refused(inner, {"cwd": str(tmp_path)}) == ["cwd"]
    assert refused({"project": closed}, {"cwd": str(closed_folder / "inner")}) == []
    assert refused({"project": closed, "cwd": str(closed_folder / "inner")}, reset=["cwd"]) == ["project"]
    assert refused({"project": rooted}, reset=["project"]) == ["project"]


def test_only_an_admin_moves_an_agent_to_a_weaker_profile(api, refused, tmp_path):
    online, reading = add_profile(api, network=True), add_profile(api, readOnlyFolders=[str(tmp_path)])
    for before, after in (("sandbox", "host"), ("sandbox", online), (online, reading), (online, "x"), ("x", online)):
        assert refused({"profile": before}, {"profile": after}) == ["profile"]
    assert refused({"profile": "sandbox"}, reset=["profile"]) == ["profile"]
    for before, after in (("host", online), (reading, "sandbox"), ("x", "sandbox")):
        assert refused({"profile": before}, {"profile": after}) == []
