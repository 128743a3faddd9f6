"""What every request handler is given: the site, and who is asking."""

import hashlib
import hmac
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from cxr_daemon.config.settings import Config
from cxr_daemon.config.web import Web
from cxr_daemon.imaging.decoders import DecoderPool
from cxr_daemon.store import accounts
from cxr_daemon.store.database import Database
from cxr_daemon.store.spool import Spool

COOKIE = "cxr_session"
POLL_HEADER = "x-refresh"
"""Marks a page's own refresh, which is not activity of the user's."""


@dataclass(frozen=True)
class Site:
    database: Database
    spool: Spool
    config: Callable[[], Config]
    decoders: DecoderPool
    listed: dict[str, set[int]] = field(default_factory=dict)
    """For each session, the studies whose listing is in the audit trail already."""

    @property
    def web(self) -> Web:
        web = self.config().web
        assert web
        return web


@dataclass(frozen=True)
class Visitor:
    site: Site
    name: str
    role: str
    address: str
    token: str = field(repr=False)

    @property
    def csrf(self) -> str:
        return hashlib.sha256(f"csrf {self.token}".encode()).hexdigest()

    def audit(self, action: str, detail: str = "") -> None:
        accounts.record(self.site.database, self.name, self.address, action, detail)

    def audit_listing(self, study_ids: list[int]) -> None:
        """A list that refreshes itself leaves one entry for each study in a session."""
        if len(self.site.listed) > 1000:
            self.site.listed.clear()
        listed = self.site.listed.setdefault(self.csrf, set())
        if new := [number for number in study_ids if number not in listed]:
            self.audit("list", "studies " + " ".join(map(str, new)))
            if len(listed) > 5000:
                listed.clear()
            listed.update(new)


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


async def _site(request: Request) -> Site:
    return request.app.state.site


async def _offered_csrf(request: Request) -> str:
    if request.method == "GET":
        return ""
    return request.headers.get("x-csrf-token") or str((await request.form()).get("csrf", ""))


def _reader(request: Request, site: "TheSite", csrf: "OfferedCsrf") -> Visitor:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    by_token = scheme.lower() == "bearer"
    token = bearer.strip() if by_token else request.cookies.get(COOKIE, "")
    session = token and accounts.session(
        site.database, token, site.web.idle_minutes * 60, POLL_HEADER not in request.headers
    )
    if not session or session.role not in ("reader", "admin"):
        raise HTTPException(401, "Sign in first.", {"WWW-Authenticate": "Bearer"})
    visitor = Visitor(site, session.user_name, session.role, address_of(request), token)
    if request.method != "GET" and not by_token:
        require_csrf(csrf, visitor.csrf)
    return visitor


def require_csrf(offered: str, expected: str) -> None:
    if not (expected and hmac.compare_digest(offered.encode(), expected.encode())):
        raise HTTPException(403, "This form is out of date. Go back, reload the page and try again.")


async def _admin(visitor: "Reader") -> Visitor:
    if visitor.role != "admin":
        raise HTTPException(403, "This needs the admin role.")
    return visitor


TheSite = Annotated[Site, Depends(_site)]
OfferedCsrf = Annotated[str, Depends(_offered_csrf)]
Reader = Annotated[Visitor, Depends(_reader)]
Admin = Annotated[Visitor, Depends(_admin)]
