"""What a document says: a kind, an id and fields, and where in the text each is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, parse_path
from retinue.core.data.validation import did_you_mean
from retinue.core.problems import Code, Problem, Refused
from retinue.documents.kinds import AGENT, KINDS
from retinue.documents.kinds.base import Kind
from retinue.documents.yaml_reader import Parsed, read_yaml
from retinue.documents.yaml_writer import write_yaml
from retinue.spec.config import SCHEMA_VERSION

API_VERSION = "retinue/v1"
_ENVELOPE = ("apiVersion", "kind", "spec")


@dataclass(frozen=True)
class Origin:
    parsed: Parsed
    within: Path  # Where the fields are: under `spec`, or in the flat form at the top.


@dataclass(frozen=True)
class Declaration:
    kind: Kind
    id: str | None
    fields: Document  # Not validated yet, since they merge with what is saved.
    revision: int | None  # One that the document itself expects.
    origins: tuple[Origin, ...]  # Its file, then its overlays.

    def origin_of(self, path: Path) -> Origin:
        """Return the file that has most of the path. Among equals an overlay wins."""
        return max(reversed(self.origins), key=lambda o: o.parsed.position((*o.within, *path))[0] - len(o.within))

    def locate(self, problem: Problem) -> Problem:
        origin = self.origin_of(parse_path(problem.path) if problem.path else ())
        return origin.parsed.locate(problem, origin.within)

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except Refused as refused:
            refused.problems = [self.locate(problem) for problem in refused.problems]
            raise


def read_document(text: str, source: str | None = None) -> Declaration:
    """Parse a document and check its envelope.

    A problem's path is that of the field, as in a form: it doesn't begin with `spec`.
    """
    try:
        parsed = read_yaml(text, source)
    except Refused as refused:
        raise Refused(*(replace(p, path=p.path and p.path.removeprefix("spec.")) for p in refused.problems)) from None
    value = {key: item for key, item in parsed.value.items() if key != "$schema"}
    is_flat = not value.keys() & {*_ENVELOPE}
    if not is_flat and (faults := list(_envelope_faults(value))):
        raise Refused(*(parsed.locate(Problem(Code.INVALID, message, path)) for path, message in faults))
    kind, fields = (AGENT, value) if is_flat else (KINDS[value["kind"]], dict(value["spec"]))
    own = {key: fields.pop(key, None) for key in (("id", "revision", "schema_version") if kind is AGENT else ("id",))}
    origin = Origin(parsed, () if is_flat else ("spec",))
    declaration = Declaration(kind, own["id"], fields, own.get("revision"), (origin,))
    if faults := list(_own_faults(kind, own)):
        raise Refused(*(declaration.locate(Problem(Code.INVALID, message, path)) for path, message in faults))
    return declaration


def write_document(kind: Kind, name: str, fields: Document) -> str:
    return write_yaml({"apiVersion": API_VERSION, "kind": kind.name, "spec": {"id": name, **kind.shown(fields)}})


def _envelope_faults(value: Document) -> Iterator[tuple[str | None, str]]:
    version = value.get("apiVersion")
    kind = value.get("kind")
    if version != API_VERSION:
        hint = (
            " `retinue import` reads the formats of other products."
            if version and "retinue" not in str(version)
            else ""
        )
        yield "apiVersion", f"Must be {API_VERSION}.{hint}"
        if version is not None:
            return
    if not isinstance(kind, str) or kind not in KINDS:
        near = next((f' Did you mean "{name}"?' for name in KINDS if name.lower() == str(kind).lower()), "")
        yield "kind", f"Must be one of {', '.join(KINDS)}.{near}"
    if not isinstance(value.get("spec"), dict):
        yield "spec", "Must be a map of fields to values."
    for key in value:
        if key not in _ENVELOPE and key.isidentifier() and key.isascii():
            yield key, f"Fields belong under spec.{did_you_mean(key, _ENVELOPE)}"
        elif key not in _ENVELOPE:
            yield None, "Only apiVersion, kind and spec stand at the top."


def _own_faults(kind: Kind, own: dict[str, Json]) -> Iterator[tuple[str, str]]:
    if own["id"] is None and kind is not AGENT:
        yield "id", "This is required."
    elif own["id"] is not None and not isinstance(own["id"], str):
        yield "id", "Must be text."
    if own.get("schema_version") not in (None, SCHEMA_VERSION):
        yield "schema_version", f"This Retinue reads schema_version {SCHEMA_VERSION} only."
    if own.get("revision") is not None and type(own["revision"]) is not int:
        yield "revision", "Must be a whole number."
