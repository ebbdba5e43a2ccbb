"""Servers and workers of one database, each with a data folder of its own, as on several machines."""

from datetime import timedelta

from sqlalchemy import update

from retinue.core import clock
from retinue.jobs.presence import SILENCE
from retinue.jobs.tables import Process
from tests.support.installation import eventually, unique


def elsewhere(installation, **settings):
    """The variables of another machine."""
    assert installation.token  # The key is made with the first admin.
    env = {
        "DATA": installation.folder / unique("machine"),
        "SECRET_KEY": (installation.data / "instance.key").read_text(),
    }
    return {f"RETINUE_{name.upper()}": str(value).strip() for name, value in (env | settings).items()}


class Worker:
    def __init__(self, installation, env=None):
        self._log = installation.folder / f"{unique('worker')}.log"
        with self._log.open("w") as output:
            self.process = installation.fork(["worker"], env, output)
        eventually(lambda: "ready" in self.output or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.output

    @property
    def output(self):
        return self._log.read_text()


def let_time_pass(database):
    """As if nobody's heartbeat had been heard for too long. Those who are alive soon send another."""
    with database.writing() as session:
        workers = update(Process).where(Process.url.is_(None))
        session.run(workers.values(heartbeat_at=clock.now() - SILENCE - timedelta(seconds=1)))
