"""A server that leaves runs to a worker, both with JSON logs, metrics and traces."""

import json
import logging
from contextlib import closing
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from retinue.core.spans import Span
from retinue.monitoring.logs import JsonLines, TextLines
from retinue.monitoring.metrics import MAX_MODELS, Metrics
from tests.support import programs
from tests.support.client import Client
from tests.support.installation import eventually, unique
from tests.support.postgres import free_port
from tests.support.site import serving

TOKEN = "a-token-for-prometheus"
PRIVATE = "PRIVATE-WORDS"
PROGRAMS = '''
import sys
from retinue import program

@program(risk="read")
def echo(text: str) -> str:
    """Say it again."""
    return text

@program(risk="read")
def imported() -> str:
    """Which monitoring libraries the process has."""
    return str(sorted({"prometheus_client", "opentelemetry.sdk", "opentelemetry.exporter"} & set(sys.modules)))
'''


@pytest.fixture(scope="module")
def watched(new_installation):
    with serving() as collector, new_installation() as installation:
        collector.pages["/v1/traces"] = (200, {}, b"")
        env = {
            "RETINUE_LOG_FORMAT": "json",
            "RETINUE_LOG_LEVEL": "INFO",
            "RETINUE_METRICS_TOKEN": TOKEN,
            "RETINUE_OTLP_ENDPOINT": collector.url,
            "RETINUE_TRUSTED_PROXIES": "127.0.0.1",
            "RETINUE_DRAIN_SECONDS": "60",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }
        server = installation.serve(env=env, options=["--no-runs"])
        programs.save(server.api, "watched", PROGRAMS)

        def start_worker():
            port, log = free_port(), installation.folder / unique("worker")
            with log.open("a") as output:
                process = installation.fork(["worker", "--port", str(port)], env, output)
            eventually(lambda: "The worker is ready" in log.read_text())
            return SimpleNamespace(url=f"http://127.0.0.1:{port}", log=log, process=process)

        yield SimpleNamespace(server=server, collector=collector, start_worker=start_worker)


@pytest.fixture
def server(watched):
    return watched.server


def get(process, path, token=None, **headers):
    with closing(Client(process.url, token)) as client:
        return client.http.get(path, headers=headers)


def scrape(process):
    """A function from a sample's name and labels to its value."""
    families = text_string_to_metric_families(
        get(process, "/metrics", TOKEN, Host="a-container").raise_for_status().text
    )
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: sum(
        s.value for s in samples if s.name == f"retinue_{name}" and labels.items() <= s.labels.items()
    )


def lines(output, **fields):
    records = [json.loads(line) for line in output.split("\n")[:-1] if line.startswith("{")]
    return [record for record in records if fields.items() <= record.items()]


def line_of(server, response, **fields):
    fields = {"message": "request", "request_id": response.headers["x-request-id"]} | fields
    return eventually(lambda: lines(server.output, **fields))[0]


def spans(collector):
    return [
        SimpleNamespace(raw=span, name=span.name)
        for request in list(collector.requests)
        for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.raw.attributes}


