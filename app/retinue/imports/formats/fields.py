"""Reads a foreign map, and remembers which of its keys nobody asked for."""

import json
import re
from collections.abc import Iterator

from retinue.core.data.canonical import Json
from retinue.core.data.paths import Path, format_path
from retinue.core.problems import Code, Refused, refusal

_NAME = re.compile(r"(?:[^,\n(]|\([^()]*\)|\()+")


def folded(key: str) -> str:
    """Normalise a key, so that `allowedTools`, `allowed-tools` and `Allowed_Tools` are the same."""
    return key.replace("-", "").replace("_", "").replace(" ", "").lower()


def as_text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


class Fields:
    def __init__(self, data: Json, path: Path = ()) -> None:
        if data is not None and not isinstance(data, dict):
            raise refusal(Code.INVALID, "Must be a map of keys to values.", format_path(path) or None)
        self.data: dict[str, Json] = data or {}
        self.path = path
        self._keys = {folded(key): key for key in self.data}
        self._asked: dict[str, list[Fields]] = {}

    def __contains__(self, key: str) -> bool:
        return folded(key) in self._keys

    def peek(self, *keys: str) -> Json:
        return self.data.get(self._key(keys))

    def take(self, *keys: str) -> Json:
        """Return the value of the first of these keys that is there, and mark that key as read."""
        self._asked.setdefault(self._key(keys), [])
        return self.peek(*keys)

    def ignore(self, *keys: str) -> None:
        """Mark keys as read without using them. This is for keys that describe the file, and not what is in it."""
        for key in keys:
            self.take(key)

    def where(self, *keys: str) -> str:
        return format_path((*self.path, self._key(keys)))

    def text(self, *keys: str) -> str:
        value = self.take(*keys)
        if isinstance(value, dict | list):
            raise self._wrong(keys, "text")
        return as_text(value).strip()

    def flag(self, key: str, default: bool) -> bool:
        words = {"": default, "true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        if (word := self.text(key).lower()) not in words:
            raise self._wrong((key,), "true or false")
        return words[word]

    def items(self, *keys: str) -> list[Json]:
        value = self.take(*keys)
        if value is not None and not isinstance(value, list):
            raise self._wrong(keys, "a list")
        return value or []

    def names(self, *keys: str) -> list[str]:
        """Return the names in a list, or in one text with commas. A comma inside round brackets separates nothing."""
        value = self.take(*keys)
        written = _NAME.findall(value) if isinstance(value, str) else self.items(*keys)
        if any(isinstance(name, dict | list) for name in written):
            raise self._wrong(keys, "a list of names")
        return list(dict.fromkeys(filter(None, (as_text(name).strip().strip("\"'") for name in written))))

    def texts(self, *keys: str) -> dict[str, str]:
        return {name: as_text(value) for name, value in Fields(self.take(*keys), self._at(keys)).data.items()}

    def section(self, *keys: str) -> "Fields":
        if not self._asked.get(self._key(keys)):
            self._asked[self._key(keys)] = [Fields(self.peek(*keys), self._at(keys))]
        return self._asked[self._key(keys)][0]

    def sections(self, *keys: str) -> list["Fields"]:
        found = [Fields(item, (*self._at(keys), index)) for index, item in enumerate(self.items(*keys))]
        self._asked[self._key(keys)] = found
        return found

    def unasked(self) -> list[str]:
        return [key for key in self.data if key not in self._asked]

    def dropped(self) -> list[str]:
        return list(self._unasked())

    def _unasked(self) -> Iterator[str]:
        for key, value in self.data.items():
            if key in self._asked:
                for part in self._asked[key]:
                    yield from part._unasked()
            elif value not in (None, "", [], {}):
                yield format_path((*self.path, key))

    def _key(self, keys: tuple[str, ...]) -> str:
        found = (key if key in self.data else self._keys.get(folded(key)) for key in keys)
        return next(filter(None, found), keys[0])

    def _at(self, keys: tuple[str, ...]) -> Path:
        return (*self.path, self._key(keys))

    def _wrong(self, keys: tuple[str, ...], wanted: str) -> Refused:
        return refusal(Code.INVALID, f"Must be {wanted}.", self.where(*keys))
