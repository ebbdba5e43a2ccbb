"""Prints how the time of everyday requests grows with the size of the installation."""

import os
import platform
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from tests.bench import agents, agno, footprint, imports, large_documents, memory, start_up, tools
from tests.bench.timing import compare
from tests.support import postgres
from tests.support.installation import Installation, unique
from tests.support.model_server import ModelServer

SUITES = (agents, tools, memory, imports)


def main():
    with ExitStack() as stack:
        cluster = stack.enter_context(postgres.cluster()) if "--postgres" in sys.argv else None
        model_server = stack.enter_context(ModelServer())

        def new_installation(scope):
            name = unique("bench").replace("-", "_")
            if cluster:
                with psycopg.connect(f"{cluster}/postgres", autocommit=True) as connection:
                    connection.execute(f"CREATE DATABASE {name}")
            folder = Path(scope.enter_context(tempfile.TemporaryDirectory()))
            installation = Installation(folder, cluster and f"{cluster}/{name}")
            installation.forks = False
            return scope.enter_context(closing(installation))

        database = "PostgreSQL" if cluster else "SQLite"
        print(f"{database}, Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
        named = {*sys.argv[1:]} - {"--postgres"}
        if not named or start_up.NOUN in named:
            start_up.report()
        if not named or large_documents.NOUN in named:
            with ExitStack() as scope:
                large_documents.report(new_installation(scope).serve())
        if not named or footprint.NOUN in named:
            with ExitStack() as scope:
                footprint.report(new_installation(scope), model_server)
        if not named or agno.NOUN in named:
            with ExitStack() as scope:
                agno.report(scope, new_installation(scope), model_server)
        for suite in (suite for suite in SUITES if not named or suite.NOUN in named):
            with ExitStack() as scope:
                sides = [suite.prepare(new_installation(scope), model_server, size) for size in suite.SIZES]
                compare([f"{size:,} {suite.NOUN}" for size in suite.SIZES], sides, *getattr(suite, "ROUNDS", ()))


main()
