"""What the model of a public run is not told, since it would pass it on: why another model or agent failed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from retinue.core.actor import Entry
from retinue.core.problems import Code, Refused, TryLater, refusal
from retinue.runtime.tables import Run

OUT_OF_ORDER = "That is not available at the moment."
_OF_THE_INSTALLATION = (Code.UNAVAILABLE, Code.NOT_READY, Code.MISSING_REFERENCE)

log = logging.getLogger(__name__)


def is_public(run: Run) -> bool:
    return run.entry is not None and Entry(run.entry).is_public


def safe_cause(run: Run, cause: str) -> str:
    """Return the cause, or in a public run a sentence that hides it. Staff can read it in the events."""
    return OUT_OF_ORDER if is_public(run) else cause


@contextmanager
def hiding_causes(run: Run) -> Iterator[None]:
    """In a public run, hide the cause of a refusal that is the installation's fault."""
    try:
        yield
    except Refused as refused:
        is_ours = isinstance(refused, TryLater) or any(p.code in _OF_THE_INSTALLATION for p in refused.problems)
        if not (is_ours and is_public(run)):
            raise
        log.warning("Run %s was refused: %s", run.id, refused)
        raise refusal(refused.problems[0].code, OUT_OF_ORDER) from None
