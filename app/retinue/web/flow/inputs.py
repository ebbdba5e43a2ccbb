"""The controls of the Flow view, and the way between a control's text and the value in the draft.

Text that is not a proper value yet goes into the draft as text. So it is kept, and validation finds it at its path.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from retinue.agents.drafts.drafts import Unparsed
from retinue.core.data.canonical import Json
from retinue.core.data.paths import Path, format_path
from retinue.spec.calls import is_number
from retinue.spec.flows.editing import ABSENT
from retinue.spec.flows.names import as_map
from retinue.web.framework.form_values import parse_json
from retinue.web.framework.rendering import as_json

Options = Sequence[tuple[str, str]]  # Values with their labels.


class Kind(StrEnum):
    LINE = "line"
    TEXT = "text"
    LINES = "lines"
    NUMBER = "number"
    CHOICE = "choice"
    YES_NO = "yes_no"
    FLAG = "flag"
    MEMBER = "member"  # A checkbox that puts its `part` in a list.
    JSON = "json"
    VALUE = "value"  # JSON if it is JSON, and otherwise text.
    VALUES = "values"
    BIND_SOURCE = "bind_source"
    BIND_VALUE = "bind_value"
    CLAIMS = "claims"
    SECRET_NAME = "secret_name"
    SECRET_VALUE = "secret_value"


_WIDGETS = {
    "select": (Kind.CHOICE, Kind.YES_NO, Kind.BIND_SOURCE),
    "checkbox": (Kind.FLAG, Kind.MEMBER),
    "textarea": (Kind.TEXT, Kind.LINES, Kind.JSON, Kind.VALUES, Kind.CLAIMS),
    "password": (Kind.SECRET_VALUE,),
}


def element_id(path: Path) -> str:
    return "flow-" + "-".join(re.sub(r"[^A-Za-z0-9]", lambda c: f"_{ord(c[0]):x}_", str(step)) for step in path)


@dataclass(frozen=True)
class Input:
    owner: Path  # The object that it belongs to, which stays when its last field is emptied.
    path: Path
    label: str
    kind: Kind
    value: Json
    part: str = ""  # Tells apart the controls that share one value.
    hint: str = ""
    default: Json = None
    options: Options = ()
    suggestions: str = ""  # The name of a list in flow/names.html.
    applies: bool = True  # A control that doesn't apply is shown only while it holds something.
    reshapes: bool = False  # A change decides which other controls apply.
    is_row: bool = False  # An entry of a map, which only its Remove button takes out.
    wide: bool = False

    @property
    def address(self) -> Path:
        return (*self.path, self.part) if self.part else self.path

    @property
    def name(self) -> str:
        return format_path(self.address)

    @property
    def id(self) -> str:
        return element_id(self.address)

    @property
    def widget(self) -> str:
        return next((widget for widget, kinds in _WIDGETS.items() if self.kind in kinds), "line")

    @property
    def is_shown(self) -> bool:
        return self.applies or self.value is not ABSENT

    @property
    def placeholder(self) -> str:
        return _line(self.default) if self.default else ""

    @property
    def choices(self) -> Options:
        """The options, with the current value added if it is not on offer, so that it stays selected."""
        is_offered = self.text in dict(self.options)
        return (
            self.options if is_offered else [*self.options, (self.text, f"{self.text} (Missing)" if self.text else "")]
        )

    @property
    def _members(self) -> list[Json]:
        value = self.default if self.value is ABSENT else self.value
        return value if isinstance(value, list) else []

    @property
    def text(self) -> str:
        value = self.value
        match self.kind:
            case Kind.MEMBER:
                return "true" if self.part in self._members else "false"
            case Kind.BIND_SOURCE | Kind.BIND_VALUE:
                return _bind_parts(value)[self.kind is Kind.BIND_VALUE]
            case Kind.SECRET_NAME:
                return _line(as_map(value).get("secret", ""))
            case _ if value is ABSENT or self.kind is Kind.SECRET_VALUE:
                return ""
            case Kind.LINES | Kind.VALUES if isinstance(value, list):
                return "\n".join(map(_line if self.kind is Kind.LINES else _literal, value))
            case Kind.CLAIMS if isinstance(value, dict):
                return "\n".join(f"{field} = {_line(claim)}" for field, claim in value.items())
            case Kind.JSON if not isinstance(value, str):
                return as_json(value)
            case _:
                return _literal(value) if self.kind is Kind.VALUE else _line(value)

    def read(self, text: str, saved: Json) -> Json:
        """Return the value that the text stands for. `saved` is what the revision has at the same path."""
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        match self.kind:
            case Kind.MEMBER:
                members = [member for member in self._members if member != self.part]
                if text == "true":
                    members.append(self.part)
                if isinstance(saved, list) and sorted(map(str, members)) == sorted(saved):
                    return saved
                return ABSENT if members == self.default else members
            case Kind.FLAG:
                return text == "true" or ABSENT
            case Kind.BIND_SOURCE:
                return _bind(text, _bind_parts(self.value)[1])
            case Kind.BIND_VALUE:
                return _bind(_bind_parts(self.value)[0], text.strip())
            case Kind.SECRET_VALUE if not lines:
                return saved if isinstance(self.value, str) else self.value
            case _ if not lines:
                return "" if self.is_row else ABSENT
            case Kind.TEXT:
                return text.replace("\r\n", "\n")
            case Kind.LINES:
                return lines
            case Kind.VALUES:
                return list(map(_value, lines))
            case Kind.NUMBER:
                return number if is_number(number := _value(text)) else text
            case Kind.YES_NO | Kind.JSON | Kind.VALUE:
                return _value(text if self.kind is Kind.JSON else text.strip())
            case Kind.CLAIMS if "=" in text or len(lines) > 1:
                return {field.strip(): claim.strip() for field, _, claim in (line.partition("=") for line in lines)}
            case Kind.SECRET_NAME:
                return saved if as_map(saved).get("secret") == text.strip() else {"secret": text.strip()}
            case _:
                return text.strip()


def _line(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _value(text: str) -> Json:
    value = parse_json(text)
    return text if isinstance(value, Unparsed) else value


def _literal(value: Json) -> str:
    """Write a value as text, quoting a string that would otherwise be read back as something else."""
    is_plain = isinstance(value, str) and value.isprintable() and value == value.strip() and _value(value) == value
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _bind_parts(bind: Json) -> tuple[str, str]:
    if isinstance(bind, dict):
        return "const", _literal(bind.get("const", ""))
    source, _, rest = _line(bind).partition(".")
    return source, rest


def _bind(source: str, text: str) -> Json:
    return {"const": _value(text)} if source == "const" else f"{source}.{text}"
