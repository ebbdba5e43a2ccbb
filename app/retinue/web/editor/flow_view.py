"""All that the Flow view shows of a draft: its forms, each problem at its control, and the diagram."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from retinue.agents.drafts.drafts import Unparsed
from retinue.core.data.paths import Path, is_within, parse_path
from retinue.core.problems import Code, Problem
from retinue.spec.config import NamedConfig
from retinue.spec.flows.analysis import publish_problems
from retinue.spec.flows.names import Declared, as_map
from retinue.web.editor.state import EditorState
from retinue.web.flow.diagram import Diagram, diagram_of
from retinue.web.flow.edits import form_of
from retinue.web.flow.groups import Group
from retinue.web.flow.inputs import Input, Kind
from retinue.web.framework.form_values import parse_json

_SECTIONS = ("scope", "state", "verifiers", "router", "routes", "finish", "publish")


@dataclass(frozen=True)
class Note:
    tone: str  # danger stops a save; warning stops a run or publishing.
    text: str
    is_missing: bool = False


@dataclass(frozen=True)
class FlowView:
    state: EditorState
    opened: Collection[str] = ()  # The entries that the page has unfolded.
    place: Path = ()  # Where a button has just worked.

    @cached_property
    def form(self) -> Group:
        return form_of(self.state.document)

    @cached_property
    def nodes(self) -> list[Input | Group]:
        return [node for node in self.form.walk() if node.path and (isinstance(node, Group) or node.is_shown)]

    @cached_property
    def diagram(self) -> Diagram:
        return diagram_of(self.state.document, self.state.agent.name)

    @property
    def is_empty(self) -> bool:
        return not any(self.state.document.get(section) for section in _SECTIONS)

    @property
    def slot_paths(self) -> list[str]:
        slots = sorted(Declared.of(self.state.document).slots.items())
        fields = {name: as_map(as_map(slot.get("schema")).get("properties")) for name, slot in slots}
        return [path for name in fields for path in (name, *(f"{name}.{field}" for field in fields[name]))]

    def _node_at(self, path: Path) -> Input | Group | None:
        """Return the innermost input or group that holds the path.

        In a tie an input wins over a group, and an earlier node over a later one.
        """
        around = [node for node in self.nodes if is_within(path, node.path) and not getattr(node, "part", "")]
        return max(around, key=lambda node: (len(node.path), isinstance(node, Input)), default=None)

    @cached_property
    def _notes(self) -> dict[str, list[Note]]:
        notes: dict[str, list[Note]] = defaultdict(list)
        found = [("danger", "", problem) for problem in self.state.errors]
        if self.state.drafted:
            readiness = self.state.drafted.readiness
            config = NamedConfig.model_validate(self.state.document)
            found += [("warning", "", problem) for problem in (*readiness.blockers, *readiness.warnings)]
            found += [("warning", "To publish: ", problem) for problem in publish_problems(config)]
        for tone, prefix, problem in found:
            if node := self._node_at(parse_path(problem.path) if problem.path else ()):
                is_missing = problem.code is Code.MISSING_REFERENCE
                notes[node.id].append(Note(tone, prefix + _message(problem, node), is_missing))
        return notes

    def notes(self, node: Input | Group) -> list[Note]:
        return self._notes.get(node.id, [])

    def count(self, group: Group, tone: str) -> int:
        return sum(note.tone == tone for node in group.walk() for note in self.notes(node))

    @cached_property
    def _group_at_fault_by_input(self) -> dict[str, str]:
        """The id of each faulty group, by the id of its first input, which gets the focus after a failed save."""
        faulty = (n for n in self.nodes if isinstance(n, Group) and any(x.tone == "danger" for x in self.notes(n)))
        return {first.id: group.id for group in faulty if (first := _first_input(group))}

    def notes_id(self, control: Input) -> str:
        return f"{self._group_at_fault_by_input.get(control.id, control.id)}-notes"

    def is_invalid(self, control: Input) -> bool:
        return control.id in self._group_at_fault_by_input or any(note.tone == "danger" for note in self.notes(control))

    def is_open(self, entry: Group) -> bool:
        return entry.name in self.opened or is_within(self.place, entry.path) or bool(self.count(entry, "danger"))

    @cached_property
    def focus(self) -> str:
        node = self._node_at(self.place)
        if isinstance(node, Group) and node.style != "section":
            node = _first_input(node) or node
        return node.id if node else ""


def _first_input(group: Group) -> Input | None:
    return next((node for node in group.walk() if isinstance(node, Input) and node.is_shown), None)


def _message(problem: Problem, node: Input | Group) -> str:
    if isinstance(node, Input) and node.kind is Kind.JSON and isinstance(parsed := parse_json(node.text), Unparsed):
        return parsed.error if node.text else problem.message
    rest = (problem.path or "").removeprefix(node.name).lstrip(".")
    return f"{rest}: {problem.message}" if rest and not rest.startswith("[") else problem.message
