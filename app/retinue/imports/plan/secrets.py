"""Which secret a name in a file gets. Only a person's choice reaches a stored one: a file could name any."""

from collections.abc import Mapping

from retinue.catalog.current import Catalog
from retinue.core.problems import Code, refusal
from retinue.imports.plan.names import Names
from retinue.imports.plan.plan import MappingOutcome, NameMapping


class Secrets:
    def __init__(self, catalog: Catalog, chosen: Mapping[str, str]) -> None:
        for target in filter(None, chosen.values()):
            if target not in catalog.secrets:
                raise refusal(Code.INVALID, f'There is no secret "{target}".', "secrets")
        self._chosen = chosen
        self.names = Names(catalog.secrets, 128)
        self.mappings: dict[str, NameMapping] = {}

    def chosen(self, written: str, otherwise: MappingOutcome) -> str | None:
        target = self._chosen.get(written) or None
        mapping = NameMapping(written, target, MappingOutcome.CHOSEN if target else otherwise)
        if written not in self.mappings or otherwise is MappingOutcome.MISSING:
            self.mappings[written] = mapping
        return target
