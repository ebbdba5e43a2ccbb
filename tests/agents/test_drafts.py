"""Drafts and stale saves beside other people's saves, through the API and the pages' requests."""

import pytest

from tests.support.client import faults
from tests.support.editor_tab import EditorTab
from tests.support.installation import unique

pytestmark = pytest.mark.postgres

HUNKS = "conflicts { path merged hunks { path line base saved submitted } }"
FILE = 'workspace.files["a.md"]'


def with_stamp(api, field, input_type, stamp, **fields):
    operation = f"mutation($input: {input_type}!, $stamp: String) {{ {field}(input: $input, expectedStamp: $stamp)"
    return faults(api.query(operation + " { problems { code path } } }", input=fields, stamp=stamp))


def draft(api, agent, selection="stamp changes { path after }"):
    return api.agent(agent["id"], f"draft {{ {selection} }}")["draft"]


def document(api, agent):
    return api.agent(agent["id"])["document"]


def test_merge_takes_texts_by_line_maps_by_key_and_files_by_path(api):
    agent = api.create(systemPrompt="One\nTwo\nThree", metadata={"a": 1})

    def changes(prompt, name):
        files = {"instructionFiles": [{"path": f"{name}.md"}], "workspace": {"files": {f"{name}.md": name}}}
        return {"systemPrompt": prompt, "metadata": {"a": 1, name: 2}} | files

    api.update(agent, **changes("First\nTwo\nThree", "theirs"))
    merged = api.try_update(agent, changes("One\nTwo\nLast", "mine"), onConflict="MERGE")["agent"]["document"]

    assert merged == {
        "name": agent["name"],
        "system_prompt": "First\nTwo\nLast",
        "metadata": {"a": 1, "theirs": 2, "mine": 2},
        "instruction_files": [{"path": "theirs.md"}, {"path": "mine.md"}],
        "workspace": {"files": {"theirs.md": "theirs", "mine.md": "mine"}},
    }


def test_a_merge_is_validated_as_any_save(api):
    agent = api.create(description="a\nb")
    api.update(agent, description="x" * 9000 + "\nb")
    payload = api.try_update(agent, {"description": "a\n" + "y" * 9000}, onConflict="MERGE")
    assert [path for _, path in faults(payload)] == ["description"]
    assert api.agent(agent["id"])["revision"] == 2


def test_an_overlap_comes_back_as_hunks_with_the_rest_merged_and_no_credential(api):
    agent, secret = api.create(systemPrompt="a\n-\nb"), unique("value") * 3
    api.update(agent, systemPrompt="A\n-\nSaved", verifiers={"host": {"kind": "host_jwt", "secret": unique("x") * 4}})
    changes = {"systemPrompt": "a\n-\nMine", "verifiers": {"host": {"kind": "host_jwt", "secret": secret}}}
    payload = api.send("updateAgent", HUNKS, id=agent["id"], expectedRevision=1, changes=changes, onConflict="MERGE")

    hunk = {"path": "system_prompt", "line": 3, "base": "b\n", "saved": "Saved\n", "submitted": "Mine\n"}
    assert payload["conflicts"][0] == {"path": "system_prompt", "merged": "A\n-\nMine", "hunks": [hunk]}
    assert payload["conflicts"][1]["hunks"][0]["path"] == "verifiers.host.secret"
    assert secret not in str(payload)


def test_edit_draft_keeps_its_base_when_it_is_given_a_newer_revision(api):
    agent = api.create(systemPrompt="Base")
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": "Mine"})
    api.update(agent, systemPrompt="Theirs")
    api.ok("editDraft", id=agent["id"], expectedRevision=2, changes={"systemPrompt": "Mine!"})

    for mode in ("REJECT", "MERGE"):
        assert faults(api.send("saveDraft", id=agent["id"], onConflict=mode)) == [("CONFLICT", "expected_revision")]
    api.ok("rebaseDraft", id=agent["id"], expectedRevision=2, changes={"systemPrompt": "Theirs and mine"})
    api.ok("saveDraft", id=agent["id"])
    assert document(api, agent)["system_prompt"] == "Theirs and mine"


