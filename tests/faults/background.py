"""Notices, replies, extractions, heartbeats and suite runs that go on through kills, and the check of what was done."""

import json
import time
from collections import Counter
from itertools import count, groupby

from sqlmodel import col, select

from retinue.memory.tables import EntryRow
from retinue.notices.tables import Notice
from retinue.publishing.suites.tables import SuiteRun
from retinue.runtime.model.extraction import INSTRUCTIONS
from retinue.runtime.tables import Extraction, Pause, Run
from retinue.serving.channels.tables import Inbound, Reply
from tests.support import model_server, suites, work
from tests.support.chat_services import ChatService, Receiver
from tests.support.installation import eventually
from tests.support.publishing import BARE, publish, publishable

PEOPLE = ("1", "2")
CASES = [suites.case(f"Case {number}", say=f"case {number}", contains=f"case {number}") for number in range(6)]
SEND_SECONDS = 0.15  # For this long a delivery has arrived and is not settled, so that some kills fall there.


class _Model(model_server.ModelServer):
    """Asks staff when told to, and otherwise repeats the message."""

    def next_reply(self, received):
        if INSTRUCTIONS in received.text:
            return super().next_reply(received)
        last = received.body["messages"][-1]
        if last["content"] == "Ask staff":
            return model_server.Reply("", calls=[("request_human", {"question": "May they?"})])
        return model_server.Reply(last["content"])


class _Quiet:
    def handle_error(self, request, client_address):
        pass  # A server that is killed hangs up.


class _Channel(_Quiet, Receiver):
    def answer(self, request):
        answer = super().answer(request)
        time.sleep(SEND_SECONDS)
        return answer


class _Slack(_Quiet, ChatService):
    def answer(self, request):
        self.replies.append(json.loads(request.raw)["blocks"][1]["text"]["text"].partition("#")[2].partition("|")[0])
        time.sleep(SEND_SECONDS)
        return 200, {}, "ok"


class Background:
    def __init__(self, installation, api, stack):
        self._database = stack.enter_context(installation.database())
        self._model_server = stack.enter_context(_Model())
        self._channel = stack.enter_context(_Channel())
        self._slack = stack.enter_context(_Slack())
        self._model = api.add_provider(self._model_server)
        api.ok("createNoticeWebhook", channel="SLACK", address=self._slack.url)
        self._desk = publishable(api, self._model, routes={"staff": {"human": {"notify": ["slack"]}}})
        self._learner = publishable(api, self._model, memory={"mode": "READ_WRITE"})
        self._tested = publishable(api, self._model)
        suites.save_cases(api, self._tested, *CASES)
        unlimited = {"rateLimits": {"visitor": {"max": 10_000, "per": "1m"}}}
        self._channel.attach(api, publish(api, publishable(api, self._model, publish=unlimited)))
        self._numbers = count()
        self._steps = [self._hand_off, self._write, self._teach, self._wake, self._test]
        # What was acknowledged.
        self.handoffs = []
        self.messages = []
        self.lessons = []
        self.ticks = []
        self.suite_runs = []
        self._decided = {}  # The conversation of each case that was seen to have passed.
        self.sent_again = 0

    def progress(self):
        return {
            "notice": len(self._slack.replies),
            "reply": len(self._channel.replies),
            "extraction": len(self._model_server.extractions),
            "heartbeat": len(self.ticks),
            "test case": len(self._decided),
        }

    def step(self, api):
        """Ask for one piece of work, of each kind in turn."""
        self._steps.append(self._steps.pop(0))
        self._steps[-1](api)
        time.sleep(0.1)

    def _start(self, api, agent, message):
        return api.ok("startRun", "run { id }", agentId=agent["id"], message=message)["run"]["id"]

    def _hand_off(self, api):
        self.handoffs.append(self._start(api, self._desk, "Ask staff"))

    def _write(self, api):
        for person in PEOPLE:
            if sum(text not in self._answers(person) for who, text in self.messages[-20:] if who == person) < 3:
                number = next(self._numbers)
                event = self._channel.event(number, f"message {number}", person, None, None, False, False)
                hook = f"{api.url}/hooks/{self._channel.hook.rpartition('/')[2]}"
                assert self._channel.deliver(event, number, to=hook).status_code == 200
                self.messages.append((person, f"message {number}"))

    def _answers(self, person):
        return [reply.text for reply in self._channel.replies if reply.room == person]

    def _teach(self, api):
        self.lessons.append(self._start(api, self._learner, f"MARK-{next(self._numbers)}"))

    def _wake(self, api):
        agent = api.create(model=self._model, heartbeat=work.HOURLY | {"interval": "48h"}, **BARE)
        api.ok("wakeAgent", id=agent["id"])
        self.ticks.append(agent)

    def _test(self, api):
        if not self.suite_runs or self._look_at(api, self.suite_runs[-1])["status"] != "RUNNING":
            self.suite_runs.append(suites.run_suite(api, self._tested, wait=False))

    def _look_at(self, api, suite_run):
        now = suites.suite_run(api, suite_run)
        for case in now["cases"]:
            key = (now["id"], case["name"])
            if case["status"] == "PASSED" or key in self._decided:
                first = self._decided.setdefault(key, case["conversationId"])
                assert (case["status"], case["conversationId"]) == ("PASSED", first), "A finished case was repeated"
        return now

    def _rows(self, query):
        with self._database.reading() as session:
            return session.exec(query).all()

    def catch_up(self):
        """Wait until all has been done. Work that is interrupted many times in a row would be given up."""
        for pending in (
            select(Inbound.id).where(col(Inbound.outcome).is_(None)),
            select(SuiteRun.id).where(col(SuiteRun.finished_at).is_(None)),
            select(Run.id).where(col(Run.status).in_(["queued", "running"])),
            select(Reply.id).where(Reply.state != "delivered"),
            select(Notice.number).where(Notice.state != "delivered"),
            select(Extraction.run_id).where(Extraction.status != "done"),
        ):
            eventually(lambda pending=pending: not self._rows(pending), 120)

    def check(self, api, kills):
        """With the kills over. A kill may repeat the one delivery of each line that was on its way, and no other."""
        for suite_run in self.suite_runs:
            eventually(lambda suite_run=suite_run: self._look_at(api, suite_run)["status"] != "RUNNING")
            assert self._look_at(api, suite_run)["passed"] == len(CASES)
        for agent in self.ticks:
            eventually(lambda agent=agent: [run["status"] for run in work.runs_of(api, agent)] == ["SUCCEEDED"])
        self.catch_up()
        pauses = dict(self._rows(select(Pause.id, Pause.run_id).where(Pause.kind == "handoff")))
        facts = Counter(self._rows(select(EntryRow.run_id)))
        assert set(self.handoffs) <= set(pauses.values())
        assert set(self._slack.replies) == pauses.keys()
        assert {facts[run_id] for run_id in self.lessons} == {1}
        lines = [self._slack.replies, *map(self._answers, PEOPLE)]
        for line in lines:
            assert len(line) - len(set(line)) <= kills
            self.sent_again += len(line) - len(set(line))
        for person in PEOPLE:
            numbers = [int(text.split()[-1]) for text, _ in groupby(self._answers(person))]
            assert numbers == sorted(set(numbers)), "Replies came out of order"
            assert {text for who, text in self.messages if who == person} <= set(self._answers(person))
        sent = [(json.loads(request.raw)["data"], request.headers["webhook-id"]) for request in self._channel.requests]
        ids = {(data["text"], reply_id) for data, reply_id in sent if "text" in data}
        assert len(ids) == len({text for text, _ in ids}), "A message was answered twice"
