"""Drafts of skills and Program files, through GraphQL."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from retinue import wiring
from retinue.agents.drafts import drafts as agent_drafts
from retinue.catalog.drafts import store
from retinue.catalog.drafts.subjects import Subject, SubjectKind
from retinue.core.problems import Refused
from retinue.core.settings import Settings
from retinue.operations.backup import write_backup
from retinue.operations.recovery.restore import restore_backup
from retinue.spec.merge import Side
from tests.support.client import faults
from tests.support.installation import unique
from tests.support.sharing import people

pytestmark = pytest.mark.own_catalog

DRAFT = """hash savedHash isDeleted isReplaced setAside { id text isOwn }
    texts { field text isChanged overlaps { line base saved mine } }"""
LINES = "# one\n# two\n# three\n"


def read(api, subject):
    query = f"query($subject: CatalogDraftSubjectInput!) {{ catalogDraft(subject: $subject) {{ {DRAFT} }} }}"
    draft = api.query(query, subject=subject)
    return draft | {"texts": {text["field"]: text for text in draft["texts"]}}


def try_edit(api, subject, seen, choosing=None, **texts):
    edits = [{"field": name, "base": seen["texts"][name]["text"], "text": text} for name, text in texts.items()]
    return api.send("editCatalogDraft", subject=subject, expectedHash=seen["hash"], edits=edits, **(choosing or {}))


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
    assert read(api, subject)["setAside"] == []


@pytest.mark.postgres
def test_of_two_tabs_that_saw_the_same_draft_only_one_changes_it(shared, api):
    subject = skill(api)
    seen = read(api, subject)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda text: faults(try_edit(api, subject, seen, body=text)), "abcd"))
    assert sorted(answers) == [[], *[[("CONFLICT", "body")]] * 3]
    for mutation in ("saveCatalogDraft", "discardCatalogDraft"):
        assert faults(api.send(mutation, subject=subject, expectedHash=seen["hash"])) == [("CONFLICT", "expected_hash")]
    edit(api, subject, seen, body="abcd"[answers.index([])])  # Sent again, since its answer was lost.
    api.ok("discardCatalogDraft", subject=subject, expectedHash=read(api, subject)["hash"])
    assert read(api, subject) == seen


def test_two_tabs_merge_by_line_and_only_an_overlap_takes_a_choice(api):
    subject = skill(api, body=LINES)
    seen = read(api, subject)
    edit(api, subject, seen, body="# uno\n# two\n# three\n")
    edit(api, subject, seen, body="# one\n# two\n# drei\n")
    assert read(api, subject)["texts"]["body"]["text"] == "# uno\n# two\n# drei\n"

    typed = "# eins\n# two\n# three\n# vier\n"
    choices = [{"field": "body", "lines": "# eins\n"}]
    for choosing in ({}, {"choices": choices, "seenHash": seen["hash"]}):
        assert faults(try_edit(api, subject, seen, choosing, body=typed)) == [("CONFLICT", "body")]
    asked = api.query(
        """query($subject: CatalogDraftSubjectInput!, $base: String!, $text: String!) {
            catalogDraft(subject: $subject) {
                hash overlapsWith(field: "body", base: $base, text: $text) { saved mine } } }""",
        subject=subject,
        base=LINES,
        text=typed,
    )
    assert asked["overlapsWith"] == [{"saved": "# uno\n", "mine": "# eins\n"}]
    assert faults(try_edit(api, subject, seen, {"choices": choices, "seenHash": asked["hash"]}, body=typed)) == []
    draft = read(api, subject)
    assert draft["texts"]["body"]["text"] == "# eins\n# two\n# drei\n# vier\n"
    assert [(lost["text"], lost["isOwn"]) for lost in draft["setAside"]] == [("# uno\n# two\n# drei\n# vier\n", True)]


def test_a_tab_that_is_behind_neither_undoes_a_save_nor_brings_back_a_discarded_draft(api):
    subject = skill(api, body=LINES)
    edit(api, subject, body="# uno\n# two\n# three\n")
    seen = read(api, subject)
    api.ok("discardCatalogDraft", subject=subject, expectedHash=seen["hash"])
    edit(api, subject, seen, body="# uno\n# two\n# drei\n")
    seen = read(api, subject)
    assert seen["texts"]["body"]["text"] == "# one\n# two\n# drei\n"

    assert save(api, subject) == []
    api.ok("updateSkill", id=subject["name"], expectedRevision=2, body="# one\n# two\n# trois\n")
    edit(api, subject, seen, body="# one\n# two\n# drei!\n")
    assert save(api, subject) == [("CONFLICT", "body")]


@pytest.mark.postgres
@pytest.mark.parametrize(("kept", "lost"), [("zwei", "dos"), ("dos", "zwei")])
def test_the_lines_that_a_save_chose_against_can_be_put_back_by_their_chooser(shared, api, drafted, kept, lost):
    subject, field = drafted
    (theirs,) = people(shared, "admin")
    edit(api, subject, **{field: LINES.replace("two", "dos")})
    edit(theirs, subject, **{field: LINES.replace("two", "zwei")})
    assert save(theirs, subject) == []
    choices = [{"field": field, "lines": f"# {kept}\n"}]
    assert save(api, subject, seenSavedHash=read(api, subject)["savedHash"], choices=choices) == []
    (entry,) = read(api, subject)["setAside"]
    assert (entry["text"], entry["isOwn"]) == (LINES.replace("two", lost), lost == "dos")
    assert subject not in listed(api)
    assert read(theirs, subject)["setAside"] == []
    assert faults(theirs.send("putBackCatalogText", subject=subject, setAsideId=entry["id"])) == [
        ("NOT_FOUND", "set_aside_id")
    ]

    edit(theirs, subject, **{field: f"# one\n# {kept}\n# three\n# later\n"})
    assert save(theirs, subject) == []
    for word in (lost, kept):  # The second time undoes the first.
        (entry,) = read(api, subject)["setAside"]
        api.ok("putBackCatalogText", subject=subject, setAsideId=entry["id"])
        assert read(api, subject)["texts"][field]["text"] == f"# one\n# {word}\n# three\n# later\n"


def test_what_was_set_aside_for_a_new_skill_follows_it(api):
    new, name = {"kind": "SKILL"}, unique("new")
    seen = read(api, new)
    edit(api, new, seen, id="other", description="Counts.", body="First")
    choices = [{"field": "id", "lines": name}, {"field": "body", "lines": "Second"}]
    choosing = {"choices": choices, "seenHash": read(api, new)["hash"]}
    assert faults(try_edit(api, new, seen, choosing, id=name, body="Second")) == []
    assert save(api, new) == []
    assert read(api, new)["setAside"] == []
    assert [entry["text"] for entry in read(api, new | {"name": name})["setAside"]] == ["First"]


def type_body(session, name, text, chooses=False):
    """With `chooses`, the text comes from a tab that has not seen the draft, and wins."""
    actor = wiring.operator(session)
    draft = store.get_draft(session, actor, Subject(SubjectKind.SKILL, name))
    expected = replace(draft, edits={}).hash if chooses else draft.hash
    edits = {"body": store.Edit("", text)}
    return store.edit_draft(session, actor, draft.subject, expected, edits, draft.hash, {"body": [Side.MINE]})


def set_aside_texts(session, draft):
    return [entry.text for entry in store.list_set_aside(session, wiring.operator(session), draft)]


def test_a_user_has_200_drafts_and_each_has_as_many_texts_set_aside_as_an_agents(installation):
    with installation.database() as database, database.writing() as session:
        for number in range(200):
            type_body(session, f"skill-{number}", "0")
        with pytest.raises(Refused, match="The limit is 200 drafts"):
            type_body(session, "one-more", "Text")
        assert not type_body(session, "one-more", "").changes
        for number in range(1, 23):
            draft = type_body(session, "skill-0", str(number), chooses=True)
        assert set_aside_texts(session, draft) == [str(21 - age) for age in range(agent_drafts.MAX_SET_ASIDE)]
        store.discard_draft(session, wiring.operator(session), draft.subject, draft.hash)
        assert type_body(session, "one-more", "Text").changes


@pytest.mark.postgres
def test_a_backup_holds_a_draft_and_its_set_aside_text_sealed(installation, tmp_path):
    file = tmp_path / "backup.zip"
    with installation.database() as database:
        with database.writing() as session:
            type_body(session, "knots", "The loser")
            before = type_body(session, "knots", "The winner", chooses=True)
        write_backup(database, file)
    with zipfile.ZipFile(file) as archive:
        held = b"".join(map(archive.read, archive.namelist()))
    assert (b"The loser" in held, b"The winner" in held) == (False, False)

    with installation.database() as database, database.writing() as session:
        type_body(session, "knots", "After the backup", chooses=True)
    restore_backup(installation.settings, file, replace=True)
    with installation.database() as database, database.reading() as session:
        draft = store.get_draft(session, wiring.operator(session), before.subject)
        assert (draft.texts["body"], draft.hash) == ("The winner", before.hash)
        assert set_aside_texts(session, draft) == ["The loser"]

    keyless = Settings(data=tmp_path / "other", database_url=None)
    restore_backup(keyless, file, reset_key=True)
    with wiring.open_database(keyless) as database, database.reading() as session:
        assert (store.list_drafts(session, wiring.operator(session)), set_aside_texts(session, before)) == ([], [])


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
    edit(api, subject, before, body="Stale")
    assert (save(api, subject), read(api, subject)["isReplaced"]) == ([("CONFLICT", "seen_saved_hash")], True)
    api.ok("discardCatalogDraft", subject=subject, expectedHash=read(api, subject)["hash"])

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
