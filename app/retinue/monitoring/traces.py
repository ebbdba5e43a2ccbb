"""Spans as OpenTelemetry traces, over OTLP/HTTP.

The provider is not made the global one. Libraries would then send spans of their own, with whatever they put in them.
"""

import os
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from retinue.core.spans import Span

EXPORT_SECONDS = 3  # A collector that is down delays a shutdown by about this much.

# The facts that are sent, by their names in OpenTelemetry's conventions where it has one.
_ATTRIBUTES = {
    "request_id": "retinue.request.id",
    "method": "http.request.method",
    "route": "http.route",
    "status": "http.response.status_code",
    "user_id": "user.id",
    "run_id": "retinue.run.id",
    "attempt": "retinue.run.attempt",
    "entry": "retinue.run.entry",
    "problem": "retinue.problem.code",
    "agent_id": "gen_ai.agent.id",
    "conversation_id": "gen_ai.conversation.id",
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cost": "retinue.cost.dollars",
    "tool": "gen_ai.tool.name",
    "source": "retinue.tool.source",
}
# Each kind's operation, and the fact that completes its name.
_OPERATIONS = {"run": ("invoke_agent", "agent_id"), "model": ("chat", "model"), "tool": ("execute_tool", "tool")}
_KINDS = {"request": trace.SpanKind.SERVER, "model": trace.SpanKind.CLIENT}


class Traces:
    def __init__(self, endpoint: str) -> None:
        ours = Resource.create({"service.name": "retinue", "service.version": version("retinue")})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        timeout = None if "OTEL_EXPORTER_OTLP_TIMEOUT" in os.environ else EXPORT_SECONDS
        exporter = OTLPSpanExporter(f"{endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces", timeout=timeout)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("retinue")
        self._traced: dict[Span, trace.Span] = {}

    def began(self, span: Span) -> None:
        if span.facts.get("is_probe"):
            return
        context = Context()
        if span.parent and (parent := self._traced.get(span.parent)):
            context = trace.set_span_in_context(parent, context)
        elif header := span.facts.get("traceparent"):
            context = TraceContextTextMapPropagator().extract({"traceparent": str(header)}, context)
        traced = self._tracer.start_span(span.kind, context, _KINDS.get(span.kind, trace.SpanKind.INTERNAL))
        self._traced[span] = traced
        if traced.is_recording():
            span.facts["trace_id"] = trace.format_trace_id(traced.get_span_context().trace_id)

    def ended(self, span: Span) -> None:
        traced = self._traced.pop(span, None)
        facts = span.facts
        if traced is None or not traced.is_recording():
            return
        attributes = {_ATTRIBUTES[name]: v for name, v in facts.items() if name in _ATTRIBUTES and v is not None}
        if span.kind == "request":
            traced.update_name(f"{facts['method']} {facts['route']}")
        else:
            operation, subject = _OPERATIONS[span.kind]
            traced.update_name(f"{operation} {facts[subject] or ''}".rstrip())
            attributes["gen_ai.operation.name"] = operation
        traced.set_attributes(attributes | {"retinue.outcome": str(span.outcome)})
        if span.outcome in ("error", "failed"):
            traced.set_status(trace.StatusCode.ERROR)  # Without the error's words, which may quote anything.
        traced.end()

    def close(self) -> None:
        """Sends what is left."""
        self._provider.shutdown()
