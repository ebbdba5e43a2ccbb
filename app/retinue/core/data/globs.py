"""Lists of names in which `*` and `?` are wildcards. Letter case matters."""

import fnmatch
import re
from collections.abc import Iterable


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


class Globs:
    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        self.literals = frozenset(name for name in names if not is_glob(name))
        patterns = [fnmatch.translate(name) for name in names if is_glob(name)]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def __contains__(self, name: str) -> bool:
        return name in self.literals or bool(self._pattern and self._pattern.match(name))
