"""Suite runs as JUnit XML, which CI services read."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from retinue.core.data.canonical import Document

# XML 1.0 can't hold these, even as references.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def failures(case: Document) -> Iterator[str]:
    for check in case["checks"]:
        if not check["passed"]:
            run = f"\nRun: {check['runId']}" if check["runId"] else ""
            yield f"Step {check['step']}. Expected: {check['expected']}\nHappened: {check['actual']}{run}"


def opinion(case: Document) -> str | None:
    if judged := case["modelJudged"]:
        verdict = {True: "met", False: "not met", None: "no verdict"}[judged["met"]]
        return f"Rubric, model-judged by {judged['model']}: {verdict}. {judged['reason']}".strip()
    return None


def junit(runs: Sequence[Document]) -> bytes:
    """A case that was cut off is an error, since a skipped one would leave the report green."""
    root = Element("testsuites", _counts(runs), name="retinue")
    for run in runs:
        suite = SubElement(root, "testsuite", _counts([run]), name=run["agentId"], timestamp=run["createdAt"][:19])
        for case in run["cases"]:
            time = f"{case['seconds'] or 0:.3f}"
            element = SubElement(suite, "testcase", name=_text(case["name"]), classname=run["agentId"], time=time)
            if case["status"] == "FAILED":
                first = next(check for check in case["checks"] if not check["passed"])
                message = _text(f"Expected: {first['expected']} Happened: {first['actual']}")
                failure = SubElement(element, "failure", message=message, type=first["kind"])
                failure.text = _text("\n\n".join(failures(case)))
            elif case["status"] != "PASSED":
                SubElement(element, "error", message=f"The test run was {run['status'].lower()}.")
            if judged := opinion(case):
                SubElement(element, "system-out").text = _text(judged)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _counts(runs: Sequence[Document]) -> dict[str, str]:
    total, passed, failed, seconds = (sum(run[key] for run in runs) for key in ("total", "passed", "failed", "seconds"))
    return {
        "tests": str(total),
        "failures": str(failed),
        "errors": str(total - passed - failed),
        "time": f"{seconds:.3f}",
    }


def _text(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
