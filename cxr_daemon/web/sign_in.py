"""Signing in and out, and telling an open page whether its session still lasts."""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from cxr_daemon.store import accounts
from cxr_daemon.web import passwords
from cxr_daemon.web.rendering import render
from cxr_daemon.web.schemas import Schema
from cxr_daemon.web.site import COOKIE, NOTICE_COOKIE, OfferedCsrf, Reader, Site, TheSite, address_of, require_csrf

router = APIRouter(include_in_schema=False)

_FORM_COOKIE = "cxr_sign_in"
_OWN_ADDRESS = re.compile(r"/(\w[\w/.]*)?(\?[\w%&=+.~*-]*)?", re.ASCII)
_REASONS = {
    "ended": "Your session has ended. Sign in to go on where you were.",
    "unsaved": "Your session had ended, so what you just did was not saved. Sign in, and then do it again.",
}
Typed = Annotated[str, Form(max_length=1024)]
Address = Annotated[str, Form(max_length=8192)]


class Session(Schema):
    user_name: str
    csrf: str
    seconds_left: float
    is_blind: bool


@router.get("/api/session")
def get_session(visitor: Reader) -> Session:
    return Session(
        user_name=visitor.name, csrf=visitor.csrf, seconds_left=visitor.seconds_left, is_blind=visitor.is_blind
    )


@router.get("/sign-in")
def form(request: Request, site: TheSite, then: str = "/", why: str = "") -> Response:
    return _form(request, site, then, note=_REASONS.get(why))


@router.post("/sign-in")
def with_password(
    request: Request, site: TheSite, csrf: OfferedCsrf, name: Typed = "", password: Typed = "", then: Address = "/"
) -> Response:
    require_csrf(csrf, request.cookies.get(_FORM_COOKIE, ""))
    try:
        user = passwords.authenticate(site.database, name, password, address_of(request))
    except passwords.Throttled as error:
        return _form(request, site, then, 429, str(error))
    if user is None:
        return _form(request, site, then, 401, "The name or the password is wrong.")
    return signed_in(request, site, user.name, user.role, then)


@router.get("/sign-in/link/{token}")
def with_link(request: Request, site: TheSite, token: str) -> Response:
    link = accounts.session(site.database, token, 1, touch=False)
    if not link or link.role != accounts.LINK_ROLE or not accounts.close_session(site.database, token):
        raise HTTPException(403, "This link has been used, or has expired.")
    return signed_in(request, site, link.user_name, "admin", "/")


@router.post("/sign-out")
def sign_out(request: Request, site: TheSite) -> Response:
    """End the browser's session. An older tab has an outdated token, so the browser's word on the origin serves."""
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Sign out from one of the worklist's own pages.")
    response = RedirectResponse("/sign-in", 303)
    if COOKIE in request.cookies:
        _end_session(request, site)
        response.delete_cookie(COOKIE)
    return response


def signed_in(request: Request, site: Site, name: str, role: str, then: str) -> Response:
    """Give the browser a session in place of any that it has, and send it on."""
    _end_session(request, site)
    token = accounts.open_session(site.database, name, role, site.web.session_hours * 3600)
    accounts.record(site.database, name, address_of(request), "sign_in", role)
    if not _OWN_ADDRESS.fullmatch(then):
        then = "/"
    response = RedirectResponse(then, 303)
    response.set_cookie(COOKIE, token, httponly=True, samesite="lax", secure=site.web.is_https)
    if NOTICE_COOKIE in request.cookies:
        response.delete_cookie(NOTICE_COOKIE)
    return response


def _end_session(request: Request, site: Site) -> None:
    if COOKIE in request.cookies and (name := accounts.close_session(site.database, request.cookies[COOKIE])):
        accounts.record(site.database, name, address_of(request), "sign_out")


def _form(
    request: Request, site: Site, then: str, status: int = 200, error: str | None = None, note: str | None = None
) -> Response:
    csrf = request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe()
    sso = bool(site.web.oidc)
    no_users = not sso and not accounts.all_users(site.database)
    response = render("sign_in", status, csrf=csrf, then=then, error=error, note=note, sso=sso, no_users=no_users)
    response.set_cookie(_FORM_COOKIE, csrf, httponly=True, samesite="lax", secure=site.web.is_https)
    return response
