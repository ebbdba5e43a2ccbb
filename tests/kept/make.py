"""Makes this release's kept database: `python -m tests.kept.make`. Run it once, last, and commit what it writes.

It is a backup, with its key, and what the API answered at the time. All its secrets are made up.
"""

import json
import os
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from sqlmodel import SQLModel

from retinue.core import clock
from tests.kept.filling import fill
from tests.kept.reading import read_everything
from tests.support.installation import Installation
from tests.support.model_server import ModelServer

FOLDER = Path(__file__).parent
ANSWERS = "answers.json"


def empty_tables(file):
    """Of those that this release declares and the database has."""
    with closing(sqlite3.connect(file)) as database:
        names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")} & set(SQLModel.metadata.tables)
        return sorted(name for name in names if not database.execute(f"SELECT 1 FROM {name}").fetchone())


def make(file):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Installation(Path(folder).resolve())) as installation,
        ModelServer() as model_server,
    ):
        installation.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        server = installation.serve(env={"RETINUE_OUTBOUND_ALLOW": "127.0.0.1"})
        fill(installation, server, model_server)
        answers = {"token": installation.token, "answers": read_everything(server.api), "at": clock.now().isoformat()}
        made = installation.folder / "kept.zip"
        installation.cli("backup", made, "--with-key")
        with zipfile.ZipFile(made, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(ANSWERS, json.dumps(answers))
            empty = empty_tables(archive.extract("retinue.db", installation.outside))
            assert not empty, f"Put something into {', '.join(empty)}, in tests/kept/filling.py."
            for name in archive.namelist():
                for path in (installation.folder, FOLDER.parents[1], Path(sys.prefix)):
                    assert os.fsencode(path) not in archive.read(name), f"{name} names {path}."
        file.write_bytes(made.read_bytes())
    return file


if __name__ == "__main__":
    print(make(FOLDER / f"{version('retinue')}.zip"))