def test_the_side_that_was_not_kept_is_its_authors_to_put_back(server, api):
    agent = api.create(systemPrompt="Base")
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": "Mine"})
    api.update(agent, systemPrompt="Theirs")
    api.ok("rebaseDraft", id=agent["id"], expectedRevision=2, keepSaved=["system_prompt"])
    api.ok("discardDraft", id=agent["id"])

    (text,) = api.agent(agent["id"], "setAside { id path value }")["setAside"]
    assert (text["path"], text["value"], draft(api, agent)) == ("system_prompt", "Mine", None)
    other = server.user("editor")
    assert other.agent(agent["id"], "setAside { id }") == {"setAside": []}
    assert faults(other.send("putBackText", id=agent["id"], expectedRevision=2, textId=text["id"]))[0][0] == "NOT_FOUND"
    api.ok("putBackText", id=agent["id"], expectedRevision=2, textId=text["id"])
    assert api.ok("saveDraft", "agent { document }", id=agent["id"])["agent"]["document"]["system_prompt"] == "Mine"


def test_a_stamp_saves_or_discards_only_what_was_read(api):
    agent = api.create()
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"description": "Read"})
    read = draft(api, agent)["stamp"]
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": "Not read"})

    for field, input_type in (("saveDraft", "SaveDraftInput"), ("discardDraft", "IdInput")):
        assert with_stamp(api, field, input_type, read, id=agent["id"]) == [("CONFLICT", "expected_stamp")]
        assert with_stamp(api, field, input_type, "nonsense", id=agent["id"]) == [("INVALID", "expected_stamp")]
    read = draft(api, agent)["stamp"]
    api.update(agent, name="Renamed")
    assert with_stamp(api, "saveDraft", "SaveDraftInput", read, id=agent["id"]) == [("CONFLICT", "expected_stamp")]
    assert with_stamp(api, "saveDraft", "SaveDraftInput", draft(api, agent)["stamp"], id=agent["id"]) == []


def test_the_api_replaces_what_was_typed_in_a_browser_only_when_it_has_read_it(api):
    agent = api.create()
    EditorTab(api, agent["id"]).type("system_prompt", "Typed")
    edit = {"id": agent["id"], "expectedRevision": 1, "changes": {"systemPrompt": "Sent"}}

    assert faults(api.send("editDraft", **edit)) == [("CONFLICT", "system_prompt")]
    assert with_stamp(api, "editDraft", "EditInput", draft(api, agent)["stamp"], **edit) == []


@pytest.mark.parametrize("box", ["system_prompt", FILE, "yaml"])
def test_a_reload_and_one_more_character_overwrite_no_colleagues_save(api, box):
    agent = api.create(systemPrompt="Base", workspace={"files": {"a.md": "Base"}})
    tab = EditorTab(api, agent["id"])
    tab.type(box, tab.texts[box].replace("Base", "Mine"))
    api.update(agent, systemPrompt="Theirs", workspace={"files": {"a.md": "Theirs"}})
    tab.open()
    tab.type(box, tab.texts[box].replace("Mine", "Mine!"))

    (sides,) = tab.press("save").choices.values()
    assert (sides["saved"], sides["mine"], api.agent(agent["id"])["revision"]) == ("Theirs", "Mine!", 2)


def test_editing_a_colleagues_text_that_is_loaded_needs_no_choice(api):
    agent = api.create(systemPrompt="Base")
    tab = EditorTab(api, agent["id"])
    tab.type("response_instructions", "Another field")
    api.update(agent, systemPrompt="Theirs")
    tab.open()
    tab.type("system_prompt", "Theirs, improved")

    dialog = tab.press("save")
    assert dialog.choices == {}
    tab.press("save", **dialog.form)
    assert document(api, agent)["system_prompt"] == "Theirs, improved"


def test_typing_whose_answer_was_lost_goes_on_without_a_question(api):
    agent = api.create(systemPrompt="Base")
    tab = EditorTab(api, agent["id"])
    tab.type("system_prompt", "Base, and", answer_is_lost=True)
    assert tab.type("system_prompt", "Base, and more") is None
    assert draft(api, agent)["changes"] == [{"path": "system_prompt", "after": "Base, and more"}]


