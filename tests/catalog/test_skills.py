import base64
import io
import stat
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlmodel import func, select

from retinue.audit.tables import AuditEntry
from retinue.catalog.skills.reading import read_skill, read_skill_file, skill_entries
from retinue.catalog.skills.tables import Skill, SkillBlob, SkillVersion
from retinue.core.problems import Refused
from tests.support.client import faults
from tests.support.installation import unique

pytestmark = [pytest.mark.own_catalog, pytest.mark.postgres]

SKILL = "skill { id revision version categories content { description body warnings files { path size } } }"
MANIFEST = "---\nname: jam\ndescription: Scales jam.\n---\nStir."
MIB = 2**20


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for path, content in ({"jam/SKILL.md": MANIFEST} | files).items():
            archive.writestr(path, content)
    return buffer.getvalue()


def upload(api, archive, **fields):
    return api.send("uploadSkill", SKILL, zip=base64.b64encode(archive).decode(), **fields)


def at(skill):
    return {"id": skill["id"], "expectedRevision": skill["revision"]}


def create(api, **fields):
    return api.ok("createSkill", SKILL, **{"id": unique("jam"), "description": "Jam", "body": "Stir."} | fields)[
        "skill"
    ]


def rows(installation, name):
    """How many skills, versions, blobs and audit entries have that name."""
    columns = (Skill.name, SkillVersion.name, SkillBlob.name, AuditEntry.target)
    with installation.database() as database, database.reading() as session:
        return [session.exec(select(func.count()).where(column == name)).one() for column in columns]


def test_only_different_content_is_a_new_version(api, shared):
    skill = create(api)

    def change(mutation="updateSkill", **fields):
        skill.update(api.ok(mutation, SKILL, **at(skill), **fields)["skill"])
        return skill["revision"], skill["version"]

    assert change(body="Stir.", description="Jam", categories=[]) == (1, 1)
    assert change(categories=["b", " a", "b"]) == (2, 1)
    assert change(body="Boil.", files=[{"path": "a.md", "text": "A"}, {"path": "b/c.md", "base64": "QQ=="}]) == (3, 2)
    assert change(files=[{"path": "./a.md", "text": "A"}]) == (3, 2)
    assert change(removeFiles=["a.md"]) == (4, 3)
    assert (skill["categories"], skill["content"]["files"]) == (["a", "b"], [{"path": "b/c.md", "size": 1}])
    assert change("restoreSkill", version=1) == (5, 4)
    assert (skill["content"]["body"], skill["content"]["files"]) == ("Stir.", [])

    selection = 'content(version: 2) { body } file(path: "a.md", version: 2) { text } versions { nodes { version } }'
    assert api.query(f"query($id: ID!) {{ skill(id: $id) {{ {selection} }} }}", id=skill["id"]) == {
        "content": {"body": "Boil."},
        "file": {"text": "A"},
        "versions": {"nodes": [{"version": number} for number in (4, 3, 2, 1)]},
    }
    assert rows(shared, skill["id"]) == [1, 4, 1, 5]
    api.ok("deleteSkill", **at(skill))
    assert rows(shared, skill["id"]) == [0, 0, 0, 6]


def test_of_concurrent_saves_one_wins_and_a_stale_one_is_a_conflict(api):
    skill = create(api)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda body: faults(api.send("updateSkill", **at(skill), body=body)), "abcd")
    conflict = [("CONFLICT", "expected_revision")]
    assert sorted(results) == [[], conflict, conflict, conflict]
    assert faults(api.send("updateSkill", **at(skill))) == faults(api.send("deleteSkill", **at(skill))) == conflict


