"""Prometheus metrics. Counters and histograms are one process's; gauges come from the database, and are everyone's."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from retinue.core.spans import Span
from retinue.runtime.worker.backlog import Backlog

MAX_MODELS = 100
_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_SLOW = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._models: set[str] = set()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "retinue", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "retinue", registry=registry, buckets=buckets)

        self._requests = counter("http_requests", "Requests that have ended.", "method", "route", "status")
        self._responses = histogram("http_response_seconds", "Time until a response begins.", _QUICK, "route")
        self._runs = histogram("run_attempt_seconds", "This process's turns at runs.", _SLOW, "outcome")
        self._asks = histogram("model_request_seconds", "Requests to models, retries too.", _SLOW, "model", "outcome")
        self._tokens = counter("model_tokens", "Tokens of models' whole answers.", "model", "direction")
        self._dollars = counter("model_cost_dollars", "Cost of whole answers, where a price is known.", "model")
        self._tools = histogram("tool_call_seconds", "Calls of tools.", _SLOW, "source", "outcome")

    def began(self, span: Span) -> None:
        pass

    def ended(self, span: Span) -> None:
        facts = span.facts
        if span.kind == "request":
            self._requests.labels(facts["method"], facts["route"], facts["status"]).inc()
            self._responses.labels(facts["route"]).observe(float(facts.get("response_seconds") or span.seconds))
        elif span.kind == "run":
            self._runs.labels(span.outcome).observe(span.seconds)
        elif span.kind == "tool":
            self._tools.labels(facts["source"], span.outcome).observe(span.seconds)
        else:
            model = self._bounded(f"{facts['provider']}:{facts['model']}")
            self._asks.labels(model, span.outcome).observe(span.seconds)
            for direction in ("input", "output"):
                self._tokens.labels(model, direction).inc(max(0, float(facts.get(f"{direction}_tokens") or 0)))
            self._dollars.labels(model).inc(max(0, float(facts.get("cost") or 0)))

    def _bounded(self, model: str) -> str:
        if len(self._models) < MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"

    def exposition(self, backlog: Backlog | None, draining: bool) -> bytes:
        """`backlog` is None while the database does not answer."""
        return generate_latest(self._registry) + generate_latest(_Gauges(backlog, draining))


@dataclass
class _Gauges:
    backlog: Backlog | None
    draining: bool

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("retinue_draining", "Whether this process is shutting down.", self.draining)
        yield GaugeMetricFamily("retinue_database_up", "Whether the database answered.", self.backlog is not None)
        if backlog := self.backlog:
            runs = GaugeMetricFamily("retinue_runs", "The installation's unfinished runs.", labels=["status"])
            for status, count in backlog.runs.items():
                runs.add_metric([status], count)
            yield runs
            yield GaugeMetricFamily(
                "retinue_queue_wait_seconds", "Age of the oldest run that has not begun.", backlog.longest_wait
            )
            yield GaugeMetricFamily("retinue_processes", "Processes with a recent heartbeat.", backlog.processes)