def test_yaml_that_was_broken_while_a_colleague_saved_is_still_compared_with_what_it_showed(api):
    agent = api.create(description="Base")
    tab = EditorTab(api, agent["id"])
    text = tab.texts["yaml"]
    tab.type("yaml", text + "{")
    api.update(agent, description="Theirs")
    tab.open()
    tab.type("yaml", text.replace("Base", "Mine"))

    assert [sides["saved"] for sides in tab.press("save").choices.values()] == ["Theirs"]


@pytest.mark.parametrize("side", ["mine", "saved"])
def test_a_file_that_one_removed_and_the_other_edited_is_a_choice_and_stays_listed_if_kept(api, side):
    listed = [{"path": "a.md"}, {"path": "b.md"}]
    agent = api.create(instructionFiles=listed, workspace={"files": {"a.md": "A", "b.md": "B"}})
    tab = EditorTab(api, agent["id"])
    if side == "mine":
        tab.type(FILE, "Edited")
        api.update(agent, instructionFiles=listed[1:], workspace={"files": {"a.md": None}})
    else:
        api.update(agent, workspace={"files": {"a.md": "Edited"}})
        tab.press("files/remove", path="a.md")

    dialog = tab.press("save")
    tab.press("save", **dialog.form, **dict.fromkeys(dialog.choices, side))
    saved = document(api, agent)
    assert (saved["instruction_files"], saved["workspace"]["files"]["a.md"]) == (listed, "Edited")


def test_a_result_written_in_the_dialog_outlives_a_third_save(api):
    agent = api.create(systemPrompt="Base")
    tab = EditorTab(api, agent["id"])
    tab.type("system_prompt", "Mine")
    second = api.update(agent, systemPrompt="Theirs")
    dialog = tab.press("save")
    api.update(second, systemPrompt="A third")
    written = {"keep:0:system_prompt": "written", "written:0:system_prompt": "Both"}

    (sides,) = tab.press("save", **dialog.form, **written).choices.values()
    assert (sides["saved"], sides["mine"]) == ("A third", "Both")


def test_publishing_takes_along_nothing_that_another_tab_typed_unseen(api, agent):
    first, second = EditorTab(api, agent["id"], "publish"), EditorTab(api, agent["id"])
    second.type("system_prompt", "Half a thought")
    first.press("publish")
    assert (first.status, api.agent(agent["id"], "revision liveVersion")) == (409, {"revision": 1, "liveVersion": None})


def test_a_draft_that_restores_a_revision_is_not_merged_over_a_later_save(api):
    agent = api.update(api.create(), description="Second")
    EditorTab(api, agent["id"]).type("yaml", "revisions: {restore: 1}")
    api.update(agent, description="Third")
    assert faults(api.send("saveDraft", id=agent["id"], onConflict="MERGE")) == [("CONFLICT", "expected_revision")]


LINES = "One\nTwo\nThree\nFour"


def test_an_edit_made_from_an_older_revision_takes_the_base_back_to_it(api):
    agent = api.create(systemPrompt=LINES)
    theirs = LINES.replace("One", "Theirs")
    api.update(agent, systemPrompt=theirs)
    api.ok("editDraft", id=agent["id"], expectedRevision=2, changes={"systemPrompt": theirs + "!"})
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": LINES + "?"})

    assert faults(api.send("saveDraft", id=agent["id"])) == [("CONFLICT", "expected_revision")]
    api.ok("saveDraft", id=agent["id"], onConflict="MERGE")
    assert document(api, agent)["system_prompt"] == theirs + "?"


def test_with_the_stamp_a_client_edits_the_merged_text_that_it_read(api):
    agent = api.create(systemPrompt=LINES)
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": LINES + "!"})
    api.update(agent, systemPrompt="Theirs\n" + LINES)
    edit = {"id": agent["id"], "expectedRevision": 2, "changes": {"systemPrompt": LINES + "!"}}
    assert with_stamp(api, "editDraft", "EditInput", draft(api, agent)["stamp"], **edit) == []
    api.ok("saveDraft", id=agent["id"])
    assert document(api, agent)["system_prompt"] == LINES + "!"