def test_bad_input_is_refused_at_its_field(api):
    refused = api.send("createSkill", id="Jam", description=" ", body="é" * (MIB // 2 + 1), categories=["a,b"])
    assert sorted(path for _, path in faults(refused)) == ["body", "categories[0]", "description", "id"]
    skill = create(api)
    assert faults(api.send("createSkill", id=skill["id"], description="Again")) == [("CONFLICT", "id")]
    for file in ({"path": "../a", "text": ""}, {"path": "skill.md", "text": ""}, {"path": "a", "base64": "?"}):
        assert faults(api.send("updateSkill", **at(skill), files=[file])) == [("INVALID", "files")]
    many = [{"path": str(number), "text": ""} for number in range(2_000)]
    assert faults(api.send("updateSkill", **at(skill), files=many)) == [("LIMIT_EXCEEDED", "files")]
    assert api.ok("updateSkill", **at(skill), files=many[1:])


def test_an_upload_replaces_a_skill_only_at_the_revision_it_names(api):
    name = unique("jam")
    skill = upload(api, zipped({"jam/old.md": "Old"}), id=name, categories=["kitchen"])["skill"]
    assert upload(api, zipped({"jam/old.md": "Old"}), **at(skill))["skill"] == skill
    newer = zipped({"jam/": "", "jam/new.md": "New"})
    assert faults(upload(api, newer, id=name)) == [("PRECONDITION_REQUIRED", "id")]
    assert faults(upload(api, newer, id=name, expectedRevision=7)) == [("CONFLICT", "expected_revision")]
    saved = upload(api, newer, **at(skill))["skill"]
    assert (saved["version"], saved["categories"]) == (2, ["kitchen"])
    assert saved["content"]["files"] == [{"path": "new.md", "size": 3}]


def link():
    entry = zipfile.ZipInfo("jam/link")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped({entry: "../elsewhere"})


def understated():
    """Its directory says that 33 MiB are ten bytes."""
    archive = bytearray(zipped({"jam/big": bytes(33 * MIB)}))
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, 10)
    return archive


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (lambda: zipped({"jam/../../out": ""}), '".."'),
        (lambda: zipped({"jam\\..\\out": ""}), '".."'),
        (lambda: zipped({"__MACOSX/../out": ""}), '".."'),
        (lambda: zipped({"/out": ""}), "absolute"),
        (lambda: zipped({"C:\\out": ""}), "absolute"),
        (link, "link"),
        (lambda: zipped({f"jam/{number}": "" for number in range(2_000)}), "2,000 files"),
        (lambda: zipped({f"jam/{number}": bytes(11 * MIB) for number in range(3)}), "32 MiB"),
        (understated, "damaged"),
        (lambda: zipped({"jam/SKILL.md": MANIFEST + "x" * MIB}), "1 MiB"),
        (lambda: zipped({}, zipfile.ZIP_BZIP2), "compression"),
        (lambda: zipped({"tea/SKILL.md": MANIFEST}), "several skills"),
        (lambda: zipped({"jam/./SKILL.md": MANIFEST}), "twice"),
        (lambda: b"Not a zip", "not a zip"),
    ],
)
def test_a_bad_upload_is_refused_and_nothing_is_written(api, shared, archive, message):
    name = unique("bad")
    (problem,) = upload(api, archive(), id=name)["problems"]
    assert message in problem["message"]
    assert rows(shared, name) == [0, 0, 0, 0]


def test_a_run_reads_the_version_it_asks_for(api, shared):
    files = {"jam/ratios.md": "\ufeff3:4", "jam/jar.png": b"\x89PNG\0", "jam/long.txt": "x" * 300_000}
    name = unique("jam")
    api.ok("updateSkill", **at(upload(api, zipped(files), id=name)["skill"]), body="Boil.", removeFiles=["ratios.md"])
    with shared.database() as database, database.reading() as session:
        assert [entry.version for entry in skill_entries(session) if entry.name == name] == [2]
        assert read_skill(session, name, 1) == "Stir.\n\nOther files of this skill:\n- jar.png\n- long.txt\n- ratios.md"
        assert read_skill_file(session, name, 1, "./ratios.md") == "3:4"
        assert read_skill_file(session, name, 2, "long.txt").endswith("200,000 of 300,000 characters.]")
        for version, path, code in ((2, "ratios.md", "NOT_FOUND"), (3, "a", "NOT_FOUND"), (1, "jar.png", "INVALID")):
            with pytest.raises(Refused) as refused:
                read_skill_file(session, name, version, path)
            assert refused.value.problems[0].code == code


def test_the_list_is_searched_and_paged(api):
    word = unique("été")
    names = sorted(create(api, description=f"For {word}", categories=[kind])["id"] for kind in "aab")
    query = """query($search: String!, $after: String, $category: String) {
        skills(first: 2, search: $search, after: $after, category: $category) {
            totalCount nodes { id } pageInfo { endCursor } } }"""
    first = api.query(query, search=word.upper())
    second = api.query(query, search=word, after=first["pageInfo"]["endCursor"])
    assert ([node["id"] for node in first["nodes"] + second["nodes"]], first["totalCount"]) == (names, 3)
    assert api.query(query, search=word, category="b")["totalCount"] == 1


def test_editors_write_skills_and_viewers_only_read_them(server):
    skill, viewer = create(server.user("editor")), server.user("viewer")
    assert faults(viewer.send("updateSkill", **at(skill), body="Mine")) == [("FORBIDDEN", None)]
    assert faults(upload(viewer, b"")) == [("FORBIDDEN", None)]
    assert viewer.http.get(f"/skills/{skill['id']}").status_code == 200
    assert server.user("responder").http.get(f"/skills/{skill['id']}").status_code == 403


def test_only_an_admin_changes_a_restricted_skill(server, api):
    skill = create(api)
    api.switch("SKILL", skill["id"], restricted=True)
    assert faults(server.user("editor").send("deleteSkill", **at(skill)))[0][0] == "FORBIDDEN"
    api.ok("deleteSkill", **at(skill))
