"""A slow read holds up nobody, and stops when nobody waits for it."""

import asyncio
import socket
import threading

import pytest
import uvicorn
from sqlalchemy import text
from starlette.requests import Request
from starlette.responses import Response

from retinue.core.db.database import SLOW_READS
from retinue.web.framework.leaving import StopsWhenLeft

pytestmark = pytest.mark.postgres

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT count(*) FROM n"
ENDLESS = text(COUNTING.format(2_000_000_000))


@pytest.fixture(scope="module")
def database(new_installation):
    with new_installation() as installation, installation.database() as database:
        yield database


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110 (Another thread changes it.)
            await asyncio.sleep(0.01)


class Endless:
    """A read that ends only when it is interrupted. It notes the thread of each beginning and end."""

    def __init__(self, query=ENDLESS):
        self.query = query
        self.begun = []
        self.ended = []

    def __call__(self, session):
        self.begun.append(threading.current_thread().name)
        try:
            while True:
                session.run(self.query).all()
        finally:
            self.ended.append(threading.current_thread().name)


def test_a_read_that_proves_slow_is_done_again_elsewhere_even_if_it_hides_its_errors(database):
    threads = []

    def count(session):
        threads.append(threading.current_thread().name)
        try:
            if not database.is_sqlite and len(threads) == 1:
                session.run(ENDLESS)
            return session.run(text(COUNTING.format(50_000))).scalar_one()
        except Exception:
            return None

    assert asyncio.run(database.read(count)) == 50_000
    assert ["slow-read" in name for name in threads] == [False, True]


@pytest.mark.parametrize("query", [ENDLESS, text("SELECT 1")], ids=["one long query", "many short ones"])
def test_slow_reads_take_turns_leave_others_alone_and_stop_when_cancelled(database, query):
    read = Endless(query)

    async def play():
        tasks = [asyncio.create_task(database.read_slowly(read)) for _ in range(SLOW_READS + 3)]
        await until(lambda: len(read.begun) == SLOW_READS)
        for quick in (database.read, database.write):
            assert await quick(lambda session: session.run(text("SELECT 7")).scalar_one()) == 7
        assert len(read.begun) == SLOW_READS
        for task in reversed(tasks):
            task.cancel()
        await until(lambda: len(read.ended) == len(read.begun))
        assert await database.read_slowly(lambda session: session.run(text("SELECT 8")).scalar_one()) == 8

    asyncio.run(play())


def leave_during(handle, has_begun, has_ended, request):
    """Send a request to a real server, hang up once its read has begun, and wait for what must follow."""

    async def play():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            config = uvicorn.Config(StopsWhenLeft(handle), lifespan="off", log_config=None, interface="asgi3")
            server = uvicorn.Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            _, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(request)
            await until(has_begun)
            writer.close()
            await until(lambda: not server.server_state.connections)
            await until(has_ended)
            server.should_exit = True
            await serving

    asyncio.run(play())


GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"


@pytest.mark.parametrize("request_bytes", [GET, POST], ids=["GET", "POST"])
def test_a_query_stops_when_its_client_hangs_up(database, request_bytes, caplog):
    read = Endless()

    async def handle(scope, receive, send):
        if scope["method"] == "POST":
            await Request(scope, receive).body()
        await database.read(read)

    leave_during(handle, lambda: len(read.begun) == 2, lambda: len(read.ended) == 2, request_bytes)
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_a_request_that_has_written_is_carried_through(database):
    steps = []
    go_on = threading.Event()

    def read(session):
        steps.append("read")
        go_on.wait(60)

    async def handle(scope, receive, send):
        await database.write(lambda session: None)
        await database.read_slowly(read)
        steps.append("written again")
        await Response()(scope, receive, send)

    leave_during(handle, lambda: steps, lambda: go_on.set() or len(steps) == 2, GET)
    assert steps == ["read", "written again"]
