"""The index finds what reading every run would, and follows the runs wherever they go."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from retinue import wiring
from retinue.activity import filters
from retinue.activity.filters import RunFilter, find_runs
from retinue.conversations.content import Author, AuthorKind, Content
from retinue.conversations.messages import post_message
from retinue.conversations.search import likely_runs, words_of
from retinue.core.db import Database
from retinue.core.db.paging import Window
from retinue.core.settings import Settings
from retinue.operations.copying import copy_database, snapshot
from retinue.runtime.removal import delete_conversations
from retinue.runtime.tables import Run
from tests.kept.make import FOLDER
from tests.kept.test_kept_databases import unpack
from tests.support.activity import add_past_run
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.postgres

TEXTS = [
    "Où est ma COMMANDE ÉGARÉE ?",
    "東京都に住んでいます。환불해 주세요",
    "ΟΔΌΣ Ερμού, Привет МИР",
    "שלום مرحبا नमस्ते สวัสดีครับ",
    "ISPARTA Straße 👍 a\"b it's 100% {x,y} \\d+ NEAR(a*) col:umn NULL",
    "two\n\tlines",
]


@pytest.fixture(scope="module")
def real_run(shared):
    api = shared.servers[0].api
    with ModelServer() as model_server:
        model_server.reply("Zanzibar is the answer")
        return api.ask(api.create(model=api.add_provider(model_server)), "Quixotic question")


@pytest.fixture(scope="module")
def database(shared, real_run):
    with shared.database() as database:
        with database.writing() as session:
            for message in [*TEXTS, "The newest"]:
                add_past_run(session, real_run, 1, message=message, output=None)
        yield database


@pytest.fixture(scope="module", autouse=True)
def _by_the_index():
    """Otherwise so few runs would all be read."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filters, "LATEST", 0)
        yield


def found(database, search):
    with database.reading() as session:
        page = find_runs(session, wiring.operator(session), Window(200), None, RunFilter(search=search))
    return [run.message for run in page.items]


def test_every_case_of_every_letter_has_the_same_words():
    letters = (chr(number) for number in range(sys.maxunicode) if chr(number).swapcase() != chr(number))
    for letter in letters:
        forms = (letter.lower(), letter.upper(), letter.upper().lower())
        assert all(words_of(form) == words_of(letter) for form in forms if len(form) == 1), letter


@given(st.sampled_from(TEXTS), st.integers(0, 60), st.integers(1, 12), st.sampled_from([str, str.upper, str.lower]))
def test_any_part_of_a_text_finds_it(database, text, start, length, in_case):
    part = in_case(text[start % len(text) :][:length]).replace('"', " ").strip()
    assert text in found(database, part or text)


def test_a_search_finds_no_more_than_it_should(database, real_run):
    for search, messages in [
        ("京都", [TEXTS[1]]),
        ("都京", []),
        ("환불", [TEXTS[1]]),
        ("οδός мир", [TEXTS[2]]),
        ("\u0131sparta 👍 NEAR(a*) col:umn {x,y} null \\d+", [TEXTS[4]]),
        ('"two lines"', [TEXTS[5]]),
        ('"lines two"', []),
        ("égarée привет", []),
        ("quixotic ZANZIB", ["Quixotic question"]),
        (f"{real_run['id']} zanzibar", ["Quixotic question"]),
    ]:
        assert (search, found(database, search)) == (search, messages)


def test_a_run_is_found_while_it_goes_on_and_by_what_is_posted_after_it(database, api, agent, model_server):
    gate = model_server.hold("Late")
    run = api.start(agent, "Xylophone lessons")
    api.until(run, "text_delta")
    with database.writing() as session:
        post_message(session, run["conversationId"], Author(AuthorKind.STAFF, None, "Desk"), Content.of("Blue yaks"))
    searches = ("xylophone", "yaks xylo", '"blue yaks"')
    assert [found(database, search) for search in searches] == [["Xylophone lessons"]] * 3
    gate.set()
    api.wait(run)
    assert [found(database, search) for search in searches] == [["Xylophone lessons"]] * 3

    with database.writing() as session:
        delete_conversations(session, [run["conversationId"]])
        assert [session.run(likely_runs(session, word)).all() for word in ("xylophone", "yaks")] == [[], []]


def test_a_copy_of_the_database_has_the_index(database, tmp_path):
    copy = Database(Settings(data=tmp_path, database_url=None))
    with snapshot(database) as source, copy.engine.begin() as target:
        copy_database(source, target)
    with copy.reading() as session:
        query = select(Run.message).where(Run.number.in_(likely_runs(session, "東京")))
        assert session.run(query).scalars().all() == [TEXTS[1]]
    copy.close()


def test_the_runs_of_the_last_release_are_found_also_after_a_move(installation):
    unpack(FOLDER / "0.1.0.zip", installation)
    if installation.settings.database_url:
        installation.cli("migrate-data")
    with installation.database() as database, database.reading() as session:
        runs = session.run(select(Run.number, Run.message + " " + func.coalesce(Run.output, ""))).all()
        assert runs
        for number, said in runs:
            assert number in session.run(likely_runs(session, said)).scalars().all()
