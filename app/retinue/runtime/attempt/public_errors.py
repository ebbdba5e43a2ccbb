"""What the model of an outsider's run is not told, since it would pass it on: why another model or agent failed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from retinue.core.problems import Code, Refused, TryLater, refusal
from retinue.runtime.tables import Run

OUT_OF_ORDER = "That is not available at the moment."
_OF_THE_INSTALLATION = (Code.UNAVAILABLE, Code.NOT_READY, Code.MISSING_REFERENCE)

log = logging.getLogger(__name__)


def safe_cause(run: Run, cause: str) -> str:
    """Return the cause, or in an outsider's run a sentence that hides it. Staff can read it in the events."""
    return OUT_OF_ORDER if run.is_for_outsider else cause


@contextmanager
def hiding_causes(run: Run) -> Iterator[None]:
    """In an outsider's run, hide the cause of a refusal that is the installation's fault."""
    try:
        yield
    except Refused as refused:
        is_ours = isinstance(refused, TryLater) or any(p.code in _OF_THE_INSTALLATION for p in refused.problems)
        if not (is_ours and run.is_for_outsider):
            raise
        log.warning("Run %s was refused: %s", run.id, refused)
        raise refusal(refused.problems[0].code, OUT_OF_ORDER) from None
