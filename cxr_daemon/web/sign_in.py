"""Signing in and out with a local account."""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from cxr_daemon.store import accounts
from cxr_daemon.web import passwords
from cxr_daemon.web.rendering import render
from cxr_daemon.web.site import COOKIE, OfferedCsrf, Reader, Site, TheSite, address_of, require_csrf

router = APIRouter(include_in_schema=False)

_FORM_COOKIE = "cxr_sign_in"
Typed = Annotated[str, Form(max_length=1024)]


@router.get("/sign-in")
def form(request: Request, site: TheSite, then: str = "/") -> Response:
    return _form(request, site, then)


@router.post("/sign-in")
def with_password(
    request: Request, site: TheSite, csrf: OfferedCsrf, name: Typed = "", password: Typed = "", then: Typed = "/"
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
    if not link or link.role != accounts.LINK_ROLE:
        raise HTTPException(403, "This link has been used, or has expired.")
    accounts.close_session(site.database, token)
    return signed_in(request, site, link.user_name, "admin", "/")


@router.post("/sign-out")
def sign_out(visitor: Reader) -> Response:
    accounts.close_session(visitor.site.database, visitor.token)
    visitor.audit("sign_out")
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(COOKIE)
    return response


def signed_in(request: Request, site: Site, name: str, role: str, then: str) -> Response:
    token = accounts.open_session(site.database, name, role, site.web.session_hours * 3600)
    accounts.record(site.database, name, address_of(request), "sign_in", role)
    response = RedirectResponse(then if re.fullmatch(r"/(\w[\w/]*)?", then) else "/", 303)
    response.set_cookie(COOKIE, token, httponly=True, samesite="lax", secure=site.web.is_https)
    return response


def _form(request: Request, site: Site, then: str, status: int = 200, error: str | None = None) -> Response:
    csrf = request.cookies.get(_FORM_COOKIE) or secrets.token_urlsafe()
    no_users = not site.web.oidc and not accounts.all_users(site.database)
    response = render("sign_in", status, csrf=csrf, then=then, error=error, sso=bool(site.web.oidc), no_users=no_users)
    response.set_cookie(_FORM_COOKIE, csrf, httponly=True, samesite="lax", secure=site.web.is_https)
    return response
