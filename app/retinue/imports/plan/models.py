"""Which of the catalog's models a name in a file means."""

import re
from collections.abc import Mapping

from retinue.catalog.current import Catalog
from retinue.core.problems import Code, refusal
from retinue.imports.plan.plan import MappingOutcome, NameMapping
from retinue.spec.model import ModelRef

_FAMILIES = ("sonnet", "opus", "haiku")
_RELEASE = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest)|\s*\(.*\)|\[\w+\])$")


def _plain(model_id: str) -> str:
    """Normalise a model's name, so that "Claude Sonnet 4.5" and "anthropic/claude-sonnet-4-5-20250929" match."""
    return re.sub(r"[\s._-]+", "-", _RELEASE.sub("", model_id.rpartition("/")[2].strip()).lower())


class Models:
    def __init__(self, catalog: Catalog, chosen: Mapping[str, str]) -> None:
        for target in filter(None, chosen.values()):
            if not catalog.lists(target):
                raise refusal(Code.INVALID, f'There is no model "{target}". Write one as provider:id.', "models")
        self._catalog = catalog
        self._chosen = chosen
        self._all = [provider.ref(name) for provider in catalog.providers.values() for name in provider.models]
        self.mappings: dict[str, NameMapping] = {}

    def map(self, written: str) -> str | None:
        """Return the catalog's model for a name in a file, or None for the default model."""
        if written not in self.mappings:
            if written in self._chosen:
                target = self._chosen[written] or None
                outcome = MappingOutcome.CHOSEN
            else:
                target = self._match(written[:512])
                outcome = MappingOutcome.MATCHED if target else MappingOutcome.DEFAULT
            self.mappings[written] = NameMapping(written, target, outcome)
        return self.mappings[written].target

    def _match(self, written: str) -> str | None:
        for exact in (written, written.replace("/", ":", 1)):
            if self._catalog.lists(exact):
                return exact
        provider, *rest = re.split(r"[:/]", written, maxsplit=1)
        ids = (written, *rest)
        wanted = set(map(_plain, ids))
        is_family = _plain(written) in _FAMILIES
        found = [
            ref
            for ref in self._all
            if _plain(ref.id) in wanted or (is_family and "claude" in ref.id and _plain(written) in ref.id)
        ]

        def fit(ref: ModelRef) -> tuple[object, ...]:
            own = provider.lower() in (ref.provider, self._catalog.providers[ref.provider].kind)
            newest = [int(number) for number in re.findall(r"\d+", _plain(ref.id))]
            return own, ref.id in ids, newest, ref == self._catalog.default_model, -len(ref.id)

        return str(max(found, key=fit)) if found else None
