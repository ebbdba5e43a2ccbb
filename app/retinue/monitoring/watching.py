"""Turns on what the settings ask for. Nothing else is imported."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from retinue.core.settings import Settings
from retinue.core.spans import WATCHERS, Watcher
from retinue.monitoring.logs import SpanLines

if TYPE_CHECKING:
    from retinue.monitoring.metrics import Metrics


@contextmanager
def watching(settings: Settings) -> Iterator["Metrics | None"]:
    with ExitStack() as stack:

        def add(watcher: Watcher) -> None:
            WATCHERS.append(watcher)
            stack.callback(WATCHERS.remove, watcher)

        metrics = None
        if settings.log_level == "info":
            add(SpanLines())
        if settings.metrics_token:
            from retinue.monitoring.metrics import Metrics

            add(metrics := Metrics())
        if settings.otlp_endpoint:
            from retinue.monitoring.traces import Traces

            traces = Traces(str(settings.otlp_endpoint))
            stack.callback(traces.close)
            add(traces)
        yield metrics
