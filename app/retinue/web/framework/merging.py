"""The choices that a form of `templates/merging.html` sends."""

from retinue.core.problems import Code, refusal
from retinue.spec.merge import Choice, Merge, Side
from retinue.web.framework.visit import Visit


def choices_for(visit: Visit, name: str, merge: Merge) -> list[Choice]:
    """Return the form's choice for each overlap of the value that it calls `name`."""
    choices: list[Choice] = []
    for index in range(len(merge.overlaps)):
        kept = visit.text(f"keep:{index}:{name}")
        if kept not in ("saved", "mine", "written"):
            raise refusal(Code.CONFLICT, "Choose which value to keep.", name)
        choices.append(visit.text(f"written:{index}:{name}") if kept == "written" else Side(kept))
    return choices
