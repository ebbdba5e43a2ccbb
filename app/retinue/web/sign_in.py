import re

from starlette.responses import RedirectResponse, Response

from retinue.auth import credentials, sign_in
from retinue.auth.tables import CredentialKind
from retinue.core.problems import Refused
from retinue.web.guard import cookie_name
from retinue.web.visit import Pages, Visit

pages = Pages()


@pages.get("/login")
async def login_form(visit: Visit) -> Response:
    return visit.render("login.html", error=None)


@pages.post("/login")
async def login(visit: Visit) -> Response:
    try:
        return _enter(visit, await sign_in.with_password(visit.database, visit.text("name"), visit.text("password")))
    except Refused as refused:
        return visit.render("login.html", 403, error=str(refused))


@pages.get("/login/{secret}")
async def login_with_link(visit: Visit) -> Response:
    if visit.request.method == "HEAD":  # A link checker must not use the link up.
        return Response()
    try:
        return _enter(visit, await visit.database.write(sign_in.with_link, visit.path["secret"]))
    except Refused as refused:
        return visit.redirect() if visit.actor else visit.render("login.html", 403, error=str(refused))


@pages.post("/logout")
async def logout(visit: Visit) -> Response:
    name = cookie_name(visit.database)
    await visit.database.write(credentials.withdraw, visit.request.cookies.get(name, ""))
    response = visit.redirect("login")
    response.delete_cookie(name, visit.url())
    return response


def _enter(visit: Visit, cookie: str) -> Response:
    back = visit.text("next")
    response = RedirectResponse(visit.url() + (back[1:] if re.match(r"/\w", back) else ""), 303)
    response.set_cookie(
        cookie_name(visit.database),
        cookie,
        max_age=int(credentials.LIFETIMES[CredentialKind.COOKIE].total_seconds()),
        path=visit.url(),
        secure=visit.address.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response
