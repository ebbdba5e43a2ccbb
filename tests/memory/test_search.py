import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import text
from sqlmodel import select

from retinue.core.db.paging import Window
from retinue.memory import current
from retinue.memory.backend import MemoryFailure, NewEntry
from retinue.memory.builtin import BuiltinBackend
from retinue.memory.entries import count_entries, forget, list_entries, recall, remember, update_entry
from retinue.memory.spaces import create_space
from retinue.memory.tables import TermCount
from tests.support.memory import break_memory

FACTS = [
    "Refunds over 50 euros need approval",
    "The café in Łódź is on Große Straße",
    "倉庫は東京都にあります",
    "我的猫叫咪咪",
    "창고는 서울에 있습니다",
    "Склад закрыт по воскресеньям",
    "गोदाम रविवार को बंद है",
    "Error E_1234 is near the not operator",
]

pytestmark = pytest.mark.postgres


@pytest.fixture
def space(session, admin):
    return create_space(session, admin, "facts")


def found(session, space, query, limit=5):
    return [entry.text for entry in recall(session, [space.key], query, limit)]


def fill(session, space, texts):
    return current.backend().add(session, space.key, [NewEntry(text=content, run_id="run") for content in texts])


@pytest.mark.parametrize(
    ("query", "fact"),
    [
        ("Could you tell me whether a refund has to be approved?", 0),
        ("CAFE", 1),
        ("cafe\u0301", 1),
        ("lodz", 1),
        ("strasse", 1),
        ("東京はどこ", 2),
        ("猫", 3),
        ("서울", 4),
        ("СКЛАД", 5),
        ("रविवार", 6),
        ("1234", 7),
        ("\" OR terms:* NOT (NEAR & !x) <-> '; --", 7),
        ("What is it that you would do?", None),
        ("%_*", None),
        ("x" * 9_000 + "\0\ud800", None),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_query_finds_the_entry_that_shares_its_telling_words(session, space, query, fact):
    fill(session, space, FACTS)
    assert found(session, space, query) == ([] if fact is None else [FACTS[fact]])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(content=st.text("aé \"'*:&|!()\\\0\r\n語ア한🙂\u0301", max_size=40))
def test_any_text_can_be_remembered_searched_for_and_forgotten(session, space, content):
    entry = remember(session, space, f"marker {content}", "run")
    assert recall(session, [space.key], entry.text, 5) == [entry]
    forget(session, space, entry.id)
    assert session.exec(select(TermCount).filter_by(space_key=space.key)).all() == []


def test_rare_and_combined_words_win_over_any_number_of_newer_entries(session, space):
    old = ["order zeppelin", "order parcel berlin"]
    fill(session, space, [*old, *(f"order {word} {number}" for number in range(150) for word in ("parcel", "berlin"))])
    assert found(session, space, "my order of a zeppelin")[0] == old[0]
    assert found(session, space, "a parcel that was ordered to Berlin")[0] == old[1]
    assert found(session, space, "order", 2) == ["order berlin 149", "order parcel 149"]
    assert len(found(session, space, "order", 150)) == 150
    pasted = " ".join(f"word{number}" for number in range(1_000))
    assert found(session, space, f"{pasted} zeppelin?") == [old[0]]


def test_a_search_stays_within_the_spaces_that_it_is_given(session, admin, space):
    other = create_space(session, admin, "other")
    mine, theirs = (remember(session, where, "The code word is quince", "run") for where in (space, other))
    assert recall(session, [space.key], "quince", 5) == [mine]
    assert recall(session, [space.key, other.key, space.key], "quince", 5) == [theirs, mine]
    assert recall(session, [], "quince", 5) == current.backend().search(session, [], "quince", 5) == []


def test_the_index_follows_edits_and_the_same_text_is_one_entry(session, admin, space):
    entry = remember(session, space, "Prefers tea", "first")
    assert remember(session, space, " prefers\r\nTEA ", "second") == entry
    edited = update_entry(session, admin, entry.id, 1, "Prefers coffee")
    assert (edited.run_id, edited.revision, edited.edited_by) == ("first", 2, admin.label)
    assert (found(session, space, "tea"), found(session, space, "coffee")) == ([], ["Prefers coffee"])
    assert count_entries(session, admin, [space]) == {space.key: 1}


@pytest.mark.parametrize("search", ["", "plum"])
def test_pages_hold_each_entry_once(session, admin, space, search):
    added, seen, after = fill(session, space, [f"plum {number}" for number in range(7)]), [], None
    for has_next in (True, True, False):
        page = list_entries(session, admin, space, Window(3, after), search)
        assert page.has_next is has_next
        seen, after = seen + page.items, page.end_cursor
    assert seen == added[::-1]


def test_a_failure_is_typed_changes_nothing_and_leaves_the_transaction_usable(session, admin, space):
    entry = remember(session, space, "Before", "run")
    break_memory(session)
    for work in (
        lambda: found(session, space, "a word that no entry has"),
        lambda: remember(session, space, "After", "run"),
        lambda: update_entry(session, admin, entry.id, 1, "After"),
    ):
        with pytest.raises(MemoryFailure, match=r"Memory is unavailable: .*memory_search"):
            work()
    assert session.run(text("SELECT text FROM memory_entries WHERE space_key = :key"), key=space.key).all() == [
        ("Before",)
    ]


def test_a_backend_that_cannot_keep_spaces_apart_is_not_used(session, space, monkeypatch):
    monkeypatch.setattr(BuiltinBackend, "enforces_spaces", False)
    with pytest.raises(MemoryFailure, match="keep spaces apart"):
        found(session, space, "anything")
