"""A case as it is typed. The form is posted whole and drawn again, so nothing in it is lost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Self

from retinue.agents.drafts.drafts import Unparsed
from retinue.core.data.canonical import Document
from retinue.core.data.paths import Path, format_path, parse_path
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.publishing.suites.cases import Seen
from retinue.publishing.suites.model import Case
from retinue.spec.flows.names import HOST
from retinue.web.suites.rows import ROW_KINDS, Row, place, rows_of, value_of


@dataclass
class TypedStep:
    kind: str  # `say` or `write`.
    say: str = ""
    writer: str = HOST
    age: str = ""
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def new(cls, kind: str) -> Self:
        return cls("write", rows=[Row("write")]) if kind == "write" else cls("say")


@dataclass
class CaseForm:
    seen: Seen | None = None
    name: str = ""
    rubric: str = ""
    real_effects: bool = False
    steps: list[TypedStep] = field(default_factory=lambda: [TypedStep("say", rows=[Row("contains")])])
    focus: str = ""  # A control's name, as are the keys of `errors`.
    errors: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _controls: dict[Path, str] = field(default_factory=dict)

    @classmethod
    def of(cls, case: Case) -> Self:
        steps = [
            TypedStep(
                "say" if step.say else "write", step.say or "", step.writer, step.age or "", list(rows_of(written))
            )
            for step, written in zip(case.steps, case.document()["steps"], strict=True)
        ]
        return cls(Seen(case.name, case.hash), case.name, case.rubric or "", case.real_effects, steps)

    @classmethod
    def posted(cls, form: Mapping[str, object]) -> Self:
        def text(name: str) -> str:
            return str(form.get(name, "")).replace("\r\n", "\n")

        def numbered(prefix: str) -> Iterable[str]:
            return takewhile(lambda at: f"{at}-kind" in form, (f"{prefix}{number}" for number in count()))

        def row(at: str) -> Row:
            kind = _row_kind(text(f"{at}-kind"))
            return Row(kind, {box.key: text(f"{at}-{box.key}") for box in ROW_KINDS[kind].boxes})

        def step(at: str) -> TypedStep:
            kind, say, writer, age = (text(f"{at}-{name}") for name in ("kind", "say", "writer", "age"))
            return TypedStep(kind, say, writer, age, [row(within) for within in numbered(f"{at}-r")])

        seen = Seen(text("seen_name"), text("seen_hash")) if text("seen_name") else None
        return cls(seen, text("name"), text("rubric"), "real_effects" in form, [step(at) for at in numbered("s")])

    def rearrange(self, action: str, index: int, row: str) -> None:
        """Add, remove or move a step or a row. `row` is the kind of row to add, or the number of the one to remove."""
        if action in ("say", "write"):
            self.steps.append(TypedStep.new(action))
            self.focus = f"s{len(self.steps) - 1}-{'say' if action == 'say' else 'r0-name'}"
            return
        if index not in range(len(self.steps)):
            raise refusal(Code.INVALID, "There is no such step.", "step")
        rows = self.steps[index].rows
        self.focus = f"s{index}-add"
        if action == "add":
            rows.append(Row(_row_kind(row)))
            if boxes := ROW_KINDS[row].boxes:
                self.focus = f"s{index}-r{len(rows) - 1}-{boxes[0].key}"
        elif action == "drop":
            rows[:] = [kept for number, kept in enumerate(rows) if str(number) != row]
        elif action == "remove":
            del self.steps[index]
            self.focus = "add-say"
        elif action == "up" and index:
            self.steps.insert(index - 1, self.steps.pop(index))
            self.focus = f"s{index - 1}-add"

    def document(self) -> Document:
        """Return the case as a document, or raise if a control can't be read. Saving it checks whether it is valid."""
        self._controls = {("name",): "name", ("rubric",): "rubric"}
        problems: list[Problem] = []
        steps = [self._step(index, step, problems) for index, step in enumerate(self.steps)]
        if problems:
            raise Refused(*problems)
        rubric = self.rubric if self.rubric.strip() else None
        return {"name": self.name.strip(), "steps": steps, "rubric": rubric, "real_effects": self.real_effects}

    def _step(self, index: int, typed: TypedStep, problems: list[Problem]) -> Document:
        step: Document = {"say": typed.say}
        if typed.kind == "write":
            step = {"write": {}, "writer": typed.writer, "age": typed.age.strip() or None}
        self._controls["steps", index] = f"s{index}"
        self._controls |= {("steps", index, name): f"s{index}-{name}" for name in ("say", "writer", "age")}
        for number, row in enumerate(typed.rows):
            at = f"s{index}-r{number}"
            kind = ROW_KINDS[row.kind]
            boxes = [box for box in kind.boxes if not box.optional or row.texts[box.key].strip()]
            values = {box.key: value_of(box, row.texts[box.key]) for box in boxes}
            faults = {f"{at}-{key}": value.error for key, value in values.items() if isinstance(value, Unparsed)}
            if not faults and (path := place(step, kind, values)):
                self._controls["steps", index, *path] = f"{at}-{boxes[0].key}" if boxes else f"s{index}"
                if kind.form == "object":
                    self._controls |= {("steps", index, *path, box.key): f"{at}-{box.key}" for box in boxes}
            elif not faults:
                faults = {f"{at}-{boxes[0].key}" if boxes else f"s{index}": f'"{kind.label}" clashes with another row.'}
            for control, message in faults.items():
                self._controls[control,] = control
                problems.append(Problem(Code.INVALID, message, format_path([control])))
        return step

    def show(self, problems: Iterable[Problem]) -> None:
        """Attach each problem to the nearest control that its path leads to."""
        for problem in problems:
            path = parse_path(problem.path) if problem.path else ()
            within = (path[:end] for end in range(len(path), 0, -1))
            control = next((self._controls[outer] for outer in within if outer in self._controls), "case")
            self.errors[control].append(problem.message)
        self.focus = next(iter(self.errors))


def _row_kind(name: str) -> str:
    if name not in ROW_KINDS:
        raise refusal(Code.INVALID, "There is no such kind of row.", "row")
    return name
