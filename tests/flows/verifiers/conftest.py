from datetime import timedelta

import pytest

from retinue.core import clock
from tests.sdk.conftest import in_process  # noqa: F401


@pytest.fixture
def advance(monkeypatch):
    """Moves this process's clock ahead. The server's stays, so it leaves the pauses to this process."""
    real, ahead = clock.now, []
    monkeypatch.setattr(clock, "now", lambda: real() + sum(ahead, timedelta()))
    return lambda **length: ahead.append(timedelta(**length))