def test_beside_an_overlap_the_box_review_and_put_back_keep_the_colleagues_other_lines(api):
    agent = api.create(systemPrompt=LINES)
    tab = EditorTab(api, agent["id"])
    tab.type("system_prompt", LINES.replace("One", "Mine"))
    api.update(agent, systemPrompt="Theirs\nTwo\nThree\nTheir last")
    tab.open()
    assert (tab.texts["system_prompt"], tab.dialog("review").lines("del")) == (
        "Mine\nTwo\nThree\nTheir last",
        ["Theirs"],
    )
    tab.type("system_prompt", "Mine\nTwo\nThree\nTheir last, mended")

    dialog = tab.press("save")
    assert [sides["saved"] for sides in dialog.choices.values()] == ["Theirs"]
    tab.press("save", **dialog.form, **dict.fromkeys(dialog.choices, "saved"))
    api.update(api.agent(agent["id"]), systemPrompt="Theirs\nTwo\nLater\nTheir last, mended")
    (text,) = api.agent(agent["id"], "setAside { id }")["setAside"]
    api.ok("putBackText", id=agent["id"], expectedRevision=4, textId=text["id"])
    assert draft(api, agent)["changes"][0]["after"] == "Mine\nTwo\nLater\nTheir last, mended"


@pytest.mark.parametrize("typed", [LINES, LINES + " and more"])
def test_a_tab_edits_the_text_that_it_shows_after_another_has_saved_it(api, typed):
    agent = api.create(systemPrompt=LINES)
    first = EditorTab(api, agent["id"])
    first.type("system_prompt", LINES + " and")
    second = EditorTab(api, agent["id"])
    first.type("system_prompt", "Zero\n" + LINES + " and")
    first.press("save")

    second.type("system_prompt", typed)
    assert second.press("save") is None
    assert document(api, agent)["system_prompt"] == "Zero\n" + typed


def test_a_colleagues_text_that_a_discarded_draft_hid_is_not_overwritten(api):
    agent = api.create(systemPrompt="Base")
    tab = EditorTab(api, agent["id"])
    tab.type("system_prompt", "Mine")
    api.update(agent, systemPrompt="Theirs")
    tab.open()
    api.ok("discardDraft", id=agent["id"])
    tab.type("system_prompt", "Mine!")
    assert [sides["saved"] for sides in tab.press("save").choices.values()] == ["Theirs"]


def test_typing_in_a_route_goes_on_after_another_tab_has_saved_it(api):
    agent = api.create()
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"routes": {"r": {"human": {}, "task": "Help"}}})
    tab = EditorTab(api, agent["id"], "flow")
    api.ok("saveDraft", id=agent["id"])
    assert tab.type("routes.r.task", "Help them") is None
    assert tab.press("save") is None
    assert document(api, agent)["routes"]["r"]["task"] == "Help them"


def test_the_first_typing_in_a_deleted_agent_merges_with_its_namesake(api):
    agent = api.create(systemPrompt=LINES)
    tab = EditorTab(api, agent["id"])
    api.ok("deleteAgent", id=agent["id"], expectedRevision=1)
    api.ok("createAgent", id=agent["id"], name="Again", changes={"systemPrompt": "Zero\n" + LINES})
    assert tab.type("system_prompt", LINES + "!")["problems"][0]["code"] == "CONFLICT"
    assert draft(api, agent) is None
    tab.flush(carry_over=True)
    assert (tab.texts["system_prompt"], tab.press("save").choices) == ("Zero\n" + LINES + "!", {})


def test_removing_a_file_sets_its_unsaved_text_aside(api):
    agent = api.create(workspace={"files": {"a.md": "Saved"}})
    tab = EditorTab(api, agent["id"])
    tab.type(FILE, "Typed with care")
    tab.press("files/remove", path="a.md")
    (text,) = api.agent(agent["id"], "setAside { id }")["setAside"]
    tab.press("put-back", text=text["id"])
    assert draft(api, agent)["changes"] == [{"path": FILE, "after": "Typed with care"}]


def test_a_choice_between_the_yaml_and_a_box_that_were_sent_together_is_taken(api):
    agent = api.create(systemPrompt="Base")
    tab = EditorTab(api, agent["id"])
    tab.unsent["yaml"] = tab.texts["yaml"].replace("Base", "In the YAML")
    other = tab.type("system_prompt", "In the box")["other"]
    assert tab.flush(**{"keep_mine:system_prompt": other["stamp"]}) is None
    assert draft(api, agent)["changes"] == [{"path": "system_prompt", "after": "In the box"}]
