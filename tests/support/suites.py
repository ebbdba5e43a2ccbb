"""Short ways to save and run test suites, and a model that can answer several cases at once."""

from tests.support.model_server import Reply

CHECKS = "checks { step kind passed expected actual runId }"
CASE = f"name status conversationId tokens cost seconds modelJudged {{ met reason }} {CHECKS}"
SUITE_RUN = f"id status target configHash whole total passed failed tokens cost seconds cases {{ {CASE} }}"


def case(name, say="Hi", **expect):
    return {"name": name, "steps": [{"say": say, "expect": expect}]}


def suite_of(api, agent):
    return api.query("query($id: ID!) { suite(agentId: $id) { revision hash document } }", id=agent["id"])


def save_cases(api, agent, *cases):
    revision = suite_of(api, agent)["revision"]
    api.ok("saveSuite", agentId=agent["id"], expectedRevision=revision, document={"cases": cases})


def run_suite(api, agent, wait=True, **fields):
    return api.ok("runSuite", f"suiteRun {{ {SUITE_RUN} }}", agentId=agent["id"], wait=wait, **fields)["suiteRun"]


def suite_run(api, run):
    return api.query(f"query($id: ID!) {{ suiteRun(id: $id) {{ {SUITE_RUN} }} }}", id=run["id"])


def failures(result):
    return [(check["kind"], check["actual"]) for check in result["checks"] if not check["passed"]]


def calls(name, /, **arguments):
    return Reply("", calls=[(name, arguments)])


def follow(model_server, plays):
    """By a part of the latest user message, the replies of that turn in order. Text is an answer."""
    otherwise = model_server.next_reply

    def next_reply(received):
        roles = [message["role"] for message in received.body["messages"]]
        latest = len(roles) - 1 - roles[::-1].index("user")
        said = received.body["messages"][latest]["content"]
        if (replies := next((its for part, its in plays.items() if part in said), None)) is None:
            return otherwise(received)
        model_server.requests.append(received)
        reply = replies[roles[latest:].count("assistant")]
        return Reply(reply) if isinstance(reply, str) else reply

    model_server.next_reply = next_reply
