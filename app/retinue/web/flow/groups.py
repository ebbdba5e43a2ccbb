"""The Flow view's forms are a tree of groups and inputs. Hints and defaults come from the spec's declarations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from retinue.core.data.canonical import Json
from retinue.core.data.paths import Path, format_path
from retinue.core.data.validation import class_within, fields_of
from retinue.spec.flows.editing import value_at
from retinue.spec.flows.names import as_map
from retinue.web.flow.inputs import Input, Kind, Options, element_id


@dataclass(frozen=True)
class Action:
    """A button that changes the form's structure."""

    label: str
    op: str
    kind: str = ""


@dataclass(frozen=True)
class Adding:
    """How a map gets a new entry."""

    noun: str
    make: Callable[[str], Json]  # From the kind that was chosen.
    key_label: str = "Name"
    keys: Options | None = None  # None if the key is typed.
    kind_label: str = ""
    kinds: Options = ()


@dataclass(frozen=True)
class Group:
    style: str  # section, entry, part, row, members, condition or check.
    path: Path
    title: str
    items: Sequence["Input | Group"] = ()
    summary: str = ""
    hint: str = ""
    adding: Adding | None = None
    additions: Sequence[Action] = ()
    actions: Sequence[Action] = ()

    @property
    def name(self) -> str:
        return format_path(self.path)

    @property
    def id(self) -> str:
        return f"{element_id(self.path)}--{self.style}"

    def walk(self) -> Iterator["Input | Group"]:
        yield self
        for item in self.items:
            yield from item.walk() if isinstance(item, Group) else [item]


REMOVE = Action("Remove", "remove")
RENAME = Action("Rename…", "rename")
_BIND_SOURCES = (("state", "A slot"), ("const", "A constant"), ("route", "The dispatching route"))


def options(names: Sequence[str], unset: str | None = None) -> Options:
    return [*([] if unset is None else [("", unset)]), *((name, name) for name in names)]


@dataclass(frozen=True)
class Fields:
    """Makes the inputs of one object of the draft."""

    model: type[BaseModel]
    path: Path
    data: Json

    def input(self, name: str, label: str, kind: Kind = Kind.LINE, **more: Any) -> Input:
        """Return the input for a field. `name` may lead into an inner object, as `budget.seconds` does."""
        steps = tuple(name.split("."))
        model = self.model
        default = None
        for step in steps:
            info = fields_of(model)[step]
            default = getattr(default, step, None if info.is_required() else info.default)
            model = class_within(info.annotation) or model
        declared: dict[str, Any] = {"hint": str(info.description).replace("`", ""), "default": default}
        return Input(self.path, (*self.path, *steps), label, kind, value_at(self.data, steps), **declared | more)

    def members(self, name: str, title: str, choices: Options) -> Group:
        listed = value_at(self.data, (name,))
        strays = [str(item) for item in listed if str(item) not in dict(choices)] if isinstance(listed, list) else []
        labelled = dict([*choices, *((stray, f"{stray} (Missing)") for stray in strays)])
        boxes = [self.input(name, label, Kind.MEMBER, part=member, hint="") for member, label in labelled.items()]
        return Group("members", (*self.path, name), title, boxes)

    def credential(self, name: str, label: str, applies: bool) -> list[Input]:
        return [
            self.input(name, label, Kind.SECRET_NAME, applies=applies, suggestions="secrets", hint="A secret’s name."),
            self.input(
                name, f"New {label.lower()}", Kind.SECRET_VALUE, applies=applies, part="new", hint="Sealed on save."
            ),
        ]

    def rows(self, name: str, title: str, hint: str, adding: Adding, row: Callable[[Path, Json], list[Input]]) -> Group:
        path = (*self.path, name)
        return Group("part", path, title, map_rows(path, value_at(self.data, (name,)), row), hint=hint, adding=adding)


def map_rows(path: Path, entries: Json, row: Callable[[Path, Json], list[Input]]) -> list[Group]:
    found = sorted(as_map(entries).items())
    return [Group("row", (*path, key), key, row((*path, key), value), actions=[REMOVE]) for key, value in found]


def text_row(label: str, kind: Kind = Kind.LINE) -> Callable[[Path, Json], list[Input]]:
    return lambda path, value: [Input(path[:-1], path, label, kind, value, is_row=True)]


def bind_row(path: Path, value: Json, from_route: bool = True) -> list[Input]:
    sources = _BIND_SOURCES if from_route else _BIND_SOURCES[:2]
    return [
        Input(path[:-1], path, "From", Kind.BIND_SOURCE, value, part="from", options=sources),
        Input(path[:-1], path, "Value", Kind.BIND_VALUE, value, suggestions="slots"),
    ]