@pytest.mark.postgres
def test_a_run_is_followed_from_its_request_to_a_worker_that_then_drains(watched, server, api, model, model_server):
    agent = api.create(model=model, systemPrompt=PRIVATE)
    model_server.reply(status=500, headers={"Retry-After": "0.01"}, raw=PRIVATE)
    model_server.reply("", calls=[("echo", {"text": PRIVATE}), (PRIVATE, {})])
    model_server.reply(PRIVATE)
    run = api.start(agent, PRIVATE)
    before = scrape(server)
    assert (before("runs", status="queued"), before("processes"), before("database_up")) == (1, 1, 1)
    assert before("queue_wait_seconds") > 0

    worker = watched.start_worker()
    assert api.wait(run)["output"] == PRIVATE
    eventually(lambda: lines(worker.log.read_text(), message="run", run_id=run["id"]))
    (accepted,) = lines(server.output, message="request", run_id=run["id"])
    assert (accepted["route"], accepted["status"], accepted["user_id"]) == (
        "/graphql",
        200,
        api.query("{ me { id } }")["id"],
    )
    logged = lines(worker.log.read_text(), run_id=run["id"])
    assert sorted((line["message"], line["outcome"]) for line in logged) == [
        *[("model", "error"), ("model", "ok"), ("model", "ok")],
        *[("run", "succeeded"), ("tool", "error"), ("tool", "ok")],
    ]

    at_server, at_worker = scrape(server), scrape(worker)
    assert [at("run_attempt_seconds_count", outcome="succeeded") for at in (at_server, at_worker)] == [0, 1]
    assert [(at("runs"), at("processes")) for at in (at_server, at_worker)] == [(0, 2), (0, 2)]
    assert at_worker("model_tokens_total", model=f"{model['provider']}:scripted", direction="input") == 22
    assert at_worker("model_request_seconds_count", outcome="error") == 1
    assert [at_worker("tool_call_seconds_count", source=source) for source in ("function", "unknown")] == [1, 1]
    assert [get(worker, path).status_code for path in ("/healthz", "/readyz", "/metrics", "/")] == [200, 200, 401, 404]

    model_server.hold()
    cancelled = api.start(agent)
    api.until(cancelled, "text_delta")
    api.ok("cancelRun", id=cancelled["id"])
    eventually(lambda: scrape(worker)("run_attempt_seconds_count", outcome="cancelled"))

    gate = model_server.hold()
    last = api.start(agent)
    api.until(last, "text_delta")
    worker.process.terminate()
    eventually(lambda: get(worker, "/readyz").status_code == 503)
    assert get(worker, "/readyz").json() == {"status": "draining"}
    assert (get(worker, "/healthz").status_code, scrape(worker)("draining")) == (200, 1)
    gate.set()
    assert worker.process.wait(60) == 0

    sent = spans(watched.collector)
    assert any(attributes(span).get("retinue.run.id") == last["id"] for span in sent if span.name.startswith("invoke"))
    trace = [span for span in sent if span.raw.trace_id.hex() == logged[0]["trace_id"]]
    (root,) = [span for span in trace if not span.raw.parent_span_id]
    assert (root.name, attributes(root)["retinue.run.id"]) == (f"invoke_agent {agent['id']}", run["id"])
    inner = [span for span in trace if span.raw.parent_span_id == root.raw.span_id]
    assert sorted((span.name, bool(span.raw.status.code)) for span in inner) == [
        *[("chat scripted", False), ("chat scripted", False), ("chat scripted", True)],
        *[("execute_tool", True), ("execute_tool echo", False)],
    ]
    assert sum(attributes(span).get("gen_ai.usage.output_tokens", 0) for span in inner) == 14
    told = server.output + worker.log.read_text() + str([request.body for request in watched.collector.requests])
    assert [secret for secret in (PRIVATE, "test-key", api.token, TOKEN) if secret in told] == []


