"""The YAML editor's text, as a page sends it."""

from html import unescape

from tests.support.installation import unique

KEY = "api_keys: {create: [{name: k}]}\n"


def typed(api, agent, text, base=""):
    form = {"field:yaml": text, "base:yaml": base, "expected_revision": 1, "tab": "advanced"}
    response = api.http.post(f"/agents/{agent['id']}/draft", data=form)
    assert response.status_code == 200
    return unescape(response.text)


def test_a_tab_that_is_behind_neither_drops_a_command_nor_brings_back_one_that_is_done(api):
    agent, tests = api.create(), "tests: {cases: [{name: A, steps: [{say: Hi, expect: {finished: true}}]}]}\n"
    typed(api, agent, KEY + tests)
    behind = typed(api, agent, "description: Behind\n")
    assert 'Create the API key "k"' in behind
    assert "Set tests to" in behind
    assert "Set tests to" not in typed(api, agent, KEY, KEY + tests)

    api.ok("saveDraft", id=agent["id"])
    assert "already" not in typed(api, agent, KEY + "system_prompt: During the save\n", KEY)
    assert api.ok("saveDraft", "agent { revision }", id=agent["id"], onConflict="MERGE")["agent"] == {"revision": 3}


def test_a_credential_in_the_draft_outlives_an_edit_beside_its_mask(api):
    agent, value = api.create(), unique("value") * 3
    verifiers = "verifiers:\n  host: {{kind: host_jwt, secret: '{}'}}\n"
    typed(api, agent, verifiers.format(value))
    assert value not in api.http.get(f"/agents/{agent['id']}/advanced").text
    shown = verifiers.format("***REDACTED***")
    assert "data-held" not in typed(api, agent, shown + "  other: {kind: host_jwt}\n", shown)
    assert "data-held" in typed(api, agent, shown.replace("host:", "moved:"), shown)
