import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlmodel import select

from retinue.auth import passwords, sign_in
from retinue.auth.browsers import Browser
from retinue.core.db.tables import RateUse
from retinue.core.pools import BoundedPool
from retinue.core.problems import TryLater
from tests.bench.usage import forget_peak, megabytes
from tests.support.installation import unique


def test_passwords_that_come_at_once_are_hashed_a_few_at_a_time(server, api):
    def create(_):
        return api.ok("createUser", name=unique("viewer"), role="VIEWER", password="correct horse")

    create(0)
    forget_peak(server.process.pid)
    before = megabytes(server.process.pid)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(8)))
    assert megabytes(server.process.pid, "VmHWM") - before < 3 * 64


def test_an_attempt_that_finds_the_server_busy_is_not_counted(installation, monkeypatch):
    monkeypatch.setattr(passwords, "_pool", BoundedPool("full", at_once=1, waiting=-1, busy="Busy."))
    with installation.database() as database:
        with pytest.raises(TryLater, match="Busy"):
            asyncio.run(sign_in.with_password(database, "admin", "a guess", Browser(None, "")))
        with database.reading() as session:
            assert session.exec(select(RateUse)).all() == []
