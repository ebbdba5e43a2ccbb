"""What must hold for any bytes that a reader is given. An input is a file's path, a line end, and its content."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from retinue import wiring
from retinue.core.problems import Refused
from retinue.documents.envelope import read_document
from retinue.documents.yaml_reader import read_yaml
from retinue.documents.yaml_writer import write_yaml
from retinue.imports.formats.detection import read_files
from retinue.imports.plan.plan import Choices
from retinue.imports.plan.service import plan_import
from tests.support.documents import document
from tests.support.imports import CASES, SAMPLES, files_at, zipped

FINDINGS = Path(__file__).with_name("findings")
_PACKAGE = dict(files_at(CASES, "company"))


def seeds():
    skill = files_at(SAMPLES, "c01-jam-making")
    files = [*files_at(SAMPLES, "."), *files_at(CASES, "."), ("skill.zip", zipped(skill))]
    files.append(("own.yaml", document("Agent", id="a", name="A", tools={"allowed": ["b"]}, metadata={}).encode()))
    files.append(
        ("flat.yaml", write_yaml({"name": "語", "system_prompt": "a\n\tb \n", "metadata": {"a": 1.5}}).encode())
    )
    return [path.encode() + b"\n" + content for path, content in files if path != "expected.json"]


def split(data):
    path, _, content = data.partition(b"\n")
    return path.decode(errors="replace"), content


def check_yaml(data, _session):
    """It is refused at a line, or it is text that can be stored, and reads the same once it is written out."""
    text = split(data)[1].decode(errors="replace")
    try:
        value, problems = read_yaml(text).value, []
    except Refused as refused:
        value, problems = None, refused.problems
    assert all(problem.line and problem.column and str(problem).encode() for problem in problems)
    if value is not None:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        assert read_yaml(write_yaml(value)).value == value
        with suppress(Refused):
            read_document(text)


def check_import(data, _session):
    """It is read, skipped or refused. A file of a package is read among the package's others."""
    path, content = split(data)
    files = (_PACKAGE if path in _PACKAGE else {}) | {path: content}
    with suppress(Refused):
        reading = read_files(files.items())
        json.dumps([asdict(skipped) for skipped in reading.skipped], ensure_ascii=False).encode()
        return reading
    return None


def check_plan(data, session):
    """Whatever is read can be planned."""
    if (reading := check_import(data, session)) and (reading.agents or reading.servers or reading.skills):
        with suppress(Refused):
            plan_import(session, wiring.operator(session), reading, Choices())


CHECKS = {"yaml": check_yaml, "import": check_import, "plan": check_plan}