def test_a_request_is_named_by_its_route_and_never_by_its_address(watched, server, api):
    link = api.ok("createSignInLink", "path", id=api.query("{ me { id } }")["id"])["path"]
    for method, path, route, status in [
        ("GET", f"{link}?next=/{PRIVATE}", "/login/{secret}", 303),
        ("GET", f"/{PRIVATE}", "unrouted", 404),
        ("PROPFIND", f"/static/{PRIVATE}", "/static/{path}", 405),
        ("GET", f"/a2a/{PRIVATE}/.well-known/agent.json", "/a2a/{agent}/.well-known/agent.json", 404),
    ]:
        with closing(Client(api.url, api.token)) as client:
            line = line_of(server, client.http.request(method, path))
        method = method.replace("PROPFIND", "OTHER")
        assert (line["method"], line["route"], line["status"]) == (method, route, status)
        assert scrape(server)("http_requests_total", method=method, route=route, status=str(status)) == 1

    trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    answer = get(server, "/login", **{"X-Request-Id": "from-the-proxy", "traceparent": f"00-{trace}-{parent}-01"})
    assert (answer.headers["x-request-id"], line_of(server, answer)["trace_id"]) == ("from-the-proxy", trace)
    (span,) = eventually(lambda: [span for span in spans(watched.collector) if span.raw.trace_id.hex() == trace])
    assert (span.name, span.raw.parent_span_id.hex()) == ("GET /login", parent)
    assert attributes(span)["http.response.status_code"] == 200
    assert get(server, "/login", **{"X-Request-Id": 'a "quoted" one'}).headers["x-request-id"].startswith("req_")

    assert [get(server, "/metrics", token).status_code for token in (None, api.token, TOKEN[:-1])] == [401] * 3
    assert lines(server.output, route="/metrics") == []
    told = server.output + get(server, "/metrics", TOKEN).text + str([r.body for r in watched.collector.requests])
    assert [secret for secret in (PRIVATE, link.rpartition("/")[2]) if secret in told] == []


def test_an_unexpected_error_is_logged_under_the_id_that_its_response_has(server, api):
    with server.installation.database() as database:

        def rename(old, new):
            with database.writing() as session:
                session.connection().exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

        rename("credentials", "gone")
        try:
            answer = api.http.get("/models")
        finally:
            rename("gone", "credentials")
    assert (answer.status_code, line_of(server, answer)["outcome"]) == (500, "error")
    (error,) = eventually(lambda: lines(server.output, level="error", request_id=answer.headers["x-request-id"]))
    assert "credentials" in error["exception"]


def test_by_default_there_is_a_request_id_and_nothing_else(watched):
    plain = watched.server.installation.serve(
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": watched.collector.url}, options=["--no-runs"]
    )
    answers = [get(plain, "/metrics", TOKEN, **{"X-Request-Id": "from-a-stranger"}), get(plain, "/readyz")]
    assert [answer.status_code for answer in answers] == [404, 200]
    assert len({answer.headers["x-request-id"] for answer in answers} - {"from-a-stranger"}) == 2
    assert programs.run(plain.api, "imported") == ("[]", False)
    assert programs.run(watched.server.api, "imported")[0] != "[]"
    plain.stop()
    assert "request_id" not in plain.output
    assert ["/login/rtn_" in server.output for server in (plain, watched.server)] == [True, False]


def test_nobodys_text_can_pass_for_a_log_line():
    text = 'a"}\n2030-01-01 ERROR forged\x1b[2J\u2028\ud800'
    record = logging.LogRecord(
        "retinue", logging.WARNING, "", 0, "%s was refused", (text,), (ValueError, ValueError(text), None)
    )
    with Span("request", request_id="req_1"), Span("run", run_id="run_1"):
        as_json, as_text = JsonLines().format(record), TextLines().format(record)
    assert as_json.isprintable()
    assert {"message": f"{text} was refused", "request_id": "req_1", "run_id": "run_1"}.items() <= json.loads(
        as_json
    ).items()
    first, *others = as_text.splitlines()
    assert first.endswith("was refused request_id=req_1 run_id=run_1")
    assert {line[:2] for line in others} == {"  "}
    assert "\x1b" not in as_text


def test_models_past_the_limit_share_one_label():
    metrics = Metrics()
    for number in range(MAX_MODELS + 5):
        with Span("model", provider="p", model=f'"{number}\n', input_tokens=1) as span:
            pass
        metrics.ended(span)
    families = {f.name: f.samples for f in text_string_to_metric_families(metrics.exposition(None, False).decode())}
    tokens = {s.labels["model"]: s.value for s in families["retinue_model_tokens"] if s.labels["direction"] == "input"}
    assert (len(tokens), tokens["other"]) == (MAX_MODELS + 1, 5)
