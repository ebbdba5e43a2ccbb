"""Drafts of skills and Program files, through GraphQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import faults
from tests.support.installation import unique
from tests.support.sharing import people

pytestmark = pytest.mark.own_catalog

DRAFT = "hash savedHash isDeleted isReplaced texts { field text isChanged overlaps { line base saved mine } }"
LINES = "# one\n# two\n# three\n"


def read(api, subject):
    query = f"query($subject: CatalogDraftSubjectInput!) {{ catalogDraft(subject: $subject) {{ {DRAFT} }} }}"
    draft = api.query(query, subject=subject)
    return draft | {"texts": {text["field"]: text for text in draft["texts"]}}


def try_edit(api, subject, seen, **texts):
    edits = [{"field": name, "base": seen["texts"][name]["text"], "text": text} for name, text in texts.items()]
    return api.send("editCatalogDraft", subject=subject, expectedHash=seen["hash"], edits=edits)


def edit(api, subject, seen=None, **texts):
    assert faults(try_edit(api, subject, seen or read(api, subject), **texts)) == []


def save(api, subject, **fields):
    return faults(api.send("saveCatalogDraft", subject=subject, expectedHash=read(api, subject)["hash"], **fields))


def listed(api):
    return [draft["subject"] for draft in api.query("{ catalogDrafts { subject { kind name path } } }")]


def skill(api, **fields):
    name = unique("skill")
    api.ok("createSkill", id=name, description="Counts.", **fields)
    return {"kind": "SKILL", "name": name, "path": ""}


@pytest.fixture(params=["SKILL", "SKILL_FILE", "PROGRAM_FILE"])
def drafted(request, api):
    """A saved subject of each kind, made from a draft of a new one, and the field that holds its long text."""
    kind, name = request.param, unique("new")
    owner = skill(api)["name"] if kind == "SKILL_FILE" else ""
    field, texts, subject = {
        "SKILL": ("body", {"id": name, "description": "Counts."}, {"name": name, "path": ""}),
        "SKILL_FILE": ("text", {"path": "notes.md"}, {"name": owner, "path": "notes.md"}),
        "PROGRAM_FILE": ("source", {"name": name}, {"name": f"{name}.py", "path": ""}),
    }[kind]
    edit(api, {"kind": kind, "name": owner}, **texts, **{field: LINES})
    assert save(api, {"kind": kind, "name": owner}) == []
    return {"kind": kind, **subject}, field


@pytest.mark.postgres
def test_a_draft_is_its_users_alone_is_sealed_and_merges_with_a_later_save(shared, api, drafted):
    subject, field = drafted
    mine, theirs = people(shared, "admin", "admin")
    marker = unique("marker")
    seen = read(mine, subject)
    edit(theirs, subject, **{field: LINES.replace("three", "drei")})
    assert save(theirs, subject) == []
    edit(mine, subject, seen, **{field: LINES.replace("one", "uno")})
    edit(mine, subject, **{field: LINES.replace("one", marker)})
    assert (listed(mine), listed(theirs)) == ([subject], [])
    assert marker not in str(read(theirs, subject))
    assert marker not in str(shared.dump())
    assert save(mine, subject) == []
    assert (read(theirs, subject)["texts"][field]["text"], listed(mine)) == (f"# {marker}\n# two\n# drei\n", [])


def test_an_overlap_is_saved_only_with_a_choice_about_the_text_that_is_saved(shared, api, drafted):
    subject, field = drafted
    (theirs,) = people(shared, "admin")

    def they_save(word):
        edit(theirs, subject, **{field: LINES.replace("two", word)})
        assert save(theirs, subject) == []

    edit(api, subject, **{field: LINES.replace("two", "dos")})
    they_save("zwei")
    edit(api, subject, **{field: LINES.replace("two", "dos!")})
    assert save(api, subject) == [("CONFLICT", field)]
    seen = read(api, subject)
    assert seen["texts"][field]["overlaps"] == [{"line": 2, "base": "# two\n", "saved": "# zwei\n", "mine": "# dos!\n"}]
    assert save(api, subject, seenSavedHash=seen["savedHash"]) == [("CONFLICT", field)]
    they_save("deux")
    choices = [{"field": field, "lines": "# deux\n# dos!\n"}]
    assert save(api, subject, seenSavedHash=seen["savedHash"], choices=choices) == [("CONFLICT", field)]
    assert save(api, subject, seenSavedHash=read(api, subject)["savedHash"], choices=choices) == []
    assert read(theirs, subject)["texts"][field]["text"] == "# one\n# deux\n# dos!\n# three\n"


@pytest.mark.postgres
def test_of_two_tabs_that_saw_the_same_draft_only_one_changes_it(shared, api):
    subject = skill(api)
    seen = read(api, subject)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda text: faults(try_edit(api, subject, seen, body=text)), "abcd"))
    assert sorted(answers) == [[], *[[("CONFLICT", "expected_hash")]] * 3]
    for mutation in ("saveCatalogDraft", "discardCatalogDraft"):
        assert faults(api.send(mutation, subject=subject, expectedHash=seen["hash"])) == [("CONFLICT", "expected_hash")]
    edit(api, subject, seen, body="abcd"[answers.index([])])  # Sent again, since its answer was lost.
    api.ok("discardCatalogDraft", subject=subject, expectedHash=read(api, subject)["hash"])
    assert read(api, subject) == seen


def test_a_draft_outlasts_its_skill_and_reaches_a_namesake_only_once_that_was_seen(api):
    subject = skill(api, body=LINES)
    name = subject["name"]
    before = read(api, subject)
    edit(api, subject, body="Mine")
    api.ok("deleteSkill", id=name, expectedRevision=1)
    assert save(api, subject) == [("CONFLICT", "seen_saved_hash")]
    deleted = read(api, subject)
    assert deleted["isDeleted"]
    assert save(api, subject, seenSavedHash=deleted["savedHash"]) == []
    again = api.query(f'{{ skill(id: "{name}") {{ revision description content {{ body }} }} }}')
    assert (again["description"], again["content"]["body"]) == ("Counts.", "Mine")
    assert faults(try_edit(api, subject, before, body="Stale")) == [("CONFLICT", "expected_hash")]

    edit(api, subject, categories="sums")
    api.ok("deleteSkill", id=name, expectedRevision=again["revision"])
    api.ok("createSkill", id=name, description="Another.")
    assert (save(api, subject), read(api, subject)["isReplaced"]) == ([("CONFLICT", "seen_saved_hash")], True)


def test_a_save_keeps_line_ends_and_a_refused_one_keeps_the_draft(api):
    subject = skill(api, body="a\r\nb\r\n")
    edit(api, subject, body="a\nc\nb\n", description=" ")
    assert save(api, subject) == [("INVALID", "description")]
    edit(api, subject, description="Counts.")
    assert save(api, subject) == []
    assert api.query(f'{{ skill(id: "{subject["name"]}") {{ content {{ body }} }} }}')["content"] == {
        "body": "a\r\nc\r\nb\r\n"
    }


def test_a_draft_allows_nothing_that_a_save_would_not(shared, api):
    (editor,) = people(shared, "editor")
    subject = skill(api)
    edit(editor, subject, body="Mine")
    api.switch("SKILL", subject["name"], restricted=True)
    assert save(editor, subject) == [("FORBIDDEN", None)]
    program = {"subject": {"kind": "PROGRAM_FILE"}, "expectedHash": read(api, {"kind": "PROGRAM_FILE"})["hash"]}
    assert faults(editor.send("editCatalogDraft", **program, edits=[])) == [("FORBIDDEN", None)]
    assert faults(editor.send("saveCatalogDraft", **program)) == [("FORBIDDEN", None)]

    seen = read(api, subject)
    assert faults(try_edit(api, subject, seen, body="\0")) == [("INVALID", "body")]
    assert faults(try_edit(api, subject, seen, body="x" * (4 * 2**20 + 1))) == [("LIMIT_EXCEEDED", "body")]
    seen["texts"]["source"] = {"text": ""}
    assert faults(try_edit(api, subject, seen, source="pass")) == [("INVALID", "edits")]
