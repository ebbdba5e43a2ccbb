"""Starts `retinue serve` as a fork of a process that has done the imports, which saves each start several seconds.

It is still a process of its own that can be killed. The command and packaging tests start theirs from nothing.
"""

import multiprocessing
import os
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "retinue.cli",
        "retinue.main",
        "retinue.runtime.durable",
        "retinue.runtime.loop",
        "pydantic_ai.models.openai",
        "uvicorn",
    ]
)


def _main(arguments, env, cwd, log):
    from retinue.cli import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = ["retinue", *arguments]
    main()


class Fork:
    """The part of Popen that the tests use."""

    def __init__(self, arguments, env, cwd, log):
        self._process = _CONTEXT.Process(target=_main, args=(arguments, env, cwd, log))
        self._process.start()
        self.kill, self.terminate, self.wait = self._process.kill, self._process.terminate, self._process.join

    def poll(self):
        return self._process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
