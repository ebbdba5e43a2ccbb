"""Lays out the picture of an agent, its gates and their targets: side by side, and stacked for narrow screens."""

import textwrap
from dataclasses import dataclass

from retinue.core.data.canonical import Document
from retinue.spec.flows.editing import route_names
from retinue.spec.flows.names import Declared, as_map
from retinue.web.flow.route_forms import gate_words, target_words

_CHARACTER = 7.3  # The width of one character of the monospace font at 12px.
_LINE = 17
_PADDING = 10
_GAP = 14
_MAX_LINES = 6


@dataclass(frozen=True)
class Step:
    """One route in words, which is also the picture's text alternative."""

    route: str
    gate: str
    target: str
    detail: str


@dataclass(frozen=True)
class Box:
    kind: str
    x: int
    y: int
    width: int
    title: str
    lines: list[str]

    @property
    def height(self) -> int:
        return 2 * _PADDING + _LINE * (1 + len(self.lines))

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def port(self) -> int:
        """The height at which lines meet the box, which is that of its title."""
        return self.y + _PADDING + _LINE // 2

    @property
    def rows(self) -> list[tuple[int, str]]:
        return [(_PADDING + 13 + _LINE * n, line) for n, line in enumerate([self.title, *self.lines])]


@dataclass(frozen=True)
class Picture:
    boxes: list[Box]
    arrows: list[str]  # SVG paths.

    @property
    def size(self) -> tuple[int, int]:
        return max(box.right for box in self.boxes) + 1, max(box.bottom for box in self.boxes) + 1


@dataclass(frozen=True)
class Diagram:
    steps: list[Step]
    pictures: dict[str, Picture]


def diagram_of(document: Document, agent_name: str) -> Diagram:
    names = Declared.of(document)
    steps = []
    for name in route_names(document):
        route = names.routes[name]
        gate = "always open" if route.get("when") is None else f"opens when {gate_words(route)}"
        steps.append(Step(name, gate, *target_words(route)))
    chooser = (
        "a classifier chooses" if as_map(document.get("router")).get("kind") == "classifier" else "first open route"
    )
    facts = [chooser, *(f"verifier {name}" for name in sorted(names.verifiers))]
    return Diagram(steps, {"wide": _wide(agent_name, facts, steps), "narrow": _narrow(agent_name, facts, steps)})


def _box(kind: str, x: int, y: int, width: int, title: str, *texts: str) -> Box:
    columns = int((width - 2 * _PADDING) / _CHARACTER)
    lines = [line for text in texts for line in textwrap.wrap(text[: columns * (_MAX_LINES + 1)], columns)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 :] = ["…"]
    return Box(kind, x, y, width, title if len(title) <= columns - 2 else f"{title[: columns - 3]}…", lines)


def _wide(name: str, facts: list[str], steps: list[Step]) -> Picture:
    agent = _box("agent", 1, 1, 180, name, *facts)
    boxes = [agent]
    arrows = []
    y = 1
    for place, step in enumerate(steps, 1):
        gate = _box("gate", 237, y, 400, f"{place}. {step.route}", step.gate)
        target = _box("target", 677, y, 220, step.target, step.detail)
        boxes += [gate, target]
        arrows += [f"M{agent.right} {agent.port}h24V{gate.port}H{gate.x}", f"M{gate.right} {gate.port}H{target.x}"]
        y = max(gate.bottom, target.bottom) + _GAP
    return Picture(boxes, arrows)


def _narrow(name: str, facts: list[str], steps: list[Step]) -> Picture:
    agent = _box("agent", 1, 1, 354, name, *facts)
    boxes = [agent]
    arrows = []
    for place, step in enumerate(steps, 1):
        gate = _box("gate", 37, boxes[-1].bottom + _GAP, 318, f"{place}. {step.route}", step.gate)
        target = _box("target", 73, gate.bottom + _GAP // 2, 282, step.target, step.detail)
        boxes += [gate, target]
        arrows += [f"M15 {agent.bottom}V{gate.port}H{gate.x}", f"M51 {gate.bottom}V{target.port}H{target.x}"]
    return Picture(boxes, arrows)
