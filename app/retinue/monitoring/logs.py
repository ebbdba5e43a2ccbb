"""The log on standard error, as text or as JSON."""

import json
import logging
import re
from datetime import UTC, datetime

from retinue.core.settings import Settings
from retinue.core.spans import CURRENT, Fact, Span

_IDS = ("request_id", "run_id", "trace_id")
_UNLOGGED = ("is_probe", "traceparent", "response_seconds")
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")

log = logging.getLogger("retinue.spans")


def configure_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if settings.log_format == "json" else TextLines())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    handler.setLevel(level)
    # Below warnings, libraries log whole addresses, with their keys and queries.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("retinue", "retinue_graph"):
        logging.getLogger(name).setLevel(level)
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # With none, it adds one in a format of its own.


class SpanLines:
    """A line for each span that ends."""

    def began(self, span: Span) -> None:
        pass

    def ended(self, span: Span) -> None:
        if span.facts.get("is_probe") and span.outcome == "ok":
            return
        facts = span.facts | {"outcome": span.outcome, "duration_ms": round(span.seconds * 1000, 1)}
        # Not `log.info`, which searches the stack for its caller.
        log.handle(log.makeRecord(log.name, logging.INFO, "", 0, span.kind, (), None, extra={"facts": facts}))


def _fields(record: logging.LogRecord) -> dict[str, Fact]:
    span = CURRENT.get()
    ids = {name: span.find(name) for name in _IDS} if span and span.is_open else {}
    own = {name: value for name, value in getattr(record, "facts", {}).items() if name not in _UNLOGGED}
    return {name: value for name, value in (ids | own).items() if value is not None}


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Fact] = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, separators=(",", ":"))


class TextLines(logging.Formatter):
    """Only a record's first line begins at the margin, so nobody's text can pass for a record."""

    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        lines = [f"{_time(record)} {record.levelname} {record.name}: {record.getMessage().rstrip()}{fields}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n  ".join(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines)
