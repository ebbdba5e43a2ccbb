"""Groups, in Settings."""

from typing import Any

from starlette.responses import Response

from retinue.agents.access.keys import keys_relying_on
from retinue.agents.access.sharing import count_shares
from retinue.auth import groups, users
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.web.framework.visit import Pages, Visit
from retinue.web.settings.key_owners import write_keeping_keys

pages = Pages("/settings/groups")


def _one(session: Session, actor: Actor, group_id: str) -> dict[str, Any]:
    group = groups.get_group(session, actor, group_id)
    (members,) = groups.members_of(session, actor, [group])
    return {"group": group, "members": members}


async def _with_keys(visit: Visit) -> dict[str, Any]:
    shown = await visit.read(_one, visit.path["id"])
    return shown | {"keys": await keys_relying_on(visit.database, visit.actor, visit.path["id"])}


@pages.get()
async def list_groups(visit: Visit) -> Response:
    found = await visit.read(groups.list_groups)
    rows = list(zip(found, await visit.read(groups.members_of, found), strict=True))
    return visit.render("settings/groups.html", rows=rows, shared=await visit.read(count_shares))


@pages.post()
async def create_group(visit: Visit) -> Response:
    await visit.write(groups.create_group, visit.text("name"))
    return visit.redirect("settings", "groups")


@pages.get("/{id}")
async def group_dialog(visit: Visit) -> Response:
    shown = await _with_keys(visit)
    return visit.dialog("settings/dialogs/group.html", **shown, users=await visit.read(users.list_users))


@pages.post("/{id}")
async def update_group(visit: Visit) -> Response:
    members = list(map(str, visit.form.getlist("user_ids")))
    await write_keeping_keys(
        visit, groups.update_group, visit.path["id"], visit.expected_revision, visit.text("name"), members
    )
    return visit.redirect("settings", "groups")


@pages.get("/{id}/delete")
async def delete_group_dialog(visit: Visit) -> Response:
    shown = await _with_keys(visit)
    return visit.dialog("settings/dialogs/delete_group.html", **shown, shared=await visit.read(count_shares))


@pages.post("/{id}/delete")
async def delete_group(visit: Visit) -> Response:
    await write_keeping_keys(visit, groups.delete_group, visit.path["id"], visit.expected_revision)
    return visit.redirect("settings", "groups")
