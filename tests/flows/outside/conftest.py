"""Fixtures for code that talks to services outside: a database that may reach loopback, a site, and a fake clock."""

from datetime import UTC, datetime, timedelta

import pytest

from retinue import wiring
from retinue.core import clock
from tests.support.site import serving


class Clock:
    def __init__(self):
        self.now = datetime.now(UTC).replace(microsecond=0)

    def advance(self, **length):
        self.now += timedelta(**length)


@pytest.fixture
def time(monkeypatch):
    fake = Clock()
    monkeypatch.setattr(clock, "now", lambda: fake.now)
    return fake


@pytest.fixture(scope="module")
def database(new_installation):
    with new_installation() as installation:
        settings = installation.settings.model_copy(update={"outbound_allow": ["127.0.0.1"]})
        with wiring.open_database(settings) as database:
            yield database


@pytest.fixture
def site():
    with serving() as site:
        yield site
