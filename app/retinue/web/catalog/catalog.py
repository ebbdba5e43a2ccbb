"""The parts that all catalog pages share: switches, grants, "used by", and what a change would break."""

from enum import StrEnum
from typing import TypeVar

from starlette.responses import Response

from retinue.agents.access import grants
from retinue.catalog.current import read_catalog
from retinue.catalog.entries import EntryKind
from retinue.catalog.switches import set_switch
from retinue.core.problems import Code, refusal
from retinue.resolver.impact import SWITCHES, CatalogChange, CatalogKind, impact_of, used_by
from retinue.web.framework.visit import Pages, Visit

E = TypeVar("E", bound=StrEnum)

pages = Pages("/catalog")

_RELOAD = {"HX-Refresh": "true"}


def _choice(visit: Visit, name: str, choices: type[E]) -> E:
    if visit.text(name) not in list(map(str, choices)):
        raise refusal(Code.INVALID, f"Must be one of {', '.join(choices)}.", name)
    return choices(visit.text(name))


@pages.get("/access")
async def access(visit: Visit) -> Response:
    kind = _choice(visit, "kind", CatalogKind)
    name = visit.text("name")
    agents = await used_by(visit.database, visit.actor, kind, name)
    if not kind.has_switch:
        return visit.render("catalog/access.html", kind=kind, name=name, agents=agents, entry=None)
    entry = (await visit.read(read_catalog)).entry(EntryKind(kind), name)
    granted = await visit.read(grants.granted_agents, EntryKind(kind), name)
    return visit.render("catalog/access.html", kind=kind, name=name, agents=agents, entry=entry, granted=granted)


@pages.get("/impact")
async def delete_impact(visit: Visit) -> Response:
    kind = _choice(visit, "kind", CatalogKind)
    impact = await impact_of(visit.database, visit.actor, kind, visit.text("name"), CatalogChange.DELETE)
    return visit.render("catalog/impact.html", impact=impact, deleting=True)


@pages.get("/switch")
async def switch_dialog(visit: Visit) -> Response:
    kind = _choice(visit, "kind", CatalogKind)
    name = visit.text("name")
    change = _choice(visit, "change", CatalogChange)
    return visit.dialog("catalog/switch.html", impact=await impact_of(visit.database, visit.actor, kind, name, change))


@pages.post("/switch")
async def switch(visit: Visit) -> Response:
    values = SWITCHES.get(_choice(visit, "change", CatalogChange), {})
    await visit.write(
        set_switch, _choice(visit, "kind", EntryKind), visit.text("name"), visit.expected_revision, **values
    )
    return Response(headers=_RELOAD)


@pages.post("/grant")
async def grant(visit: Visit) -> Response:
    kind = _choice(visit, "kind", EntryKind)
    granted = not visit.text("revoke")
    await visit.write(grants.set_grant, visit.text("agent").strip(), kind, visit.text("name"), granted)
    return Response(headers=_RELOAD)
