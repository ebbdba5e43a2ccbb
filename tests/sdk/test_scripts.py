"""Scripts in processes of their own, with no server."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.installation import eventually
from tests.support.model_server import ANSWER

DOCS = Path(__file__).resolve().parents[2] / "docs"

EVERY_SHAPE = """
from pydantic import BaseModel
from retinue import Agent, AgentConfig, AgentSpec, Conversation, RunPaused, agent, llm

class Facts(BaseModel):
    city: str

class Kind(BaseModel):
    kind: str

class Mail(Agent):
    method_options = {'facts': {'tool': True}, 'kind': {'tool': True}}

    def facts(self, letter):
        return agent(letter, agent_id="reader", overrides={"memory": {"mode": "off"}}, response_format=Facts)

    def kind(self, letter):
        return llm(letter, config=AgentConfig(model="own:scripted", memory={"mode": "off"}), response_format=Kind)

_mail = Mail()
facts, kind = _mail.facts, _mail.kind

AgentSpec.create("Reader")
assert (facts("A letter"), kind("A letter")) == (Facts(city="Oslo"), Kind(kind="bill"))
chat = Conversation()
agent("The marker", conversation=chat)
agent("Review it", agent_id="reader", history="selected", context_nodes=[chat.runs[0].events()[0].id])
try:
    agent("Add", overrides={"tools": {"resources": {"calculator": {"permission": "always_ask"}}}})
except RunPaused as pause:
    print("paused", pause.run_id)
"""

LATER = """
import signal, sys
from retinue import Conversation, Run, agent
import pytest

pytestmark = pytest.mark.heavy

signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background inherits it as ignored.
print(Run(sys.argv[1]).answer(True))
chat = Conversation()
try:
    agent("Take your time", conversation=chat)
except KeyboardInterrupt:
    print(chat.runs[0].status)
"""


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_documented_examples_and_each_call_shape_run_and_a_later_process_goes_on(installation, model_server):
    def start(source, *arguments):
        (installation.folder / "script.py").write_text(source, encoding="utf-8")
        return installation.spawn("script.py", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def output(process):
        out, err = process.communicate(timeout=240)
        assert (process.returncode, err) == (0, "")
        return out

    server = installation.serve()
    server.api.add_provider(model_server, id="own", makeDefault=True)
    server.stop()
    installation.command = [sys.executable, "-W", "error"]
    function, method = examples("programs.md")
    (installation.data / "programs").mkdir(exist_ok=True)
    for name, source in (("function", function), ("method", method)):
        (installation.data / "programs" / f"{name}.py").write_text(source)

    def answers(count):
        for _ in range(count):
            model_server.reply()

    answers(1)
    model_server.call("final_result", subject="Shop down", urgent=True)
    answers(7)
    model_server.call("calculator", expression="6 * 7")
    answers(2)
    model_server.reply("billing")
    answers(2)
    model_server.reply("", calls=[("count_words", {"text": "a b c"}), ("summarise", {"document": "Long"})])
    model_server.reply("Short")
    answers(1)
    model_server.call("final_result", city="Oslo")
    model_server.call("final_result", kind="bill")
    answers(2)
    model_server.call("calculator", expression="1 + 1")
    out = output(start("\n".join([*examples("python.md"), "agent('Use both Programs')", EVERY_SHAPE])))

    assert all(text in out for text in ("Shop down", "calculator {'expression': '6 * 7'}"))
    assert not model_server.replies
    assert [text for role, text in model_server.requests[-6].messages if role == "tool"] == ["3", "Short"]
    assert "The marker" in json.dumps(model_server.requests[-2].body)

    answers(1)
    model_server.hold()
    later = start(LATER, out.split()[-1])
    eventually(lambda: not model_server.replies or later.poll() is not None, 120)
    later.send_signal(signal.SIGINT)
    assert output(later).splitlines() == [ANSWER, "cancelled"]
    assert list((installation.data / "processes").iterdir()) == []
