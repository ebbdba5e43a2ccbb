"""Saves, applies and runs that go on through a fault, and the check of what they were told against what is stored."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import httpx2

from tests.support.client import Client, data_of, kinds, results
from tests.support.documents import apply, document
from tests.support.installation import eventually
from tests.support.log import breaks
from tests.support.model_server import ANSWER, ModelServer, Reply
from tests.support.shop import Shop

APPLIED = [f"applied-{number}" for number in range(4)]
EVENTS = ["user_message", "started", "message", "tool_call", "tool_result", "message", "finished"]


class Refunder(ModelServer):
    """Has the customer that the message names refunded, and then answers."""

    def next_reply(self, received):
        self.requests.append(None)  # Only their number matters, and there are many.
        last = received.body["messages"][-1]
        return Reply() if last["role"] == "tool" else Reply("", calls=[("refund", {"customer": last["content"]})])


class Unavailable(Exception):
    pass


class _Wary(Client):
    """UNAVAILABLE is the only failure that a fault may show as."""

    def post(self, query, **variables):
        result = super().post(query, **variables)
        found = [error | error.get("extensions", {}) for error in result.get("errors", ())]
        found += [p for value in (result.get("data") or {}).values() for p in (value or {}).get("problems", ())]
        if found and all(problem.get("code") == "UNAVAILABLE" for problem in found):
            raise Unavailable(found[0]["message"])
        return result


class Load:
    def __init__(self, installation, api, model_server, background=None):
        self._background = background
        self._installation, self._model_server = installation, model_server
        self._shop = Shop(api, installation.folder)
        self._saved = [api.create()["id"] for _ in range(2)]
        self._agent = api.create(model=api.add_provider(model_server))
        self._numbers = count()
        self.saves, self.applies, self.runs = [], [], []  # Those that were acknowledged.
        self.refusals, self.unknown_outcomes = set(), 0

    def progress(self):
        return {
            "save": len(self.saves),
            "apply": len(self.applies),
            "run": len(self.runs),
            "request": len(self._model_server.requests),
            "tool": len(self._shop.notes.all()),
        } | (self._background.progress() if self._background else {})

    @contextmanager
    def going(self, server):
        """Yields a function that waits for more of some kinds of progress, by default of all."""
        api, ended = _Wary(server.api.url, server.api.token), threading.Event()

        def repeat(work, *arguments):
            deadline = time.monotonic() + 240
            while not ended.wait(0.02) and time.monotonic() < deadline:
                try:
                    with suppress(httpx2.TransportError):
                        work(api, *arguments)
                except Unavailable as refusal:
                    self.refusals.add(str(refusal))
                    ended.wait(0.2)

        def advance(*names):
            before = self.progress()

            def has_advanced():
                for worker in filter(lambda worker: worker.done(), workers):
                    worker.result()
                now = self.progress()
                return all(now[name] > before[name] for name in names or before)

            eventually(has_advanced)

        jobs = [*((self._save, name) for name in self._saved), (self._apply,), (self._run, ended), (self._run, ended)]
        if self._background:
            jobs.append((self._background.step,))
        with ThreadPoolExecutor(len(jobs)) as pool:
            workers = [pool.submit(repeat, *job) for job in jobs]
            try:
                yield advance
            finally:
                ended.set()
        api.close()
        for worker in workers:
            worker.result()

    def _save(self, api, agent_id):
        mark, agent = f"save {next(self._numbers)}", api.agent(agent_id, "id revision")
        saved = api.update(agent, description=mark, workspace={"files": {"a.md": mark}})
        self.saves.append((agent_id, saved["revision"], mark))

    def _apply(self, api):
        mark = f"apply {next(self._numbers)}"
        texts = [document("Agent", id=name, name=name, description=mark) for name in APPLIED]
        assert apply(api, *texts)["problems"] == []
        self.applies.append(mark)

    def _run(self, api, ended):
        run = api.ok("startRun", "run { id }", agentId=self._agent["id"], message=f"c{next(self._numbers)}")["run"]
        self.runs.append(run["id"])
        while not ended.wait(0.1) and _is_under_way(api, run):
            pass

    def check(self, api):
        """With the fault over."""
        for agent_id in self._saved:
            history = _history(api, agent_id)
            acknowledged = {(number, mark) for owner, number, mark in self.saves if owner == agent_id}
            assert acknowledged <= {(number, saved.get("description")) for number, saved in enumerate(history, 1)}
            assert all(saved["description"] == saved["workspace"]["files"]["a.md"] for saved in history[1:])

        first, *others = ([saved["description"] for saved in _history(api, name)] for name in APPLIED)
        assert all(marks == first for marks in others), "An apply was stored in part"
        assert set(self.applies) <= set(first)

        query = "query($id: ID, $after: String) { runs(agentId: $id, first: 200, after: $after) { nodes { id } PAGE } }"
        stored = _all(lambda after: api.query(query.replace("PAGE", _PAGE), id=self._agent["id"], after=after))
        assert set(self.runs) <= {run["id"] for run in stored}
        ended = [self._ended(api, run) for run in stored]
        made = Counter(arguments["customer"] for _, arguments in self._shop.take_calls())
        assert set(made.values()) == {1}, "A writing tool was called twice"
        begun = {call["arguments"]["customer"]: results(run) for run in ended for call in data_of(run, "tool_call")}
        assert {name for name, told in begun.items() if told == ["refund done"]} <= made.keys() <= begun.keys()

        with self._installation.database() as database:
            assert breaks(database) == []

    def _ended(self, api, run):
        eventually(lambda: not _is_under_way(api, run))
        if (run := api.run(run))["status"] == "PAUSED":
            assert run["pauses"][-1]["kind"] == "OUTCOME_UNKNOWN"
            self.unknown_outcomes += 1
            run = api.answer(run, False)
        if run["status"] == "FAILED":
            assert "interrupted 10 times" in run["problem"]["message"], run["problem"]
        else:
            assert ([kind for kind in kinds(run) if kind in EVENTS], run["output"]) == (EVENTS, ANSWER)
        return run


_PAGE = "pageInfo { hasNextPage endCursor }"


def _is_under_way(api, run):
    return api.run(run, "status")["status"] in ("QUEUED", "RUNNING")


def _all(page_after):
    pages = [page_after(None)]
    while pages[-1]["pageInfo"]["hasNextPage"]:
        pages.append(page_after(pages[-1]["pageInfo"]["endCursor"]))
    return [node for page in pages for node in page["nodes"]]


def _history(api, agent_id):
    """Each revision's document, from the first. They have no gap, and the last is the head."""
    if (head := api.agent(agent_id, "revision document")) is None:
        return []
    revisions = f"revisions(first: 200, after: $after) {{ nodes {{ number document }} {_PAGE} }}"
    query = f"query($id: ID!, $after: String) {{ agent(id: $id) {{ {revisions} }} }}"
    nodes = _all(lambda after: api.query(query, id=agent_id, after=after)["revisions"])[::-1]
    assert [node["number"] for node in nodes] == list(range(1, head["revision"] + 1))
    assert nodes[-1]["document"] == head["document"]
    return [node["document"] for node in nodes]
